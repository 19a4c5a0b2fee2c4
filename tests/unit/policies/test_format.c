/* Spellings that mean the same, the canonical text, and the policies that the project ships. */
#include <fcntl.h>

#include "base/fd.h"
#include "base/units.h"
#include "policies/load/keys.h"
#include "tests/unit/support/unit.h"

#define SAMPLE "tests/samples/policy-v1/"

static struct policy *parse(struct cursor text)
{
    struct error error;
    struct policy *policy = policy_parse(text, &error);

    if (!policy)
        fail_msg("%s in %s", error.message, printable(text).text);
    return policy;
}

/* Frees the policy. */
static struct buffer format(struct policy *policy)
{
    struct buffer text = buffer_make(POLICY_TEXT_MAX);

    assert_non_null(policy);
    policy_format(policy, &text);
    assert_false(text.failed);
    policy_free(policy);
    return text;
}

static void assert_same(struct cursor a, struct cursor b)
{
    AUTO_BUFFER struct buffer first = format(parse(a)), second = format(parse(b));
    AUTO_BUFFER struct buffer again = format(parse(buffer_view(&first)));

    assert_string_equal(buffer_string(&first), buffer_string(&second));
    assert_string_equal(buffer_string(&first), buffer_string(&again));
}

static struct buffer content_of(const char *path)
{
    struct buffer content = buffer_make(1 << 20);
    struct error error;

    assert_true(file_read(AT_FDCWD, path, &content, &error));
    return content;
}

