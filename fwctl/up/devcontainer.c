/*
 * What `up --devcontainer` keeps for a project, in devcontainers/HASH of the state folder: the
 * authority, and the folder `shared`, which the container mounts read-only.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "fwctl/editing/init_devcontainer.h"
#include "fwctl/instance.h"
#include "fwctl/say.h"
#include "fwctl/split_protocol.h"
#include "fwctl/up/split.h"
#include "fwctl/up/up.h"
#include "launcher/certs/roots.h"

/* A cloned project could have a link for .devcontainer. An engine that found nothing to mount may
 * have made an empty folder in the place of ours. */
static bool make_link(const char *target, struct error *error)
{
    const char *name = path_name(DEVCONTAINER_LINK);
    AUTO_CLOSE int folder = -1;
    char present[PATH_MAX];
    ssize_t length;

    folder = open(".devcontainer", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) {
        error_errno(error, "cannot open the folder .devcontainer");
        return error_advise(error, "run this in the project's folder, after `fwctl init "
                                   "--devcontainer`");
    }
    length = readlinkat(folder, name, present, sizeof(present));
    if (length >= 0 && cursor_equals(cursor_make(present, (size_t)length), target))
        return true;
    unlinkat(folder, name, length >= 0 ? 0 : AT_REMOVEDIR);
    if (symlinkat(target, folder, name) == 0)
        return true;
    error_errno(error, "cannot make the link " DEVCONTAINER_LINK);
    return error->code == EEXIST ? error_advise(error, "remove what is there") : false;
}

bool devcontainer_open(struct split *split, struct error *error)
{
    AUTO_FREE char *folder = instances_project_folder(split->project, error);

    if (!folder)
        return false;
    split->mounted = init_devcontainer_mounted(split->project);
    split->ca_store = folder_join(folder, "authority.pem");
    split->exported = folder_join(folder, "shared");
    split->socket = split->exported ? folder_join(split->exported, "socket") : NULL;
    if (!split->mounted || !split->ca_store || !split->socket)
        return error_no_memory(error);
    return make_link(split->exported, error) && file_make_folders(split->exported, 0700, error) &&
           ((chmod(folder, 0700) == 0 && chmod(split->exported, 0755) == 0) ||
            error_errno(error, "cannot set the mode of %s", split->exported));
}

/* An engine reads the variables only when it makes the container. */
static void warn_of_new_secrets(const struct share *share)
{
    AUTO_BUFFER struct buffer old = buffer_make(ROOTS_MAX);
    AUTO_FREE char *path = folder_join(share->folder, "env");
    bool had_file = path && file_read(AT_FDCWD, path, &old, &(struct error){0});

    for (size_t i = 0; had_file && i < share->policy->secrets.count; i++) {
        const struct secret *secret = &share->policy->secrets.items[i];

        if (!secret->is_registry && !strstr(buffer_string(&old), secret->placeholder))
            say("the secret %s is new, so a container that exists needs a rebuild to get its "
                "placeholder",
                secret->env);
    }
}

/* For a Compose project, which has no Feature to bring it. */
static bool export_trust_script(const char *folder, struct error *error)
{
    AUTO_FREE char *path = folder_join(folder, "trust.sh");

    for (const struct init_file *file = init_feature_files; path && file->name; file++)
        if (strcmp(path_name(file->name), path_name(path)) == 0)
            return file_replace(path, cursor_from_string(file->text), 0755, error);
    return path || error_no_memory(error);
}

bool devcontainer_export(const struct split *split, const struct vault *vault,
                         const struct policy *policy, bool is_first, struct error *error)
{
    const struct share share = {.folder = split->exported,
                                .inside = "/run/fwctl-host",
                                .proxy_url = SPLIT_PROXY_URL,
                                .is_for_engine = true,
                                .policy = policy,
                                .ca = &vault->certificates};

    if (is_first)
        warn_of_new_secrets(&share);
    return share_write_roots(&share, error) &&
           (!is_first ||
            (share_write_variables(&share, error) && portable_export(split->exported, error) &&
             export_trust_script(split->exported, error)));
}
