/* The processes in a fenced network namespace that the rules do not hold. */
#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>

#include "fwctl/hazards/private.h"

enum {
    NAMES_SHOWN = 3,
    SUDO_DEPTH_MAX = 4,
};

static const struct {
    int number;
    const char *name;
} dangers[] = {
    {CAP_NET_ADMIN, "NET_ADMIN"},
    {CAP_NET_RAW, "NET_RAW"},
    {CAP_SETUID, "SETUID"},
    {CAP_SYS_ADMIN, "SYS_ADMIN"},
};

struct suspects {
    struct buffer names;
    size_t count;
    pid_t last;
};

struct census {
    const struct hazard_scope *scope;
    ino_t network;
    uint64_t dangerous;
    uint64_t held;
    struct suspects capable;
    struct suspects exempt;
};

static void census_free(struct census *census)
{
    buffer_free(&census->capable.names);
    buffer_free(&census->exempt.names);
}

static void add_suspect(struct suspects *suspects, pid_t pid, const struct task *task)
{
    if (suspects->last == pid)
        return;
    suspects->last = pid;
    if (suspects->count++ < NAMES_SHOWN)
        buffer_printf(&suspects->names, "%s%s (pid %d)", suspects->count > 1 ? ", " : "",
                      task->name, pid);
}

/* Whether `pid` is a sudo that only waits for `child`; there are two when it has a terminal. */
static bool is_sudo_of(pid_t pid, pid_t child)
{
    struct task task;

    if (!task_read_process(child, &task))
        return false;
    for (int i = 0; i < SUDO_DEPTH_MAX; i++) {
        pid_t parent = task.parent;

        if (!parent || !task_read_process(parent, &task) || strcmp(task.name, "sudo") != 0)
            return false;
        if (parent == pid)
            return true;
    }
    return false;
}

static bool is_own(const struct hazard_scope *scope, pid_t pid, const struct task *task)
{
    bool is_set_up =
        scope->is_starting && scope->user && scope->user->uid != 0 && task->uids[1] == 0;

    return is_set_up || pid == scope->own[0] || pid == scope->own[1] ||
           (strcmp(task->name, "sudo") == 0 &&
            (is_sudo_of(pid, 0) || is_sudo_of(pid, scope->own[0]) ||
             is_sudo_of(pid, scope->own[1])));
}

static bool count_task(void *context, pid_t pid, int folder)
{
    struct census *census = context;
    const struct hazard_scope *scope = census->scope;
    struct task task;

    if (task_network(folder) != census->network || !task_read(folder, &task) ||
        is_own(scope, pid, &task))
        return false;
    /* Capabilities in a user namespace that the workload made are void over this network. */
    if (task.permitted & census->dangerous &&
        (task_shares_users(folder, 0) || task_shares_users(folder, scope->pid))) {
        census->held |= task.permitted & census->dangerous;
        add_suspect(&census->capable, pid, &task);
    }
    for (size_t i = 0; i < ARRAY_SIZE(task.uids); i++)
        if (task.uids[i] == scope->gate_uid)
            add_suspect(&census->exempt, pid, &task);
    return false;
}

static bool report(struct suspects *suspects, const char *what, const char *remedy,
                   struct strings *lines)
{
    const char *names;

    if (suspects->count == 0)
        return true;
    if (suspects->count > NAMES_SHOWN)
        buffer_printf(&suspects->names, " and %zu more", suspects->count - NAMES_SHOWN);
    names = buffer_string(&suspects->names);
    return !suspects->names.failed &&
           hazards_add(lines, "%zu %s %s: %s; %s", suspects->count,
                       suspects->count == 1 ? "process has" : "processes have", what, names,
                       remedy);
}

static bool report_census(struct census *census, struct strings *lines)
{
    char capabilities[64] = "", uid[64];
    size_t length = 0;

    for (size_t i = 0; i < ARRAY_SIZE(dangers); i++)
        if (census->held & CAPABILITY_BIT(dangers[i].number))
            length += (size_t)snprintf(capabilities + length, sizeof(capabilities) - length, "%s%s",
                                       length ? ", " : "", dangers[i].name);
    snprintf(uid, sizeof(uid), "the gate's uid %u, which the rules exempt",
             census->scope->gate_uid);
    return report(&census->capable, capabilities,
                  "that gets past the fence, so run the workload as a user other than root, or "
                  "with --cap-drop ALL",
                  lines) &&
           report(&census->exempt, uid, "choose an unused one with --gate-uid", lines);
}

bool hazards_find_processes(const struct hazard_scope *scope, struct strings *lines)
{
    CLEANUP(census_free)
    struct census census = {.scope = scope,
                            .network = task_network_of(scope->pid),
                            .capable.names = buffer_make(HAZARD_TEXT_MAX),
                            .exempt.names = buffer_make(HAZARD_TEXT_MAX)};
    struct error cause;

    if (!census.network)
        return hazards_add(lines, "cannot list the workload's processes: %s; mount /proc",
                           strerror(errno));
    for (size_t i = 0; i < ARRAY_SIZE(dangers); i++)
        if (!scope->is_island || dangers[i].number == CAP_SYS_ADMIN)
            census.dangerous |= CAPABILITY_BIT(dangers[i].number);
    tasks_visit(count_task, &census);
    cause = hazards_cause(errno);
    return (!cause.code || hazards_add_unknown(lines, "privileged processes", "/proc", &cause)) &&
           report_census(&census, lines);
}

/* Anyone can take a name, but only a privileged parent can give a child another uid. */
static bool note_gate(void *context, pid_t pid, int folder)
{
    struct hazard_scope *scope = context;
    struct task gate, supervisor;

    if (!task_read(folder, &gate) || strcmp(gate.name, "fwctl-gate") != 0 ||
        task_network(folder) != task_network_of(0) || !gate.parent ||
        !task_read_process(gate.parent, &supervisor) || strcmp(supervisor.name, "fwctl") != 0 ||
        supervisor.uids[0] == gate.uids[0])
        return false;
    scope->own[0] = gate.parent;
    scope->own[1] = pid;
    scope->gate_uid = gate.uids[0];
    return true;
}

void hazards_recognise_fence(struct hazard_scope *scope)
{
    tasks_visit(note_gate, scope);
}
