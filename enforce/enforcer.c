#include "enforce/enforcer.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/hash.h"

enum {
    CLIENT_LOOKUPS_MAX = 256 /* an eighth of what the resolver takes at once */
};

bool enforcer_is_open(const struct enforcer *enforcer, struct verdict *verdict)
{
    if (audit_is_open(&enforcer->log))
        return true;
    verdict->decision = (struct decision){.reason = REASON_LIMIT};
    verdict->why = "the log cannot be written";
    if (audit_is_full(&enforcer->log)) {
        verdict->why = "the log is full";
        verdict->remedy = "raise limits.log";
    }
    return false;
}

/* Keeps the addresses that pass, each once. If none does, the first one stays at the front. */
static void vet(const struct enforcer *enforcer, const struct policy *policy,
                struct verdict *verdict, struct answer *answer)
{
    struct decision allowed = verdict->decision, if_private = allowed;
    size_t kept = 0;

    for (size_t i = 0; i < answer->count; i++) {
        const struct address *address = &answer->addresses[i];
        bool repeated = false;

        for (size_t earlier = 0; earlier < kept; earlier++)
            repeated = repeated || address_equal(&answer->addresses[earlier], address);
        if (!repeated &&
            !policy_vet(policy, &enforcer->own, &allowed, address, verdict->port).reason)
            answer->addresses[kept++] = *address;
    }
    if (kept == 0 && answer->count > 0) {
        if_private.is_private = true;
        verdict->address = &answer->addresses[0];
        verdict->decision =
            policy_vet(policy, &enforcer->own, &allowed, verdict->address, verdict->port);
        verdict->private_would_pass =
            !policy_vet(policy, &enforcer->own, &if_private, verdict->address, verdict->port)
                 .reason;
    }
    answer->count = kept;
}

bool enforcer_charge(struct enforcer *enforcer, const struct client *client,
                     struct verdict *verdict)
{
    if (budgets_charge(&enforcer->shared->budgets, enforcer->policy, verdict->decision.rule,
                       &verdict->host->name, client_hash(client), clock_now()))
        return true;
    if (enforcer->policy->mode == MODE_OBSERVE)
        verdict->decision.would_deny = REASON_WILDCARD_BUDGET;
    else
        verdict->decision.reason = REASON_WILDCARD_BUDGET;
    return !verdict->decision.reason;
}

enum admission enforcer_resolve(struct enforcer *enforcer, const struct client *client,
                                const struct address *source, struct verdict *verdict,
                                struct waiter *waiter, struct answer *answer)
{
    const struct hostname *name = &verdict->host->name;
    /* A rule for "db" means whatever "db" means on the host. The workload chose none of it. */
    bool search =
        verdict->decision.rule->kind == RULE_EXACT && !cursor_contains(hostname_view(name), '.');
    uint64_t asker = source ? hash_bytes(address_bytes(source), 0) : client_hash(client);

    if (client && resolver_count_lookups(enforcer->resolver, asker) >= CLIENT_LOOKUPS_MAX &&
        resolver_is_new(enforcer->resolver, name, search)) {
        verdict->decision = (struct decision){.reason = REASON_LIMIT};
        verdict->why = "this client has too many names being looked up";
        return ADMISSION_DENIED;
    }
    if (!resolver_lookup(enforcer->resolver, name, search, asker, waiter, answer))
        return ADMISSION_PENDING;
    vet(enforcer, enforcer_policy(enforcer, client), verdict, answer);
    return verdict->decision.reason ? ADMISSION_DENIED : ADMISSION_ALLOWED;
}

static int fitness(struct decision decision)
{
    if (decision.would_deny || decision.may_ask)
        return decision.protocol == PROTOCOL_TCP ? 3 : 2;
    if (decision.reason == REASON_NONE)
        return decision.protocol == PROTOCOL_TCP ? 5 : 4;
    return decision.reason == REASON_NOT_ALLOWED ? 0 : 1;
}

size_t enforcer_names(struct enforcer *enforcer, const struct address *address,
                      struct hostname names[ENFORCER_NAMES_MAX])
{
    size_t count = address_book_names(&enforcer->shared->address_book, address, names);

    return count + hosts_names(resolver_hosts(enforcer->resolver), address, names + count,
                               ENFORCER_NAMES_MAX - count);
}

bool enforcer_name_address(struct enforcer *enforcer, const struct endpoint *destination,
                           struct host *host)
{
    struct hostname names[ENFORCER_NAMES_MAX];
    size_t count = enforcer_names(enforcer, &destination->address, names);
    int best = 0;

