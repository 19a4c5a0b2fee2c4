/*
 * Has the program behind a denial named in its record, and told on its standard error. The gate
 * cannot see processes, so it asks the sandbox's init. Until the reply, that denial's records and
 * its refusal are held, and so are later denials', which keeps their order. Verdicts are made
 * before any of this, and what is allowed never comes here.
 */
#pragma once

#include "base/waiter.h"
#include "enforce/verdict.h"

enum {
    ATTRIBUTION_RECENT = 1024
};

/* The client's socket: by our end of its TCP connection, or by the port of its DNS query. */
struct client_socket {
    int fd;
    uint16_t udp_port; /* 0 for TCP */
};

/* Zeroed asks nobody, and holds nothing. */
struct attribution {
    bool is_open;
    bool is_stalled; /* init is late, so nothing waits for it until it replies again */
    int channel;
    uint64_t serial; /* of the last request */
    TAILQ_HEAD(held_denials, held_denial) held;
    size_t held_count;
    struct held_denial *current; /* whose record is being made; NULL if it goes to the log */
    struct {
        uint64_t id, asked_at;
    } recent[ATTRIBUTION_RECENT];
};

void attribution_open(struct enforcer *enforcer, int channel);

/* When the channel is readable. False once it has closed. */
bool attribution_receive(struct enforcer *enforcer);

/* Stops waiting for the replies that are overdue at `now`; for UINT64_MAX, for all. */
void attribution_expire(struct enforcer *enforcer, uint64_t now);

/*
 * Before a denial's record, or while it awaits approval. It asks once a second for each
 * destination, unless the feed wants more. `line` may be empty. `event`, unless it is NULL, goes to
 * the feed with the answer.
 */
void attribution_ask(struct enforcer *enforcer, struct client_socket client,
                     const struct verdict *verdict, struct cursor line,
                     const struct denial_event *event);

/* As audit_begin and audit_end. A NULL `verdict` is for a second record of the same denial. */
struct buffer *attribution_begin(struct enforcer *enforcer, const char *event,
                                 const struct verdict *verdict);
void attribution_end(struct enforcer *enforcer);

/* As audit_wait, for a refusal. */
void attribution_wait(struct enforcer *enforcer, struct waiter *waiter);
