#include "base/folders.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/account.h"
#include "base/fd.h"
#include "base/path.h"

char *folder_join(const char *folder, const char *name)
{
    char *path;

    return asprintf(&path, "%s/%s", strcmp(folder, "/") == 0 ? "" : folder, name) < 0 ? NULL : path;
}

bool folder_list(const char *folder, struct strings *names, struct error *error)
{
    AUTO_FOLDER DIR *listing = opendir(folder);
    const struct dirent *entry;

    if (!listing && errno == ENOENT)
        return true;
    while ((entry = path_next_entry(listing)) && strings_add(names, entry->d_name))
        continue;
    return (!entry && errno == 0) || error_errno(error, "cannot list %s", folder);
}

/* The specification says to ignore a relative path. */
static const char *absolute_variable(const char *name)
{
    const char *value = getenv(name);

    return value && value[0] == '/' ? value : NULL;
}

char *folder_home(void)
{
    const char *home = absolute_variable("HOME");
    struct account account;

    if (home)
        return strdup(home);
    return account_by_uid(geteuid(), &account) && account.home[0] == '/' ? strdup(account.home)
                                                                         : NULL;
}

char *folder_config(void)
{
    const char *base = absolute_variable("XDG_CONFIG_HOME");
    AUTO_FREE char *home = base ? NULL : folder_home();

    if (base)
        return folder_join(base, "fwctl");
    return home ? folder_join(home, ".config/fwctl") : NULL;
}

/* Takes `path`, and returns it once it is a folder that only this user can change. */
static char *make_private(char *path, struct error *error)
{
    AUTO_FREE char *folder = path;
    struct stat status;

    if (!folder) {
        error_no_memory(error);
        return NULL;
    }
    if (!file_make_folders(folder, 0700, error))
        return NULL;
    if (stat(folder, &status) < 0) {
        error_errno(error, "cannot look at %s", folder);
        return NULL;
    }
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || status.st_mode & S_IWOTH) {
        error_set(error, "%s is not a folder that only uid %u can change", folder, geteuid());
        return NULL;
    }
    return STEAL(folder);
}

/* In a folder that everybody can write, the name could be somebody else's link. */
static char *make_private_in(const char *shared, struct error *error)
{
    struct stat status;
    char *path;

    if (asprintf(&path, "%s/fwctl-%u", shared, geteuid()) < 0)
        return make_private(NULL, error);
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode)) {
        error_set(error, "%s is a link; remove it", path);
        free(path);
        return NULL;
    }
    return make_private(path, error);
}

/* A failure that says nothing of whose it is counts as yes, so that no other folder is chosen. */
static bool is_ours(const char *path)
{
    struct stat status;

    if (stat(path, &status) == 0 && access(path, W_OK) == 0)
        return status.st_uid == geteuid();
    return !path_is_absent(errno) && errno != EACCES && errno != EPERM && errno != EROFS;
}

char *folder_state(struct error *error)
{
    const char *base = absolute_variable("XDG_STATE_HOME");
    AUTO_FREE char *home = base ? NULL : folder_home();
    char *folder;

    if (base)
        folder = make_private(folder_join(base, "fwctl"), error);
    else if (home && is_ours(home))
        folder = make_private(folder_join(home, ".local/state/fwctl"), error);
    else if (is_ours("/var/lib"))
        folder = make_private(strdup("/var/lib/fwctl"), error);
    else
        folder = make_private_in(access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp", error);
    if (!folder)
        error_advise(error, "set XDG_STATE_HOME to a folder of yours");
    return folder;
}

char *folder_in_state(const char *name, struct error *error)
{
    AUTO_FREE char *state = folder_state(error);
    char *path = state ? folder_join(state, name) : NULL;

    if (state && !path)
        error_no_memory(error);
    return path;
}

bool folder_may_recover(const struct error *error)
{
    return error->code == ENOMEM || error->code == EIO || error->code == ESTALE;
}

char *folder_runtime(struct error *error)
{
    const char *base = absolute_variable("XDG_RUNTIME_DIR");
    char *folder;

    /* sudo and su leave another user's variable behind, and root's fences outlive its logins. */
    if (base && is_ours(base) && strcmp(base, "/run/user/0") != 0)
        folder = make_private(folder_join(base, "fwctl"), error);
    else if (is_ours("/run"))
        folder = make_private(strdup("/run/fwctl"), error);
    else
        folder = make_private_in("/tmp", error);
    if (!folder)
        error_advise(error, "set XDG_RUNTIME_DIR to a folder that uid %u owns", geteuid());
    return folder;
}
