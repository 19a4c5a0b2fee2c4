/* The launcher's small parsers and builders. */
#include "tests/unit/support/unit.h"

#include "base/proc.h"
#include "launcher/fs/steps.h"
#include "launcher/readback.h"
#include "launcher/workload/environment.h"

static void paths_expand_home_and_variables(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"~", "/h"},          {"~/a", "/h/a"},      {"~a/~", "~a/~"},
        {"$PLACE/a", "/p/a"}, {"${PLACE}a", "/pa"}, {"a$/${", "a$/${"},
        {"$UNSET/etc", NULL}, {"$EMPTY/etc", NULL}, {"$FWCTL_PROJECT/a", "/j/a"},
    };

    assert_int_equal(setenv("PLACE", "/p", 1) | setenv("EMPTY", "", 1) | unsetenv("UNSET"), 0);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_BUFFER struct buffer path = buffer_make(PATH_MAX);

        assert_int_equal(path_expand(cases[i][0], "/h", "/j", &path), cases[i][1] != NULL);
        if (cases[i][1])
            assert_string_equal(buffer_string(&path), cases[i][1]);
    }
}

static void a_script_names_its_interpreter(UNUSED void **state)
{
    static const char *const cases[][3] = {
        {"#!/bin/sh -e\nx", "/bin/sh", ""},
        {"#! /usr/bin/env node\n", "/usr/bin/env", "node"},
        {"#!/usr/bin/env -S A=b deno run", "/usr/bin/env", "deno"},
        {"#!/usr/bin/env -S -u /a -C /b sh", "/usr/bin/env", "sh"},
        {"#!/usr/bin/env -S -iu /a -uC sh", "/usr/bin/env", "sh"},
        {"#!/usr/bin/env -S-u /a sh", "/usr/bin/env", "sh"},
        {"#!/usr/bin/env -S --unset /a --ch /b --unset=c sh", "/usr/bin/env", "sh"},
        {"#!/usr/bin/env -S A='b /c' sh", "/usr/bin/env", "sh"},
        {"#!/usr/bin/env\nnode", "/usr/bin/env", ""},
        {"#!/bin/sh\r\n", "/bin/sh\r", ""},
    };
    struct cursor interpreter, program;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_true(command_parse_script(cursor_from_string(cases[i][0]), &interpreter, &program));
        assert_true(cursor_equals(interpreter, cases[i][1]));
        assert_true(cursor_equals(program, cases[i][2]));
    }
    assert_true(command_parse_script(cursor_make("#!/a\0b", 6), &interpreter, &program));
    assert_true(cursor_equals(interpreter, "/a"));
    assert_false(command_parse_script(cursor_from_string("#!\n/bin/sh"), &interpreter, &program));
    assert_false(command_parse_script(cursor_from_string("echo"), &interpreter, &program));
}

static void host_names_are_looked_up_in_files_and_dns(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"hosts: files dns\n", NULL},
        {"# hosts: resolve\npasswd: files systemd\n", NULL},
        {"hosts: files\n", "hosts: files dns\n"},
        {"a: b\n hosts:\tmdns4_minimal [NOTFOUND=return] dns\nc: d",
         "a: b\nhosts: files dns\nc: d\n"},
        {"hosts: resolve [!UNAVAIL=return] myhostname\n", "hosts: files myhostname dns\n"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_BUFFER struct buffer text = buffer_make(1024);

        assert_int_equal(etc_rewrite_nsswitch(cursor_from_string(cases[i][0]), &text),
                         cases[i][1] != NULL);
        if (cases[i][1])
            assert_string_equal(buffer_string(&text), cases[i][1]);
    }
}

static void only_listed_variables_pass_and_the_last_setting_wins(UNUSED void **state)
{
    const char *caller[] = {"TOKEN=x", "TERMINFO=x", "LC_TIME=C", "CI=1", "CIX=1", "TZ=x", NULL};
    CLEANUP(strings_free) struct strings environment = {0};
    struct process_policy policy = {0};

    assert_true(strings_add(&policy.env_pass, "CI") && strings_add(&policy.env_set, "TZ=y") &&
                strings_add(&policy.env_set, "TZ=UTC"));
    assert_true(environment_build(&environment, (char *const *)caller, "/h", &policy));
    assert_null(environment_get(&environment, "TOKEN"));
    assert_null(environment_get(&environment, "TERMINFO"));
    assert_null(environment_get(&environment, "CIX"));
    assert_string_equal(environment_get(&environment, "LC_TIME"), "C");
    assert_string_equal(environment_get(&environment, "CI"), "1");
    assert_string_equal(environment_get(&environment, "TZ"), "UTC");
    assert_string_equal(environment_get(&environment, "HOME"), "/h");
    strings_free(&policy.env_pass);
    strings_free(&policy.env_set);
}

static void writable_mounts_are_read_from_mountinfo(UNUSED void **state)
{
    AUTO_BUFFER struct buffer json = buffer_make(1024);

    readback_writable_mounts(
        cursor_from_string("1 0 0:1 / /usr ro,nodev - ext4 /dev/a rw\n"
                           "2 0 0:1 /x /my\\040work rw - ext4 /dev/a rw\n"
                           "3 0 0:1 /s/changes/id/tree/w /w rw - ext4 /dev/a rw\n"),
        "id", &json);
    assert_string_equal(buffer_string(&json), "\"writable\":[\"/my work\"]");
}

static void a_status_field_is_matched_by_its_whole_name(UNUSED void **state)
{
    struct cursor status = cursor_from_string("Seccomp_filters:\t1\nSeccomp:\t2\n");
    uint64_t value = 0;

    assert_true(proc_status_field(status, "Seccomp", 10, &value));
    assert_int_equal(value, 2);
    assert_false(proc_status_field(status, "NoNewPrivs", 10, &value));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_expand_home_and_variables),
        cmocka_unit_test(a_script_names_its_interpreter),
        cmocka_unit_test(host_names_are_looked_up_in_files_and_dns),
        cmocka_unit_test(only_listed_variables_pass_and_the_last_setting_wins),
        cmocka_unit_test(writable_mounts_are_read_from_mountinfo),
        cmocka_unit_test(a_status_field_is_matched_by_its_whole_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
