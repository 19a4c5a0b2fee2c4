#include "dns/server/query.h"

#include "base/clock.h"

static const struct dns_reply server_failure = {.code = DNS_SERVFAIL};
static const struct dns_reply blocked = {.code = DNS_NXDOMAIN, .blocked = true};
static const struct dns_reply empty = {.code = DNS_NOERROR};

static void build_reply(struct dns_query *query, const struct dns_reply *reply)
{
    buffer_truncate(&query->reply, 0);
    dns_build_reply(&query->question, reply,
                    query->over_tcp ? DNS_TCP_MAX : query->question.udp_size, &query->reply);
}

static void on_logged(struct waiter *waiter)
{
    struct dns_query *query = CONTAINER_OF(waiter, struct dns_query, waiter);
    AUTO_BUFFER struct buffer reply = {0};

    if (query->is_allowed && !audit_works(&query->enforcer->log))
        build_reply(query, &server_failure);
    reply = query->reply;
    query->reply = buffer_make(0);
    query->finish(query, reply.failed ? cursor_make(NULL, 0) : buffer_view(&reply));
}

static void reply_once_logged(struct dns_query *query, const struct dns_reply *reply)
{
    if (reply)
        build_reply(query, reply);
    query->waiter.wake = on_logged;
    if (query->is_allowed)
        audit_wait(&query->enforcer->log, &query->waiter);
    else
        attribution_wait(query->enforcer, &query->waiter);
}

static void add_question(const struct dns_query *query, struct buffer *record)
{
    const struct dns_question *question = &query->question;
    AUTO_BUFFER struct buffer raw = buffer_make(DNS_WIRE_NAME_MAX);

    if (question->name.length > 0) {
        json_add_text(record, "host", hostname_view(&question->name));
    } else if (question->wire_length > 0) {
        dns_format_wire_name(question, &raw);
        json_add_text(record, "host", buffer_view(&raw));
    }
    if (question->wire_length > 0)
        json_add_string(record, "type", dns_format_type(question->type).text);
    enforcer_add_client(query->enforcer, record, &query->client);
}

static void join_lookup(struct dns_query *query, struct verdict *verdict)
{
    verdict->is_same_lookup =
        lookups_join(&query->enforcer->lookups, &query->question.name, query->question.type,
                     verdict->decision.reason, clock_now());
}

static void explain(struct dns_query *query, struct verdict *verdict)
{
    AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);

    if (verdict->host)
        join_lookup(query, verdict);
    enforcer_explain_to(query->enforcer, query->socket, verdict, &line);
}

static void record_denial(struct dns_query *query, const struct verdict *verdict)
{
    struct buffer *record;

    /* For one that is not explained, the program is still named. */
    attribution_ask(query->enforcer, query->socket, verdict, cursor_from_string(""), NULL);
    /* A name that went upstream is never rate-limited. */
    query->enforcer->budget = NULL;
    record = query->went_upstream
                 ? attribution_begin(query->enforcer, "dns", verdict)
                 : enforcer_begin_denial(query->enforcer, "dns", NULL, NULL, verdict);
    counters_add(&query->enforcer->shared->counters, COUNTED_DNS, verdict);
    if (!record)
        return;
    add_question(query, record);
    enforcer_add_verdict(query->enforcer, record, verdict);
    if (verdict->action == ACTION_ASK && verdict->decision.reason != REASON_SEARCH_SUFFIX)
        json_add_bool(record, "stand_in", true);
    if (verdict->address)
        json_add_string(record, "address", address_format(verdict->address).text);
    if (verdict_cause(verdict) == REASON_RECORDS && verdict->decision.reason)
        json_add_string(record, "detail",
                        "the answer is empty: no rule lists this type under records");
    attribution_end(query->enforcer);
}

static size_t write_allowed(const struct dns_query *query, const struct verdict *verdict,
                            const struct dns_reply *reply, const char *error)
{
    struct buffer *record = audit_begin(&query->enforcer->log, "dns");

    add_question(query, record);
    enforcer_add_verdict(query->enforcer, record, verdict);
    record_add_answers(record, reply->addresses, reply->address_count);
    if (error)
        json_add_string(record, "error", error);
    return audit_end(&query->enforcer->log);
}

