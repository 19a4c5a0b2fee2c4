#include "enforce/enforcer.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/hash.h"

uint64_t account_hash(const struct client *client, const struct ceiling *ceiling)
{
    return ceiling ? hash_bytes(cursor_from_string(ceiling->path), client_hash(client))
                   : client_hash(client);
}

uint64_t *enforcer_uploaded(struct enforcer *enforcer, const struct client *client,
                            const struct ceiling *ceiling, const struct rule *budget)
{
    struct upload_account *account =
        uploads_account(&enforcer->shared->uploads, budget, account_hash(client, ceiling),
                        client ? client->expires : INT64_MAX);

    return account ? &account->spent : NULL;
}

static int fitness(struct verdict verdict)
{
    bool is_tcp = verdict.decision.protocol == PROTOCOL_TCP;

    if (verdict.would_deny || verdict.action == ACTION_ASK)
        return is_tcp ? 3 : 2;
    if (verdict.action == ACTION_ALLOW)
        return is_tcp ? 5 : 4;
    return verdict_cause(&verdict) == REASON_NOT_ALLOWED ? 0 : 1;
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
        int score = fitness(enforcer_preview(enforcer, &candidate, destination->port));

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

void enforcer_note(struct enforcer *enforcer, struct cursor text)
{
    if (denials_add(&enforcer->shared->failures, text))
        enforcer_tell_workload(enforcer, text);
}

bool enforcer_is_quiet(const struct enforcer *enforcer, const struct verdict *verdict)
{
    return verdict->host && verdict_reason(verdict) != REASON_UNAUTHENTICATED &&
           policy_is_quiet(enforcer->policy, verdict->host, verdict->port);
}

static void list_denial(struct enforcer *enforcer, struct cursor line)
{
    struct denials *denials = &enforcer->shared->denials;
    bool was_complete = denials->unlisted == 0;

    if (denials_add(denials, line))
        enforcer_tell_workload(enforcer, line);
    else if (was_complete && denials->unlisted > 0)
        enforcer_tell_workload(enforcer, cursor_from_string("further denials are only in the log"));
}

void enforcer_take_event(struct enforcer *enforcer, const struct denial_event *event)
{
    if (!event->reason[0]) {
        enforcer_note(enforcer, cursor_from_string(event->line));
        return;
    }
    enforcer->shared->totals.denials++;
    list_denial(enforcer, cursor_from_string(event->line));
    denial_feed_add(&enforcer->shared->feed, event);
}

/* True if it counts as a denial, and the supervisor wants to hear of each. */
static bool explain(struct enforcer *enforcer, const struct verdict *verdict, struct buffer *line)
{
    struct verdict told = *verdict;

    if (!verdict_reason(verdict))
        return false;
    told.policy = told.policy ?: enforcer->policy;
    told.ceilings = &enforcer->policy->ceilings;
    /* Anybody could fill the list with hosts of their choice. */
    if (verdict->decision.reason == REASON_UNAUTHENTICATED)
        told.host = NULL;
    verdict_explain(&told, enforcer->allow_command, line);
    if (enforcer_is_quiet(enforcer, verdict) || verdict->is_same_lookup)
        return false;
    /* Programs such as apt ask for these by the way, and do without. */
    if (verdict_cause(verdict) == REASON_RECORDS) {
        enforcer_note(enforcer, buffer_view(line));
        return false;
    }
    enforcer->shared->totals.denials += verdict->decision.reason != REASON_NONE;
    enforcer->shared->totals.observed += verdict->decision.reason == REASON_NONE;
    list_denial(enforcer, buffer_view(line));
    return verdict->decision.reason && enforcer->shared->feed.is_wanted;
}

static const struct denial_event *describe(const struct verdict *verdict, struct buffer *line,
                                           struct denial_event *event)
{
    *event = (struct denial_event){.port = verdict->port};
    snprintf(event->host, sizeof(event->host), "%.255s",
             verdict->host ? host_format(verdict->host, 0).text : "");
    snprintf(event->reason, sizeof(event->reason), "%s", reason_name(verdict->decision.reason));
    snprintf(event->line, sizeof(event->line), "%s", buffer_string(line));
    return event;
}

void enforcer_explain(struct enforcer *enforcer, const struct verdict *verdict, struct buffer *line)
{
    AUTO_BUFFER struct buffer own_line = buffer_make(DENIAL_TEXT_MAX);
    struct denial_event event;

    line = line ?: &own_line;
    if (explain(enforcer, verdict, line))
        denial_feed_add(&enforcer->shared->feed, describe(verdict, line, &event));
}

void enforcer_explain_to(struct enforcer *enforcer, struct client_socket client,
                         const struct verdict *verdict, struct buffer *line)
{
    bool is_fed = explain(enforcer, verdict, line);
    struct denial_event event;

    attribution_ask(enforcer, client, verdict,
                    enforcer_is_quiet(enforcer, verdict) ? cursor_from_string("")
                                                         : buffer_view(line),
                    is_fed ? describe(verdict, line, &event) : NULL);
}

void enforcer_explain_meant(struct enforcer *enforcer, uint64_t now)
{
    struct host meant = {0};

    while (expansions_take_meant(&enforcer->expansions, now, &meant.name)) {
        struct verdict verdict = enforcer_preview(enforcer, &meant, 0);

        if (verdict_cause(&verdict) == REASON_NOT_ALLOWED)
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
        key.is_quiet = enforcer_is_quiet(enforcer, verdict);
    }
    enforcer->budget =
        rate_limit_admit(&enforcer->shared->rate_limit, &enforcer->log, &key, clock_now());
    return enforcer->budget ? attribution_begin(enforcer, event, verdict) : NULL;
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

void enforcer_add_verdict(const struct enforcer *enforcer, struct buffer *record,
                          const struct verdict *verdict)
{
    const struct decision *decision = &verdict->decision;
    enum reason reason = verdict_reason(verdict);

    json_add_string(record, "verdict", decision->reason ? "deny" : reason ? "observe" : "allow");
    if (reason)
        json_add_string(record, "reason", reason_name(reason));
    if (verdict->ceiling) {
        json_add_string(record, "ceiling", verdict->ceiling->path);
        json_add_string(record, "ceiling_reason", reason_name(verdict->ceiling_reason));
    }
    if (decision->rule && (!reason || verdict_cause(verdict) == REASON_DENY_RULE))
        json_add_string(record, "rule", decision->rule->text);
    if (reason && enforcer_is_quiet(enforcer, verdict))
        json_add_bool(record, "quiet", true);
    if (verdict->is_same_lookup)
        json_add_bool(record, "same_lookup", true);
}
