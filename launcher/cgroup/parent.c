#include "launcher/cgroup/parent.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

/* The child that holds our own processes, so that its parent holds none. */
#define ASIDE "fwctl-supervisor"

/* Each is missing, empty or starts with "max" unless it sets a limit. */
static const char *const limit_files[] = {
    "memory.max", "memory.high", "memory.swap.max", "memory.swap.high",
    "cpu.max",    "cpuset.cpus", "cpuset.mems",     "io.max",
};

static bool may_leave(const struct cgroup_folder *folder, uint64_t *pids_room, struct error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    uint64_t most, current;

    for (size_t i = 0; i < ARRAY_SIZE(limit_files); i++) {
        struct cursor value = cgroup_read(folder, limit_files[i], &text);

        if (text.failed)
            return error_set(error, "cannot read %s/%s", folder->path, limit_files[i]);
        if (!cursor_at_end(&value) && !cursor_skip_prefix(&value, "max"))
            return error_set(error,
                             "one outside %s would escape its %s, and one inside needs that "
                             "cgroup to be writable and to hold no other process",
                             folder->path, limit_files[i]);
    }
    if (!cursor_to_number(cgroup_read(folder, "pids.max", &text), 10, UINT64_MAX, &most))
        return !text.failed || error_set(error, "cannot read %s/pids.max", folder->path);
    if (!cgroup_read_number(folder, "pids.current", NULL, &current))
        return error_set(error, "cannot read %s/pids.current", folder->path);
    *pids_room = MIN(*pids_room, most - MIN(most, current));
    return true;
}

static bool is_writable(const struct cgroup_folder *folder)
{
    return cgroup_access(folder, ".", W_OK) && cgroup_access(folder, "cgroup.procs", W_OK);
}

/* Only the root has no cgroup.type; the top of a cgroup namespace has one. */
static bool may_have_children(const struct cgroup_folder *folder)
{
    uint64_t pid;

    return !cgroup_access(folder, "cgroup.type", F_OK) ||
           !cgroup_read_number(folder, "cgroup.procs", NULL, &pid);
}

static bool switch_controllers(const struct cgroup_folder *folder, char sign, unsigned controllers,
                               struct error *error)
{
    char change[16];

    for (unsigned i = 0; i < CGROUP_CONTROLLERS; i++) {
        snprintf(change, sizeof(change), "%c%s", sign, cgroup_controller_names[i]);
        if (controllers & CGROUP_BIT(i) &&
            !cgroup_write(folder, "cgroup.subtree_control", change, error))
            return false;
    }
    return true;
}

static bool hand_down_controllers(struct cgroup_parent *parent, struct error *error)
{
    const struct cgroup_folder *folder = &parent->folder;
    unsigned available = cgroup_read_controllers(folder, "cgroup.controllers");
    unsigned enabled = cgroup_read_controllers(folder, "cgroup.subtree_control");

    for (unsigned i = 0; i < CGROUP_CONTROLLERS; i++)
        if (parent->required & ~available & CGROUP_BIT(i))
            return error_set(error, "the %s controller is not delegated to %s",
                             cgroup_controller_names[i], folder->path);
    parent->controllers = parent->required | (available & CGROUP_BIT(CGROUP_PIDS));
    return switch_controllers(folder, '+', parent->controllers & ~enabled, error);
}

/* The pids controller alone is not worth a call to systemd, which always keeps that one enabled. */
static bool choose_scope(struct cgroup_parent *parent, struct error *error)
{
    struct cgroup_folder *folder = &parent->folder;
    size_t shared;

    if (parent->required == CGROUP_BIT(CGROUP_PIDS) || !scope_find_manager(&parent->scope))
        return false;
    shared = folder->mount_length +
             scope_choose_slice(&parent->scope, folder->path + folder->mount_length, geteuid());
    while (strlen(folder->path) > shared)
        if (!may_leave(folder, &parent->pids_room, error) || !cgroup_ascend(folder))
            return false;
    parent->kind = PARENT_SCOPE;
    return true;
}

