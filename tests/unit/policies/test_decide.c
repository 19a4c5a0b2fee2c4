/* Verdicts, by example. Nothing here opens a socket. */
#include "policies/decide.h"

#include <stdio.h>

#include "policies/load/load.h"
#include "tests/unit/support/unit.h"

/* `expected` is "REASON [RULE]" for a denial, else "PROTOCOL RULE [private]". */
struct example {
    const char *network; /* the members of a flow map */
    const char *host;
    uint16_t port;
    const char *expected;
};

static struct policy *load(const char *network)
{
    struct policy *policy;
    struct error error;
    char text[512];

    snprintf(text, sizeof(text), "network: {%s}", network);
    policy = policy_parse(cursor_from_string(text), &error);
    if (!policy)
        fail_msg("%s: %s", network, error.message);
    return policy;
}

static struct host host_of(const char *text)
{
    struct host host;

    assert_true(host_parse(cursor_from_string(text), &host));
    return host;
}

static void check(const struct example *examples, size_t count)
{
    for (const struct example *example = examples; example < examples + count; example++) {
        struct policy *policy = load(example->network);
        struct host host = host_of(example->host);
        struct decision got = policy_decide(policy, &host, example->port);
        char text[512];

        snprintf(text, sizeof(text), "%s%s%s%s",
                 got.reason ? reason_name(got.reason) : protocol_name(got.protocol),
                 got.rule ? " " : "", got.rule ? got.rule->text : "",
                 got.is_private ? " private" : "");
        policy_free(policy);
        if (strcmp(text, example->expected) != 0)
            fail_msg("{%s} for %s on %u: %s", example->network, example->host, example->port, text);
    }
}

static void each_pattern_matches_what_it_says(UNUSED void **state)
{
    static const struct example examples[] = {
        {"", "a.example", 443, "not-allowed"},
        {"allow: []", "a.example", 0, "not-allowed"},
        {"allow: [a.example]", "a.example", 443, "tls a.example"},
        {"allow: [a.example]", "a.example", 80, "http a.example"},
        {"allow: [a.example]", "a.example", 22, "port"},
        {"allow: [a.example]", "x.a.example", 443, "not-allowed"},
        {"allow: [a.example]", "A.Example.", 443, "tls a.example"},
        {"allow: [A.Example.]", "a.example", 443, "tls a.example"},
        {"allow: ['*.a.example']", "x.a.example", 443, "tls *.a.example"},
        {"allow: ['*.a.example']", "a.example", 443, "not-allowed"},
        {"allow: ['*.a.example']", "xa.example", 443, "not-allowed"},
        {"allow: ['*.a.example']", "x.y.a.example", 443, "not-allowed"},
        {"allow: ['**.a.example']", "x.a.example", 443, "tls **.a.example"},
        {"allow: ['**.a.example']", "x.y.a.example", 443, "tls **.a.example"},
        {"allow: ['**.a.example']", "a.example", 443, "not-allowed"},
        {"allow: ['**']", "x.y.example", 80, "http **"},
        {"allow: ['**']", "db", 80, "http **"},
        {"allow: ['**']", "203.0.113.1", 80, "not-allowed"},
        {"allow: ['**']", "localhost", 80, "not-allowed"},
        {"allow: ['**']", "app.localhost", 80, "not-allowed"},
        {"allow: [a.example:22]", "a.example", 22, "tcp a.example:22"},
        {"allow: [a.example:22]", "a.example", 443, "port"},
        {"allow: [a.example:8443]", "a.example", 8443, "tls a.example:8443"},
        {"allow: [a.example:8080]", "a.example", 8080, "http a.example:8080"},
        {"allow: ['https://a.example/']", "a.example", 443, "tls a.example:443"},
        {"allow: ['https://a.example/']", "a.example", 80, "port"},
        {"allow: ['HTTP://a.example']", "a.example", 80, "http a.example:80"},
        {"allow: ['https://a.example:9443']", "a.example", 9443, "tls a.example:9443"},
        {"allow: ['https://[2001:db8::1]/']", "2001:db8::1", 443, "tcp [2001:db8::1]:443"},
        {"allow: [203.0.113.1]", "203.0.113.1", 443, "tcp 203.0.113.1"},
        {"allow: [203.0.113.1]", "::ffff:203.0.113.1", 80, "tcp 203.0.113.1"},
        {"allow: [203.0.113.1]", "203.0.113.1", 22, "port"},
        {"allow: [10.0.0.0/8:5432]", "10.1.2.3", 5432, "tcp 10.0.0.0/8:5432"},
        {"allow: [10.0.0.0/8:5432]", "11.0.0.0", 5432, "not-allowed"},
        {"allow: ['[2001:DB8::/32]:22']", "2001:db8::9", 22, "tcp [2001:db8::/32]:22"},
        {"allow: ['::/0']", "203.0.113.1", 443, "not-allowed"},
        {"allow: [0.0.0.0/0]", "2001:db8::1", 443, "not-allowed"},
        {"allow: [localhost:80]", "localhost", 80, "tcp localhost:80"},
        {"allow: [localhost:80]", "127.0.0.1", 80, "tcp localhost:80"},
        {"allow: [localhost:80]", "::1", 80, "tcp localhost:80"},
        {"allow: [localhost:80]", "127.0.0.2", 80, "not-allowed"},
        {"allow: [localhost:80]", "localhost", 443, "port"},
        {"allow: [{host: localhost, ports: [80, 443]}]", "::1", 443, "tcp localhost"},
        {"allow: [{host: a.example, ports: [22, 23]}]", "a.example", 23, "tcp a.example"},
        {"allow: [{host: a.example, ports: [22, 22]}]", "a.example", 22, "tcp a.example:22"},
    };

    check(examples, ARRAY_SIZE(examples));
}

