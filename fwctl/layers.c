#include "fwctl/layers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "fwctl/grants.h"
#include "fwctl/say.h"
#include "fwctl/trusted.h"
#include "policies/load/ceilings.h"
#include "policies/load/load.h"

enum {
    SHOWN_GRANTS_MAX = 40
};

/* Whether the nearest folder above `path` that can be seen is another user's. */
static bool is_behind_foreign_folder(const char *path)
{
    char folder[PATH_MAX];
    struct stat status;

    snprintf(folder, sizeof(folder), "%s", path);
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        if (stat(folder, &status) == 0)
            return status.st_uid != geteuid();
    }
    return false;
}

/*
 * A file that may be there but cannot be seen counts as present, so that loading it is an error.
 * With `may_be_foreign`, one in another user's closed folder does not: su and sudo leave us those.
 */
static bool may_be_present(const char *path, bool may_be_foreign)
{
    struct stat status;

    if (lstat(path, &status) == 0)
        return true;
    return errno != ENOENT && errno != ENOTDIR &&
           !(errno == EACCES && may_be_foreign && is_behind_foreign_folder(path));
}

/* `*found` is NULL if there is none. A working directory that was removed has none. */
static bool find_project(char **found, struct error *error)
{
    AUTO_FREE char *folder = getcwd(NULL, 0);

    *found = NULL;
    if (!folder && errno != ENOENT)
        return error_errno(error, "cannot look for the project's policy");
    for (char *slash = folder; slash && !*found;) {
        AUTO_FREE char *path = folder_join(folder, LAYERS_PROJECT_FILE);

        if (!path)
            return error_no_memory(error);
        /* A record of trust can be looked up only for a folder that can be reached. */
        if (may_be_present(path, true) ||
            (errno == EACCES && access(folder, F_OK) == 0 && trusted_is_recorded(path)))
            *found = STEAL(path);
        slash = strrchr(folder, '/');
        if (slash)
            *slash = '\0';
    }
    return true;
}

char *layers_find_project(void)
{
    struct error ignored;
    char *found;

    find_project(&found, &ignored);
    return found;
}

/* Such a container has the project's policy, which may include the one that it had before. */
static bool has_gate_on_host(const char *folder)
{
    AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);
    char path[PATH_MAX];
    struct stat status;

    return path_join(folder, ".devcontainer/devcontainer.json", path) && stat(path, &status) == 0 &&
           S_ISREG(status.st_mode) && file_read(AT_FDCWD, path, &text, &(struct error){0}) &&
           strstr(buffer_string(&text), "fwctl up --devcontainer\"");
}

/* A clone could have a link there, to a folder whose fwctl.yaml loads with no trust. */
char *layers_find_container(void)
{
    char folder[PATH_MAX], path[PATH_MAX];
    struct stat status;

    for (char *at = getcwd(folder, sizeof(folder)); at && at[1]; path_parent(at, at)) {
        if (path_join(at, ".devcontainer", path) && lstat(path, &status) == 0 &&
            S_ISDIR(status.st_mode) && path_join(at, LAYERS_CONTAINER_FILE, path) &&
            may_be_present(path, true) && !has_gate_on_host(at))
            return strdup(path);
        if (path_join(at, LAYERS_PROJECT_FILE, path) && may_be_present(path, true))
            break;
    }
    return NULL;
}

char *layers_edit_target(struct layers layers)
{
    const struct strings *given = &layers.files;
    const char *named = given->count > 0 ? given->items[given->count - 1] : NULL;
    AUTO_FREE char *here = getcwd(NULL, 0);
    char *found = named ? NULL : layers_find_project();

    if (found)
        return found;
    if (named && named[0] == '/')
        return strdup(named);
    return here ? folder_join(here, named ?: LAYERS_PROJECT_FILE) : NULL;
}

static bool add_if_present(struct strings *files, const char *path, bool may_be_foreign)
{
    return !may_be_present(path, may_be_foreign) || strings_add(files, path);
}

static bool is_home_foreign(void)
{
    AUTO_FREE char *home = folder_home();
    struct stat status;

    return !home || stat(home, &status) < 0 || status.st_uid != geteuid();
}

static bool add_users_own(struct strings *files)
{
    AUTO_FREE char *config = NULL;
    AUTO_FREE char *own = NULL;

    errno = 0;
    config = folder_config();
    if (!config)
        return errno != ENOMEM; /* else this user has no home */
    own = folder_join(config, LAYERS_PROJECT_FILE);
    return own && add_if_present(files, own, access(config, F_OK) < 0 && is_home_foreign());
}

/*
 * The folder of `file`, if that is a project's file in the working directory or above it. Any other
 * may lie among unrelated things, which $FWCTL_PROJECT must not grant. False without memory.
 */