static void count_allowed(struct dns_query *query, const struct verdict *verdict)
{
    query->enforcer->shared->totals.queries++;
    counters_add(&query->enforcer->shared->counters, COUNTED_DNS, verdict);
    query->is_allowed = true;
}

/* Nobody wants to allow the spellings that a client's resolver tries under its search domains. */
static bool may_be_expansion(struct enforcer *enforcer, const struct hostname *name)
{
    const struct resolv_conf *conf = resolver_conf(enforcer->resolver);
    struct host stem = {0};

    if (conf->search_count > 0)
        expansions_note(&enforcer->expansions, name);
    if (!resolv_conf_strip_search(conf, name, &stem.name))
        return false;
    if (!policy_decide(enforcer->policy, &stem, 0).reason)
        return true;
    /* "wiki" under a search domain is how people write the name that they mean. */
    if (!cursor_contains(hostname_view(&stem.name), '.'))
        return false;
    expansions_hold(&enforcer->expansions, name, &stem.name, clock_now());
    enforcer_explain_meant(enforcer, clock_now());
    return true;
}

/* Programs make these by the way, so they are logged but not explained. */
static bool is_reverse(const struct hostname *name)
{
    return hostname_is_under(name, "in-addr.arpa") || hostname_is_under(name, "ip6.arpa");
}

static void record_allowed(struct dns_query *query, const struct verdict *verdict,
                           const struct dns_reply *reply, const char *error)
{
    write_allowed(query, verdict, reply, error);
    count_allowed(query, verdict);
}

static void allow(struct dns_query *query, const struct verdict *verdict,
                  const struct dns_reply *reply, const char *error)
{
    struct host host = host_from_name(&query->question.name);
    struct verdict told = *verdict;

    if (verdict->would_deny && !is_reverse(&host.name) &&
        (reply->address_count > 0 || reply->records.length > 0 ||
         !may_be_expansion(query->enforcer, &host.name))) {
        join_lookup(query, &told);
        enforcer_explain(query->enforcer, &told, NULL);
    }
    record_allowed(query, &told, reply, error);
    reply_once_logged(query, reply);
}

static void deny(struct dns_query *query, struct verdict *verdict)
{
    const struct hostname *name = &query->question.name;

    if (may_be_expansion(query->enforcer, name) && verdict_cause(verdict) == REASON_NOT_ALLOWED) {
        verdict->decision.reason = REASON_SEARCH_SUFFIX;
        verdict->ceiling = NULL;
    } else if (!is_reverse(name)) {
        explain(query, verdict);
    }
    record_denial(query, verdict);
    /* NXDOMAIN would say that the name has no addresses either (RFC 8020). */
    reply_once_logged(query, verdict_cause(verdict) == REASON_RECORDS ? &empty : &blocked);
}

/* RFC 2782: "_service._proto.NAME". */
static bool strip_service(const struct hostname *name, struct hostname *rest)
{
    struct cursor text = hostname_view(name), label;

    for (int i = 0; i < 2; i++)
        if (!cursor_take_until(&text, '.', &label) || !cursor_skip_prefix(&label, "_"))
            return false;
    return hostname_parse(text, rest);
}

/* It may well resolve outside, so the workload is told too. */
static void explain_mdns(struct enforcer *enforcer, const struct hostname *name,
                         const struct answer *answer)
{
    AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);

    buffer_printf(&line, "cannot reach %s (%s)", name->text, answer_failure(answer));
    enforcer_note(enforcer, buffer_view(&line));
}

static void answer_with(struct dns_query *query, const struct verdict *verdict,
                        struct answer *answer)
{
    struct enforcer *enforcer = query->enforcer;
    const struct hostname *name = &query->question.name;
    struct host host = host_from_name(name);
    uint16_t type = query->question.type;
    bool wants_v4 = type == DNS_TYPE_CNAME ? answer->count == 0 || address_is_v4(answer->addresses)
                                           : type != DNS_TYPE_AAAA;
    struct cursor records = wants_v4 ? answer->records_v4 : answer->records_v6, data;
    enum lookup_status status = wants_v4 ? answer->v4 : answer->v6;
    bool is_needed =
        enforcer->policy->mode != MODE_ENFORCE || policy_name_has_tcp(enforcer->policy, name);
    struct dns_reply reply = {.addresses = answer->addresses, .ttl = answer->ttl};

