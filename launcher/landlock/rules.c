/*
 * A Landlock rule holds for everything beneath a folder, and no other rule can take from it. Inside
 * a view that leaves the detail to the mounts: Landlock shuts out what is not under the new root,
 * and writes outside the writable trees. In place, a folder with something to hide is granted entry
 * by entry.
 */
#include "launcher/landlock/rules.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/landlock.h"
#include "base/path.h"
#include "launcher/workload/command.h"
#include "launcher/workload/opener.h"

enum {
    TO_READ = LANDLOCK_READ | LANDLOCK_EXECUTE,
    TO_WRITE = TO_READ | LANDLOCK_WRITE,
    /* Before this ABI, any layer stops every rename and link from one folder to another. */
    ABI_RENAME = 2,
    ABI_SOCKETS = 9,
};

static void close_ruleset(struct landlock *ruleset)
{
    fd_close(&ruleset->fd);
}

static bool allow_program(struct landlock *layer, const char *path, struct error *error)
{
    char loader[PATH_MAX];

    return landlock_grant_path(layer, path, LANDLOCK_EXECUTE, error) &&
           (!command_find_loader(path, loader) ||
            landlock_grant_path(layer, loader, LANDLOCK_EXECUTE, error));
}

static bool allow_command(struct landlock *layer, char *name, const char *search_path,
                          struct error *error)
{
    CLEANUP(command_free) struct command command = {0};

    if (!command_find(&command, (char *[]){name, NULL}, search_path, error))
        return false;
    if (command.problem == EISDIR)
        return landlock_grant_path(layer, name, LANDLOCK_EXECUTE, error);
    if (command.problem)
        return error_set(error,
                         "process.commands: %s is not a program that the workload can find; "
                         "install it, or remove it from the list",
                         name);
    for (size_t i = 0; i < command.programs.count; i++)
        if (!allow_program(layer, command.programs.items[i], error))
            return false;
    return true;
}

/* `own`, unless it is NULL, is a program that fwctl gives the workload. */
static bool limit_commands(const struct strings *names, const struct mount *own,
                           const char *search_path, struct error *error)
{
    CLEANUP(close_ruleset) struct landlock layer = {.fd = -1};

    if (names->count == 0)
        return true;
    if (landlock_abi() == 0)
        return error_set(error, "process.commands needs Landlock, which this kernel lacks; add "
                                "landlock to its lsm= parameter, or remove the key");
    if (!landlock_begin_only(&layer, LANDLOCK_EXECUTE, error))
        return false;
    for (size_t i = 0; i < names->count; i++)
        if (!allow_command(&layer, names->items[i], search_path, error))
            return false;
    return (!own || allow_program(&layer, own->path, error)) && landlock_enforce(&layer, error);
}

bool landlock_limit_commands(const struct strings *names, const char *search_path,
                             struct error *error)
{
    return limit_commands(names, NULL, search_path, error);
}

/* Of the Unix sockets with a path that were made outside, only the plan's can be reached. */
static bool limit_sockets(const struct plan *plan, struct error *error)
{
    CLEANUP(close_ruleset) struct landlock layer = {.fd = -1};

    if (!landlock_begin_only(&layer, LANDLOCK_CONNECT, error))
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if (plan->mounts[i].kind == MOUNT_SOCKET &&
            !landlock_grant_path(&layer, plan->mounts[i].path, LANDLOCK_CONNECT, error))
            return false;
    return landlock_enforce(&layer, error);
}

/* What is absent, or closed to this user, needs no rule. */
static bool grant(struct landlock *ruleset, const char *path, unsigned grants, struct error *error)
{
    AUTO_CLOSE int fd = path_open(AT_FDCWD, path);

    if (fd < 0)
        return errno == ENOENT || errno == EACCES || error_errno(error, "cannot open %s", path);
    return landlock_grant(ruleset, fd, grants, error) || error_wrap(error, "%s", path);
}

/* So that /dev/stdout and the like open, for what the descriptor itself allows. */
static bool grant_standard_descriptors(struct landlock *ruleset, struct error *error)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        int flags = fcntl(fd, F_GETFL), mode = flags & O_ACCMODE;
        unsigned grants =
            (mode != O_WRONLY ? LANDLOCK_READ : 0) | (mode != O_RDONLY ? LANDLOCK_WRITE : 0);
        struct stat status;

        if (flags < 0 || fstat(fd, &status) < 0 || S_ISDIR(status.st_mode))
            continue;
        /* Pipes and sockets take no rule, and need none. */
        if (!landlock_grant(ruleset, fd, grants, error) && error->code != EBADFD)
            return false;
    }
    return true;
}

