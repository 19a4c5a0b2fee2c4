/*
 * The sandbox is a session of its own, so neither the terminal nor a signal to the caller's process
 * group reaches it, and its own kill(0, ...) reaches nobody outside. Every signal takes one road,
 * and so arrives once: from the supervisor to init, and from init to the workload.
 */
#pragma once

#include <signal.h>

#include "launcher/terminal.h"
#include "launcher/workload/launch.h"

enum {
    SIGNALS_RELAYED = 8,
    SIGNALS_GRACE_MS = 1000, /* from SIGTERM to SIGKILL */
};

/* The supervisor's end. Zeroed relays nothing. */
struct signal_relay {
    int pidfd;
    struct terminal *terminal;
    const struct launch *launch;
    struct event *events[SIGNALS_RELAYED];
};

bool signals_start_relay(struct signal_relay *relay, struct event_base *base, struct error *error);
void signals_stop_relay(struct signal_relay *relay);

/* Stops the sandbox and this process, and returns when that is continued. */
void signals_suspend(struct signal_relay *relay);

/* Init's end. */
void signals_deliver(pid_t workload, int number);

/* In place, in a subreaper: ends its descendants, which run as `uid`, and waits for them. */
void signals_end_descendants(uid_t uid);

/* Notes which signals the caller of fwctl ignores and blocks, and undoes what would hinder us. */
void signals_remember(void);
bool signals_caller_ignores(int number);

/* Puts the workload's signals as the caller of fwctl had them, just before it is executed. */
void signals_restore(void);
