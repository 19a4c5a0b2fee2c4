/*
 * May this pass? A DNS query, a connection and a request are all put to enforcer_decide, so no way
 * in can have a verdict of its own. It keeps nothing from one call to the next: a caller that was
 * told to wait asks again from the top, and so a reload in between applies in full.
 */
#pragma once

#include "dns/resolver.h"
#include "enforce/denials.h"
#include "policies/decide.h"

struct client;
struct enforcer;
struct push_facts;

enum action {
    ACTION_DENY,    /* so a zeroed verdict denies */
    ACTION_ASK,     /* deny, unless a person approves */
    ACTION_WAIT,    /* for the lookup of findings.other, which wakes the attempt's waiter */
    ACTION_RENAME,  /* the address belongs to findings.other, so ask again under that name */
    ACTION_INSPECT, /* end the client's TLS here, and ask again for each request */
    ACTION_READ,    /* the request is a push: read its commands, and ask again */
    ACTION_ALLOW,
};

struct verdict {
    enum action action;
    struct decision decision; /* the rule that matched; and for a denial, its reason */
    enum reason would_deny;   /* it passes in observe mode, though this would deny it */
    bool is_approved;         /* it passes in ask mode, by a person's answer */
    enum protocol protocol;   /* what the client speaks, or is held to */
    bool uses_parent;

    /* For the record and the explanation. */
    const struct policy *policy; /* that it was made under; NULL if that is not known */
    const struct host *host;     /* NULL if the client gave none that could be read */
    uint16_t port;               /* 0 for a DNS query */
    bool is_same_lookup;         /* as an earlier query's, so it is not counted again */
    const char *why;     /* in place of the reason's usual words; required where it has none */
    const char *remedy;  /* in place of the usual one; "" for none */
    const char *setting; /* what a rule that admits the request would say, or NULL */
    const struct push_facts *push; /* NULL unless it is about a push that was read */

    /* For REASON_CEILING: which, and its own reason. `decision` then has its rules. */
    const struct ceiling *ceiling;
    enum reason ceiling_reason;
    const struct ceilings *ceilings; /* that advice must keep within; or NULL */

    bool lacks_bytes; /* for REASON_WILDCARD_BUDGET: it has names left */
    unsigned records; /* for REASON_RECORDS: what the rule would have to list */

    /* For REASON_PRIVATE_ADDRESS, and REASON_DENY_RULE on an answer: an address that failed. */
    const struct address *address;
    bool private_would_pass;
};

/* The reason that it was denied for, or would have been. */
static inline enum reason verdict_reason(const struct verdict *verdict)
{
    return verdict->decision.reason ?: verdict->would_deny;
}

/* The same, but for a ceiling's denial, the reason that the ceiling had. */
static inline enum reason verdict_cause(const struct verdict *verdict)
{
    return verdict->ceiling ? verdict->ceiling_reason : verdict_reason(verdict);
}

/* Makes a denial the ceiling's. */
void verdict_blame(struct verdict *verdict, const struct ceiling *ceiling);

/* What matters of an HTTP request, or of its trailers. Each string names a field, or is NULL. */
struct request_facts {
    struct cursor method;
    struct cursor path; /* with no query; in normal form, if the rules list paths */
    struct cursor query;
    const struct push_facts *push; /* NULL until ACTION_READ is done */
    bool is_trailers;
    bool is_path_ambiguous;
    bool has_body;
    bool is_git_fetch; /* by its Content-Type */
    const char *method_override, *path_override, *host_override;
    const char *credential_field, *credential_parameter; /* one that is not the policy's */
    const char *secret_fault; /* why a secret that it needs has no value */
};

enum attempt_kind {
    ATTEMPT_PREVIEW,    /* only as far as the rules: it spends nothing, and looks nothing up */
    ATTEMPT_QUERY,      /* of DNS, with port 0 */
    ATTEMPT_CONNECTION, /* a new one to an origin, perhaps for a request */
    ATTEMPT_REQUEST,    /* on a connection that is open */
    ATTEMPT_RECHECK,    /* of a connection that is open */
};

/* All that is known of what wants to pass. */
struct attempt {
    enum attempt_kind kind;
    const struct host *host;
    uint16_t port;
    struct waiter *waiter; /* needed by all but a preview and a recheck */

    const struct client *client;  /* NULL unless it has shown a token */
    const char *token_fault;      /* why it is not let in without another token, or NULL */
    const struct address *source; /* where clients are told apart by address; else NULL */

    /* A query. */
    const struct host *service_host; /* NAME, if it asks for "_service._proto.NAME" */
    bool wants_addresses;
    uint16_t record_type; /* else MX, SRV or TXT, or 0 for a type that is never answered */

    /* A connection. A new tunnel, which has yet to speak, is held to its rule's protocol. */
    bool has_spoken;
    bool is_approved; /* it has had a yes for once */
    bool is_decrypted;
    bool is_overdrawn; /* it has sent all that its upload budget allows */
    enum protocol protocol;
    const struct address *address; /* where an open one leads, unless that is the parent proxy */

    /* A request. It is read only if it is inspected, and only as far as `decision` needs. */
    void (*read_request)(void *context, const struct decision *decision, bool has_secret,
                         struct request_facts *facts);
    void *context;
    bool has_sent_secret;   /* in its head, whatever the policy says by the time of its trailers */
    uint64_t upload_length; /* what it says that it will send */
};

/* What enforcer_decide found out on the way. The verdict may point into it. */
struct findings {
    struct answer answer; /* for ACTION_ALLOW of a query or a new connection: where it may go */
    struct host other;
    char why[DENIAL_TEXT_MAX];
    char setting[DENIAL_TEXT_MAX / 3];
};

/* `found` need not be initialised, and for a preview with no request may be NULL. */
struct verdict enforcer_decide(struct enforcer *enforcer, const struct attempt *attempt,
                               struct findings *found);

/* What the rules and the mode say of a host and port, for a client with no token. */
struct verdict enforcer_preview(struct enforcer *enforcer, const struct host *host, uint16_t port);