static bool is_writable(enum mount_kind kind)
{
    return kind == MOUNT_SCRATCH || kind == MOUNT_HOME || kind == MOUNT_PROJECT ||
           kind == MOUNT_WRITE || kind == MOUNT_OVERLAY || kind == MOUNT_COPY ||
           kind == MOUNT_DEVICE || kind == MOUNT_DEVPTS || kind == MOUNT_PROC;
}

bool landlock_restrict_view(const struct plan *plan, const struct process_policy *policy,
                            const char *search_path, int *abi, struct error *error)
{
    CLEANUP(close_ruleset) struct landlock ruleset = {.fd = -1};

    *abi = landlock_abi();
    /* No process under Landlock can mount, which is what `nested` is for. */
    if (policy->commands.count == 0 && (*abi < ABI_RENAME || policy->nested)) {
        *abi = 0;
        return true;
    }
    if (!limit_commands(&policy->commands, plan_find_at(plan, MOUNT_PROGRAM, OPENER_PATH),
                        search_path, error) ||
        !landlock_begin(&ruleset, true, error) || !grant(&ruleset, "/", TO_READ, error))
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if ((is_writable(plan->mounts[i].kind) || plan->mounts[i].has_layer) &&
            !S_ISLNK(plan->mounts[i].mode) &&
            !grant(&ruleset, plan->mounts[i].path, TO_WRITE, error))
            return false;
    return grant_standard_descriptors(&ruleset, error) && landlock_enforce(&ruleset, error) &&
           (*abi < ABI_SOCKETS || limit_sockets(plan, error));
}

static bool holds_hidden(const struct plan *plan, const char *folder)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->mounts[i].kind == MOUNT_HIDE && path_is_within(plan->mounts[i].path, folder))
            return true;
    return false;
}

static bool grant_unhidden(struct landlock *ruleset, const struct plan *plan, const char *path,
                           struct error *error)
{
    AUTO_FOLDER DIR *folder = NULL;
    const struct dirent *entry;
    char child[PATH_MAX];

    if (plan_find(plan, MOUNT_HIDE, path))
        return true;
    if (!holds_hidden(plan, path))
        return grant(ruleset, path, TO_READ, error);
    folder = opendir(path);
    while ((entry = path_next_entry(folder)))
        if (path_join(path, entry->d_name, child) && !grant_unhidden(ruleset, plan, child, error))
            return false;
    return errno == 0 || errno == EACCES || path_is_absent(errno) ||
           error_errno(error, "cannot list %s", path);
}

static bool grant_through_links(struct landlock *ruleset, const char *path, unsigned grants,
                                struct error *error)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!path_resolve(&resolved, "/", path))
        return error_no_memory(error);
    return resolved.problem || grant(ruleset, resolved.real, grants, error);
}

/* The real /run holds the container's secrets, and is no scratch space. */
static bool is_writable_in_place(const struct mount *mount)
{
    return is_writable(mount->kind) && strcmp(mount->path, "/run") != 0;
}

static bool check_read_only(const struct plan *plan, const char *path, struct error *error)
{
    for (size_t i = 0; i < plan->count; i++)
        if (is_writable_in_place(&plan->mounts[i]) && path_is_within(path, plan->mounts[i].path))
            return error_set(
                error,
                "`up` cannot keep %s read-only, since it is inside %s, which is writable; change "
                "filesystem.read or filesystem.workspace, or use `fwctl run`",
                path, plan->mounts[i].path);
    return true;
}

static bool grant_in_place(struct landlock *ruleset, const struct plan *plan,
                           const struct mount *mount, struct error *error)
{
    if (mount->kind == MOUNT_WRITE)
        return grant(ruleset, mount->path, TO_WRITE, error);
    if (is_writable_in_place(mount))
        return grant_through_links(ruleset, mount->path, TO_WRITE, error);
    if (mount->kind == MOUNT_READ)
        return check_read_only(plan, mount->path, error) &&
               grant(ruleset, mount->path, TO_READ, error);
    if (mount->kind == MOUNT_INSTALLED || mount->kind == MOUNT_SYSFS)
        return grant_unhidden(ruleset, plan, mount->path, error);
    return true;
}

bool landlock_restrict_in_place(const struct plan *plan, const struct strings *readable,
                                struct error *error)
{
    CLEANUP(close_ruleset) struct landlock ruleset = {.fd = -1};

    if (!landlock_begin(&ruleset, false, error))
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if (!grant_in_place(&ruleset, plan, &plan->mounts[i], error))
            return false;
    for (size_t i = 0; i < readable->count; i++)
        if (!grant_through_links(&ruleset, readable->items[i], TO_READ, error))
            return false;
    return grant_through_links(&ruleset, "/dev/ptmx", TO_WRITE, error) &&
           grant_standard_descriptors(&ruleset, error) && landlock_enforce(&ruleset, error);
}