static bool choose_ancestor(struct cgroup_parent *parent, struct error *error)
{
    struct cgroup_folder *folder = &parent->folder;

    error_set(error, "no cgroup at or above %s is writable and free of processes", folder->path);
    while (!is_writable(folder) || !may_have_children(folder) ||
           !hand_down_controllers(parent, error))
        if (!may_leave(folder, &parent->pids_room, error) || !cgroup_ascend(folder))
            return false;
    parent->kind = PARENT_ANCESTOR;
    return true;
}

static bool is_self_or_child(struct cursor word, pid_t *pid)
{
    uint64_t number;
    siginfo_t info;

    if (!cursor_to_number(word, 10, INT_MAX, &number))
        return false;
    *pid = (pid_t)number;
    return *pid == getpid() ||
           waitid(P_PID, (id_t)*pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

static bool is_alone_in(const struct cgroup_folder *folder)
{
    AUTO_BUFFER struct buffer text = {0};
    struct cursor pids = cgroup_read(folder, "cgroup.procs", &text), word;
    pid_t pid;

    while (cursor_take_word(&pids, &word))
        if (!is_self_or_child(word, &pid))
            return false;
    return !text.failed;
}

static bool move_ourselves(const struct cgroup_folder *from, const struct cgroup_folder *to,
                           struct error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    struct cursor pids = cgroup_read(from, "cgroup.procs", &text), word;
    pid_t pid;

    while (cursor_take_word(&pids, &word))
        if (is_self_or_child(word, &pid) && !cgroup_enter(to, pid, error))
            return false;
    return true;
}

static bool choose_own(struct cgroup_parent *parent, struct error *error)
{
    struct cgroup_folder aside = parent->folder;

    if (!is_writable(&parent->folder) || !is_alone_in(&parent->folder))
        return false;
    parent->kind = PARENT_OWN;
    return cgroup_descend(&aside, ASIDE, error) && move_ourselves(&parent->folder, &aside, error) &&
           hand_down_controllers(parent, error);
}

bool cgroup_parent_choose(struct cgroup_parent *parent, const struct cgroup_folder *own,
                          unsigned required, struct error *error)
{
    bool (*const ways[])(struct cgroup_parent *, struct error *) = {choose_scope, choose_ancestor,
                                                                    choose_own};

    for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
        *parent =
            (struct cgroup_parent){.folder = *own, .required = required, .pids_room = UINT64_MAX};
        if (ways[i](parent, error))
            return true;
        cgroup_parent_close(parent);
    }
    return false;
}

bool cgroup_parent_open(struct cgroup_parent *parent, const char *name, pid_t init,
                        struct error *error)
{
    struct cgroup_folder scope, aside;
    struct cursor path;

    if (parent->kind != PARENT_SCOPE)
        return true;
    if (!scope_start(&parent->scope, name, init, error) ||
        !cgroup_find(init, __builtin_ctz(parent->required), &scope, error))
        return false;
    path = cursor_from_string(scope.path);
    if (!cursor_skip_prefix(&path, parent->folder.path) ||
        !cursor_skip_suffix(&path, parent->scope.unit) || path.length == 0 || path.data[0] != '/')
        return error_set(error, "systemd put the sandbox in %s, not in a scope under %s",
                         scope.path, parent->folder.path);
    parent->folder = aside = scope;
    return cgroup_descend(&aside, ASIDE, error) && move_ourselves(&scope, &aside, error) &&
           hand_down_controllers(parent, error);
}

static void step_back_up(const struct cgroup_parent *parent)
{
    struct cgroup_folder aside = parent->folder;
    struct error ignored;

    if (cgroup_descend(&aside, ASIDE, &ignored) &&
        switch_controllers(&parent->folder, '-', parent->controllers, &ignored) &&
        move_ourselves(&aside, &parent->folder, &ignored))
        rmdir(aside.path);
}

void cgroup_parent_close(struct cgroup_parent *parent)
{
    if (parent->kind == PARENT_OWN)
        step_back_up(parent);
    scope_release(&parent->scope);
    parent->kind = PARENT_NONE;
}
