/* The index against a matcher that reads every rule, on random policies over a few hosts. */
#include "policies/decide.h"
#include "policies/load/load.h"
#include "tests/unit/support/unit.h"

#define PICK(random, array) (array)[random_below(random, ARRAY_SIZE(array))]

static const uint16_t ports[] = {22, 80, 443, 8080, 9000};

static const char *const name_patterns[] = {
    "example",     "a.example",  "b.example",    "a.a.example", "*.example",
    "*.a.example", "**.example", "**.a.example", "**",          "**.a.a.example",
};
static const char *const address_patterns[] = {
    "0.0.0.0/0", "10.0.0.0/8", "10.0.0.0/31", "10.0.0.1", "::/0", "2001:db8::/33", "2001:db8::1",
};
static const char *const hosts[] = {
    "example",  "a.example", "b.example", "c.example", "a.a.example", "b.a.a.example", "other",
    "10.0.0.0", "10.0.0.1",  "10.0.0.2",  "192.0.2.1", "2001:db8::1", "2001:db8::2",   "3fff::1",
};

static void append_rules(struct random *random, bool allows, struct buffer *text)
{
    for (size_t count = random_below(random, allows ? 14 : 5); count > 0; count--) {
        bool is_name = random_below(random, 3) > 0;
        size_t port_count = random_below(random, 4);

        buffer_printf(text, "{host: '%s'",
                      is_name ? PICK(random, name_patterns) : PICK(random, address_patterns));
        for (size_t i = 0; i < port_count; i++)
            buffer_printf(text, "%s%u%s", i ? "," : ", ports: [", PICK(random, ports),
                          i + 1 == port_count ? "]" : "");
        if (allows && is_name && random_below(random, 3) == 0)
            buffer_printf(text, ", protocol: %s", protocol_name(random_below(random, 3)));
        if (allows && is_name && random_below(random, 3) == 0)
            buffer_printf(text, ", private: %s", random_below(random, 2) ? "true" : "false");
        buffer_append_string(text, "},");
    }
}

/* Higher is more specific, and 0 is no match. */
static size_t specificity(const struct rule *rule, const struct host *host)
{
    const char *parent = host->is_address ? NULL : strchr(host->name.text, '.');

    if (host->is_address != (rule->kind == RULE_ADDRESS))
        return 0;
    switch (rule->kind) {
    case RULE_ADDRESS:
        return prefix_contains(&rule->prefix, &host->address) ? 1U + rule->prefix.length : 0;
    case RULE_EXACT:
        return strcmp(rule->name, host->name.text) == 0 ? 1000 : 0;
    case RULE_ONE_LABEL:
        return parent && strcmp(rule->name, parent + 1) == 0 ? 999 : 0;
    case RULE_ANY_LABELS:
        return hostname_is_under(&host->name, rule->name) ? 1 + strlen(rule->name) : 0;
    default:
        return 1;
    }
}

static bool lists_port(const struct rule *rule, uint16_t port)
{
    for (size_t i = 0; i < rule->port_count; i++)
        if (rule->ports[i] == port)
            return true;
    return false;
}

static struct decision scan(const struct policy *policy, const struct host *host, uint16_t port)
{
    const struct network_policy *network = &policy->network;
    struct decision best = {.reason = REASON_NOT_ALLOWED};
    bool is_stated = false;
    size_t most = 0;

    for (size_t i = 0; i < network->deny_count; i++)
        if (specificity(&network->deny[i], host) &&
            (!network->deny[i].port_count || lists_port(&network->deny[i], port)))
            return (struct decision){.reason = REASON_DENY_RULE};
    for (size_t i = 0; i < network->allow_count; i++) {
        const struct rule *rule = &network->allow[i];
        size_t score = specificity(rule, host);

        if (!score || score < most ||
            !(rule->port_count ? lists_port(rule, port) : port == 80 || port == 443))
            continue;
        if (score > most) {
            best = (struct decision){.rule = rule, .protocol = protocol_default(port)};
            is_stated = false;
            most = score;
        }
        if (rule->has_protocol &&
            (!is_stated || best.protocol == PROTOCOL_TCP || rule->protocol == PROTOCOL_TLS))
            best.protocol = rule->protocol;
        is_stated |= rule->has_protocol;
        best.is_private |= rule->is_private;
    }
    return best;
}

static bool agrees(const struct policy *policy, const struct host *host)
{
    struct decision query = policy_decide(policy, host, 0);
    bool some_open = false, some_private = false;
    size_t most = 0;

    for (size_t i = 0; i < ARRAY_SIZE(ports); i++) {
        struct decision want = scan(policy, host, ports[i]);
        struct decision got = policy_decide(policy, host, ports[i]);

        if (want.reason == REASON_NOT_ALLOWED && query.reason == REASON_NONE)
            want.reason = REASON_PORT;
        if (got.reason != want.reason)
            return false;
        if (want.reason != REASON_NONE)
            continue;
        if (got.protocol != want.protocol || got.is_private != want.is_private ||
            specificity(got.rule, host) != specificity(want.rule, host))
            return false;
        some_open = true;
        some_private |= want.is_private;
        most = MAX(most, specificity(want.rule, host));
    }
    return some_open == (query.reason == REASON_NONE) && some_private == query.is_private &&
           (!some_open || specificity(query.rule, host) == most);
}

/* The index of the formatted policy must agree with the first rules too. */
static void check_policy(struct buffer *text)
{
    AUTO_BUFFER struct buffer formatted = buffer_make(POLICY_TEXT_MAX);
    struct policy *policy, *copy;
    struct error error;

    policy = policy_parse(buffer_view(text), &error);
    assert_non_null(policy);
    policy_format(policy, &formatted);
    copy = policy_parse(buffer_view(&formatted), &error);
    assert_non_null(copy);
    for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
        struct policy mixed = {.network = policy->network, .index = copy->index};
        struct host host;

        assert_true(host_parse(cursor_from_string(hosts[i]), &host));
        if (!agrees(policy, &host) || !agrees(&mixed, &host))
            fail_msg("%s under %s", hosts[i], buffer_string(text));
    }
    policy_free(policy);
    policy_free(copy);
}

static void the_index_agrees_with_a_linear_scan(UNUSED void **state)
{
    struct random random = {1};

    for (int round = 0; round < 2000; round++) {
        AUTO_BUFFER struct buffer text = buffer_make(8192);

        buffer_append_string(&text, "network: {allow: [");
        append_rules(&random, true, &text);
        buffer_append_string(&text, "], deny: [");
        append_rules(&random, false, &text);
        buffer_append_string(&text, "]}");
        check_policy(&text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_index_agrees_with_a_linear_scan)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
