/* Start at run_checks, near the end, which has every check in order. Only apply_mode knows modes.
 */
#include "enforce/verdict.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/hash.h"
#include "enforce/inquiry.h"
#include "policies/address_class.h"
#include "policies/ceiling.h"

enum {
    CLIENT_LOOKUPS_MAX = 256, /* an eighth of what the resolver takes at once */
};

static const struct address loopbacks[] = {ADDRESS_LOOPBACK_V4, ADDRESS_LOOPBACK_V6};

static bool is_localhost(const struct host *host)
{
    return !host->is_address && policy_is_localhost(host);
}

/*
 * Whether the mode lifts the denial in hand. Observe mode lifts the limits of a rule. Both it and a
 * person's yes stand in for a plain rule for an unlisted host or port, so deny rules, private
 * addresses and protocols hold in every mode.
 */
static bool apply_mode(struct inquiry *inquiry, const struct host *host)
{
    /* No budget applies to these, and they are never tried under a search domain. */
    static const struct rule unlisted = {.kind = RULE_ANY_HOST, .text = (char *)"unlisted"},
                             approved = {.kind = RULE_ANY_HOST, .text = (char *)"approved"};
    const struct enforcer *enforcer = inquiry->enforcer;
    enum mode mode = ceilings_mode(&enforcer->policy->ceilings, enforcer->policy->mode);
    struct verdict *verdict = &inquiry->verdict;
    enum reason reason = verdict->decision.reason;
    struct decision lifted = verdict->decision;
    enum approval_state answer;

    if (mode == MODE_ENFORCE)
        return false;
    if (reason == REASON_NOT_ALLOWED || reason == REASON_PORT) {
        lifted = (struct decision){.rule = mode == MODE_OBSERVE ? &unlisted : &approved,
                                   .protocol = host->is_address ? PROTOCOL_TCP
                                                                : protocol_default(verdict->port)};
        if (policy_needs_rule(inquiry->policy, &enforcer->own, host, verdict->port))
            return false;
        lifted.inspects = lifted.protocol != PROTOCOL_TCP &&
                          policy_has_secret(inquiry->policy, host, verdict->port);
    } else if (mode != MODE_OBSERVE ||
               (reason != REASON_METHOD && reason != REASON_PATH && reason != REASON_GIT_REF &&
                reason != REASON_RECORDS && reason != REASON_WILDCARD_BUDGET &&
                reason != REASON_UPLOAD_BUDGET)) {
        return false;
    }
    if (mode == MODE_OBSERVE) {
        verdict->would_deny = verdict->would_deny ?: reason;
    } else {
        answer = approvals_find(&enforcer->shared->approvals, host, verdict->port);
        verdict->is_approved = answer == APPROVAL_YES || answer == APPROVAL_ONCE ||
                               (inquiry->attempt->is_approved && answer != APPROVAL_NO);
        if (!verdict->is_approved) {
            verdict->decision.protocol = lifted.protocol;
            /* A query puts no question, and may be on the way to a port that is not quiet. */
            return (answer == APPROVAL_NONE || answer == APPROVAL_ASKED) &&
                   !(verdict->port && policy_is_quiet(inquiry->policy, host, verdict->port)) &&
                   stop_to(inquiry, ACTION_ASK);
        }
    }
    verdict->decision = lifted;
    verdict->decision.reason = REASON_NONE;
    return true;
}

static bool check_host(struct inquiry *inquiry, const struct host *host)
{
    inquiry->verdict.decision = policy_decide(inquiry->policy, host, inquiry->attempt->port);
    return !inquiry->verdict.decision.reason || apply_mode(inquiry, host);
}

/* A service's name takes after its host, unless it has a deny rule or the host has no rule. */
static bool check_rules(struct inquiry *inquiry)
{
    const struct attempt *attempt = inquiry->attempt;
    struct inquiry inherited = *inquiry;
    bool passes = check_host(inquiry, attempt->host), host_passes;

    if (!attempt->service_host || inquiry->verdict.decision.reason == REASON_DENY_RULE)
        return passes;
    host_passes = check_host(&inherited, attempt->service_host);
    if (verdict_reason(&inherited.verdict) == REASON_NOT_ALLOWED)
        return passes;
    inquiry->verdict = inherited.verdict;
    return host_passes;
}

