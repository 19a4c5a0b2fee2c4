#include "enforce/enforcer.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/hash.h"

enum {
    CLIENT_LOOKUPS_MAX = 256 /* an eighth of what the resolver takes at once */
};

bool checkpoint_is_open(const struct checkpoint *checkpoint, struct denial *denial)
{
    if (audit_is_open(&checkpoint->log))
        return true;
    denial->decision = (struct decision){.reason = REASON_LIMIT};
    denial->why = "the log cannot be written";
    if (audit_is_full(&checkpoint->log)) {
        denial->why = "the log is full";
        denial->remedy = "raise limits.log";
    }
    return false;
}

/* Keeps the addresses that pass, each once. If none does, the first one stays at the front. */
static void vet(const struct checkpoint *checkpoint, const struct policy *policy,
                struct denial *denial, struct answer *answer)
{
    struct decision allowed = denial->decision, if_private = allowed;
    size_t kept = 0;

    for (size_t i = 0; i < answer->count; i++) {
        const struct address *address = &answer->addresses[i];
        bool repeated = false;

        for (size_t earlier = 0; earlier < kept; earlier++)
            repeated = repeated || address_equal(&answer->addresses[earlier], address);
        if (!repeated &&
            !policy_vet(policy, &checkpoint->own, &allowed, address, denial->port).reason)
            answer->addresses[kept++] = *address;
    }
    if (kept == 0 && answer->count > 0) {
        if_private.is_private = true;
        denial->address = &answer->addresses[0];
        denial->decision =
            policy_vet(policy, &checkpoint->own, &allowed, denial->address, denial->port);
        denial->private_would_pass =
            !policy_vet(policy, &checkpoint->own, &if_private, denial->address, denial->port)
                 .reason;
    }
    answer->count = kept;
}

bool checkpoint_charge(struct checkpoint *checkpoint, const struct client *client,
                       struct denial *denial)
{
    if (budgets_charge(&checkpoint->ledger->budgets, checkpoint->policy, denial->decision.rule,
                       &denial->host->name, client_hash(client), clock_now()))
        return true;
    if (checkpoint->policy->mode == MODE_OBSERVE)
        denial->decision.excused = REASON_WILDCARD_BUDGET;
    else
        denial->decision.reason = REASON_WILDCARD_BUDGET;
    return !denial->decision.reason;
}

enum passage checkpoint_resolve(struct checkpoint *checkpoint, const struct client *client,
                                const struct address *source, struct denial *denial,
                                struct waiter *waiter, struct answer *answer)
{
    const struct hostname *name = &denial->host->name;
    /* A rule for "db" means whatever "db" means on the host. The workload chose none of it. */
    bool search =
        denial->decision.rule->kind == RULE_EXACT && !cursor_contains(hostname_view(name), '.');
    uint64_t asker = source ? hash_bytes(address_bytes(source), 0) : client_hash(client);

    if (client && resolver_count_lookups(checkpoint->resolver, asker) >= CLIENT_LOOKUPS_MAX &&
        resolver_is_new(checkpoint->resolver, name, search)) {
        denial->decision = (struct decision){.reason = REASON_LIMIT};
        denial->why = "this client has too many names being looked up";
        return PASSAGE_DENIED;
    }
    if (!resolver_lookup(checkpoint->resolver, name, search, asker, waiter, answer))
        return PASSAGE_PENDING;
    vet(checkpoint, checkpoint_policy(checkpoint, client), denial, answer);
    return denial->decision.reason ? PASSAGE_DENIED : PASSAGE_ALLOWED;
}

static int fitness(struct decision decision)
{
    if (decision.excused || decision.may_ask)
        return decision.protocol == PROTOCOL_TCP ? 3 : 2;
    if (decision.reason == REASON_NONE)
        return decision.protocol == PROTOCOL_TCP ? 5 : 4;
    return decision.reason == REASON_NOT_ALLOWED ? 0 : 1;
}

size_t checkpoint_names(struct checkpoint *checkpoint, const struct address *address,
                        struct hostname names[CHECKPOINT_NAMES_MAX])
{
    size_t count = book_names(&checkpoint->ledger->book, address, names);

    return count + hosts_names(resolver_hosts(checkpoint->resolver), address, names + count,
                               CHECKPOINT_NAMES_MAX - count);
}

bool checkpoint_name_address(struct checkpoint *checkpoint, const struct endpoint *destination,
                             struct host *host)
{
    struct hostname names[CHECKPOINT_NAMES_MAX];
    size_t count = checkpoint_names(checkpoint, &destination->address, names);
    int best = 0;

