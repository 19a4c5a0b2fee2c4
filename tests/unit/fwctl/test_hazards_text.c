/* The parsers behind the search for hazards. */
#include "tests/unit/support/unit.h"

#include <sys/sysmacros.h>

#include "fwctl/hazards/private.h"

static void sudoers_lines_are_told_apart(UNUSED void **state)
{
    static const struct {
        const char *line;
        enum sudoers_kind kind;
        const char *subject;
    } cases[] = {
        {"node ALL=(root) NOPASSWD:ALL", SUDOERS_GRANT_OF_ALL, "node"},
        {"%sudo\tALL = (ALL:ALL) ALL # the default", SUDOERS_GRANT_OF_ALL, "%sudo"},
        {"#1000 ALL=ALL", SUDOERS_GRANT_OF_ALL, "#1000"},
        {"a , b, c ALL=/bin/true, CWD=/ SETENV: ALL", SUDOERS_GRANT_OF_ALL, "a , b, c"},
        {"node ALL=ALL, !/bin/su", SUDOERS_GRANT_OF_ALL, "node"},
        {"node ALL=(ALL) EVERYTHING", SUDOERS_GRANT_OF_ALL, "node"},
        {"Cmnd_Alias MORE = /bin/true, EVERYTHING", SUDOERS_ALIAS_OF_ALL, NULL},
        {"node a=/bin/true : b = ALL", SUDOERS_GRANT_OF_ALL, "node"},
        {"node ALL=/bin/env A=ALL", SUDOERS_OTHER, NULL},
        {"@includedir /etc/sudoers.d", SUDOERS_INCLUDE_FOLDER, "/etc/sudoers.d"},
        {"#include \"a b\"", SUDOERS_INCLUDE, "a b"},
        {"node ALL=(ALL:ALL) NOPASSWD: /usr/local/bin/init-firewall.sh", SUDOERS_OTHER, NULL},
        {"node ALL=/bin/echo ALL", SUDOERS_OTHER, NULL},
        {"node ALL=!ALL", SUDOERS_OTHER, NULL},
        {"node ALL=/bin/true # , ALL", SUDOERS_OTHER, NULL},
        {"# node ALL=ALL", SUDOERS_OTHER, NULL},
        {"Defaults:node env_keep=ALL", SUDOERS_OTHER, NULL},
        {"User_Alias EVERYONE = ALL", SUDOERS_OTHER, NULL},
        {"node ALL=(", SUDOERS_OTHER, NULL},
        {"", SUDOERS_OTHER, NULL},
    };
    CLEANUP(strings_free) struct strings aliases = {0};

    assert_true(strings_add(&aliases, "EVERYTHING"));
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct cursor subject = {0};

        if (sudoers_parse_line(cursor_from_string(cases[i].line), &aliases, &subject) !=
                cases[i].kind ||
            (cases[i].subject && !cursor_equals(subject, cases[i].subject)))
            fail_msg("misread: %s", cases[i].line);
    }
}

static void a_backslash_continues_a_sudoers_line(UNUSED void **state)
{
    AUTO_BUFFER struct buffer line = buffer_make(100);
    struct cursor text = cursor_from_string("a\\\nb\nc\\");

    assert_true(sudoers_take_line(&text, &line));
    assert_string_equal(buffer_string(&line), "a b ");
    assert_true(sudoers_take_line(&text, &line));
    assert_string_equal(buffer_string(&line), "c ");
    assert_false(sudoers_take_line(&text, &line));
}

static void a_mount_is_writable_only_if_its_file_system_is_too(UNUSED void **state)
{
    struct cursor text = cursor_from_string("1 0 8:1 /a\\040b /c\\134 rw shared:1 - ext4 sda rw\n"
                                            "2 1 8:1 / /d ro,nosuid - ext4 sda rw\n"
                                            "3 1 0:9 / /e rw - tmpfs  ro,size=4k\n");
    CLEANUP(mount_table_free) struct mount_table table = {0};
    struct error error;

    assert_true(mount_table_parse(&table, text, &error));
    assert_string_equal(mount_table_find(&table, 1)->root, "/a b");
    assert_string_equal(mount_table_find(&table, 1)->point, "/c\\");
    assert_int_equal(mount_table_find(&table, 1)->device, makedev(8, 1));
    assert_true(mount_table_find(&table, 1)->is_writable);
    assert_false(mount_table_find(&table, 2)->is_writable);
    assert_false(mount_table_find(&table, 3)->is_writable);
    assert_null(mount_table_find(&table, 4));
    assert_false(mount_table_parse(&table, cursor_from_string("4 1 8 / / rw\n"), &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sudoers_lines_are_told_apart),
        cmocka_unit_test(a_backslash_continues_a_sudoers_line),
        cmocka_unit_test(a_mount_is_writable_only_if_its_file_system_is_too),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