    for (size_t i = 0; i < count; i++) {
        struct host candidate = host_from_name(&names[i]);
        int score = fitness(enforcer_decide(enforcer, NULL, &candidate, destination->port, false));

        if (score > best) {
            best = score;
            *host = candidate;
        }
    }
    return best > 0;
}

/* The file is a courtesy. If it is full, the other channels still have the line. */
void enforcer_tell_workload(const struct enforcer *enforcer, struct cursor text)
{
    AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX + 1);

    buffer_printf(&line, "%.*s\n", CURSOR_PRINT(text));
    if (enforcer->denials_fd >= 0)
        fd_write_all(enforcer->denials_fd, buffer_view(&line));
}

void enforcer_explain(struct enforcer *enforcer, const struct verdict *verdict, struct buffer *line)
{
    AUTO_BUFFER struct buffer own_line = buffer_make(DENIAL_TEXT_MAX);
    struct denials *denials = &enforcer->shared->denials;
    bool was_complete = denials->unlisted == 0;
    struct verdict told = *verdict;

    line = line ?: &own_line;
    /* Anybody could fill the list with hosts of their choice. */
    if (verdict->decision.reason == REASON_UNAUTHENTICATED)
        told.host = NULL;
    verdict_explain(&told, enforcer->allow_command, line);
    enforcer->shared->totals.denials += !verdict->is_observed;
    enforcer->shared->totals.observed += verdict->is_observed;
    if (denials_add(denials, buffer_view(line)))
        enforcer_tell_workload(enforcer, buffer_view(line));
    else if (was_complete && denials->unlisted > 0)
        enforcer_tell_workload(enforcer, cursor_from_string("further denials are only in the log"));
}

void enforcer_explain_observed(struct enforcer *enforcer, const struct verdict *passed)
{
    struct verdict verdict = *passed;

    verdict.decision.reason = passed->decision.would_deny;
    verdict.is_observed = true;
    if (verdict.decision.reason)
        enforcer_explain(enforcer, &verdict, NULL);
}

void enforcer_explain_meant(struct enforcer *enforcer, uint64_t now)
{
    struct host meant = {0};

    while (expansions_take_meant(&enforcer->expansions, now, &meant.name)) {
        struct verdict verdict = {policy_decide(enforcer->policy, &meant, 0), .host = &meant,
                                  .is_observed = enforcer->policy->mode == MODE_OBSERVE};

        if (verdict.decision.reason == REASON_NOT_ALLOWED)
            enforcer_explain(enforcer, &verdict, NULL);
    }
}

void enforcer_explain_failure(struct enforcer *enforcer, const struct host *host, uint16_t port,
                              const char *error, struct buffer *line)
{
    AUTO_BUFFER struct buffer own_line = buffer_make(DENIAL_TEXT_MAX);

    line = line ?: &own_line;
    buffer_printf(line, "cannot reach %s (%s)", host_format(host, port).text, error);
    denials_add(&enforcer->shared->failures, buffer_view(line));
}

struct buffer *enforcer_begin_denial(struct enforcer *enforcer, const char *event,
                                     const struct client *client, const struct address *source,
                                     const struct verdict *verdict)
{
    struct rate_limit_key key = {.event = event,
                                 .reason = reason_name(verdict->decision.reason),
                                 .client = client ? client->name : NULL,
                                 .source = source};

    if (verdict->decision.reason != REASON_UNAUTHENTICATED) {
        key.host = verdict->host;
        key.port = verdict->port;
    }
    enforcer->budget =
        rate_limit_admit(&enforcer->shared->rate_limit, &enforcer->log, &key, clock_now());
    return enforcer->budget ? audit_begin(&enforcer->log, event) : NULL;
}

void enforcer_end_denial(struct enforcer *enforcer)
{
    *enforcer->budget += audit_end(&enforcer->log);
}

void enforcer_add_client(const struct enforcer *enforcer, struct buffer *record,
                         const struct address *client)
{
    if (enforcer->names_clients)
        json_add_string(record, "client", address_format(client).text);
}

void record_add_answers(struct buffer *record, const struct address *addresses, size_t count)
{
    json_open_array(record, "answers");
    for (size_t i = 0; i < count; i++)
        json_add_string(record, NULL, address_format(&addresses[i]).text);
    json_close_array(record);
}

void record_add_verdict(struct buffer *record, const struct decision *decision)
{
    enum reason reason = decision->reason ?: decision->would_deny;

    json_add_string(record, "verdict", decision->reason ? "deny" : reason ? "observe" : "allow");
    if (reason)
        json_add_string(record, "reason", reason_name(reason));
    if (decision->rule && (!reason || reason == REASON_DENY_RULE))
        json_add_string(record, "rule", decision->rule->text);
}
