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
    REASON_UPLOAD_BUDGET,
    REASON_METHOD,
    REASON_PATH,
    REASON_FOREIGN_CREDENTIAL,
    REASON_UNAUTHENTICATED,
    REASON_RECORDS,
    REASON_GIT_REF,
    REASON_NO_SECRET,
    REASON_CEILING,
    REASON_COUNT,
};

const char *reason_name(enum reason reason);

struct decision {
    enum reason reason;
    const struct rule *rule; /* the one that allows, or for REASON_DENY_RULE the one that denies */
    enum protocol protocol;  /* what an allowed connection must speak */
    bool is_private;         /* the name may resolve to a private address */

    /* What the rules that tie with `rule` ask for, between them. All are unset for port 0. */
    bool inspects;    /* TLS is to be decrypted: for a rule, or for a secret. Never with tcp. */
    bool has_methods; /* some of them list methods */
    bool has_paths;
    const struct rule *budget;      /* the one with the smallest `upload`, or NULL */
    const struct index_entry *ties; /* for policy_decide_request */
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
 * "localhost", the names under it, 127.0.0.1 and ::1 are allowed only by `localhost:PORT`. Any
 * other address matches only address rules, and passes policy_vet by being allowed.
 */
struct decision policy_decide(const struct policy *policy, const struct host *host, uint16_t port);

/* Whether network.quiet lists it. A query, with port 0, is quiet if some port of its host is. */
bool policy_is_quiet(const struct policy *policy, const struct host *host, uint16_t port);

/* Whether only a `localhost:PORT` rule can allow `host`. */
bool policy_is_localhost(const struct host *host);

/*
 * Vets an address that an allowed name resolved to, for `port` (0 for a DNS answer, which only a
 * deny rule for every port withholds). Returns `allowed` if it passes, else REASON_DENY_RULE or
 * REASON_PRIVATE_ADDRESS.
 */
struct decision policy_vet(const struct policy *policy, const struct own_addresses *own,
                           const struct decision *allowed, const struct address *address,
                           uint16_t port);

/* Whether `host` is not public, so that no mode and no person's yes can stand in for a rule. */
bool policy_needs_rule(const struct policy *policy, const struct own_addresses *own,
                       const struct host *host, uint16_t port);

/* Whether some rule allows a name on `port` with the protocol tls or http. */
bool policy_port_carries_names(const struct policy *policy, uint16_t port);

/* What the allow rules that match `host` list under `records`, between them. */
unsigned policy_records(const struct policy *policy, const struct host *host);

/* Whether a rule that matches `name` has the protocol tcp on some port. */
bool policy_name_has_tcp(const struct policy *policy, const struct hostname *name);

/*
 * May a connection that `allowed` admits carry this request? `path` has no query, and if
 * `has_paths` it is in normal form. Returns `allowed` with the rule that admits the request; else
 * REASON_PATH if some rule takes the method, and REASON_METHOD if none does. A denial keeps the
 * other fields. It costs a step for each tied rule.
 */
struct decision policy_decide_request(const struct decision *allowed, struct cursor method,
                                      struct cursor path);

/* Whether `secret` is for this host and port. */
bool secret_is_for(const struct secret *secret, const struct host *host, uint16_t port);

/* Whether some secret is. */
bool policy_has_secret(const struct policy *policy, const struct host *host, uint16_t port);

/* Whether any rule or secret can turn on inspection, a role's and a ceiling's rules included. */
bool policy_inspects(const struct policy *policy);

/*
 * The patterns for names that inspection or a budget binds on `port`, each once: from rules, and
 * from secrets. Start `*place` at 0. Returns NULL after the last. With no such patterns in the
 * policy it costs nothing. Port 0 stands for any port.
 */
const struct rule *policy_next_restricted(const struct policy *policy, uint16_t port,
                                          size_t *place);
