/* The table that the build makes of the presets, against what the loader reads in them. */
#include <stdio.h>

#include "policies/decide.h"
#include "policies/load/load.h"
#include "policies/presets/presets.h"
#include "policies/tools/lint.h"
#include "tests/unit/support/unit.h"

static struct policy *use(const char *name)
{
    struct error error;
    struct policy *policy =
        policy_load(&(struct strings){0}, &(struct policy_flag){"use", name}, 1, &error);

    if (!policy)
        fail_msg("%s", error.message);
    return policy;
}

static void assert_allowed(const struct policy *policy, const struct preset *preset,
                           const struct preset_host *entry)
{
    char text[HOSTNAME_MAX + 1];
    struct decision decision;
    struct host host;

    snprintf(text, sizeof(text), "%s", entry->pattern);
    memset(text, 'a', strspn(text, "*"));
    assert_true(host_parse(cursor_from_string(text), &host));
    decision = policy_decide(policy, &host, entry->port);
    assert_int_equal(decision.reason, REASON_NONE);
    assert_ptr_equal(preset_from_source(decision.rule->source), preset);
    assert_string_equal(preset_match(preset, &host, entry->port)->reason, entry->reason);
    assert_int_equal(decision.inspects, preset->is_strict);
    assert_null(lint_rule(NULL, decision.rule));
}

static void each_table_is_what_its_preset_grants(UNUSED void **state)
{
    assert_true(preset_count > 0);
    for (const struct preset *preset = presets; preset < presets + preset_count; preset++) {
        struct policy *policy = use(preset->name);
        size_t count = 0;

        for (size_t i = 0; i < policy->network.allow_count; i++)
            count += !policy->network.allow[i].is_fallback;
        assert_int_equal(count, preset->host_count);
        for (size_t i = 0; i < preset->host_count; i++)
            assert_allowed(policy, preset, &preset->hosts[i]);
        assert_int_equal(preset->is_agent,
                         policy->filesystem.home ||
                             policy->process.env_pass.count + policy->secrets.count > 0);
        assert_int_equal(policy->publish.count, preset->login_port != 0);
        assert_int_equal(policy->publish.items[0].port, preset->login_port);
        policy_free(policy);
    }
}

static void a_host_suggests_its_likeliest_preset(UNUSED void **state)
{
    static const struct {
        const char *host, *preset;
        uint16_t port;
    } rows[] = {
        {"github.com", "github", 443},
        {"github.com", "github", 0},
        {"github.com", "github-ssh", 22},
        {"github.com", "", 25},
        {"api.anthropic.com", "anthropic-api", 443},
        {"api.githubcopilot.com", "copilot", 443},
        {"a.b.hf.co", "huggingface", 443},
        {"nothf.co", "", 443},
        {"a.vscode-cdn.net", "vscode-cdn", 0},
        {"a.b.vscode-cdn.net", "", 0},
        {"vscode-cdn.net", "", 0},
        {"pypi.org.example", "", 443},
        {"192.0.2.1", "", 443},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        const struct preset *preset;
        struct host host;

        assert_true(host_parse(cursor_from_string(rows[i].host), &host));
        preset = preset_for_host(&host, rows[i].port);
        assert_string_equal(preset ? preset->name : "", rows[i].preset);
    }
}

static void a_login_port_belongs_to_a_preset_in_use(UNUSED void **state)
{
    struct policy *codex = use("codex"), *pypi = use("pypi");

    assert_non_null(preset_for_login_port(&codex->sources, 1455));
    assert_null(preset_for_login_port(&codex->sources, 3000));
    assert_null(preset_for_login_port(&pypi->sources, 1455));
    policy_free(codex);
    policy_free(pypi);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_table_is_what_its_preset_grants),
        cmocka_unit_test(a_host_suggests_its_likeliest_preset),
        cmocka_unit_test(a_login_port_belongs_to_a_preset_in_use),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