static void local_names_are_private_by_default(UNUSED void **state)
{
    static const struct example examples[] = {
        {"allow: [db]", "db", 80, "http db private"},
        {"allow: [a.internal]", "a.internal", 80, "http a.internal private"},
        {"allow: [a.local]", "a.local", 80, "http a.local private"},
        {"allow: [a.home.arpa]", "a.home.arpa", 80, "http a.home.arpa private"},
        {"allow: [a.xlocal]", "a.xlocal", 80, "http a.xlocal"},
        {"allow: ['*.internal']", "a.internal", 80, "http *.internal"},
        {"allow: [{host: db, private: false}]", "db", 80, "http db"},
    };

    check(examples, ARRAY_SIZE(examples));
}

static void deny_beats_any_allow(UNUSED void **state)
{
    static const struct example examples[] = {
        {"allow: [a.example], deny: ['**']", "a.example", 443, "deny-rule **"},
        {"allow: ['**:22'], deny: [A.example.]", "a.EXAMPLE", 22, "deny-rule a.example"},
        {"allow: [a.example], deny: [a.example:80]", "a.example", 80, "deny-rule a.example:80"},
        {"allow: [a.example], deny: [a.example:80]", "a.example", 443, "tls a.example"},
        {"allow: [10.0.0.1], deny: [10.0.0.0/8]", "10.0.0.1", 80, "deny-rule 10.0.0.0/8"},
        {"allow: ['::/0'], deny: [10.0.0.0/8]", "64:ff9b::a00:1", 80, "deny-rule 10.0.0.0/8"},
        {"allow: ['::/0'], deny: [10.0.0.0/8]", "2002:a00:1::1", 80, "deny-rule 10.0.0.0/8"},
        {"allow: [10.0.0.0/8]", "64:ff9b::a00:1", 80, "not-allowed"},
        {"allow: [localhost:22], deny: [localhost]", "::1", 22, "deny-rule localhost"},
        {"allow: [localhost:22], deny: ['**', 0.0.0.0/0]", "127.0.0.1", 22, "tcp localhost:22"},
    };

    check(examples, ARRAY_SIZE(examples));
}

static void the_most_specific_allow_wins(UNUSED void **state)
{
    static const struct example examples[] = {
        {"allow: ['*.example', a.example]", "a.example", 80, "http a.example"},
        {"allow: ['**.example', '*.example']", "a.example", 80, "http *.example"},
        {"allow: ['**.example', '**.a.example']", "x.y.a.example", 80, "http **.a.example"},
        {"allow: ['**', '**.example']", "a.example", 80, "http **.example"},
        {"allow: ['*.example', a.example:22]", "a.example", 80, "http *.example"},
        {"allow: [10.0.0.0/8, 10.1.0.0/16]", "10.1.0.1", 80, "tcp 10.1.0.0/16"},
        {"allow: [{host: '**', private: true}, a.example]", "a.example", 80, "http a.example"},
        {"allow: [a.example, {host: a.example, protocol: tcp}]", "a.example", 80, "tcp a.example"},
        {"allow: [{host: '**', protocol: tcp}, {host: '**', protocol: tls}]", "a", 80, "tls **"},
        {"allow: [{host: '**', protocol: http}, {host: '**', protocol: tcp}]", "a", 80, "http **"},
        {"allow: [{host: '**', protocol: tls}, {host: '**', private: yes}]", "a", 80,
         "tls ** private"},
    };

    check(examples, ARRAY_SIZE(examples));
}

