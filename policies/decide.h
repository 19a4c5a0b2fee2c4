/*
 * Verdicts. These functions are pure, allocate nothing, and cost the same whatever the number of
 * rules, but for one case: asking whether any port of a host is open takes a step for each of its
 * ports that one rule allows and another denies or overrides.
 */
#pragma once

#include "policies/policy.h"

/* Why something was denied. reason_name gives the log's word for it. */
enum reason {
    REASON_NONE, /* allowed */
    REASON_NOT_ALLOWED,
    REASON_DENY_RULE,
    REASON_PORT,
    REASON_PRIVATE_ADDRESS,
    REASON_NO_NAME,
    REASON_NAME_MISMATCH,
    REASON_MALFORMED,
    REASON_PROTOCOL,
    REASON_WILDCARD_BUDGET,
    REASON_SEARCH_SUFFIX,
    REASON_LIMIT,
};

const char *reason_name(enum reason reason);

struct decision {
    enum reason reason;
    const struct rule *rule; /* the one that allows, or for REASON_DENY_RULE the one that denies */
    enum protocol protocol;  /* what an allowed connection must speak */
    bool is_private;         /* the name may resolve to a private address */

    /* Set by the gate, in modes other than enforce. */
    enum reason excused; /* it passes, though this would deny it */
    bool may_ask;        /* it is denied, unless a person approves */
    bool is_approved;
};

/* The addresses of this machine's interfaces, which are never public. */
struct own_addresses {
    struct address *items;
    size_t count;
};

/*
 * The one decision: may the workload reach `host` on `port`?
 *
 * Port 0 asks about a DNS query. It is allowed if some port is, and private if any such port is.
 * REASON_PORT means that the host is allowed, but on other ports.
 *
 * The name "localhost", 127.0.0.1 and ::1 match `localhost:PORT` rules and no others. Any other
 * address matches only address rules, and passes policy_vet by being allowed.
 */
struct decision policy_decide(const struct policy *policy, const struct host *host, uint16_t port);

/*
 * Vets an address that an allowed name resolved to, for `port` (0 for a DNS answer, which only a
 * deny rule for every port withholds). Returns `allowed` if it passes, else REASON_DENY_RULE or
 * REASON_PRIVATE_ADDRESS.
 */
struct decision policy_vet(const struct policy *policy, const struct own_addresses *own,
                           const struct decision *allowed, const struct address *address,
                           uint16_t port);

/* Whether some rule allows a name on `port` with the protocol tls or http. */
bool policy_port_carries_names(const struct policy *policy, uint16_t port);

/* Whether a rule that matches `name` has the protocol tcp on some port. */
bool policy_name_has_tcp(const struct policy *policy, const struct hostname *name);