/* A rule's limit: the ceilings' first, so that no advice is given in vain; then the policy's. */
static bool check_limit(struct inquiry *inquiry, bool (*check)(struct inquiry *))
{
    return ceilings_pass(inquiry, check) &&
           (check(inquiry) || apply_mode(inquiry, inquiry->attempt->host));
}

static bool check_protocol(struct inquiry *inquiry)
{
    const struct verdict *verdict = &inquiry->verdict;

    return verdict->decision.protocol == PROTOCOL_TCP ||
           verdict->decision.protocol == verdict->protocol ||
           deny(inquiry, REASON_PROTOCOL, NULL, NULL);
}

/* No mode lifts what guards a secret. In trailers that is named first, whatever else is wrong. */
static bool check_request(struct inquiry *inquiry)
{
    const struct attempt *attempt = inquiry->attempt;
    bool has_secret = attempt->has_sent_secret ||
                      policy_has_secret(inquiry->enforcer->policy, attempt->host, attempt->port);
    struct decision needs = ceilings_add_needs(inquiry);

    inquiry->request = (struct request_facts){0};
    attempt->read_request(attempt->context, &needs, has_secret, &inquiry->request);
    if (has_secret && inquiry->request.is_trailers && !request_check_secret(inquiry))
        return false;
    return check_limit(inquiry, request_check_rules) &&
           (!has_secret || request_check_secret(inquiry));
}

static bool check_log(struct inquiry *inquiry)
{
    const struct audit_log *log = &inquiry->enforcer->log;

    if (audit_is_full(log))
        return deny(inquiry, REASON_LIMIT, "the log is full", "raise limits.log");
    return audit_works(log) || deny(inquiry, REASON_LIMIT, "the log cannot be written", NULL);
}

/* Fills in the answer, or else has the attempt wait for it. */
static bool look_up(struct inquiry *inquiry, const struct host *host, bool search, uint64_t asker)
{
    struct lookup lookup = {&host->name, search, inquiry->attempt->record_type};

    if (resolver_lookup(inquiry->enforcer->resolver, lookup, asker, inquiry->attempt->waiter,
                        &inquiry->found->answer))
        return true;
    inquiry->found->other = *host;
    return stop_to(inquiry, ACTION_WAIT);
}

static bool is_restricted(const struct inquiry *inquiry, const struct host *host)
{
    struct decision decision = policy_decide(inquiry->policy, host, inquiry->attempt->port);

    return !decision.reason && (decision.inspects || decision.budget);
}

/* Raw TCP has no way to give the name itself, so it is taken to mean it. */
static bool belongs_to(struct inquiry *inquiry, const struct host *owner)
{
    inquiry->found->other = *owner;
    if (inquiry->attempt->kind != ATTEMPT_RECHECK &&
        policy_decide(inquiry->policy, owner, inquiry->attempt->port).protocol == PROTOCOL_TCP)
        return stop_to(inquiry, ACTION_RENAME);
    return deny(inquiry, REASON_NO_NAME, "that address belongs to a host whose rules are stricter",
                "connect by that host's name");
}

/*
 * An address rule must not be a way around the limits on a name. A workload need not ask us for a
 * name's address, so besides the address book, each exact name with limits is looked up.
 */
static bool check_address_owner(struct inquiry *inquiry)
{
    const struct attempt *attempt = inquiry->attempt;
    const struct address *address = &attempt->host->address;
    struct findings *found = inquiry->found;
    struct hostname names[ENFORCER_NAMES_MAX];
    struct host owner = {0};
    const struct rule *rule;
    size_t place = 0;

    if (inquiry->verdict.decision.rule->kind != RULE_ADDRESS ||
        !policy_next_restricted(inquiry->policy, attempt->port, &(size_t){0}))
        return true;
    for (size_t i = 0, count = enforcer_names(inquiry->enforcer, address, names); i < count; i++) {
        owner.name = names[i];
        if (is_restricted(inquiry, &owner))
            return belongs_to(inquiry, &owner);
    }
    while (attempt->kind != ATTEMPT_RECHECK &&
           (rule = policy_next_restricted(inquiry->policy, attempt->port, &place))) {
        if (rule->kind != RULE_EXACT ||
            !hostname_parse(cursor_from_string(rule->name), &owner.name) ||
            !is_restricted(inquiry, &owner) ||
            enforcer_uses_parent(inquiry->enforcer, &owner, attempt->port))
            continue;
        if (ceilings_refuse(&inquiry->enforcer->policy->ceilings, &owner, 0)) {
            snprintf(found->why, sizeof(found->why),
                     "that address may belong to %s, whose rules are stricter, and which a ceiling "
                     "keeps from being looked up",
                     rule->name);
            return deny(inquiry, REASON_NO_NAME, found->why, "remove the rules for that host");
        }
        if (!look_up(inquiry, &owner, !strchr(rule->name, '.'), 0))
            return false;
        for (size_t i = 0; i < found->answer.count; i++)
            if (address_equal(address, &found->answer.addresses[i]))
                return belongs_to(inquiry, &owner);
        if (address_is_v4(address) ? found->answer.may_lack_v4 : found->answer.may_lack_v6) {
            snprintf(found->why, sizeof(found->why),
                     "that address may belong to %s, whose rules are stricter, and whose lookup "
                     "failed",
                     rule->name);
            return deny(inquiry, REASON_NO_NAME, found->why,
                        "connect by a name, or try again once that host resolves");
        }
    }
    return true;
}

