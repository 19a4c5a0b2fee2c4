/* The loop of a supervisor that stays until it is told to go, and that may be a container's pid 1.
 */
#pragma once

#include <signal.h>
#include <sys/signalfd.h>

#include "fwctl/supervisor/supervisor.h"

struct signal_handlers {
    /* Any but SIGCHLD, and a SIGHUP that asks for a reload. */
    void (*on_signal)(void *context, const struct signalfd_siginfo *info);
    /* Any but the gate, before it is collected. May be NULL. */
    void (*on_child_exit)(void *context, const siginfo_t *child);
    void *context;
};

/* Holds signals back until signal_loop_run. */
void signal_loop_block(void);

/* Returns once something breaks the loop. */
bool signal_loop_run(struct supervisor *supervisor, struct signal_handlers handlers,
                     struct error *error);

static inline bool signal_asks_to_end(uint32_t number)
{
    return number == SIGTERM || number == SIGINT || number == SIGQUIT || number == SIGHUP;
}

static inline void free_event(struct event **event)
{
    if (*event)
        event_free(*event);
}
