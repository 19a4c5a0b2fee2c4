/* The life of a fence once it is up: signals, its command if it has one, and its namespace. */
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/privilege.h"
#include "fwctl/reloading.h"
#include "fwctl/say.h"
#include "fwctl/up.h"

enum {
    TARGET_POLL_MS = 250,
    EXIT_SIGNALLED = 128
};

static sigset_t handled_signals(void)
{
    static const int numbers[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                  SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        sigaddset(&set, numbers[i]);
    return set;
}

void up_block_signals(void)
{
    sigset_t handled = handled_signals();

    sigprocmask(SIG_BLOCK, &handled, NULL);
}

/* As a container's pid 1, we inherit every orphan. */
static void reap_children(struct up *up)
{
    for (;;) {
        siginfo_t child = {0};

        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) < 0 || child.si_pid == 0)
            return;
        if (child.si_pid == up->supervisor.gate.pid) {
            supervisor_replace_gate(&up->supervisor);
            continue;
        }
        if (child.si_pid == up->entry.pid)
            entry_read_back(&up->entry, up->supervisor.policy);
        waitpid(child.si_pid, NULL, 0);
        if (child.si_pid == up->entry.pid) {
            up->status = child.si_status + (child.si_code == CLD_EXITED ? 0 : EXIT_SIGNALLED);
            up->entry.pid = 0;
            event_base_loopbreak(up->supervisor.base);
        }
    }
}

/* A terminal signals its whole foreground group, so the command has had those already. */
static void on_signal(evutil_socket_t fd, UNUSED short events, void *context)
{
    struct signalfd_siginfo info;
    struct up *up = context;
    int number;

    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return;
    number = (int)info.ssi_signo;
    if (number == SIGCHLD) {
        reap_children(up);
    } else if (number == SIGHUP && info.ssi_code != SI_KERNEL) {
        reload_and_say(&up->supervisor, "SIGHUP");
    } else if (up->entry.pid) {
        if (info.ssi_code != SI_KERNEL || number == SIGHUP)
            privilege_kill(up->entry.pid, up->entry.account.uid, number);
    } else if (number == SIGTERM || number == SIGINT || number == SIGQUIT || number == SIGHUP) {
        event_base_loopbreak(up->supervisor.base);
    }
}

/* Our sockets would keep the namespace for ever, so we look for whether anything else does. */
static void on_poll(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct up *up = context;
    struct placement *placement = &up->supervisor.placement;

    if (!target_exists(&up->target)) {
        say("%s has gone", up->target.description);
        event_base_loopbreak(up->supervisor.base);
    }
    placement->hazards.pid = up->target.inhabitant;
    placement->has_hazards = up->target.inhabitant != 0;
}

static void on_timeout(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct up *up = context;

    up->has_timed_out = true;
    event_base_loopbreak(up->supervisor.base);
}

static void free_event(struct event **event)
{
    if (*event)
        event_free(*event);
}

bool up_tend(struct up *up, struct error *error)
{
    struct event_base *base = up->supervisor.base;
    struct timeval interval = clock_interval(TARGET_POLL_MS);
    sigset_t handled = handled_signals();
    AUTO_CLOSE int fd = signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
    CLEANUP(free_event)
    struct event *signals = event_new(base, fd, EV_READ | EV_PERSIST, on_signal, up);
    CLEANUP(free_event) struct event *poll = event_new(base, -1, EV_PERSIST, on_poll, up);
    CLEANUP(free_event) struct event *timeout = evtimer_new(base, on_timeout, up);
    uint64_t timeout_ms = up->has_command ? up->supervisor.policy->limits.timeout_ms : 0;
    struct timeval limit = clock_interval(timeout_ms);

    if (fd < 0 || !signals || !poll || !timeout ||
        (timeout_ms && evtimer_add(timeout, &limit) < 0) || event_add(signals, NULL) < 0 ||
        (up->target.is_elsewhere && event_add(poll, &interval) < 0))
        return error_errno(error, "cannot handle signals");
    if (up->has_command && !entry_start(&up->entry, error))
        return false;
    return event_base_dispatch(base) == 0 || error_errno(error, "the event loop failed");
}
