/* The life of a fence once it is up: signals, its command if it has one, and its namespace. */
#include "base/clock.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/signal_loop.h"
#include "fwctl/up/up.h"

enum {
    TARGET_POLL_MS = 250
};

static void on_child_exit(void *context, const siginfo_t *child)
{
    struct up *up = context;

    if (up->launcher)
        launcher_child_exited(up->launcher, child);
}

/* A terminal signals its whole foreground group, so the command has had those already. */
static void on_signal(void *context, const struct signalfd_siginfo *info)
{
    struct up *up = context;

    if (up->launcher) {
        if (info->ssi_code != SI_KERNEL || info->ssi_signo == SIGHUP)
            launcher_signal(up->launcher, (int)info->ssi_signo);
    } else if (signal_asks_to_end(info->ssi_signo)) {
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
    placement->hazards.pid = up->target.member_pid;
    placement->has_hazards = up->target.member_pid != 0;
}

bool up_loop(struct up *up, struct error *error)
{
    struct event_base *base = up->supervisor.base;
    struct timeval interval = clock_interval(TARGET_POLL_MS);
    CLEANUP(free_event) struct event *poll = event_new(base, -1, EV_PERSIST, on_poll, up);

    if (!poll || (up->target.is_elsewhere && event_add(poll, &interval) < 0))
        return error_no_memory(error);
    if (up->launcher && !launcher_start(up->launcher, base, error))
        return false;
    return signal_loop_run(&up->supervisor, (struct signal_handlers){on_signal, on_child_exit, up},
                           error);
}