/* What plainly cannot fit is refused before any of it is sent. A meter stops the rest. */
static bool check_upload(struct inquiry *inquiry)
{
    const struct attempt *attempt = inquiry->attempt;
    const struct rule *budget = inquiry->verdict.decision.budget;
    const uint64_t *spent;

    if (!budget)
        return true;
    spent = enforcer_uploaded(inquiry->enforcer, attempt->client, inquiry->ceiling, budget);
    if (!spent)
        return deny(inquiry, REASON_UPLOAD_BUDGET,
                    "there is no room to keep another client's upload budget",
                    "try another replica, or wait for other tokens to expire");
    if (*spent + attempt->upload_length < budget->upload)
        return true;
    inquiry->verdict.decision.reason = REASON_UPLOAD_BUDGET;
    return false;
}

static bool pay_for_name(struct inquiry *inquiry)
{
    const struct attempt *attempt = inquiry->attempt;
    const struct policy *policy = inquiry->ceiling ? inquiry->policy : inquiry->enforcer->policy;
    const struct rule *rule = inquiry->verdict.decision.rule;
    struct budgets *budgets = &inquiry->enforcer->shared->budgets;
    uint64_t account = account_hash(attempt->client, inquiry->ceiling);

    if (budgets_charge(budgets, policy, rule, &attempt->host->name, account, clock_now()))
        return true;
    inquiry->verdict.decision.reason = REASON_WILDCARD_BUDGET;
    inquiry->verdict.lacks_bytes = budgets_have_names(budgets, policy, rule, account, clock_now());
    return false;
}

static bool check_records(struct inquiry *inquiry)
{
    const struct attempt *attempt = inquiry->attempt;
    const struct host *host = attempt->host;
    struct verdict *verdict = &inquiry->verdict;
    unsigned listed = policy_records(inquiry->policy, host);

    if (inquiry->ceiling && !inquiry->ceiling->bounds_hosts)
        return true;
    if (attempt->service_host) {
        struct decision own = policy_decide(inquiry->policy, host, 0);

        listed |= policy_records(inquiry->policy, attempt->service_host);
        /* The workload chose no label of a name that a rule spells out, so that one is free. */
        if (!own.reason && own.rule->kind == RULE_EXACT)
            verdict->decision = own;
    }
    verdict->records = 1U << (attempt->record_type == DNS_TYPE_SRV   ? RECORD_SRV
                              : attempt->record_type == DNS_TYPE_TXT ? RECORD_TXT
                                                                     : RECORD_MX);
    return listed & verdict->records || deny(inquiry, REASON_RECORDS, NULL, NULL);
}

static bool vet(struct inquiry *inquiry)
{
    const struct address *address = inquiry->address;
    const struct own_addresses *own = &inquiry->enforcer->own;
    struct verdict *verdict = &inquiry->verdict;
    struct decision allowed = verdict->decision;

    verdict->decision = inquiry->ceiling
                            ? ceiling_vet(inquiry->ceiling, own, &allowed, address, verdict->port)
                            : policy_vet(inquiry->policy, own, &allowed, address, verdict->port);
    if (!verdict->decision.reason)
        return true;
    verdict->decision.rule = verdict->decision.rule ?: allowed.rule;
    allowed.is_private = true;
    verdict->address = address;
    verdict->private_would_pass =
        !policy_vet(inquiry->policy, own, &allowed, address, verdict->port).reason;
    return deny(inquiry, verdict->decision.reason, NULL, NULL);
}

