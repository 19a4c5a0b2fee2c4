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

    if (query->is_allowed && !audit_works(&query->checkpoint->log))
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
    audit_wait(&query->checkpoint->log, &query->waiter);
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
    checkpoint_add_client(query->checkpoint, record, &query->client);
}

static void record_denial(struct dns_query *query, const struct denial *denial)
{
    /* A name that went upstream is never folded away. */
    struct buffer *record = query->went_upstream ? audit_begin(&query->checkpoint->log, "dns")
                                                 : checkpoint_begin_denial(query->checkpoint, "dns",
                                                                           NULL, NULL, denial);

    measures_count(&query->checkpoint->ledger->measures, MEASURED_DNS, &denial->decision);
    if (!record)
        return;
    add_question(query, record);
    record_add_verdict(record, &denial->decision);
    if (denial->decision.may_ask && denial->decision.reason != REASON_SEARCH_SUFFIX)
        json_add_bool(record, "stand_in", true);
    if (denial->address)
        json_add_string(record, "address", address_format(denial->address).text);
    if (query->went_upstream)
        audit_end(&query->checkpoint->log);
    else
        checkpoint_end_denial(query->checkpoint);
}

static size_t write_allowed(const struct dns_query *query, const struct decision *decision,
                            const struct dns_reply *reply, const char *error)
{
    struct buffer *record = audit_begin(&query->checkpoint->log, "dns");

    add_question(query, record);
    record_add_verdict(record, decision);
    record_add_answers(record, reply->addresses, reply->address_count);
    if (error)
        json_add_string(record, "error", error);
    return audit_end(&query->checkpoint->log);
}

static void count_allowed(struct dns_query *query, const struct decision *decision)
{
    query->checkpoint->ledger->totals.queries++;
    measures_count(&query->checkpoint->ledger->measures, MEASURED_DNS, decision);
    query->is_allowed = true;
}

/* Nobody wants to allow the spellings that a client's resolver tries under its search domains. */
static bool may_be_expansion(struct checkpoint *checkpoint, const struct hostname *name)
{
    const struct resolv_conf *conf = resolver_conf(checkpoint->resolver);
    struct host stem = {0};

    if (conf->search_count > 0)
        expansions_note(&checkpoint->expansions, name);
    if (!resolv_conf_strip_search(conf, name, &stem.name))
        return false;
    if (!policy_decide(checkpoint->policy, &stem, 0).reason)
        return true;
    /* "wiki" under a search domain is how people write the name that they mean. */
    if (!cursor_contains(hostname_view(&stem.name), '.'))
        return false;
    expansions_hold(&checkpoint->expansions, name, &stem.name, clock_now());
    checkpoint_explain_meant(checkpoint, clock_now());
    return true;
}

/* Programs make these by the way, so they are logged but not explained. */
static bool is_reverse(const struct hostname *name)
{
    return hostname_is_under(name, "in-addr.arpa") || hostname_is_under(name, "ip6.arpa");
}

static void record_allowed(struct dns_query *query, const struct decision *decision,
                           const struct dns_reply *reply, const char *error)
{
    write_allowed(query, decision, reply, error);
    count_allowed(query, decision);
}

static void allow(struct dns_query *query, const struct decision *decision,
                  const struct dns_reply *reply, const char *error)
{
    struct host host = host_from_name(&query->question.name);

    if (decision->excused && !is_reverse(&host.name) &&
        (reply->address_count > 0 || !may_be_expansion(query->checkpoint, &host.name)))
        checkpoint_explain_excused(query->checkpoint, &(struct denial){*decision, .host = &host});
    record_allowed(query, decision, reply, error);
    reply_once_logged(query, reply);
}

