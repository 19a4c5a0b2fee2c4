#include "audit/log.h"

#include <errno.h>
#include <regex.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "audit/rate_limit.h"
#include "base/fd.h"
#include "tests/unit/support/audit_lines.h"

struct fixture {
    struct audit_log log;
    struct chain written;
    struct waiter waiter;
    size_t lines_at_waking;
    unsigned wakings;
    bool worked;
};

static void wake(struct waiter *waiter)
{
    struct fixture *fixture = CONTAINER_OF(waiter, struct fixture, waiter);

    fixture->wakings++;
    fixture->worked = audit_works(&fixture->log);
    if (fixture->worked)
        fixture->lines_at_waking = audit_lines_check(fixture->log.fd);
}

static void fixture_open(struct fixture *fixture)
{
    *fixture = (struct fixture){.written = chain_first(), .waiter.wake = wake};
    audit_init(&fixture->log, fd_from_bytes("log", BYTES("")), "k3f9x2", &fixture->written);
}

static void fixture_close(struct fixture *fixture)
{
    fd_close(&fixture->log.fd);
    audit_free(&fixture->log);
}

static void record_and_wait(struct fixture *fixture, struct cursor host)
{
    json_add_text(audit_begin(&fixture->log, "connect"), "host", host);
    audit_end(&fixture->log);
    audit_wait(&fixture->log, &fixture->waiter);
}

/* As on a disk with room for a file of `size` bytes. */
static bool flush_within(struct audit_log *log, rlim_t size)
{
    struct rlimit old;
    bool works;

    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &old), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, old.rlim_max}), 0);
    works = audit_flush(log);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &old), 0);
    return works;
}

static void a_record_is_in_the_file_before_its_waiter_wakes(UNUSED void **state)
{
    static const char pattern[] =
        "^\\{\"v\":1,\"seq\":0,\"time\":\"[0-9]{4}(-[0-9]{2}){2}T[0-9:]{8}\\.[0-9]{6}Z\","
        "\"sandbox\":\"k3f9x2\",\"event\":\"connect\",\"host\":\"a\",\"prev\":\"0{64}\"}\n$";
    struct fixture fixture;
    regex_t expected;
    SCRATCH(content);

    fixture_open(&fixture);
    record_and_wait(&fixture, BYTES("a"));
    assert_int_equal(fixture.wakings, 0);
    assert_true(audit_flush(&fixture.log));
    assert_int_equal(fixture.lines_at_waking, 1);
    audit_lines_read(fixture.log.fd, &content);
    assert_int_equal(regcomp(&expected, pattern, REG_EXTENDED | REG_NOSUB), 0);
    assert_int_equal(regexec(&expected, buffer_string(&content), 0, NULL, 0), 0);
    regfree(&expected);
    fixture_close(&fixture);
}

static void wake_and_record_again(struct waiter *waiter)
{
    waiter->wake = wake;
    record_and_wait(CONTAINER_OF(waiter, struct fixture, waiter), BYTES("b"));
}

static void a_flush_serves_new_waiters_and_skips_cancelled_ones(UNUSED void **state)
{
    struct fixture fixture;

    fixture_open(&fixture);
    fixture.waiter.wake = wake_and_record_again;
    record_and_wait(&fixture, BYTES("a"));
    assert_true(audit_flush(&fixture.log));
    assert_int_equal(fixture.lines_at_waking, 2);
    record_and_wait(&fixture, BYTES("c"));
    waiter_cancel(&fixture.waiter);
    assert_true(audit_flush(&fixture.log));
    assert_int_equal(fixture.wakings, 1);
    fixture_close(&fixture);
}

static void a_disk_that_fills_at_any_byte_stops_waiters_and_tears_nothing(UNUSED void **state)
{
    for (rlim_t room = 0; room < 170; room++) {
        struct fixture fixture;

        fixture_open(&fixture);
        record_and_wait(&fixture, BYTES("a.example"));
        assert_false(flush_within(&fixture.log, room));
        assert_int_equal(fixture.log.error, EFBIG);
        assert_true(fixture.wakings == 1 && !fixture.worked);
        assert_int_equal(fixture.written.seq, 0);

        record_and_wait(&fixture, BYTES("b.example"));
        assert_true(audit_flush(&fixture.log));
        assert_int_equal(fixture.lines_at_waking, 2);
        assert_int_equal(fixture.written.seq, 2);
        fixture_close(&fixture);
    }
}