static bool check_address(struct inquiry *inquiry, const struct address *address)
{
    inquiry->address = address;
    return ceilings_pass(inquiry, vet) && vet(inquiry);
}

/* Keeps the addresses that pass, each once. If none does, the denial is about the first. */
static bool resolve_and_vet(struct inquiry *inquiry)
{
    const struct attempt *attempt = inquiry->attempt;
    struct enforcer *enforcer = inquiry->enforcer;
    const struct decision *allowed = &inquiry->verdict.decision;
    const struct hostname *name = &attempt->host->name;
    struct answer *answer = &inquiry->found->answer;
    /* A rule for "db" means whatever "db" means on the host. The workload chose none of it. */
    bool search = allowed->rule->kind == RULE_EXACT && !strchr(name->text, '.');
    uint64_t asker = attempt->source ? hash_bytes(address_bytes(attempt->source), 0)
                                     : client_hash(attempt->client);
    size_t kept = 0;

    if (attempt->client &&
        resolver_count_lookups(enforcer->resolver, asker) >= CLIENT_LOOKUPS_MAX &&
        resolver_is_new(enforcer->resolver, (struct lookup){name, search, attempt->record_type}))
        return deny(inquiry, REASON_LIMIT, "this client has too many names being looked up", NULL);
    if (!look_up(inquiry, attempt->host, search, asker))
        return false;
    for (size_t i = 0; i < answer->count; i++) {
        const struct address *address = &answer->addresses[i];
        struct inquiry trial = *inquiry;
        bool is_repeated = false;

        for (size_t earlier = 0; earlier < kept; earlier++)
            is_repeated |= address_equal(&answer->addresses[earlier], address);
        if (!is_repeated && check_address(&trial, address))
            answer->addresses[kept++] = *address;
    }
    if (kept == 0 && answer->count > 0)
        return check_address(inquiry, &answer->addresses[0]);
    answer->count = kept;
    return true;
}

/* The user chose the parent proxy, so its addresses are not vetted. */
static bool find_addresses(struct inquiry *inquiry)
{
    bool uses_parent = inquiry->verdict.uses_parent;
    const struct host *host =
        uses_parent ? &inquiry->enforcer->parent.host : inquiry->attempt->host;
    struct answer *answer = &inquiry->found->answer;

    if (inquiry->verdict.decision.rule->kind == RULE_LOCALHOST ||
        (uses_parent && is_localhost(host))) {
        memcpy(answer->addresses, loopbacks, sizeof(loopbacks));
        answer->count = ARRAY_SIZE(loopbacks);
        return true;
    }
    if (host->is_address) {
        answer->addresses[0] = host->address;
        answer->count = 1;
        return true;
    }
    return uses_parent ? look_up(inquiry, host, !strchr(host->name.text, '.'), 0)
                       : resolve_and_vet(inquiry);
}

static bool is_among(const struct address *address, const struct address *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (address_equal(address, &list[i]))
            return true;
    return false;
}

static bool check_not_ourselves(struct inquiry *inquiry)
{
    const struct enforcer *enforcer = inquiry->enforcer;
    const struct answer *answer = &inquiry->found->answer;
    bool uses_parent = inquiry->verdict.uses_parent;
    uint16_t port = uses_parent ? enforcer->parent.port : inquiry->attempt->port;

    for (size_t i = 0; i < enforcer->own_port_count; i++)
        for (size_t j = 0; enforcer->own_ports[i] == port && j < answer->count; j++)
            if (address_is_host_loopback(&answer->addresses[j]) ||
                is_among(&answer->addresses[j], enforcer->own.items, enforcer->own.count))
                return deny(inquiry, REASON_PRIVATE_ADDRESS,
                            uses_parent ? "the parent proxy is one of fwctl's own listeners"
                                        : "that is one of fwctl's own listeners",
                            NULL);
    return true;
}

