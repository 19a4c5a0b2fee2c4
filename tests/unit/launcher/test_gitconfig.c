#include "tests/unit/support/unit.h"

#include "base/buffer.h"
#include "launcher/gitconfig.h"

static void entries_are_read_as_git_reads_them(UNUSED void **state)
{
    static const struct {
        const char *text, *entries;
    } cases[] = {
        {"[a]\n\tk = two words  # note\r\n", "a//k=two words|"},
        {"[a \"b c\"] k=\" x;\\\"\\\\\"", "a/b c/k= x;\"\\|"},
        {"[a]\n# k = 1\nflag\nk =\n", "a//k=|"},
        {"[a]\nk = one \\\n name = two\nl = 3", "a//l=3|"},
        {"[a]\nk = \"open\nl = a\\nb", ""},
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_are_read_as_git_reads_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
