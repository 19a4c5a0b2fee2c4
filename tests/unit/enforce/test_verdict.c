#include "enforce/verdict.h"

#include <errno.h>
#include <event2/event.h>

#include "enforce/enforcer.h"
#include "tests/unit/support/policy.h"

static const char rules[] = "network:\n"
                            "  allow:\n"
                            "    - a.example\n"
                            "    - a.example:22\n"
                            "    - inside.example\n"
                            "    - key.example\n"
                            "    - {host: key.example, methods: [GET, POST, TRACE]}\n"
                            "    - '*.wild.example'\n"
                            "    - localhost:5432\n"
                            "    - localhost:3128\n"
                            "    - 203.0.113.0/24:8443\n"
                            "    - 203.0.113.0/24:9000\n"
                            "    - {host: docs.example, methods: [GET], paths: [/docs/**]}\n"
                            "    - {host: docs.example, ports: [8443], protocol: tls, upload: 1k}\n"
                            "    - {host: small.example, upload: 1k}\n"
                            "    - {host: small.example, ports: [9000], upload: 1k}\n"
                            "  deny: [barred.example]\n"
                            "  wildcard_budget: {names: 0}\n"
                            "secrets: [{env: KEY, hosts: [key.example]}]\n";

static const char hosts[] = "203.0.113.1 a.example key.example b.wild.example other.example\n"
                            "203.0.113.2 docs.example\n"
                            "203.0.113.3 small.example\n"
                            "10.0.0.1 inside.example\n";

/* What a row expects in one mode. */
struct outcome {
    enum action action;
    enum reason reason; /* with ACTION_ALLOW, the one that would have denied it */
};

/* clang-format off */
#define ALLOW           {ACTION_ALLOW, REASON_NONE}
#define OBSERVE(reason) {ACTION_ALLOW, REASON_##reason}
#define DENY(reason)    {ACTION_DENY, REASON_##reason}
#define ASK(reason)     {ACTION_ASK, REASON_##reason}
#define ALWAYS(...)     {__VA_ARGS__, __VA_ARGS__, __VA_ARGS__}
#define UNLISTED(r)     {DENY(r), ASK(r), OBSERVE(r)}
#define LIMITED(r)      {DENY(r), DENY(r), OBSERVE(r)}

#define QUERY          {ATTEMPT_QUERY, .wants_addresses = true}
#define SPEAKS(what)   ATTEMPT_CONNECTION, .has_spoken = true, .protocol = PROTOCOL_##what
#define DECRYPTED      SPEAKS(TLS), .is_decrypted = true
#define TEXT(literal)  {.data = (const uint8_t *)(literal), .length = sizeof(literal) - 1}
#define REQUEST(m, p)  .method = TEXT(m), .path = TEXT(p)
/* clang-format on */

struct row {
    const char *target;
    struct outcome by_mode[3];
    struct attempt attempt;
    struct request_facts request;
};

static void read_request(void *context, UNUSED const struct decision *decision,
                         UNUSED bool has_secret, struct request_facts *facts)
{
    *facts = *(const struct request_facts *)context;
}

static void check_row(struct enforcer *enforcer, const struct row *row)
{
    struct outcome expected = row->by_mode[enforcer->policy->mode];
    struct attempt attempt = row->attempt;
    struct waiter waiter = {0};
    struct findings found;
    struct verdict verdict;
    struct cursor name;
    struct host host;

    assert_true(host_port_split(cursor_from_string(row->target), &name, &attempt.port) &&
                host_parse(name, &host));
    attempt.host = &host;
    attempt.waiter = &waiter;
    attempt.context = (void *)&row->request;
    if (row->request.method.length > 0 || row->request.is_trailers)
        attempt.read_request = read_request;
    verdict = enforcer_decide(enforcer, &attempt, &found);
    waiter_cancel(&waiter);
    if (verdict.action != expected.action || verdict_reason(&verdict) != expected.reason)
        fail_msg("%s in mode %d: action %d, for %s", row->target, enforcer->policy->mode,
                 verdict.action, reason_name(verdict_reason(&verdict)));
}

/* The resolver has the hosts above and no server, so no packet is sent. */
static void check(const struct row *rows, size_t count, void (*prepare)(struct enforcer *))
{
    struct event_base *base = event_base_new();
    struct error error;
    struct policy *policy = policy_parse(cursor_from_string(rules), &error);
    struct enforcer enforcer = {
        .policy = policy,
        .own_ports = {3128},
        .own_port_count = 1,
        .resolver = resolver_new(base, &(struct resolver_setup){0}, &error),
        .shared = calloc(1, sizeof(struct shared_state)),
    };

    assert_non_null(policy);
    assert_true(hosts_load(resolver_hosts(enforcer.resolver), cursor_from_string(hosts)));
    if (prepare)
        prepare(&enforcer);
    for (policy->mode = MODE_ENFORCE; policy->mode <= MODE_OBSERVE; policy->mode++)
        for (size_t i = 0; i < count; i++)
            check_row(&enforcer, &rows[i]);
    resolver_free(enforcer.resolver);
    free(enforcer.shared);
    policy_free(policy);
    event_base_free(base);
}

