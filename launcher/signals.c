#include "launcher/signals.h"

#include <event2/event.h>
#include <sys/pidfd.h>

/* SIGTSTP is first. */
static const int relayed[SIGNALS_RELAYED] = {
    SIGTSTP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGALRM,
};

/* Stops this process as the signal would have, and returns when it is continued. */
static void suspend(struct event *handler)
{
    event_del(handler);
    raise(SIGTSTP);
    event_add(handler, NULL);
}

static void on_signal(evutil_socket_t number, UNUSED short what, void *context)
{
    struct signal_relay *relay = context;

    pidfd_send_signal(relay->pidfd, number, NULL, 0);
    if (number == SIGTSTP) {
        suspend(relay->events[0]);
        pidfd_send_signal(relay->pidfd, SIGCONT, NULL, 0);
    }
}

bool signals_start_relay(struct signal_relay *relay, struct event_base *base, int pidfd,
                         struct error *error)
{
    relay->pidfd = pidfd;
    for (size_t i = 0; i < SIGNALS_RELAYED; i++) {
        relay->events[i] = evsignal_new(base, relayed[i], on_signal, relay);
        if (!relay->events[i] || event_add(relay->events[i], NULL) < 0)
            return error_set(error, "cannot handle signal %d", relayed[i]);
    }
    return true;
}

void signals_stop_relay(struct signal_relay *relay)
{
    for (size_t i = 0; i < SIGNALS_RELAYED; i++)
        if (relay->events[i])
            event_free(STEAL(relay->events[i]));
}

void signals_deliver(pid_t workload, int number)
{
    switch (number) {
    case SIGTSTP:
        /* Everything stops, or it would compete with the caller's shell for the terminal. */
        kill(-1, SIGSTOP);
        break;
    case SIGCONT:
        kill(-1, SIGCONT);
        break;
    case SIGINT:
    case SIGQUIT:
    case SIGWINCH:
    case SIGHUP:
        /* A terminal sends these to the whole job. */
        if (kill(-workload, number) < 0)
            kill(workload, number);
        break;
    default:
        kill(workload, number);
    }
}

void signals_restore(const sigset_t *mask, bool children_ignored)
{
    struct sigaction action;

    /* The supervisor's handlers must not run here, and it ignores these two for its own sake. */
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
            (action.sa_handler != SIG_IGN || number == SIGPIPE || number == SIGXFSZ))
            signal(number, SIG_DFL);
    if (children_ignored)
        signal(SIGCHLD, SIG_IGN);
    sigprocmask(SIG_SETMASK, mask, NULL);
}
