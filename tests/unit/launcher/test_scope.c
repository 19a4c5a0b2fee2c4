#include "tests/unit/support/unit.h"

#include "launcher/cgroup/scope.h"
#include "launcher/cgroup/scope_bus.h"

#define USER    "/user.slice/user-7.slice"
#define MANAGER USER "/user@7.service"

/* clang-format off */
static const char job_removed[] =
    "l\4\0\1" "\x21\0\0\0" "\1\0\0\0" "\x13\0\0\0"
    "\3\1s\0" "\x0a\0\0\0" "JobRemoved\0" "\0\0\0\0\0"
    "\7\0\0\0" "\2\0\0\0" "/j\0\0" "\7\0\0\0" "a.scope\0" "\4\0\0\0" "done";

static const char refusal[] =
    "B\3\0\1" "\0\0\0\7" "\0\0\0\1" "\0\0\0\0"
    "\0\0\0\2" "no";
/* clang-format on */

static void a_scope_stays_in_the_callers_slice(UNUSED void **state)
{
    static const struct {
        uid_t uid;
        const char *own, *shared, *slice;
    } cases[] = {
        {7, MANAGER "/app.slice/term.scope", MANAGER "/app.slice", "app.slice"},
        {7, MANAGER "/init.scope", MANAGER, ""},
        {7, USER "/session-2.scope", USER, ""},
        {7, "/system.slice/ci.service", "", ""},
        {0, MANAGER "/app.slice/term.scope", USER, "user-7.slice"},
        {0, "/system.slice/ci.service", "/system.slice", "system.slice"},
        {0, "", "", ""},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct scope scope;

        assert_int_equal(scope_choose_slice(&scope, cases[i].own, cases[i].uid),
                         strlen(cases[i].shared));
        assert_string_equal(scope.slice, cases[i].slice);
    }
}

static void a_finished_job_is_read_only_once_it_is_whole(UNUSED void **state)
{
    struct bus_news news;
    struct cursor input;

    for (size_t length = 0; length < sizeof(job_removed); length++) {
        input = cursor_make(job_removed, length);
        assert_int_equal(bus_read(&input, &news), PARSE_MORE);
    }
    input = cursor_make(job_removed, sizeof(job_removed));
    assert_int_equal(bus_read(&input, &news), PARSE_DONE);
    assert_int_equal(news.kind, BUS_JOB_REMOVED);
    assert_true(cursor_equals(news.unit, "a.scope") && cursor_equals(news.text, "done"));
    assert_true(cursor_at_end(&input));
}

static void an_error_gives_its_message(UNUSED void **state)
{
    struct cursor input = cursor_make(refusal, sizeof(refusal));
    struct bus_news news;

    assert_int_equal(bus_read(&input, &news), PARSE_DONE);
    assert_int_equal(news.kind, BUS_ERROR);
    assert_true(cursor_equals(news.text, "no"));
}

static void a_damaged_message_is_never_read_past_its_end(UNUSED void **state)
{
    struct random random = {1};
    uint8_t bytes[sizeof(job_removed)];

    for (int round = 0; round < 20000; round++) {
        struct cursor input = cursor_make(bytes, sizeof(bytes));
        struct bus_news news;

        memcpy(bytes, job_removed, sizeof(bytes));
        bytes[random_below(&random, sizeof(bytes))] = (uint8_t)random_next(&random);
        if (bus_read(&input, &news) == PARSE_DONE && news.kind != BUS_OTHER)
            assert_true(news.text.length < sizeof(bytes));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scope_stays_in_the_callers_slice),
        cmocka_unit_test(a_finished_job_is_read_only_once_it_is_whole),
        cmocka_unit_test(an_error_gives_its_message),
        cmocka_unit_test(a_damaged_message_is_never_read_past_its_end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
