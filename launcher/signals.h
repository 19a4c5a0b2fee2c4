/*
 * The sandbox is a session of its own, so neither the terminal nor a signal to the caller's process
 * group reaches it, and its own kill(0, ...) reaches nobody outside. Every signal takes one road,
 * and so arrives once: from the supervisor to init, and from init to the workload.
 */
#pragma once

#include <signal.h>

#include "launcher/terminal.h"

enum {
    SIGNALS_RELAYED = 8,
    SIGNALS_GRACE_MS = 1000, /* from SIGTERM to SIGKILL */
};

/* The end that is outside: the supervisor's, or that of `fwctl exec`. Zeroed relays nothing. */
struct signal_relay {
    void (*send)(void *context, int number);
    void *context;
    struct terminal *terminal;
    struct event *events[SIGNALS_RELAYED];
};

bool signals_start_relay(struct signal_relay *relay, struct event_base *base, struct error *error);
void signals_stop_relay(struct signal_relay *relay);

/* Sends SIGTSTP and stops this process. Once that is continued, it sends SIGCONT and returns. */
void signals_suspend(struct signal_relay *relay);

/* The end that is inside. */
void signals_deliver(pid_t workload, int number);

/* In place, in a subreaper: ends its descendants, which run as `uid`, and waits for them. */
void signals_end_descendants(uid_t uid);

/* The signals that the caller of fwctl ignores and blocks. */
extern struct caller_signals {
    sigset_t ignored, blocked;
} caller_signals;

/* Notes them, and undoes what would hinder us. */
void signals_remember(void);
bool signals_caller_ignores(int number);

/* Puts the workload's signals as the caller of fwctl had them, just before it is executed. */
void signals_restore(void);

/* The same, in a sandbox, where it also leads a process group, in the foreground of any terminal.
 */
void signals_begin_job(bool has_terminal);
