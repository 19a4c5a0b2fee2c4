#include "base/escapes.h"

#include "base/macros.h"
#include "tests/unit/support/unit.h"

static void a_terminal_is_at_rest_only_after_a_whole_sequence_or_character(UNUSED void **state)
{
    static const char *const wholes[] = {
        "a",
        "\n",
        "\xc3\xa9",
        "\xe2\x82\xac",
        "\xf0\x9f\x99\x82",
        "\0337",
        "\033(B",
        "\033[m",
        "\033[?1049h",
        "\033[38;2;\n1;2;3 q",
        "\033[1\033[2J",
        "\033[1\030",
        "\033]0;caf\xc3\xa9 [m\a",
        "\033]8;;https://a.example/\033\\",
        "\033_Gi=1;\a\033\\",
        "\033Ptmux;\033\033]0;title\033\033\\\033\\",
        "\033ktitle\033\\",
        "\xe2x",
    };
    struct escapes escapes = {0};

    for (size_t i = 0; i < ARRAY_SIZE(wholes); i++) {
        for (const char *byte = wholes[i]; *byte; byte++) {
            escapes_feed(&escapes, (uint8_t)*byte);
            assert_int_equal(escapes_at_rest(&escapes), byte[1] == '\0');
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_terminal_is_at_rest_only_after_a_whole_sequence_or_character),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