    if (status == LOOKUP_FAILED)
        reply.code = DNS_SERVFAIL;
    else if (answer->count == 0 && status == LOOKUP_NO_NAME)
        reply.code = DNS_NXDOMAIN;
    for (size_t i = 0; i < answer->count && !reply.code && type != DNS_TYPE_CNAME; i++) {
        struct host found = host_from_address(&answer->addresses[i]);

        if (address_is_v4(&found.address) != wants_v4)
            continue;
        /* What goes to localhost goes by its rules, whatever name led there. */
        if (!policy_is_localhost(&found))
            address_book_remember(&enforcer->shared->address_book, &found.address, name, is_needed);
        answer->addresses[reply.address_count++] = found.address;
    }
    /* Aliases that end in no address would have a client ask for their target, which is denied. */
    if (reply.address_count > 0 || answer->count == 0)
        reply.records = records;
    else if (type == DNS_TYPE_CNAME &&
             dns_records_take(&(struct cursor){records.data, records.length}, &type, &data))
        reply.records = cursor_take_up_to(&records, 2 * sizeof(uint16_t) + data.length);
    if (answer->may_be_mdns)
        explain_mdns(enforcer, name, answer);
    else if (reply.code == DNS_SERVFAIL && wants_v4)
        enforcer_explain_failure(enforcer, &host, 0, answer_failure(answer), NULL);
    allow(query, verdict, &reply, reply.code ? answer_failure(answer) : NULL);
}

/* RFC 6761 §6.3. It is the workload's own loopback, so this needs no rule, and nothing leaves. */
static bool answer_localhost(struct dns_query *query)
{
    static const struct address v4 = ADDRESS_LOOPBACK_V4, v6 = ADDRESS_LOOPBACK_V6;
    const struct dns_question *question = &query->question;
    struct dns_reply reply = {
        .addresses = question->type == DNS_TYPE_A ? &v4 : &v6,
        .address_count = question->type == DNS_TYPE_A || question->type == DNS_TYPE_AAAA,
    };
    char text[] = "localhost";
    struct verdict verdict = {ACTION_ALLOW, .decision.rule = &(struct rule){.text = text}};
    struct host host = {0};
    uint64_t *budget;

    if (!cursor_equals(hostname_view(&question->name), text) &&
        !hostname_is_under(&question->name, text))
        return false;
    hostname_parse(cursor_from_string(text), &host.name);
    budget = rate_limit_admit(&query->enforcer->shared->rate_limit, &query->enforcer->log,
                              &(struct rate_limit_key){.event = "dns", .host = &host}, clock_now());
    if (budget)
        *budget += write_allowed(query, &verdict, &reply, NULL);
    count_allowed(query, &verdict);
    reply_once_logged(query, &reply);
    return true;
}

/* A stand-in for one of these would end the client's search at a name that nobody meant. */
static bool looks_expanded(const struct enforcer *enforcer, const struct hostname *name)
{
    struct host stem = {0};

    return resolv_conf_strip_search(resolver_conf(enforcer->resolver), name, &stem.name) &&
           (cursor_contains(hostname_view(&stem.name), '.') ||
            !policy_decide(enforcer->policy, &stem, 0).reason);
}

/* The name is not resolved: a parent proxy will do that, or a person is yet to be asked. */
static void answer_with_stand_in(struct dns_query *query, struct verdict *verdict)
{
    struct dns_reply reply = {.ttl = 1};
    struct address stand_in;

    if (query->question.type == DNS_TYPE_A) {
        stand_in = enforcer_stand_in(query->enforcer, &query->question.name);
        reply.addresses = &stand_in;
        reply.address_count = 1;
    }
    if (verdict->decision.reason)
        record_denial(query, verdict);
    else
        record_allowed(query, verdict, &reply, NULL);
    reply_once_logged(query, &reply);
}

static void on_resolved(struct waiter *waiter);

