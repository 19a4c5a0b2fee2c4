#include "launcher/execs.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "base/list.h"
#include "base/proc.h"
#include "launcher/limits.h"

enum {
    LEADERS_MAX = 1024,
    DEPTH_MAX = 256,
};

static struct leader {
    _Atomic pid_t pid; /* 0 for a free slot */
    _Atomic uint64_t exec;
} leaders[LEADERS_MAX];
static size_t leader_count;

static struct leader *find_leader(pid_t pid)
{
    for (struct leader *leader = leaders; leader < leaders + LEADERS_MAX; leader++)
        if (leader->pid == pid)
            return leader;
    return NULL;
}

/* It or an ancestor is in the leader's session, which outlasts a leader that was killed. */
uint64_t execs_owner_of(pid_t pid)
{
    struct proc_stat process;

    for (int depth = 0; depth < DEPTH_MAX && pid > 1 && proc_stat_read(pid, &process); depth++) {
        const struct leader *leader = process.session > 1 ? find_leader(process.session) : NULL;

        if (leader)
            return leader->exec;
        pid = process.parent;
    }
    return 0;
}

/* They are all found first, since a process that loses its parent may then be missed. */
static void signal_tree(const struct leader *leader, int number)
{
    CLEANUP(proc_listing_close) struct proc_listing processes = proc_listing_open("/proc");
    AUTO_FREE pid_t *tree = NULL;
    size_t count = 0;
    pid_t pid;

    while (proc_listing_next(&processes, &pid))
        if (pid != leader->pid && execs_owner_of(pid) == leader->exec &&
            array_grow(&tree, count, sizeof(*tree)))
            tree[count++] = pid;
    for (size_t i = 0; i < count; i++)
        kill(tree[i], number);
}

void execs_signal(uint64_t exec, int number, bool is_for_tree)
{
    for (const struct leader *leader = leaders; leader < leaders + LEADERS_MAX; leader++) {
        if (!leader->pid || leader->exec != exec)
            continue;
        if (is_for_tree || number == SIGTSTP || number == SIGCONT)
            signal_tree(leader, number == SIGTSTP ? SIGSTOP : number);
        else
            sigqueue(leader->pid, number, (union sigval){0});
    }
}

/* The workload can signal a leader. It is not to stay stopped, and its tree goes with it. */
void execs_child_changed(pid_t child, int status)
{
    struct leader *leader = leader_count > 0 ? find_leader(child) : NULL;

    if (!leader)
        return;
    if (WIFSTOPPED(status)) {
        kill(child, SIGCONT);
        return;
    }
    if (WIFSIGNALED(status)) {
        signal_tree(leader, SIGSTOP);
        signal_tree(leader, SIGKILL);
    }
    leader->pid = 0;
    leader_count--;
}

bool execs_are_left(void)
{
    return leader_count > 0;
}

void execs_start(struct workload *workload, uint64_t exec, const struct exec_setup *setup,
                 const int fds[EXEC_FDS])
{
    struct leader *leader = find_leader(0);
    struct error error;
    pid_t pid;

    if (!leader) {
        error_set(&error, "%d commands have left processes in the sandbox; end some", LEADERS_MAX);
    } else if (!limits_leave_init_time()) {
        error_set(&error, "the sandbox's init has used its share of limits.cpu_time; raise that");
    } else if ((pid = fork()) == 0) {
        exec_leader_main(workload, setup, fds);
    } else if (pid < 0) {
        error_errno(&error, "cannot start the command");
        if (error.code == EAGAIN)
            error_advise(&error, "the sandbox is at limits.pids");
    } else {
        leader->exec = exec;
        leader->pid = pid;
        leader_count++;
        return;
    }
    channel_send_text(fds[EXEC_FD_REPORTS], EXEC_REFUSED, error.message);
}
