/* A denial, and the one line that explains it: what, why, and what would allow it. */
#pragma once

#include "policies/decide.h"

struct verdict {
    struct decision decision;
    const struct host *host; /* NULL if the client gave none that could be read */
    uint16_t port;           /* 0 for a DNS query */
    const char *why;         /* in place of the reason's usual words; required where it has none */
    const char *remedy;      /* in place of the usual one; "" for none */

    /* For REASON_PRIVATE_ADDRESS, and REASON_DENY_RULE on an answer: an address that failed. */
    const struct address *address;
    bool private_would_pass;

    bool is_observed; /* it passed, in observe mode */
};

/*
 * "denied HOST:PORT (WHY); to allow it: REMEDY". `allow_command` is "fwctl allow", and perhaps "
 * --policy FILE", for a remedy. The line is printable ASCII, and a command in it is safe to paste
 * into a shell.
 */
void verdict_explain(const struct verdict *verdict, const char *allow_command, struct buffer *line);