    for (size_t i = 0; i < count; i++) {
        struct host candidate = host_from_name(&names[i]);
        int score =
            fitness(checkpoint_decide(checkpoint, NULL, &candidate, destination->port, false));

        if (score > best) {
            best = score;
            *host = candidate;
        }
    }
    return best > 0;
}

/* The file is a courtesy. If it is full, the other channels still have the line. */
void checkpoint_tell_workload(const struct checkpoint *checkpoint, struct cursor text)
{
    AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX + 1);

    buffer_printf(&line, "%.*s\n", CURSOR_PRINT(text));
    if (checkpoint->denials_fd >= 0)
        fd_write_all(checkpoint->denials_fd, buffer_view(&line));
}

void checkpoint_explain(struct checkpoint *checkpoint, const struct denial *denial,
                        struct buffer *line)
{
    AUTO_BUFFER struct buffer own_line = buffer_make(DENIAL_TEXT_MAX);
    struct denials *denials = &checkpoint->ledger->denials;
    bool was_complete = denials->unlisted == 0;
    struct denial told = *denial;

    line = line ?: &own_line;
    /* Anybody could fill the list with hosts of their choice. */
    if (denial->decision.reason == REASON_UNAUTHENTICATED)
        told.host = NULL;
    denial_explain(&told, checkpoint->allow_command, line);
    checkpoint->ledger->totals.denials += !denial->is_observed;
    checkpoint->ledger->totals.observed += denial->is_observed;
    if (denials_add(denials, buffer_view(line)))
        checkpoint_tell_workload(checkpoint, buffer_view(line));
    else if (was_complete && denials->unlisted > 0)
        checkpoint_tell_workload(checkpoint,
                                 cursor_from_string("further denials are only in the log"));
}

void checkpoint_explain_excused(struct checkpoint *checkpoint, const struct denial *passed)
{
    struct denial denial = *passed;

    denial.decision.reason = passed->decision.excused;
    denial.is_observed = true;
    if (denial.decision.reason)
        checkpoint_explain(checkpoint, &denial, NULL);
}

void checkpoint_explain_meant(struct checkpoint *checkpoint, uint64_t now)
{
    struct host meant = {0};

    while (expansions_take_meant(&checkpoint->expansions, now, &meant.name)) {
        struct denial denial = {policy_decide(checkpoint->policy, &meant, 0), .host = &meant,
                                .is_observed = checkpoint->policy->mode == MODE_OBSERVE};

        if (denial.decision.reason == REASON_NOT_ALLOWED)
            checkpoint_explain(checkpoint, &denial, NULL);
    }
}

void checkpoint_explain_failure(struct checkpoint *checkpoint, const struct host *host,
                                uint16_t port, const char *error, struct buffer *line)
{
    AUTO_BUFFER struct buffer own_line = buffer_make(DENIAL_TEXT_MAX);

    line = line ?: &own_line;
    buffer_printf(line, "cannot reach %s (%s)", host_format(host, port).text, error);
    denials_add(&checkpoint->ledger->failures, buffer_view(line));
}

struct buffer *checkpoint_begin_denial(struct checkpoint *checkpoint, const char *event,
                                       const struct client *client, const struct address *source,
                                       const struct denial *denial)
{
    struct fold_key key = {.event = event,
                           .reason = reason_name(denial->decision.reason),
                           .client = client ? client->name : NULL,
                           .source = source};

    if (denial->decision.reason != REASON_UNAUTHENTICATED) {
        key.host = denial->host;
        key.port = denial->port;
    }
    checkpoint->budget = fold_admit(&checkpoint->ledger->fold, &checkpoint->log, &key, clock_now());
    return checkpoint->budget ? audit_begin(&checkpoint->log, event) : NULL;
}

void checkpoint_end_denial(struct checkpoint *checkpoint)
{
    *checkpoint->budget += audit_end(&checkpoint->log);
}

void checkpoint_add_client(const struct checkpoint *checkpoint, struct buffer *record,
                           const struct address *client)
{
    if (checkpoint->names_clients)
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
    enum reason reason = decision->reason ?: decision->excused;

    json_add_string(record, "verdict", decision->reason ? "deny" : reason ? "observe" : "allow");
    if (reason)
        json_add_string(record, "reason", reason_name(reason));
    if (decision->rule && (!reason || reason == REASON_DENY_RULE))
        json_add_string(record, "rule", decision->rule->text);
}
