/* Which policies draw which warnings, and their neighbours that draw none. */
#include "policies/load/load.h"
#include "policies/tools/lint.h"
#include "tests/unit/support/unit.h"

#define ALLOW(rules)        "network: {allow: [" rules "]}"
#define BOTH(rules, denied) "network: {allow: [" rules "], deny: [" denied "]}"
#define FILES(key, path)    "filesystem: {" key ": ['" path "']}"
#define ROLE(rules)         "\nroles: {a: " rules ", b: }"

struct row {
    const char *policy, *warnings;
};

static struct buffer names;

static void note(const struct lint_warning *warning)
{
    buffer_printf(&names, "%s%s", buffer_length(&names) ? " " : "", warning->name);
}

static void check(const struct row *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct error error;
        struct policy *policy = policy_parse(cursor_from_string(rows[i].policy), &error);
        struct lint lint = {.policy = policy,
                            .home = "/users/ann",
                            .workspace = "/users/ann/src/app",
                            .report = note};

        if (!policy)
            fail_msg("%s", error.message);
        names = buffer_make(256);
        assert_true(lint_policy(&lint));
        if (strcmp(buffer_string(&names), rows[i].warnings) != 0)
            fail_msg("%s drew \"%s\"", rows[i].policy, buffer_string(&names));
        buffer_free(&names);
        policy_free(policy);
    }
}

static void ways_out_are_named(UNUSED void **state)
{
    static const struct row rows[] = {
        {ALLOW("pastebin.com"), "paste"},
        {ALLOW("notpastebin.com, pastebin.com.example"), ""},
        {ALLOW("'*.github.com'"), "paste"},
        {BOTH("'*.github.com'", "gist.github.com"), ""},
        {ALLOW("hooks.slack.com"), "webhook"},
        {ALLOW("'*.ngrok.io'"), "tunnel"},
        {ALLOW("o1.ingest.sentry.io"), "telemetry"},
        {ALLOW("dns.google, 1.1.1.0/24"), "doh doh"},
        {ALLOW("'*.github.io', '**.windows.net'"), "shared-hosting shared-hosting"},
        {ALLOW("'*.s3.eu-west-1.amazonaws.com'"), "shared-hosting"},
        {ALLOW("storage.googleapis.com, '**.com'"), "shared-hosting shared-hosting"},
        {ALLOW("acme.github.io, '*.acme.workers.dev', '**.internal'"), ""},
        {ALLOW("'**', 0.0.0.0/0, '::/0'"), "any-host any-host any-host"},
        {ALLOW("169.254.169.254:80, '[fd00:42::42]:80'"), "metadata metadata"},
        {ALLOW("'[64:ff9b:1::a9fe:a9fe]:80', '[fd00:42::43]:80'"), "metadata"},
        {ALLOW("localhost:2375, localhost:5432"), "runtime-socket"},
    };

    check(rows, ARRAY_SIZE(rows));
}

static void dead_rules_are_found(UNUSED void **state)
{
    static const struct row rows[] = {
        {BOTH("pastebin.com", "'**'"), "never-matches"},
        {BOTH("a.example", "a.example:80"), ""},
        {BOTH("a.example", "a.example:80, a.example:443"), "never-matches"},
        {BOTH("'*.a.example'", "'**.example'"), "never-matches"},
        {BOTH("'**.a.example'", "'*.a.example'"), ""},
        {BOTH("10.1.0.0/16", "10.0.0.0/8, 10.1.0.0/24"), "never-matches"},
        {BOTH("10.0.0.0/8", "10.0.0.0/16"), ""},
        {ALLOW("192.0.2.53:53, app.localhost"), "never-matches never-matches"},
        {ALLOW("169.254.7.0/24"), "never-matches"},
        {"use: [github]\nnetwork: {deny: [api.github.com]}", ""},
    };

    check(rows, ARRAY_SIZE(rows));
}

static void an_address_gets_round_a_denied_name(UNUSED void **state)
{
    static const struct row rows[] = {
        {BOTH("203.0.113.0/24", "a.example"), "address-bypass"},
        {BOTH("203.0.113.0/24:22", "a.example:22"), "address-bypass"},
        {BOTH("0.0.0.0/0:22", "a.example"), "any-host address-bypass"},
        {BOTH("203.0.113.0/24", "a.example:22, 203.0.113.9"), ""},
        {BOTH("203.0.113.0/24:5432, 10.0.0.0/8", "a.example"), ""},
    };

    check(rows, ARRAY_SIZE(rows));
}

#define INSPECTED     "{host: api.a.example, inspect: true}"
#define SECRET(hosts) "\nsecrets: [{env: K, hosts: [" hosts "]}]"

