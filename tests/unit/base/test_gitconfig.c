#include "tests/unit/support/unit.h"

#include "base/gitconfig.h"
#include "tests/unit/support/git.h"

enum {
    FILES = 600,
    TEXT_MAX = 1 << 16
};

static void entries_are_read_as_git_reads_them(UNUSED void **state)
{
    static const struct {
        const char *text, *entries;
    } cases[] = {
        {"[a]\n\tk = two words  # note\r\n", "a//k=two words|"},
        {"[a \"b c\"] k=\" x;\\\"\\\\\"", "a/b c/k= x;\"\\|"},
        {"[a]\n# k = 1\nflag\nk =\n", "a//k=|"},
        {"[a]\nk = one \\\n name = two\nl = 3", "a//k=one  name = two|a//l=3|"},
        {"[a]\nk = \"open\nl = a\\nb", "a//l=a\nb|"},
        {"[a]\n<<<<<<< ours\nk = 1\n[b\nl = 2\n[A.B.c]K=3", "a//k=1|//l=2|a/b.c/k=3|"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct gitconfig config = gitconfig_make(cursor_from_string(cases[i].text));
        AUTO_BUFFER struct buffer entries = buffer_make(1024);

        while (gitconfig_next(&config))
            buffer_printf(&entries, "%.*s/%.*s/%.*s=%s|", CURSOR_PRINT(config.section),
                          CURSOR_PRINT(config.subsection), CURSOR_PRINT(config.key), config.value);
        assert_string_equal(buffer_string(&entries), cases[i].entries);
    }
}

#define PICK(random, choices) (choices)[random_below(random, ARRAY_SIZE(choices))]

static void generate_line(struct random *random, struct buffer *text)
{
    static const char *const blanks[] = {"", "", " ", "\t", " \t "};
    static const char *const headers[] = {"[core]",
                                          "[CoRe]",
                                          "[include]",
                                          "[includeIf \"gitdir:~/A b/\"]",
                                          "[includeIf.Old]",
                                          "[a.B.c]",
                                          "[a \t\"q\\\"]\\\\\\z\"]",
                                          "[a \"\"]",
                                          "[a.b \"C.d\"]",
                                          "[ \"x\"]",
                                          "[a-1][core]",
                                          "[.]",
                                          "[a \"#;\"]"};
    static const char *const keys[] = {"hooksPath", "PATH", "k-1", "x"};
    static const char *const pieces[] = {
        "a",    "/B c",     " ",   "\t",  "\r",   "\"\"",   "\" q#; \"",   "\\\\",
        "\\\"", "\\n",      "\\t", "\\b", "\\\n", "\\\r\n", "\"x\\\n y\"", "=",
        "[s]",  "\xc3\xa9", "\v",  "'",   "#c\\", ";c\""};
    static const char *const ends[] = {"\n", "\n", "\r\n", "\n\n", "\n# k = \"\\\n", "\n ;[x]\r\n"};

    buffer_append_string(text, PICK(random, blanks));
    if (random_below(random, 3) == 0)
        buffer_printf(text, "%s%s", PICK(random, headers), PICK(random, blanks));
    if (random_below(random, 5) > 0) {
        buffer_printf(text, "%s%s", PICK(random, keys), PICK(random, blanks));
        if (random_below(random, 8) > 0) {
            buffer_append_u8(text, '=');
            for (size_t count = random_below(random, 6); count > 0; count--)
                buffer_append_string(text, PICK(random, pieces));
        }
    }
    buffer_append_string(text, PICK(random, ends));
}

/* Some files are cut short, and some have a byte changed. */
static void generate(struct random *random, struct buffer *text)
{
    static const uint8_t strays[] = "\"\\[]=#. \r\n_1"; /* and NUL */

    if (random_below(random, 6) == 0)
        buffer_append_string(text, "\xef\xbb\xbf");
    for (size_t count = 1 + random_below(random, 10); count > 0; count--)
        generate_line(random, text);
    if (random_below(random, 4) == 0)
        buffer_truncate(text, 1 + random_below(random, buffer_length(text)));
    if (text->storage && random_below(random, 2) == 0)
        text->storage[random_below(random, buffer_length(text))] = PICK(random, strays);
}

static bool has_value(const struct gitconfig *config, struct cursor value)
{
    const char *ours = config->value;
    uint8_t byte;

    for (; cursor_take_u8(&value, &byte); ours++)
        if ((uint8_t)*ours != byte &&
            !(config->is_ambiguous && byte == ' ' && byte_is_blank((uint8_t)*ours)))
            return false;
    return *ours == '\0';
}

static bool agrees_with_git(struct cursor text, bool *is_valid)
{
    AUTO_BUFFER struct buffer listing = buffer_make(TEXT_MAX);
    struct gitconfig config = gitconfig_make(text);
    struct cursor entry, name;

    *is_valid = git_list_config(text, &listing);
    /* A key with no value names no path, and is passed over. */
    for (struct cursor rest = buffer_view(&listing); cursor_take_until(&rest, '\0', &entry);)
        if (cursor_take_until(&entry, '\n', &name) &&
            !(gitconfig_next(&config) && cursor_equals(name, config.name) &&
              has_value(&config, entry)))
            return false;
    return !*is_valid || !gitconfig_next(&config);
}

static void generated_files_are_read_as_git_lists_them(UNUSED void **state)
{
    struct random random = {1};
    size_t valid = 0;

    for (size_t i = 0; i < FILES; i++) {
        AUTO_BUFFER struct buffer text = buffer_make(TEXT_MAX);
        AUTO_BUFFER struct buffer shown = buffer_make(4 * TEXT_MAX);
        bool is_valid;

        generate(&random, &text);
        buffer_append_printable(&shown, buffer_view(&text));
        if (!agrees_with_git(buffer_view(&text), &is_valid))
            fail_msg("git differs on: %s", buffer_string(&shown));
        valid += is_valid;
    }
    assert_in_range(valid, FILES / 2, FILES - FILES / 10);
}

static void a_nul_in_a_header_ends_the_name(UNUSED void **state)
{
    static const char text[] = "[core \"hookspath\0\"]\nother = here\n";
    struct gitconfig config = gitconfig_make(cursor_make(text, sizeof(text) - 1));
    bool is_valid;

    assert_true(agrees_with_git(config.rest, &is_valid) && is_valid);
    assert_true(gitconfig_next(&config) && gitconfig_is(&config, "core.hookspath"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_are_read_as_git_reads_them),
        cmocka_unit_test(generated_files_are_read_as_git_lists_them),
        cmocka_unit_test(a_nul_in_a_header_ends_the_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