static void a_zeroed_verdict_denies(UNUSED void **state)
{
    assert_int_equal((struct verdict){0}.action, ACTION_DENY);
}

static void a_query_goes_by_its_name_and_its_addresses(UNUSED void **state)
{
    static const struct host service = {.name = {.text = "a.example", .length = 9}};
    static const struct row rows[] = {
        {"a.example", ALWAYS(ALLOW), .attempt = QUERY},
        {"other.example", UNLISTED(NOT_ALLOWED), .attempt = QUERY},
        {"barred.example", ALWAYS(DENY(DENY_RULE)), .attempt = QUERY},
        {"inside.example", ALWAYS(DENY(PRIVATE_ADDRESS)), .attempt = QUERY},
        {"b.wild.example", LIMITED(WILDCARD_BUDGET), .attempt = QUERY},
        {"b.wild.example", ALWAYS(ALLOW), .attempt = {.kind = ATTEMPT_QUERY}},
        {"_x._tcp.a.example", ALWAYS(ALLOW), .attempt = {ATTEMPT_QUERY, .service_host = &service}},
    };

    check(rows, ARRAY_SIZE(rows), NULL);
}

static void a_connection_goes_by_its_client_port_protocol_and_address(UNUSED void **state)
{
    static const struct row rows[] = {
        {"a.example:443", ALWAYS(ALLOW), .attempt = {SPEAKS(TLS)}},
        {"a.example:443", ALWAYS(ALLOW), .attempt = {.kind = ATTEMPT_CONNECTION}},
        {"a.example:22", ALWAYS(ALLOW), .attempt = {SPEAKS(HTTP)}},
        {"a.example:443", ALWAYS(DENY(PROTOCOL)), .attempt = {SPEAKS(TCP)}},
        {"a.example:443", ALWAYS(DENY(UNAUTHENTICATED)),
         .attempt = {SPEAKS(TLS), .token_fault = ""}},
        {"a.example", ALWAYS(DENY(MALFORMED)), .attempt = {SPEAKS(TCP)}},
        {"a.example:25", UNLISTED(PORT), .attempt = {SPEAKS(TCP)}},
        {"other.example:443", UNLISTED(NOT_ALLOWED), .attempt = {SPEAKS(TLS)}},
        {"other.example:443",
         {DENY(NOT_ALLOWED), ALLOW, OBSERVE(NOT_ALLOWED)},
         .attempt = {SPEAKS(TLS), .is_approved = true}},
        {"barred.example:443", ALWAYS(DENY(DENY_RULE)),
         .attempt = {SPEAKS(TLS), .is_approved = true}},
        {"inside.example:443", ALWAYS(DENY(PRIVATE_ADDRESS)), .attempt = {SPEAKS(TLS)}},
        {"b.wild.example:443", LIMITED(WILDCARD_BUDGET), .attempt = {SPEAKS(TLS)}},
        {"198.51.100.1:25", UNLISTED(NOT_ALLOWED), .attempt = {SPEAKS(TCP)}},
        {"10.0.0.1:25", ALWAYS(DENY(NOT_ALLOWED)), .attempt = {SPEAKS(TCP)}},
        {"169.254.169.254:80", ALWAYS(DENY(NOT_ALLOWED)), .attempt = {SPEAKS(HTTP)}},
        {"localhost:5432", ALWAYS(ALLOW), .attempt = {SPEAKS(TCP)}},
        {"localhost:5433", ALWAYS(DENY(PORT)), .attempt = {SPEAKS(TCP)}},
        {"localhost:3128", ALWAYS(DENY(PRIVATE_ADDRESS)), .attempt = {SPEAKS(TCP)}},
    };

    check(rows, ARRAY_SIZE(rows), NULL);
}

static void an_address_rule_lifts_no_limit_of_a_name(UNUSED void **state)
{
    static const struct row rows[] = {
        {"203.0.113.1:8443", ALWAYS(ALLOW), .attempt = {SPEAKS(TCP)}},
        {"203.0.113.2:8443", ALWAYS(DENY(NO_NAME)), .attempt = {SPEAKS(TCP)}},
        {"203.0.113.3:9000", ALWAYS({ACTION_RENAME, REASON_NONE}), .attempt = {SPEAKS(TCP)}},
        {"203.0.113.3:9000", ALWAYS(DENY(NO_NAME)), .attempt = {.kind = ATTEMPT_RECHECK}},
    };

    check(rows, ARRAY_SIZE(rows), NULL);
}