static void deny(struct dns_query *query, struct denial *denial)
{
    const struct hostname *name = &query->question.name;

    if (may_be_expansion(query->checkpoint, name) && denial->decision.reason == REASON_NOT_ALLOWED)
        denial->decision.reason = REASON_SEARCH_SUFFIX;
    else if (!is_reverse(name))
        checkpoint_explain(query->checkpoint, denial, NULL);
    record_denial(query, denial);
    reply_once_logged(query, &blocked);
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

static void answer_with(struct dns_query *query, const struct decision *decision,
                        struct answer *answer)
{
    struct checkpoint *checkpoint = query->checkpoint;
    const struct hostname *name = &query->question.name;
    struct host host = host_from_name(name);
    bool wants_v4 = query->question.type == DNS_TYPE_A;
    enum lookup_status status = wants_v4 ? answer->v4 : answer->v6;
    bool is_needed =
        checkpoint->policy->mode != MODE_ENFORCE || policy_name_has_tcp(checkpoint->policy, name);
    struct dns_reply reply = {.addresses = answer->addresses, .ttl = answer->ttl};

    if (status == LOOKUP_FAILED)
        reply.code = DNS_SERVFAIL;
    else if (answer->count == 0 && status == LOOKUP_NO_NAME)
        reply.code = DNS_NXDOMAIN;
    for (size_t i = 0; i < answer->count && !reply.code; i++) {
        if (address_is_v4(&answer->addresses[i]) == wants_v4) {
            book_remember(&checkpoint->ledger->book, &answer->addresses[i], name, is_needed);
            answer->addresses[reply.address_count++] = answer->addresses[i];
        }
    }
    if (reply.code == DNS_SERVFAIL && wants_v4)
        checkpoint_explain_failure(checkpoint, &host, 0, answer_failure(answer), NULL);
    allow(query, decision, &reply, reply.code ? answer_failure(answer) : NULL);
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
    struct decision decision = {.rule = &(struct rule){.text = text}};
    struct host host = {0};
    uint64_t *budget;

    if (!cursor_equals(hostname_view(&question->name), text) &&
        !hostname_is_under(&question->name, text))
        return false;
    hostname_parse(cursor_from_string(text), &host.name);
    budget = fold_admit(&query->checkpoint->ledger->fold, &query->checkpoint->log,
                        &(struct fold_key){.event = "dns", .host = &host}, clock_now());
    if (budget)
        *budget += write_allowed(query, &decision, &reply, NULL);
    count_allowed(query, &decision);
    reply_once_logged(query, &reply);
    return true;
}

/* A stand-in for one of these would end the client's search at a name that nobody meant. */
static bool looks_expanded(const struct checkpoint *checkpoint, const struct hostname *name)
{
    struct host stem = {0};

    return resolv_conf_strip_search(resolver_conf(checkpoint->resolver), name, &stem.name) &&
           (cursor_contains(hostname_view(&stem.name), '.') ||
            !policy_decide(checkpoint->policy, &stem, 0).reason);
}

/* The name is not resolved: a parent proxy will do that, or a person is yet to be asked. */
static void answer_with_stand_in(struct dns_query *query, struct denial *denial)
{
    struct dns_reply reply = {.ttl = 1};
    struct address stand_in;

    if (query->question.type == DNS_TYPE_A) {
        stand_in = checkpoint_stand_in(query->checkpoint, &query->question.name);
        reply.addresses = &stand_in;
        reply.address_count = 1;
    }
    if (denial->decision.reason)
        record_denial(query, denial);
    else
        record_allowed(query, &denial->decision, &reply, NULL);
    reply_once_logged(query, &reply);
}

static void on_resolved(struct waiter *waiter);

static void resolve(struct dns_query *query, struct denial *denial)
{
    struct checkpoint *checkpoint = query->checkpoint;
    enum passage passage = PASSAGE_DENIED;
    struct answer answer;

    query->waiter.wake = on_resolved;
    if (checkpoint_charge(checkpoint, NULL, denial)) {
        if (checkpoint_uses_parent(checkpoint, denial->host, 0)) {
            answer_with_stand_in(query, denial);
            return;
        }
        passage = checkpoint_resolve(checkpoint, NULL, NULL, denial, &query->waiter, &answer);
    }
    if (passage == PASSAGE_DENIED)
        deny(query, denial);
    else if (passage == PASSAGE_ALLOWED)
        answer_with(query, &denial->decision, &answer);
    else
        audit_owe(&checkpoint->log);
}

static void decide(struct dns_query *query)
{
    struct checkpoint *checkpoint = query->checkpoint;
    struct host host = host_from_name(&query->question.name), parent = {0};
    struct denial denial = {.decision = checkpoint_decide(checkpoint, NULL, &host, 0, false),
                            .host = &host};
    bool wants_address =
        query->question.type == DNS_TYPE_A || query->question.type == DNS_TYPE_AAAA;

    if (denial.decision.reason != REASON_DENY_RULE && strip_service(&host.name, &parent.name)) {
        struct decision inherited = checkpoint_decide(checkpoint, NULL, &parent, 0, false);

        denial.decision = inherited.reason == REASON_NOT_ALLOWED ? denial.decision : inherited;
        wants_address = false;
    }
    if (denial.decision.may_ask && !looks_expanded(checkpoint, &host.name)) {
        answer_with_stand_in(query, &denial);
    } else if (denial.decision.reason) {
        deny(query, &denial);
    } else if (!checkpoint_is_open(checkpoint, &denial)) {
        checkpoint_explain(checkpoint, &denial, NULL);
        record_denial(query, &denial);
        reply_once_logged(query, &server_failure);
    } else if (!wants_address) {
        allow(query, &denial.decision, &empty, NULL);
    } else {
        resolve(query, &denial);
    }
}

static void on_resolved(struct waiter *waiter)
{
    struct dns_query *query = CONTAINER_OF(waiter, struct dns_query, waiter);

    audit_repay(&query->checkpoint->log);
    query->went_upstream = true;
    decide(query);
}

void dns_query_start(struct dns_query *query, struct cursor message)
{
    enum dns_parse parsed = dns_parse_question(message, &query->question);
    struct denial malformed = {
        .decision.reason = REASON_MALFORMED,
        .why = parsed == DNS_PARSE_BAD_NAME ? "a DNS query for something that is not a host name"
                                            : "a malformed DNS query",
    };
    struct dns_reply fault = {.code = query->question.fault};

    query->reply = buffer_make(DNS_TCP_MAX);
    query->waiter = (struct waiter){0};
    query->is_allowed = query->went_upstream = false;
    if (parsed == DNS_PARSE_DONE) {
        if (resolver_is_echo(query->checkpoint->resolver, &query->question.name,
                             query->question.udp_size))
            reply_once_logged(query, &(struct dns_reply){.code = DNS_NXDOMAIN});
        else if (!audit_works(&query->checkpoint->log) || !answer_localhost(query))
            decide(query);
        return;
    }
    checkpoint_explain(query->checkpoint, &malformed, NULL);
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
    struct decision decision;

    if (!query->waiter.queue || query->waiter.wake != on_resolved)
        return false;
    decision = checkpoint_decide(query->checkpoint, NULL, &host, 0, false);
    audit_repay(&query->checkpoint->log);
    record_allowed(query, &decision, &empty, error);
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
