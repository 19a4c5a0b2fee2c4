/*
 * What a person has been asked in ask mode, and what they answered. It holds no pointers, so it
 * outlives a policy and a process. Zeroed is empty.
 */
#pragma once

#include "base/host.h"

enum {
    APPROVALS_MAX = 1024,
    QUESTIONS_MAX = 64,
    QUESTION_PATIENCE_MS = 120 * 1000
};

enum approval_state {
    APPROVAL_NONE,
    APPROVAL_ASKED,
    APPROVAL_YES,
    APPROVAL_NO,
    /* These two last only until the connections that waited have seen them. */
    APPROVAL_ONCE,
    APPROVAL_EXPIRED,
};

struct approval {
    enum approval_state state;
    struct host host;
    uint16_t port; /* an answer for port 0 is a yes to 443 and 80, or a no to all */
    uint64_t asked_at;
};

struct approvals {
    size_t count;
    struct approval items[APPROVALS_MAX];
};

/* Port 0 asks about a DNS query: a yes to any port is a yes to that. */
enum approval_state approvals_find(const struct approvals *approvals, const struct host *host,
                                   uint16_t port);

/* Adds a question. False if there are too many. */
bool approvals_ask(struct approvals *approvals, const struct host *host, uint16_t port,
                   uint64_t now);

bool approvals_have_room(const struct approvals *approvals, const struct approval *answer);

/* There must be room. For port 0 it also answers each question about the host. */
void approvals_answer(struct approvals *approvals, const struct approval *answer);

/* Marks the questions that have waited too long; true if there were any. */
bool approvals_expire(struct approvals *approvals, uint64_t now);

/* Removes the answers that do not last. */
void approvals_tidy(struct approvals *approvals);
