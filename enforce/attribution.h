/*
 * Has the program behind a denial named in its record, and told on its standard error. The gate
 * cannot see processes, so it asks the sandbox's init. Until the reply, that denial's records and
 * its refusal are held, and so are later denials', which keeps their order. Verdicts are made
 * before any of this, and what is allowed never comes here.
 *
 * Under process.trace, each connection also makes an inquiry, and is not read until that is
 * settled.
 */
#pragma once

#include "base/socket_owner.h"
#include "base/waiter.h"
#include "enforce/verdict.h"

enum {
    ATTRIBUTION_SETS = 128,
    ATTRIBUTION_WAYS = 8,
};

/* The client's socket: by our end of its TCP connection, or by the port of its DNS query. */
struct client_socket {
    int fd;
    uint16_t udp_port; /* 0 for TCP */
};

/* Zeroed asks nobody, and holds nothing. */
struct attribution {
    bool is_open;
    bool is_tracing;
    bool is_stalled; /* init is late, so nothing waits for it until it replies again */
    int channel;
    uint64_t serial; /* of the last request */
    TAILQ_HEAD(held_denials, held_denial) held;
    size_t held_count;
    TAILQ_HEAD(, inquiry) inquiries; /* that await a reply, oldest first */
    struct held_denial *current;     /* whose record is being made; NULL if it goes to the log */
    struct recent_denial {
        uint64_t id, asked_at;
    } recent[ATTRIBUTION_SETS][ATTRIBUTION_WAYS];
};

void attribution_open(struct enforcer *enforcer, int channel);

void attribution_take_reply(struct enforcer *enforcer, const struct owner_reply *reply);
void attribution_close(struct enforcer *enforcer);

/* `waiter` sleeps until it is settled. NULL if nobody is asked; attribution_forget frees it. */
struct inquiry *attribution_inquire(struct enforcer *enforcer, int socket, struct waiter *waiter);
struct inquiry *attribution_copy(const struct inquiry *inquiry);
void attribution_forget(struct enforcer *enforcer, struct inquiry *inquiry);

/* Adds what an inquiry found, if anything, to a record of audit_begin or attribution_begin. */
void attribution_name(struct enforcer *enforcer, struct buffer *record,
                      const struct inquiry *inquiry);

/* Whether anything still waits for the reply to request `serial`, or to an earlier one. */
bool attribution_awaits(const struct enforcer *enforcer, uint64_t serial);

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