static void ways_round_a_restriction_are_found(UNUSED void **state)
{
    static const struct row rows[] = {
        {ALLOW(INSPECTED ", www.a.example"), "shared-front"},
        {ALLOW(INSPECTED ", '*.a.example'"), "shared-front"},
        {ALLOW(INSPECTED ", '**.example'"), "shared-front"},
        {ALLOW(INSPECTED ", '**'"), "any-host shared-front"},
        {ALLOW("a.example, api.a.example") SECRET("api.a.example"), "shared-front"},
        {ALLOW(INSPECTED ", api.a.example, b.example, '**.test'"), ""},
        {ALLOW(INSPECTED ", www.a.example:22, www.a.example:80"), ""},
        {BOTH(INSPECTED ", '*.a.example'", "api.a.example"), "never-matches"},
        {ALLOW("{host: a.co.uk, inspect: true}, b.co.uk"), ""},
        {ALLOW("{host: api.a.example, upload: 1k}, www.a.example"), ""},
        {"use: [github, github-fetch]", "shared-front shared-front"},
        {"use: [github-fetch, claude-code-key, codex-key, gemini-key, copilot-key]", ""},
        {ALLOW(INSPECTED ", 203.0.113.0/24"), "address-bypass"},
        {ALLOW(INSPECTED ", 203.0.113.0/24:5432, localhost:443"), ""},
        {ALLOW("a.example, 10.0.0.1:5432") SECRET("a.example"), ""},
        {ALLOW("{host: '*.a.example', upload: 1k}, b.a.example"), "lifts-restriction"},
        {ALLOW("{host: '**.a.example', methods: [GET]}, '*.a.example'"), "lifts-restriction"},
        {ALLOW("{host: '*.a.example', upload: 1k}, b.a.example:22, '**.a.example'"), ""},
        {ALLOW("{host: '*.a.example', upload: 1k}, {host: b.a.example, upload: 9k}"), ""},
    };

    check(rows, ARRAY_SIZE(rows));
}

static void a_secret_that_cannot_be_sent_is_found(UNUSED void **state)
{
    static const struct row rows[] = {
        {ALLOW("b.example") SECRET("a.example"), "unused-secret"},
        {ALLOW("a.example") SECRET("a.example:8443"), "unused-secret"},
        {ALLOW("a.example:9443, a.example:80") SECRET("a.example"), "unused-secret"},
        {ALLOW("'https://a.example:9443'") SECRET("a.example"), ""},
        {ALLOW("api.a.example") SECRET("'*.a.example'"), ""},
    };

    check(rows, ARRAY_SIZE(rows));
}

static void paths_are_judged_by_where_they_lead(UNUSED void **state)
{
    static const struct row rows[] = {
        {FILES("write", "/"), "broad-write runtime-socket"},
        {FILES("write", "/usr//local/"), "broad-write"},
        {FILES("write", "../.."), "broad-write"},
        {FILES("write", ".."), "broad-write"},
        {FILES("write", "/users/ann/.ssh"), "broad-write"},
        {FILES("write", "/users/ann/.cache"), ""},
        {FILES("write", "/users/an"), ""},
        {FILES("write", "../build"), ""},
        {FILES("write", "."), ""},
        {FILES("read", "/users/ann"), ""},
        {FILES("read", "/run/podman"), "runtime-socket"},
        {FILES("sockets", "/anywhere/docker.sock"), "runtime-socket"},
        {FILES("sockets", "/run/user/1000/bus"), "runtime-socket"},
        {FILES("sockets", "/run/user/1000/ssh-agent"), ""},
    };

    check(rows, ARRAY_SIZE(rows));
}

static void roles_are_checked_with_the_shared_rules(UNUSED void **state)
{
    static const struct row rows[] = {
        {ALLOW("pastebin.com") ROLE("{allow: [hooks.slack.com]}"), "paste webhook"},
        {ALLOW("a.example") ROLE("{deny: [a.example]}"), ""},
        {BOTH("", "a.example") ROLE("{allow: [a.example]}"), "never-matches"},
        {ALLOW("203.0.113.0/24") ROLE("{deny: [a.example]}"), "address-bypass"},
        {ALLOW("{host: '*.a.example', methods: [GET]}") ROLE("{allow: [b.a.example]}"),
         "lifts-restriction"},
        {ALLOW("b.a.example") ROLE("{allow: [{host: '*.a.example', methods: [GET]}]}"),
         "lifts-restriction"},
        {ALLOW("b.a.example, {host: '*.a.example', methods: [GET]}") ROLE(""), "lifts-restriction"},
        {"secrets: [{env: K, hosts: [a.example]}]" ROLE("{allow: [a.example]}"), ""},
        {"secrets: [{env: K, hosts: [a.example]}]" ROLE(""), "unused-secret"},
    };

    check(rows, ARRAY_SIZE(rows));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ways_out_are_named),
        cmocka_unit_test(dead_rules_are_found),
        cmocka_unit_test(roles_are_checked_with_the_shared_rules),
        cmocka_unit_test(an_address_gets_round_a_denied_name),
        cmocka_unit_test(ways_round_a_restriction_are_found),
        cmocka_unit_test(a_secret_that_cannot_be_sent_is_found),
        cmocka_unit_test(paths_are_judged_by_where_they_lead),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
