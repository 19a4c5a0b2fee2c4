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
#include "launcher/landlock/layers.h"

enum {
    TO_READ = LANDLOCK_READ | LANDLOCK_EXECUTE,
    TO_WRITE = TO_READ | LANDLOCK_WRITE,
};

static void close_ruleset(struct landlock *ruleset)
{
    fd_close(&ruleset->fd);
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
    return kind == MOUNT_SCRATCH || kind == MOUNT_HOME || kind == MOUNT_WRITE ||
           kind == MOUNT_OVERLAY || kind == MOUNT_DEVICE || kind == MOUNT_DEVPTS ||
           kind == MOUNT_PROC;
}

static bool restrict_to_view(const struct plan *plan, struct error *error)
{
    CLEANUP(close_ruleset) struct landlock ruleset = {.fd = -1};

    if (!landlock_begin(&ruleset, true, error) || !grant(&ruleset, "/", TO_READ, error))
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if (is_writable(plan->mounts[i].kind) &&
            !grant(&ruleset, plan->mounts[i].path, TO_WRITE, error))
            return false;
    return grant_standard_descriptors(&ruleset, error) && landlock_enforce(&ruleset, error);
}

bool landlock_restrict_view(const struct view *view, const struct policy *policy,
                            UNUSED const struct command *command, const char *search_path, int *abi,
                            struct error *error)
{
    const struct strings *commands = &policy->process.commands;
    int available = landlock_abi();
    /* No process under Landlock can mount, which is what `nested` is for. */
    bool wanted =
        commands->count > 0 || (available >= LANDLOCK_ABI_RENAME && !policy->process.nested);

    *abi = wanted ? available : 0;
    return !wanted ||
           ((commands->count == 0 || landlock_limit_commands(commands, search_path, error)) &&
            restrict_to_view(&view->plan, error) &&
            (available < LANDLOCK_ABI_SOCKETS || landlock_limit_sockets(&view->plan, error)));
}

static const char *key_that_needs_mounts(const struct policy *policy)
{
    const struct filesystem_policy *files = &policy->filesystem;
    const struct {
        bool is_set;
        const char *name;
    } keys[] = {
        {files->workspace == WORKSPACE_OVERLAY, "filesystem.workspace: overlay"},
        {files->home != NULL, "filesystem.home"},
        {files->hide.count > 0, "filesystem.hide"},
        {files->protect.count > 0, "filesystem.protect"},
        {files->sockets.count > 0, "filesystem.sockets"},
        {policy->limits.disk > 0, "limits.disk"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (keys[i].is_set)
            return keys[i].name;
    return NULL;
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

static bool grant_by_resolved(struct landlock *ruleset, const char *path, unsigned grants,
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
        return grant_by_resolved(ruleset, mount->path, TO_WRITE, error);
    if (mount->kind == MOUNT_READ)
        return check_read_only(plan, mount->path, error) &&
               grant(ruleset, mount->path, TO_READ, error);
    if (mount->kind == MOUNT_INSTALLED || mount->kind == MOUNT_SYSFS)
        return grant_unhidden(ruleset, plan, mount->path, error);
    return true;
}

static void ignore_notice(UNUSED void *context, UNUSED const char *text)
{
}

static bool restrict_files_in_place(const struct policy *policy, const struct command *command,
                                    const char *search_path, const struct strings *readable,
                                    struct error *error)
{
    const struct launch launch = {.policy = policy, .notice = ignore_notice};
    CLEANUP(close_ruleset) struct landlock ruleset = {.fd = -1};
    CLEANUP(view_free) struct view view = {0};

    if (landlock_abi() == 0)
        return error_set(
            error, "under `up` the filesystem keys need Landlock, which this kernel lacks or the "
                   "container's seccomp profile refuses; remove them, or use `fwctl run`");
    if (!view_plan_in_place(&view, &launch, command, search_path, error) ||
        !landlock_begin(&ruleset, false, error))
        return false;
    for (size_t i = 0; i < view.plan.count; i++)
        if (!grant_in_place(&ruleset, &view.plan, &view.plan.mounts[i], error))
            return false;
    for (size_t i = 0; i < readable->count; i++)
        if (!grant_by_resolved(&ruleset, readable->items[i], TO_READ, error))
            return false;
    return grant_by_resolved(&ruleset, "/dev/ptmx", TO_WRITE, error) &&
           grant_standard_descriptors(&ruleset, error) && landlock_enforce(&ruleset, error);
}

bool landlock_restrict_in_place(const struct policy *policy, const struct command *command,
                                const char *search_path, const struct strings *readable, int *abi,
                                struct error *error)
{
    const struct filesystem_policy *files = &policy->filesystem;
    const struct strings *commands = &policy->process.commands;
    const char *key = key_that_needs_mounts(policy);
    bool has_files =
        files->workspace == WORKSPACE_READ || files->read.count + files->write.count > 0;

    *abi = has_files || commands->count > 0 ? landlock_abi() : 0;
    if (key)
        return error_set(error, "`up` cannot apply %s; remove it, or use `fwctl run`", key);
    return (commands->count == 0 || landlock_limit_commands(commands, search_path, error)) &&
           (!has_files || restrict_files_in_place(policy, command, search_path, readable, error));
}