/* True only if it gets past every check that its kind has. */
static bool run_checks(struct inquiry *inquiry)
{
    const struct attempt *attempt = inquiry->attempt;
    const struct host *host = attempt->host;
    struct verdict *verdict = &inquiry->verdict;
    const struct decision *decision = &verdict->decision;
    bool is_recheck = attempt->kind == ATTEMPT_RECHECK, is_listed, needs_decryption;
    /* A tunnel that was dialled as raw TCP will not be read, whatever its rule has since become. */
    bool is_protocol_fixed = attempt->has_spoken || is_recheck;

    /* Who asks, and for what. A program can connect to port 0, which to the policy is any port. */
    if (attempt->token_fault)
        return deny(inquiry, REASON_UNAUTHENTICATED, attempt->token_fault, "");
    if (attempt->port == 0 && attempt->kind != ATTEMPT_QUERY && attempt->kind != ATTEMPT_PREVIEW)
        return deny(inquiry, REASON_MALFORMED, "no server can be at port 0", NULL);

    /* The rules: for its host and port, its protocol, and its request. A tcp rule takes any. */
    is_listed =
        ceilings_pass(inquiry, is_protocol_fixed ? check_protocol : NULL) && check_rules(inquiry);
    if (is_listed || verdict->action == ACTION_ASK)
        is_listed &= ceilings_narrow_verdict(inquiry);
    if (!is_protocol_fixed)
        verdict->protocol = is_listed ? decision->protocol : protocol_default(attempt->port);
    if (!is_listed || !check_protocol(inquiry))
        return false;
    if ((decision->inspects || attempt->has_sent_secret) && attempt->read_request &&
        !check_request(inquiry))
        return false;
    verdict->uses_parent = decision->rule->kind != RULE_LOCALHOST &&
                           enforcer_uses_parent(inquiry->enforcer, host, attempt->port);
    if (attempt->kind == ATTEMPT_PREVIEW)
        return true;

    /* Nothing new happens unless it can be logged. */
    if (attempt->is_overdrawn) {
        verdict->would_deny = REASON_NONE; /* an earlier record has that */
        if (!ceilings_pass(inquiry, check_upload))
            return false;
        deny(inquiry, REASON_UPLOAD_BUDGET, NULL, NULL);
        return apply_mode(inquiry, host) && check_log(inquiry);
    }
    if (!is_recheck && !check_log(inquiry))
        return false;
    if (attempt->record_type)
        return check_limit(inquiry, check_records) && check_limit(inquiry, pay_for_name) &&
               resolve_and_vet(inquiry);
    if (attempt->kind == ATTEMPT_QUERY)
        return !attempt->wants_addresses || (check_limit(inquiry, pay_for_name) &&
                                             (verdict->uses_parent || resolve_and_vet(inquiry)));

    /* The limits on what it sends. */
    if (host->is_address &&
        !(ceilings_pass(inquiry, check_address_owner) && check_address_owner(inquiry)))
        return false;
    needs_decryption =
        decision->inspects && verdict->protocol == PROTOCOL_TLS && !attempt->is_decrypted;
    if (needs_decryption && is_protocol_fixed)
        return stop_to(inquiry, ACTION_INSPECT);
    if (!needs_decryption && !is_recheck && !check_limit(inquiry, check_upload))
        return false;

    /* Where it leads. */
    if (attempt->kind == ATTEMPT_REQUEST)
        return true;
    if (is_recheck)
        return host->is_address || !attempt->address || decision->rule->kind == RULE_LOCALHOST ||
               check_address(inquiry, attempt->address);
    return (host->is_address || check_limit(inquiry, pay_for_name)) && find_addresses(inquiry) &&
           check_not_ourselves(inquiry);
}

struct verdict enforcer_decide(struct enforcer *enforcer, const struct attempt *attempt,
                               struct findings *found)
{
    struct inquiry inquiry = {
        .enforcer = enforcer,
        .policy = enforcer_policy(enforcer, attempt->client),
        .attempt = attempt,
        .found = found,
        .verdict = {.action = ACTION_DENY,
                    .policy = enforcer_policy(enforcer, attempt->client),
                    .host = attempt->host,
                    .port = attempt->port,
                    .protocol = attempt->protocol},
    };

    if (run_checks(&inquiry))
        inquiry.verdict.action = ACTION_ALLOW;
    return inquiry.verdict;
}

struct verdict enforcer_preview(struct enforcer *enforcer, const struct host *host, uint16_t port)
{
    return enforcer_decide(enforcer, &(struct attempt){ATTEMPT_PREVIEW, host, .port = port}, NULL);
}