static void a_request_goes_by_its_rules_and_no_mode_exposes_a_secret(UNUSED void **state)
{
    static const struct row rows[] = {
        {"docs.example:443", ALWAYS({ACTION_INSPECT, REASON_NONE}), .attempt = {SPEAKS(TLS)}},
        {"docs.example:443", ALWAYS(ALLOW), {DECRYPTED}, {REQUEST("GET", "/docs/a")}},
        {"docs.example:443", LIMITED(METHOD), {DECRYPTED}, {REQUEST("PUT", "/docs/a")}},
        {"docs.example:443", LIMITED(PATH), {DECRYPTED}, {REQUEST("GET", "/a")}},
        {"docs.example:443",
         LIMITED(METHOD),
         {DECRYPTED},
         {REQUEST("GET", "/docs/a"), .has_body = true}},
        {"docs.example:443",
         LIMITED(PATH),
         {DECRYPTED},
         {REQUEST("GET", "/docs/a"), .is_path_ambiguous = true}},
        {"docs.example:443", ALWAYS(ALLOW), {DECRYPTED}, {.is_trailers = true}},
        {"docs.example:443",
         LIMITED(METHOD),
         {DECRYPTED},
         {.is_trailers = true, .method_override = "x"}},
        {"key.example:443", ALWAYS(ALLOW), {DECRYPTED}, {REQUEST("POST", "/")}},
        {"key.example:443", ALWAYS(DENY(METHOD)), {DECRYPTED}, {REQUEST("TRACE", "/")}},
        {"key.example:443",
         ALWAYS(DENY(FOREIGN_CREDENTIAL)),
         {DECRYPTED},
         {REQUEST("GET", "/"), .credential_field = "cookie"}},
        {"key.example:443",
         ALWAYS(DENY(NAME_MISMATCH)),
         {DECRYPTED},
         {REQUEST("GET", "/"), .host_override = "x-host"}},
        {"key.example:443",
         ALWAYS(DENY(FOREIGN_CREDENTIAL)),
         {DECRYPTED},
         {.is_trailers = true, .method_override = "x", .credential_field = "cookie"}},
        {"a.example:443",
         ALWAYS(DENY(NAME_MISMATCH)),
         {DECRYPTED, .has_sent_secret = true},
         {.is_trailers = true, .host_override = "x-host"}},
        {"small.example:80", ALWAYS(ALLOW), .attempt = {SPEAKS(HTTP), .upload_length = 1023}},
        {"small.example:80", LIMITED(UPLOAD_BUDGET),
         .attempt = {SPEAKS(HTTP), .upload_length = 1024}},
    };

    check(rows, ARRAY_SIZE(rows), NULL);
}

static void an_open_connection_is_held_to_the_policy_of_the_moment(UNUSED void **state)
{
    static const struct address public = ADDRESS_V4(203, 0, 113, 1),
                                private = ADDRESS_V4(10, 0, 0, 1);
    static const struct row rows[] = {
        {"a.example:22", ALWAYS(ALLOW), .attempt = {ATTEMPT_RECHECK, .address = &public}},
        {"a.example:22", ALWAYS(DENY(PRIVATE_ADDRESS)),
         .attempt = {ATTEMPT_RECHECK, .address = &private}},
        {"docs.example:443", ALWAYS({ACTION_INSPECT, REASON_NONE}),
         .attempt = {ATTEMPT_RECHECK, .protocol = PROTOCOL_TLS}},
        {"docs.example:80", ALWAYS(DENY(PROTOCOL)), .attempt = {.kind = ATTEMPT_RECHECK}},
        {"small.example:9000", LIMITED(UPLOAD_BUDGET),
         .attempt = {ATTEMPT_RECHECK, .is_overdrawn = true}},
        {"a.example:22", LIMITED(UPLOAD_BUDGET),
         .attempt = {ATTEMPT_RECHECK, .is_overdrawn = true}},
    };

    check(rows, ARRAY_SIZE(rows), NULL);
}

static void break_log(struct enforcer *enforcer)
{
    enforcer->log.error = ENOSPC;
}

static void nothing_new_passes_while_the_log_fails(UNUSED void **state)
{
    static const struct row rows[] = {
        {"a.example", ALWAYS(DENY(LIMIT)), .attempt = QUERY},
        {"a.example:443", ALWAYS(DENY(LIMIT)), .attempt = {SPEAKS(TLS)}},
        {"a.example:80", ALWAYS(DENY(LIMIT)), .attempt = {.kind = ATTEMPT_REQUEST}},
        {"a.example:22", ALWAYS(ALLOW), .attempt = {.kind = ATTEMPT_RECHECK}},
        {"small.example:9000",
         {DENY(UPLOAD_BUDGET), DENY(UPLOAD_BUDGET), DENY(LIMIT)},
         .attempt = {ATTEMPT_RECHECK, .is_overdrawn = true}},
    };

    check(rows, ARRAY_SIZE(rows), break_log);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_zeroed_verdict_denies),
        cmocka_unit_test(a_query_goes_by_its_name_and_its_addresses),
        cmocka_unit_test(a_connection_goes_by_its_client_port_protocol_and_address),
        cmocka_unit_test(an_address_rule_lifts_no_limit_of_a_name),
        cmocka_unit_test(a_request_goes_by_its_rules_and_no_mode_exposes_a_secret),
        cmocka_unit_test(an_open_connection_is_held_to_the_policy_of_the_moment),
        cmocka_unit_test(nothing_new_passes_while_the_log_fails),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
