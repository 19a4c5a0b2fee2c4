#include "launcher/signals.h"

#include <event2/event.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/privilege.h"
#include "base/proc.h"

enum {
    STATUS_MAX = 1 << 20,
    SWEEP_MICROSECONDS = 10000
};

/* SIGTSTP is first. */
static const int relayed[SIGNALS_RELAYED] = {
    SIGTSTP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGALRM,
};

struct caller_signals caller_signals;

/* The user's terminal is raw, so it is for us to stop the rest of our job, as Ctrl-Z would have. */
void signals_suspend(struct signal_relay *relay)
{
    bool is_whole_job = relay->terminal->is_raw && tcgetpgrp(STDIN_FILENO) == getpgrp();

    relay->send(relay->context, SIGTSTP);
    terminal_release(relay->terminal);
    event_del(relay->events[0]);
    kill(is_whole_job ? 0 : getpid(), SIGTSTP);
    event_add(relay->events[0], NULL);
    terminal_acquire(relay->terminal);
    relay->send(relay->context, SIGCONT);
}

static void on_signal(evutil_socket_t number, UNUSED short what, void *context)
{
    struct signal_relay *relay = context;

    if (number == SIGTSTP)
        signals_suspend(relay);
    else if (number == SIGWINCH && relay->terminal->output)
        terminal_resize(relay->terminal); /* the kernel then signals its foreground job */
    else
        relay->send(relay->context, number);
}

bool signals_start_relay(struct signal_relay *relay, struct event_base *base, struct error *error)
{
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

/* False if there are none. */
static bool signal_children(uid_t uid, int number)
{
    AUTO_FOLDER DIR *processes = opendir("/proc");
    const struct dirent *entry;
    bool has_found = false;

    while ((entry = path_next_entry(processes))) {
        AUTO_BUFFER struct buffer status = buffer_make(STATUS_MAX);
        struct error ignored;
        uint64_t pid, parent;
        char path[PATH_MAX];

        if (cursor_to_number(cursor_from_string(entry->d_name), 10, INT_MAX, &pid) &&
            path_join(entry->d_name, "status", path) &&
            file_read(dirfd(processes), path, &status, &ignored) &&
            proc_status_field(buffer_view(&status), "PPid", 10, &parent) &&
            (pid_t)parent == getpid()) {
            has_found = true;
            privilege_kill((pid_t)pid, uid, number);
            waitpid((pid_t)pid, NULL, WNOHANG);
        }
    }
    return has_found;
}

/* The children of each one that dies become ours, and are found in the next round. */
void signals_end_descendants(uid_t uid)
{
    uint64_t deadline = clock_now() + SIGNALS_GRACE_MS;

    for (int number = SIGTERM; signal_children(uid, number);
         number = clock_now() < deadline ? 0 : SIGKILL)
        usleep(SWEEP_MICROSECONDS);
}

void signals_remember(void)
{
    struct sigaction action;
    sigset_t none;

    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            sigaddset(&caller_signals.ignored, number);
    signal(SIGCHLD, SIG_DFL); /* or no child could be waited for */
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, &caller_signals.blocked);
}

bool signals_caller_ignores(int number)
{
    return sigismember(&caller_signals.ignored, number) == 1;
}

void signals_restore(void)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, signals_caller_ignores(number) ? SIG_IGN : SIG_DFL);
    sigprocmask(SIG_SETMASK, &caller_signals.blocked, NULL);
}

void signals_begin_job(bool has_terminal)
{
    setpgid(0, 0);
    if (has_terminal)
        tcsetpgrp(STDIN_FILENO, getpid());
    signals_restore();
}
