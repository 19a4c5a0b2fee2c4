/* Where the tree says that each value lies in its text. */
#include "policies/load/node.h"
#include "tests/unit/support/unit.h"

static void a_value_knows_its_bytes(UNUSED void **state)
{
    static const char *const rows[][2] = {
        {"k: plain # why", "plain"},
        {"# \u00e9\u20ac\U0001f600\r\n\u00e9: 1\r\nk: '\u20ac' \r\n", "'\u20ac'"},
        {"a: 1\rk: [\u00e9, {b: }]\rz: 2", "[\u00e9, {b: }]"},
        {"k:\n  - a\n  - [b: \u00e9]\n# last\n", "- a\n  - [b: \u00e9]"},
        {"k: |\n  \u00e9\n\n\nz: 2\n", "|\n  \u00e9"},
        {"\u00e9: 1\nK:", ""},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        AUTO_NODE struct node root = {0};
        const struct node *value;
        struct position fault;
        struct error error;

        assert_true(node_parse(cursor_from_string(rows[i][0]), &root, &fault, &error));
        value = node_member(&root, "k");
        assert_non_null(value);
        assert_int_equal(value->end - value->start, strlen(rows[i][1]));
        assert_memory_equal(rows[i][0] + value->start, rows[i][1], strlen(rows[i][1]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_value_knows_its_bytes)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