static void a_name_resolves_if_some_port_is_open(UNUSED void **state)
{
    static const struct example examples[] = {
        {"allow: [a.example:22]", "a.example", 0, "tcp a.example:22"},
        {"allow: [a.example:22, a.example]", "a.example", 0, "tls a.example"},
        {"allow: [a.example], deny: ['**:443']", "a.example", 0, "http a.example"},
        {"allow: [a.example], deny: ['**:443', a.example:80]", "a.example", 0, "deny-rule **:443"},
        {"allow: [a.example:22, '*.example'], deny: ['**:22']", "a.example", 0, "tls *.example"},
        {"deny: [a.example:22]", "a.example", 0, "not-allowed"},
        {"deny: [a.example]", "a.example", 0, "deny-rule a.example"},
        {"allow: [a.example, {host: '**:22', private: true}]", "a.example", 0,
         "tls a.example private"},
        {"allow: [a.example, {host: '**', private: true}]", "a.example", 0, "tls a.example"},
        {"allow: [a.example, {host: '**:22', private: true}], deny: ['**:22']", "a.example", 0,
         "tls a.example"},
    };

    check(examples, ARRAY_SIZE(examples));
}

static void no_range_admits_a_special_address(UNUSED void **state)
{
    static const char all[] = "allow: [0.0.0.0/0, '::/0', 169.254.0.0/16]";
    static const struct example examples[] = {
        {all, "169.254.169.254", 80, "private-address"},
        {all, "64:ff9b::169.254.169.254", 80, "private-address"},
        {all, "fd00:ec2::254", 80, "private-address"},
        {all, "127.0.0.2", 80, "private-address"},
        {all, "127.0.0.1", 80, "not-allowed"},
        {all, "0.0.0.0", 80, "private-address"},
        {all, "::", 80, "private-address"},
        {all, "224.0.0.1", 80, "private-address"},
        {all, "255.255.255.255", 80, "private-address"},
        {"allow: ['2002:7f00:1::1']", "2002:7f00:1::1", 80, "private-address"},
        {"allow: [169.254.169.254:80]", "169.254.169.254", 80, "tcp 169.254.169.254:80"},
        {"allow: [169.254.169.254:80]", "169.254.169.254", 443, "port"},
        {"allow: [169.254.169.254:80, 0.0.0.0/0]", "169.254.169.254", 443, "private-address"},
    };

    check(examples, ARRAY_SIZE(examples));
}