static bool note_project(struct policy *policy, const char *file, size_t layer)
{
    char here[PATH_MAX], whole[PATH_MAX], folder[PATH_MAX];

    if (strcmp(path_name(file), LAYERS_PROJECT_FILE) != 0 || !getcwd(here, sizeof(here)) ||
        !path_join(file[0] == '/' ? "/" : here, file, whole))
        return true;
    path_parent(whole, whole);
    if (!realpath(whole, folder) || !path_is_within(here, folder))
        return true;
    free(policy->project);
    policy->project = strdup(folder);
    policy->project_layer = layer;
    return policy->project != NULL;
}

/* `*project` becomes the file that needs trust, if there is one. */
static struct policy *load_layers(struct layers layers, char **project, struct error *error)
{
    CLEANUP(strings_free) struct strings files = {0};
    const struct strings *given = &layers.files;
    struct policy *policy;
    bool is_listed;

    if (layers.is_closed)
        return policy_load(NULL, NULL, 0, error);
    is_listed = add_if_present(&files, LAYERS_SYSTEM_POLICY, false) &&
                (given->count > 0 || add_users_own(&files));
    for (size_t i = 0; is_listed && i < given->count; i++)
        is_listed = strings_add(&files, given->items[i]);
    if (given->count == 0 && !find_project(project, error))
        return NULL;
    if (*project && strings_contain(&files, *project))
        free(STEAL(*project)); /* the working directory is that of another layer */
    if (!is_listed || (*project && !strings_add(&files, *project))) {
        error_no_memory(error);
        return NULL;
    }
    policy = policy_load(&files, layers.flags, layers.flag_count, error);
    for (size_t i = files.count - (*project ? 1 : given->count); policy && i < files.count; i++) {
        if (!note_project(policy, files.items[i], i)) {
            policy_free(STEAL(policy));
            error_no_memory(error);
        }
    }
    return policy;
}

bool layers_load_ceilings(const struct strings *files, struct ceilings *ceilings,
                          struct error *error)
{
    bool is_loaded = !may_be_present(LAYERS_SYSTEM_CEILING, false) ||
                     ceilings_add(ceilings, LAYERS_SYSTEM_CEILING, error);

    for (size_t i = 0; is_loaded && i < files->count; i++)
        is_loaded = ceilings_add(ceilings, files->items[i], error);
    if (!is_loaded)
        error->code = 0; /* EACCES would be taken for a want of trust */
    return is_loaded;
}

static struct policy *load(struct layers layers, char **project, struct error *error)
{
    CLEANUP(ceilings_free) struct ceilings ceilings = {0};
    struct policy *policy = load_layers(layers, project, error);

    if (policy && !layers_load_ceilings(&layers.ceilings, &ceilings, error)) {
        if (layers.is_last_resort && layers.ceilings.count == 0)
            say("warning: %s; everything is denied without it", error->message);
        else
            policy_free(STEAL(policy));
    }
    if (policy && !ceilings_apply(&ceilings, policy, error))
        policy_free(STEAL(policy));
    return policy;
}

struct policy *layers_load_any(struct layers layers, bool *is_trusted, struct error *error)
{
    AUTO_FREE char *project = NULL;
    struct policy *policy = load(layers, &project, error);

    *is_trusted = policy && (!project || trusted_holds(policy, project));
    return policy;
}

struct policy *layers_load(struct layers layers, struct error *error)
{
    AUTO_FREE char *project = NULL;
    struct policy *policy = load(layers, &project, error);

    if (!policy || !project || trusted_holds(policy, project))
        return policy;
    policy_free(policy);
    error_set(error, "%s is not trusted as it stands; if it is what you want, run `fwctl trust`",
              project);
    error->code = EACCES;
    return NULL;
}

/* A workload may have removed it, with its deny rules and hidden paths. */
static void warn_of_removal(struct layers layers)
{
    if (layers.files.count == 0 && !layers.is_closed && access(LAYERS_PROJECT_FILE, F_OK) < 0 &&
        trusted_is_recorded(LAYERS_PROJECT_FILE))
        say("warning: ./" LAYERS_PROJECT_FILE " was trusted, and is gone; put it back, or run "
            "`fwctl trust --revoke " LAYERS_PROJECT_FILE "`");
}

struct policy *layers_load_or_say(struct layers layers)
{
    struct error error, ignored;
    struct policy *policy = layers_load(layers, &error), *alone;
    AUTO_FREE char *project = NULL;

    warn_of_removal(layers);
    if (policy)
        return policy;
    if (error.code == EACCES && layers.files.count == 0 && (project = layers_find_project()) &&
        (alone = trusted_load_alone(project, NULL, &ignored))) {
        grants_print(alone, say, SHOWN_GRANTS_MAX);
        policy_free(alone);
    }
    say("%s", error.message);
    return NULL;
}
