#include "launcher/rights.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/landlock.h"
#include "launcher/command.h"

/* Newer than the headers of Debian 12. */
enum {
    ACCESS_REFER = 1 << 13,
    ACCESS_RESOLVE_UNIX = 1 << 16,
};

static void close_layer(struct landlock *layer)
{
    fd_close(&layer->fd);
}

static bool allow(const struct landlock *layer, const char *path, uint64_t right,
                  struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = {.allowed_access = right, .parent_fd = fd};

    return (fd >= 0 &&
            syscall(SYS_landlock_add_rule, layer->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0) ||
           error_errno(error, "cannot add a Landlock rule for %s", path);
}

/* landlock(7): a layer denies moves between folders unless it both handles and grants them. */
static bool begin(struct landlock *layer, uint64_t right, struct error *error)
{
    uint64_t refer = landlock_abi() >= RIGHTS_ABI_RENAME ? ACCESS_REFER : 0;
    struct landlock_ruleset_attr attributes = {.handled_access_fs = right | refer};

    layer->fd = (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof(attributes), 0);
    if (layer->fd < 0)
        return error_errno(error, "cannot make a Landlock ruleset");
    return !refer || allow(layer, "/", refer, error);
}

static bool allow_program(const struct landlock *layer, const char *path, struct error *error)
{
    char loader[PATH_MAX];

    return allow(layer, path, LANDLOCK_ACCESS_FS_EXECUTE, error) &&
           (!command_find_loader(path, loader) ||
            allow(layer, loader, LANDLOCK_ACCESS_FS_EXECUTE, error));
}

static bool allow_command(const struct landlock *layer, char *name, const char *search_path,
                          struct error *error)
{
    CLEANUP(command_free) struct command command = {0};

    if (!command_find(&command, (char *[]){name, NULL}, search_path, error))
        return false;
    if (command.problem == EISDIR)
        return allow(layer, name, LANDLOCK_ACCESS_FS_EXECUTE, error);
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

bool rights_limit_commands(const struct strings *names, const char *search_path,
                           struct error *error)
{
    CLEANUP(close_layer) struct landlock layer = {.fd = -1};

    if (landlock_abi() == 0)
        return error_set(error, "process.commands needs Landlock, which this kernel lacks; add "
                                "landlock to its lsm= parameter, or remove the key");
    if (!begin(&layer, LANDLOCK_ACCESS_FS_EXECUTE, error))
        return false;
    for (size_t i = 0; i < names->count; i++)
        if (!allow_command(&layer, names->items[i], search_path, error))
            return false;
    return landlock_enforce(&layer, error);
}

bool rights_limit_sockets(const struct plan *plan, struct error *error)
{
    CLEANUP(close_layer) struct landlock layer = {.fd = -1};

    if (!begin(&layer, ACCESS_RESOLVE_UNIX, error))
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if (plan->mounts[i].kind == MOUNT_SOCKET &&
            !allow(&layer, plan->mounts[i].path, ACCESS_RESOLVE_UNIX, error))
            return false;
    return landlock_enforce(&layer, error);
}