static void resolved_addresses_are_vetted(UNUSED void **state)
{
    /* "db" is private, and "a.example" is not. */
    static const struct {
        const char *more, *name, *address;
        uint16_t port;
        enum reason reason;
    } rows[] = {
        {"]", "a.example", "203.0.113.1", 80, REASON_NONE},
        {"]", "a.example", "10.0.0.1", 80, REASON_PRIVATE_ADDRESS},
        {"10.0.0.0/8]", "a.example", "10.0.0.1", 80, REASON_PRIVATE_ADDRESS},
        {"]", "db", "10.0.0.1", 80, REASON_NONE},
        {"]", "a.example", "192.0.2.9", 80, REASON_PRIVATE_ADDRESS},
        {"]", "a.example", "64:ff9b::192.0.2.9", 80, REASON_PRIVATE_ADDRESS},
        {"]", "db", "192.0.2.9", 80, REASON_NONE},
        {"]", "db", "127.0.0.1", 0, REASON_PRIVATE_ADDRESS},
        {"localhost:80]", "a.example", "127.0.0.1", 0, REASON_NONE},
        {"localhost:80]", "a.example", "127.0.1.1", 80, REASON_NONE},
        {"localhost:80]", "a.example", "::1", 80, REASON_NONE},
        {"localhost:80]", "db", "127.0.0.1", 443, REASON_PRIVATE_ADDRESS},
        {"localhost:80]", "db", "64:ff9b::127.0.0.1", 80, REASON_PRIVATE_ADDRESS},
        {"localhost:80]", "db", "0.0.0.0", 80, REASON_PRIVATE_ADDRESS},
        {"localhost:80]", "db", "169.254.169.254", 80, REASON_PRIVATE_ADDRESS},
        {"localhost:80], deny: [localhost]", "db", "127.0.1.1", 80, REASON_PRIVATE_ADDRESS},
        {"]", "db", "0.0.0.0", 80, REASON_PRIVATE_ADDRESS},
        {"]", "db", "ff02::1", 80, REASON_PRIVATE_ADDRESS},
        {"0.0.0.0/0]", "db", "169.254.169.254", 80, REASON_PRIVATE_ADDRESS},
        {"169.254.169.254:80]", "db", "169.254.169.254", 80, REASON_NONE},
        {"169.254.169.254:80]", "db", "169.254.169.254", 0, REASON_NONE},
        {"169.254.169.254:80]", "db", "169.254.169.254", 443, REASON_PRIVATE_ADDRESS},
        {"169.254.169.254:80]", "a.example", "169.254.169.254", 80, REASON_PRIVATE_ADDRESS},
        {"], treat_as_public: [0.0.0.0/0]", "a.example", "10.0.0.1", 80, REASON_NONE},
        {"], treat_as_public: [0.0.0.0/0]", "a.example", "64:ff9b::a00:1", 80, REASON_NONE},
        {"], treat_as_public: [0.0.0.0/0]", "a.example", "10.0.0.9", 80, REASON_PRIVATE_ADDRESS},
        {"], treat_as_public: [0.0.0.0/0]", "a.example", "127.0.0.1", 80, REASON_PRIVATE_ADDRESS},
        {"], treat_as_public: [0.0.0.0/0]", "a.example", "192.0.0.192", 80, REASON_PRIVATE_ADDRESS},
        {"], deny: [10.0.0.0/8]", "db", "10.0.0.1", 0, REASON_DENY_RULE},
        {"], deny: [10.0.0.0/8]", "db", "2002:a00:1::", 80, REASON_DENY_RULE},
        {"], deny: [10.0.0.0/8:80]", "db", "10.0.0.1", 80, REASON_DENY_RULE},
        {"], deny: [10.0.0.0/8:80]", "db", "10.0.0.1", 0, REASON_NONE},
        {"10.0.0.1]", "10.0.0.1", "10.0.0.1", 80, REASON_NONE},
        {"localhost:80]", "localhost", "::1", 80, REASON_NONE},
    };
    struct address mine[] = {ADDRESS_V4(192, 0, 2, 9), ADDRESS_V4(10, 0, 0, 9)};
    struct own_addresses own = {mine, ARRAY_SIZE(mine)};

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct host name = host_of(rows[i].name), answer = host_of(rows[i].address);
        struct decision allowed, vetted;
        struct policy *policy;
        char text[128];

        snprintf(text, sizeof(text), "allow: [db, a.example, %s", rows[i].more);
        policy = load(text);
        allowed = policy_decide(policy, &name, rows[i].port);
        assert_int_equal(allowed.reason, REASON_NONE);
        vetted = policy_vet(policy, &own, &allowed, &answer.address, rows[i].port);
        if (vetted.reason != rows[i].reason || (!vetted.reason && vetted.rule != allowed.rule))
            fail_msg("row %zu: %s", i, reason_name(vetted.reason));
        policy_free(policy);
    }
}

static void ports_and_names_know_their_protocols(UNUSED void **state)
{
    struct policy *policy = load("allow: ['*.a.example:22', 'https://b.example:65535', "
                                 "192.0.2.1:443, localhost:80], deny: [c.example:8443]");
    struct host a = host_of("x.a.example"), b = host_of("b.example");

    for (unsigned port = 0; port <= UINT16_MAX; port++)
        assert_int_equal(policy_port_carries_names(policy, (uint16_t)port), port == 65535);
    assert_true(policy_name_has_tcp(policy, &a.name));
    assert_false(policy_name_has_tcp(policy, &b.name));
    policy_free(policy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_pattern_matches_what_it_says),
        cmocka_unit_test(local_names_are_private_by_default),
        cmocka_unit_test(deny_beats_any_allow),
        cmocka_unit_test(the_most_specific_allow_wins),
        cmocka_unit_test(a_name_resolves_if_some_port_is_open),
        cmocka_unit_test(no_range_admits_a_special_address),
        cmocka_unit_test(resolved_addresses_are_vetted),
        cmocka_unit_test(ports_and_names_know_their_protocols),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
