/* The form in which the gate gets its policy. */
#include <time.h>

#include "base/yield.h"
#include "policies/load/keys.h"
#include "tests/unit/policies/packed.h"
#include "tests/unit/support/policy.h"

#define SAMPLE "tests/samples/policy-v1/"

static const char everything[] =
    "mode: ask\n"
    "network:\n"
    "  allow: ['**', localhost:5432, '[2001:db8::/32]:22', 'https://a.example:81', db.internal,\n"
    "    {host: '*.example', ports: [1, 65535], methods: [GET], paths: [/a/**], upload: 0},\n"
    "    {host: wiki, private: false}]\n"
    "  quiet: [t.example, '*.t.example:443']\n"
    "  deny: [localhost, 224.0.0.0/4, {host: '**.b.example', ports: [80, 443]}]\n"
    "  resolvers: ['[2001:db8::53]:5353', 192.0.2.53]\n"
    "  treat_as_public: [198.18.0.0/15]\n"
    "  wildcard_budget: {names: 0, bytes: 4t}\n"
    "secrets: [{env: A, hosts: [a.example]}, {env: B, file: /b, header: x, hosts: [b.example:1]}]\n"
    "limits: {connections: 7, log: 1g}\n"
    "roles: {ci: {allow: [c.example], deny: [a.example]}, idle: }\n"
    "revoked: [agent-7]\n";

static void assert_survives(struct policy *policy, const char *name)
{
    if (!policy || !survives_packing(policy))
        fail_msg("%s does not survive packing", name);
    policy_free(policy);
}

static void samples_and_presets_survive(UNUSED void **state)
{
    static const char *const samples[] = {SAMPLE "fwctl.yaml", SAMPLE "launch.yaml",
                                          SAMPLE "inspection.yaml", SAMPLE "fleet.yaml"};
    struct error error;

    assert_survives(parse(""), "an empty policy");
    assert_survives(parse(everything), everything);
    for (size_t i = 0; i < ARRAY_SIZE(samples); i++)
        assert_survives(policy_load(&(struct strings){(char **)&samples[i], 1}, NULL, 0, &error),
                        samples[i]);
    for (size_t i = 0; i < preset_count; i++)
        assert_survives(policy_load(NULL, &(struct policy_flag){"use", presets[i].name}, 1, &error),
                        presets[i].name);
}

/* A new row in the table of a rule's keys fails here until it is compared, written and packed. */
static void every_key_of_a_rule_survives(UNUSED void **state)
{
    const struct key *network = key_find(&policy_root, cursor_from_string("network"));
    const struct key *key = key_find(network, cursor_from_string("allow"))->members;

    while ((++key)->name) { /* the first is the host */
        AUTO_BUFFER struct buffer yaml = buffer_make(4096), text = yaml;
        const char *needs = strcmp(key->name, "fallback") == 0 ? ", methods: [GET]" : "";
        struct policy *policy = NULL;
        struct error error;

        for (int is_list = 0; is_list <= 1 && !policy; is_list++) {
            buffer_truncate(&yaml, 0);
            buffer_printf(
                &yaml, "network: {allow: [{host: a.example%s}, {host: a.example%s, %s: %s%s%s}]}",
                needs, needs, key->name, is_list ? "[" : "", key->example, is_list ? "]" : "");
            policy = policy_parse(buffer_view(&yaml), &error);
        }
        assert_non_null(policy);
        policy_format(policy, &text);
        if (!strstr(strstr(buffer_string(&text), "a.example") + 1, "a.example"))
            fail_msg("rule_compare overlooks %s", key->name);
        if (!strstr(buffer_string(&text), key->name) && strcmp(key->name, "ports") != 0)
            fail_msg("policy_format overlooks %s", key->name);
        assert_survives(policy, key->name);
    }
}

static void damaged_bytes_are_refused_or_harmless(UNUSED void **state)
{
    AUTO_BUFFER struct buffer bytes = buffer_make(4096);
    struct policy *policy = parse(everything);
    struct error error;

    policy_pack(policy, &bytes);
    policy_free(policy);
    for (size_t i = 0; i < bytes.end; i++) {
        assert_null(policy_unpack(cursor_make(bytes.storage, i), &error));
        for (int bit = 0; bit < 8; bit++) {
            bytes.storage[i] ^= 1 << bit;
            policy_free(policy_unpack(buffer_view(&bytes), &error));
            bytes.storage[i] ^= 1 << bit;
        }
    }
    buffer_append_u8(&bytes, 0);
    assert_null(policy_unpack(buffer_view(&bytes), &error));
    assert_non_null(strstr(error.message, "malformed"));
}

/* Every look at this clock finds that a slice is over. */
int clock_gettime(UNUSED clockid_t clock, struct timespec *now) /* NOLINT */
{
    static time_t seconds;

    *now = (struct timespec){.tv_sec = seconds++};
    return 0;
}

static void count_turn(void *turns)
{
    ++*(size_t *)turns;
    yield_point(); /* which must do nothing within a turn */
}

static void unpacking_and_freeing_yield(UNUSED void **state)
{
    enum {
        RULES = 3200,
        TURNS_A_PASS = RULES / 32 - 1,
        PASSES = 7 /* to read, check the order, count and index; to join, count and index a role */
    };
    AUTO_BUFFER struct buffer text = buffer_make(1 << 20), bytes = buffer_make(1 << 20);
    size_t unpacking = 0, freeing = 0;
    struct policy *policy;
    struct error error;

    buffer_append_string(&text, "roles: {ci: {allow: [h2.example:22]}}\nnetwork:\n  allow:\n");
    for (int i = 0; i < RULES; i++)
        buffer_printf(&text, "    - h%d.example\n", i);
    policy = parse(buffer_string(&text));
    policy_pack(policy, &bytes);
    policy_free(policy);

    yield_begin(count_turn, &unpacking);
    policy = policy_unpack(buffer_view(&bytes), &error);
    yield_begin(count_turn, &freeing);
    assert_non_null(policy);
    policy_free(policy);
    yield_end();
    assert_true(unpacking >= (size_t)PASSES * TURNS_A_PASS);
    assert_true(freeing >= TURNS_A_PASS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_and_presets_survive),
        cmocka_unit_test(every_key_of_a_rule_survives),
        cmocka_unit_test(damaged_bytes_are_refused_or_harmless),
        cmocka_unit_test(unpacking_and_freeing_yield),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
