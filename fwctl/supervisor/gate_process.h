/* The gate as the supervisor sees it: a child process at the end of a channel. */
#pragma once

#include <event2/event.h>

#include "audit/chain.h"
#include "base/channel.h"
#include "gate/protocol.h"

struct gate_listener {
    void (*on_denials)(void *context);
    void (*on_drained)(void *context);
    void (*on_renew)(void *context, const char *env);
    void (*on_death)(void *context); /* the caller reaps it */
    void *context;
};

/* Zeroed is not running. */
struct gate_process {
    pid_t pid;
    uid_t uid;
    int channel;
    struct event *readable;
    struct gate_listener listener;
    int landlock_abi;
    bool is_configured; /* it has had its first GATE_CONFIGURE */
    bool is_serving;    /* as of the last ping */
    bool owes_pong;
    struct chain head; /* as of the last pause */
    bool owes_head;
    struct error last_words; /* from GATE_FAILED; empty if it had none */
    struct error refusal;    /* from the last GATE_DONE; likewise */
};

/* Executes this program afresh, as the gate. It waits for GATE_SETUP. */
bool gate_process_start(struct gate_process *gate, uid_t uid, struct event_base *base,
                        struct gate_listener listener, struct error *error);

/* These two never block. A gate that cannot take a message is killed, so that it misses none. */
void gate_process_send(struct gate_process *gate, enum gate_message type, struct cursor data,
                       const int *fds, size_t fd_count);
void gate_process_send_file(struct gate_process *gate, enum gate_message type, const char *text,
                            struct cursor content);

/* Waits for GATE_CONFINED or GATE_DONE. If it fails, the gate is dead or dying. */
bool gate_process_await(struct gate_process *gate, enum gate_message type, struct error *error);

/* Finds out whether it answers, and can write the log. */
void gate_process_ping(struct gate_process *gate);

/* Has it wait so long for a GATE_SEAL, and learns `head`. False if it is slow to answer. */
bool gate_process_pause(struct gate_process *gate, uint8_t milliseconds);

/* Adds "gate" to an open JSON object: its confinement, as the kernel reports it. */
bool gate_process_describe(const struct gate_process *gate, struct buffer *json,
                           struct error *error);

/* Asks it to finish. `drain` is for a workload that has gone. */
void gate_process_stop(struct gate_process *gate, bool drain);

/* Waits until it has. If it does not end cleanly, `death` says how it did. */
void gate_process_await_end(struct gate_process *gate, struct error *death);

/* Kills it if it still runs, and collects it. `cause`, unless NULL, says how it ended. True if
 * it exited with 0. */
bool gate_process_reap(struct gate_process *gate, struct error *cause);