static void decide(struct dns_query *query)
{
    struct enforcer *enforcer = query->enforcer;
    struct host host = host_from_name(&query->question.name), service_host = {0};
    bool is_service = strip_service(&host.name, &service_host.name);
    uint16_t type = query->question.type;
    struct attempt attempt = {
        .kind = ATTEMPT_QUERY,
        .host = &host,
        .waiter = &query->waiter,
        .wants_addresses =
            !is_service && (type == DNS_TYPE_A || type == DNS_TYPE_AAAA || type == DNS_TYPE_CNAME),
        .record_type =
            type == DNS_TYPE_SRV || type == DNS_TYPE_TXT || type == DNS_TYPE_MX ? type : 0,
        .service_host = is_service ? &service_host : NULL,
    };
    struct findings found;
    struct verdict verdict;

    query->waiter.wake = on_resolved;
    verdict = enforcer_decide(enforcer, &attempt, &found);
    if (verdict.action == ACTION_WAIT) {
        audit_owe(&enforcer->log);
    } else if (verdict.action == ACTION_ALLOW && !attempt.wants_addresses && !attempt.record_type) {
        allow(query, &verdict, &empty, NULL);
    } else if (verdict.action == ACTION_ALLOW && (!verdict.uses_parent || attempt.record_type)) {
        answer_with(query, &verdict, &found.answer);
    } else if (verdict.action == ACTION_ALLOW ||
               (verdict.action == ACTION_ASK && !looks_expanded(enforcer, &host.name))) {
        answer_with_stand_in(query, &verdict);
    } else if (verdict.decision.reason == REASON_LIMIT) {
        explain(query, &verdict);
        record_denial(query, &verdict);
        reply_once_logged(query, &server_failure);
    } else {
        deny(query, &verdict);
    }
}

static void on_resolved(struct waiter *waiter)
{
    struct dns_query *query = CONTAINER_OF(waiter, struct dns_query, waiter);

    audit_repay(&query->enforcer->log);
    query->went_upstream = true;
    decide(query);
}

void dns_query_start(struct dns_query *query, struct cursor message)
{
    enum dns_parse parsed = dns_parse_question(message, &query->question);
    struct verdict malformed = {
        .decision.reason = REASON_MALFORMED,
        .why = parsed == DNS_PARSE_BAD_NAME ? "a DNS query for something that is not a host name"
                                            : "a malformed DNS query",
    };
    struct dns_reply fault = {.code = query->question.fault};

    query->reply = buffer_make(DNS_TCP_MAX);
    query->waiter = (struct waiter){0};
    query->is_allowed = query->went_upstream = false;
    if (parsed == DNS_PARSE_DONE) {
        if (resolver_is_echo(query->enforcer->resolver, &query->question.name,
                             query->question.udp_size))
            reply_once_logged(query, &(struct dns_reply){.code = DNS_NXDOMAIN});
        else if (!audit_works(&query->enforcer->log) || !answer_localhost(query))
            decide(query);
        return;
    }
    explain(query, &malformed);
    record_denial(query, &malformed);
    if (parsed == DNS_PARSE_BAD_NAME)
        reply_once_logged(query, &blocked);
    else
        reply_once_logged(query, parsed == DNS_PARSE_BAD_QUERY ? &fault : NULL);
}

/* Its name has gone upstream, so it gets a record. False if it was not waiting for that. */
static bool stop_waiting(struct dns_query *query, const char *error)
{
    struct host host = host_from_name(&query->question.name);
    struct verdict verdict;

    if (!query->waiter.queue || query->waiter.wake != on_resolved)
        return false;
    verdict = enforcer_preview(query->enforcer, &host, 0);
    audit_repay(&query->enforcer->log);
    record_allowed(query, &verdict, &empty, error);
    waiter_cancel(&query->waiter);
    return true;
}

bool dns_query_give_up(struct dns_query *query)
{
    if (!stop_waiting(query, "too many queries were waiting for upstream"))
        return false;
    reply_once_logged(query, &server_failure);
    return true;
}

void dns_query_abandon(struct dns_query *query)
{
    stop_waiting(query, "the client left before the answer came");
    waiter_cancel(&query->waiter);
    buffer_free(&query->reply);
}
