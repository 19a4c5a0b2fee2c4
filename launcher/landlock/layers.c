#include "launcher/landlock/layers.h"

#include <errno.h>

#include "base/fd.h"
#include "base/landlock.h"
#include "launcher/workload/command.h"

static void close_layer(struct landlock *layer)
{
    fd_close(&layer->fd);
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

bool landlock_limit_commands(const struct strings *names, const char *search_path,
                             struct error *error)
{
    CLEANUP(close_layer) struct landlock layer = {.fd = -1};

    if (landlock_abi() == 0)
        return error_set(error, "process.commands needs Landlock, which this kernel lacks; add "
                                "landlock to its lsm= parameter, or remove the key");
    if (!landlock_begin_only(&layer, LANDLOCK_EXECUTE, error))
        return false;
    for (size_t i = 0; i < names->count; i++)
        if (!allow_command(&layer, names->items[i], search_path, error))
            return false;
    return landlock_enforce(&layer, error);
}

bool landlock_limit_sockets(const struct plan *plan, struct error *error)
{
    CLEANUP(close_layer) struct landlock layer = {.fd = -1};

    if (!landlock_begin_only(&layer, LANDLOCK_CONNECT, error))
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if (plan->mounts[i].kind == MOUNT_SOCKET &&
            !landlock_grant_path(&layer, plan->mounts[i].path, LANDLOCK_CONNECT, error))
            return false;
    return landlock_enforce(&layer, error);
}