static void spellings_mean_the_same(UNUSED void **state)
{
    static const char two[] = "network: {allow: [a.example, b.example:22]}";
    static const char *const rows[][2] = {
        {two, "network:\n  allow:\n  - b.example:22\n  - a.example\n  - a.example\n"},
        {two,
         "\xef\xbb\xbfnetwork:  \r\n\r\n  allow: # why\r\n   - a.example \r\n   - b.example:22"},
        {two, "---\nNETWORK:\r  Allow: [A.EXAMPLE., ' b.example:22 ']\r...\n"},
        {two, "{\n\t\"network\":{\"allow\":[\"a.example\",\"b.example:22\"],\"deny\":null}\n}"},
        {two, "network: {allow: [{host: a.example, ports: [443, 80], private: No},"
              " {HOST: b.example, ports: ['22']}]}"},
        {"", "# nothing\n"},
        {"", "---\n"},
        {"", "{}"},
        {"", "version: '1'\nmode: Enforce\nuse:\nnetwork:\n  allow:\nprocess: {env: {set: ~}}"},
        {"", "limits: {connections: 16384}\nnetwork: {wildcard_budget: {bytes: 1k}}"},
        {"network: {allow: [192.0.2.1]}", "network: {allow: ['::ffff:192.0.2.1/128']}"},
        {"network: {allow: [192.0.2.1]}",
         "network: {allow: [{host: 192.0.2.1, protocol: TCP, private: true}]}"},
        {"network: {resolvers: [192.0.2.1]}", "network: {resolvers: [192.0.2.1:53, 192.0.2.1]}"},
        {"network: {treat_as_public: [10.0.0.0/8, 'fd00::/8']}",
         "network: {treat_as_public: ['FD00::/8', 10.0.0.0/8, 10.0.0.0/8]}"},
        {"mode: observe", "mode: Observe"},
        {"use: [pypi]", "use: [PyPI, pypi]"},
        {"use: [pypi]", "network: {allow: [pypi.org:443, files.pythonhosted.org:443]}"},
        {"", "filesystem: {workspace: write, home: Ephemeral}\nprocess: {nested: off}"},
        {"filesystem: {workspace: overlay}", "filesystem: {workspace: OVERLAY}"},
        {"process: {nested: true}", "process: {nested: Yes}"},
        {"network: {publish: [80, 3000]}", "network: {publish: [3000, '80', 3000]}"},
        {"limits: {memory: 1536m, cpus: 0.5}", "limits: {memory: 1.5 GB, cpus: 0.500}"},
        {"limits: {timeout: 5400, cpu_time: 1.5}", "limits: {timeout: 1h30m, cpu_time: 1500ms}"},
        {"filesystem: {read: [a, b]}", "filesystem: {read: [b, a, b]}"},
        {"process: {env: {set: {a: '1', A: ''}}}", "process: {env: {set: {A: \"\", a: 1}}}"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        assert_same(cursor_from_string(rows[i][0]), cursor_from_string(rows[i][1]));
}

static void utf16_means_the_same(UNUSED void **state)
{
    static const uint_least16_t units[] = u"\ufefffilesystem:\r\n read: [\u00e9\u20ac\U0001f600]";

    for (unsigned form = 0; form < 4; form++) {
        AUTO_BUFFER struct buffer text = buffer_make(256);
        bool swapped = form & 1, unmarked = form & 2;

        for (size_t i = unmarked; units[i]; i++)
            buffer_append_u16(&text, swapped ? __builtin_bswap16(units[i]) : units[i]);
        assert_same(buffer_view(&text),
                    cursor_from_string("filesystem: {read: [\u00e9\u20ac\U0001f600]}"));
    }
}

static void sizes_are_binary_however_spelt(UNUSED void **state)
{
    static const char *const good[] = {"4g",    "4.0g",       "4GB",         "4 GiB",
                                       "4096m", "4294967296", "4294967296 B"};
    static const char *const bad[] = {"", "g", "-1", "1.5", "4.g", "4 gig", "4,096", "16777216t"};
    uint64_t bytes;

    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        assert_true(size_parse(cursor_from_string(good[i]), UINT64_MAX, &bytes));
        assert_int_equal(bytes, 4ULL << 30);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_false(size_parse(cursor_from_string(bad[i]), UINT64_MAX, &bytes));
}

static void times_are_the_same_however_spelt(UNUSED void **state)
{
    static const char *const good[] = {"5400", "5400s", "90m", "90 min", "1.5h", "1h30m", "1H 30M"};
    static const char *const bad[] = {"h", "-1", "1h30", "1:30", "1 week", "99999999999d"};
    uint64_t milliseconds;

    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        assert_true(duration_parse(cursor_from_string(good[i]), &milliseconds));
        assert_int_equal(milliseconds, 5400 * 1000);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_false(duration_parse(cursor_from_string(bad[i]), &milliseconds));
}

static void awkward_strings_survive_formatting(UNUSED void **state)
{
    static const char *const strings[] = {
        "~",        "null",     " a ",          "a: b",         "# a",
        "*a",       "- [{,}]",  "\"'\\",        "a\nb\r\n",     "\t\x01\x1b\x7f",
        "\n%TAG !", "\xc2\x85", "\u2028\u2029", "\ufeff\uffff", "\u00a0\u00e9\U0001f600",
    };

    for (size_t i = 0; i < ARRAY_SIZE(strings); i++) {
        AUTO_BUFFER struct buffer variable = buffer_make(64), text = {0};
        struct policy_flag flags[] = {{"read", strings[i]}, {"env", NULL}};
        struct policy *copy;
        struct error error;

        buffer_printf(&variable, "null=%s", strings[i]);
        flags[1].value = buffer_string(&variable);
        text = format(policy_load(&(struct strings){0}, flags, ARRAY_SIZE(flags), &error));
        copy = parse(buffer_view(&text));
        assert_string_equal(copy->filesystem.read.items[0], flags[0].value);
        assert_string_equal(copy->process.env_set.items[0], flags[1].value);
        policy_free(copy);
    }
}

static void assert_means(const char *sample, const char *effective)
{
    CLEANUP(strings_free) struct strings files = {0};
    AUTO_BUFFER struct buffer kept = content_of(effective);
    AUTO_BUFFER struct buffer text = {0};
    struct error error;

    assert_true(strings_add(&files, sample));
    text = format(policy_load(&files, NULL, 0, &error));
    assert_same(buffer_view(&text), buffer_view(&kept));
}

static void the_version_1_samples_keep_their_meaning(UNUSED void **state)
{
    assert_means(SAMPLE "fwctl.yaml", SAMPLE "effective.yaml");
    assert_means(SAMPLE "launch.yaml", SAMPLE "launch-effective.yaml");
    assert_means(SAMPLE "inspection.yaml", SAMPLE "inspection-effective.yaml");
    assert_means(SAMPLE "fleet.yaml", SAMPLE "fleet-effective.yaml");
}

/* Whatever a few changed bytes do, the result is a placed error or a policy that round-trips. */
static void damage_never_crashes_the_loader(UNUSED void **state)
{
    static const char bytes[] = "\0\t\n\r \"'*&!:,-[]{}#%?|>\\./~0a\xc2\xff";
    struct random random = {1};

    for (int round = 0; round < 4000; round++) {
        AUTO_BUFFER struct buffer text = content_of(SAMPLE "effective.yaml");
        struct policy *policy;
        struct error error;

        for (size_t count = 1 + random_below(&random, 3); count > 0; count--)
            text.storage[random_below(&random, text.end)] =
                bytes[random_below(&random, sizeof(bytes) - 1)];
        policy = policy_parse(buffer_view(&text), &error);
        if (policy)
            assert_same(buffer_view(&text), buffer_view(&text));
        else
            assert_memory_equal(error.message, "policy:", strlen("policy:"));
        policy_free(policy);
    }
}

static void every_example_in_the_manual_loads(UNUSED void **state)
{
    AUTO_BUFFER struct buffer manual = content_of("docs/policy.md");
    const char *start = buffer_string(&manual);
    size_t count = 0;

    for (; (start = strstr(start, "```yaml\n")); count++) {
        start += strlen("```yaml\n");
        policy_free(parse(cursor_make(start, strcspn(start, "`"))));
    }
    assert_true(count > 0);
}

static void assert_documented(const struct key *section, const char *manual)
{
    for (const struct key *key = section->members; key->name; key++) {
        if (!strstr(manual, key->name) || (key->flag && !strstr(manual, key->flag)))
            fail_msg("the manual lacks %s or its flag", key->name);
        if (key->members)
            assert_documented(key, manual);
    }
}

static void every_key_is_in_the_manual(UNUSED void **state)
{
    AUTO_BUFFER struct buffer manual = content_of("docs/policy.md");

    assert_documented(&policy_root, buffer_string(&manual));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_mean_the_same),
        cmocka_unit_test(utf16_means_the_same),
        cmocka_unit_test(sizes_are_binary_however_spelt),
        cmocka_unit_test(awkward_strings_survive_formatting),
        cmocka_unit_test(times_are_the_same_however_spelt),
        cmocka_unit_test(the_version_1_samples_keep_their_meaning),
        cmocka_unit_test(damage_never_crashes_the_loader),
        cmocka_unit_test(every_example_in_the_manual_loads),
        cmocka_unit_test(every_key_is_in_the_manual),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