static void a_record_that_is_too_large_stops_the_log_for_good(UNUSED void **state)
{
    struct fixture fixture;
    SCRATCH(host);

    fixture_open(&fixture);
    bytes_repeat(&host, 'a', 1024);
    json_add_string(audit_begin(&fixture.log, "start"), "note", "kept");
    audit_end(&fixture.log);
    audit_begin(&fixture.log, "connect");
    for (size_t i = 0; i < AUDIT_RECORD_MAX / 1024; i++)
        json_add_text(&fixture.log.pending, "host", buffer_view(&host));
    audit_end(&fixture.log);
    audit_wait(&fixture.log, &fixture.waiter);
    audit_flush(&fixture.log);
    assert_true(fixture.wakings == 1 && !fixture.worked);
    record_and_wait(&fixture, BYTES("a"));
    assert_false(audit_flush(&fixture.log));
    assert_int_equal(audit_lines_check(fixture.log.fd), 2);
    fixture_close(&fixture);
}

static void denials_past_the_rate_are_folded_until_the_next_second(UNUSED void **state)
{
    static struct rate_limit rate_limit;
    struct fixture fixture;
    struct host host;
    struct rate_limit_key key = {"connect", "port", &host, .port = 22};

    fixture_open(&fixture);
    assert_true(host_parse(BYTES("a.example"), &host));
    for (int i = 0; i < RATE_LIMIT_PER_SECOND + 4; i++)
        assert_int_equal(!rate_limit_admit(&rate_limit, &fixture.log, &key, 5000),
                         i >= RATE_LIMIT_PER_SECOND);
    assert_null(rate_limit_admit(&rate_limit, &fixture.log, &key, 5999));
    assert_non_null(rate_limit_admit(&rate_limit, &fixture.log, &key, 6000));
    rate_limit_emit(&rate_limit, &fixture.log, 6000);
    rate_limit_emit(&rate_limit, &fixture.log, 6000);
    assert_true(audit_flush(&fixture.log));
    assert_int_equal(audit_lines_check(fixture.log.fd), 1);
    assert_true(audit_lines_contain(fixture.log.fd,
                                    "\"host\":\"a.example\",\"port\":22,\"verdict\":"
                                    "\"deny\",\"reason\":\"port\",\"count\":5,"));
    fixture_close(&fixture);
}

static void denials_are_all_counted_while_the_log_is_broken(UNUSED void **state)
{
    static struct rate_limit rate_limit;
    struct fixture fixture;
    struct rate_limit_key key = {.event = "drop", .reason = "protocol"};

    fixture_open(&fixture);
    record_and_wait(&fixture, BYTES("a"));
    assert_false(flush_within(&fixture.log, 0));
    for (key.port = 1; key.port <= RATE_LIMIT_NAMED + 500; key.port++)
        assert_null(rate_limit_admit(&rate_limit, &fixture.log, &key, 5000));
    rate_limit_emit(&rate_limit, &fixture.log, 6000);
    assert_true(audit_flush(&fixture.log));
    assert_int_equal(audit_lines_check(fixture.log.fd), 1);
    rate_limit_emit(&rate_limit, &fixture.log, 6000);
    assert_true(audit_flush(&fixture.log));
    assert_int_equal(audit_lines_check(fixture.log.fd), 1 + RATE_LIMIT_NAMED + 1);
    assert_true(audit_lines_contain(
        fixture.log.fd, "\"drop\",\"verdict\":\"deny\",\"reason\":\"protocol\",\"count\":500,"));
    fixture_close(&fixture);
}

static void a_flood_for_days_keeps_to_its_budgets(UNUSED void **state)
{
    enum {
        HOURS = 48,
        EACH_MINUTE = 200,
        SIZE = 1000
    };
    static struct rate_limit rate_limit;
    struct rate_limit_key key = {.event = "drop", .reason = "protocol"};
    uint64_t listed = 0;
    struct fixture fixture;
    off_t size;

    fixture_open(&fixture);
    for (uint64_t minute = 0; minute < HOURS * UINT64_C(60); minute++) {
        for (key.port = 1; key.port <= EACH_MINUTE; key.port++) {
            uint64_t *budget = rate_limit_admit(&rate_limit, &fixture.log, &key, minute * 60000);

            if (budget)
                *budget += SIZE;
            listed += budget ? SIZE : 0;
        }
        rate_limit_emit(&rate_limit, &fixture.log, minute * 60000);
        assert_true(audit_flush(&fixture.log));
    }
    size = lseek(fixture.log.fd, 0, SEEK_END);
    assert_in_range(listed, (3 + HOURS) << 20, (4 + HOURS) << 20);
    assert_in_range(size, (3 + HOURS) << 18, (5 + HOURS) << 18);
    fixture_close(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_is_in_the_file_before_its_waiter_wakes),
        cmocka_unit_test(a_flush_serves_new_waiters_and_skips_cancelled_ones),
        cmocka_unit_test(a_disk_that_fills_at_any_byte_stops_waiters_and_tears_nothing),
        cmocka_unit_test(a_record_that_is_too_large_stops_the_log_for_good),
        cmocka_unit_test(denials_past_the_rate_are_folded_until_the_next_second),
        cmocka_unit_test(denials_are_all_counted_while_the_log_is_broken),
        cmocka_unit_test(a_flood_for_days_keeps_to_its_budgets),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
