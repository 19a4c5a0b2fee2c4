/*
 * The cache alone. This file supplies the functions of dns/upstream.h and the clock, so that no
 * packet is sent and no test waits.
 */
#include "dns/resolver.h"

#include <stdio.h>

#include "tests/unit/support/bytes.h"

enum {
    CACHE_SIZE = 8192,
    LOOKUPS_OF_ONE_ASKER = 2048,
    QUERIES_MAX = 2 * CACHE_SIZE,
};

/* What upstream says of one family. */
struct reply {
    enum lookup_status status;
    size_t count;
    uint32_t ttl;
};

/* clang-format off */
#define FOUND(ttl) {LOOKUP_FOUND, 1, ttl}
#define EMPTY      {LOOKUP_FOUND, 0, 3600}
#define NO_NAME    {LOOKUP_NO_NAME, 0, 3600}
#define FAILED     {LOOKUP_FAILED, 0, 0}
/* clang-format on */

static struct upstream {
    struct upstream_query *pending[QUERIES_MAX];
    size_t count;
    struct buffer asked; /* each name whose IPv4 addresses were asked for, and a space */
} servers;

static struct event_base *loop;
static struct resolver *cache;
static struct answer answer;
static uint64_t milliseconds = 1000;
static unsigned woken;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
int clock_gettime(UNUSED clockid_t clock, struct timespec *now)
{
    *now = (struct timespec){(time_t)(milliseconds / 1000), (long)(milliseconds % 1000) * 1000000};
    return 0;
}

static void pass_time(uint64_t more)
{
    milliseconds += more;
    event_base_loop(loop, EVLOOP_NONBLOCK);
}

/* Answers every query of one family. */
static void reply_to(int family, struct reply reply)
{
    struct upstream_result result = {reply.status, .count = reply.count, .ttl = reply.ttl};
    size_t kept = 0;

    assert_true(address_parse(cursor_from_string(family == AF_INET ? "192.0.2.1" : "2001:db8::1"),
                              result.addresses));
    for (size_t i = 0; i < servers.count; i++) {
        if ((servers.pending[i]->type == DNS_TYPE_AAAA) == (family == AF_INET6))
            servers.pending[i]->done(servers.pending[i], &result);
        else
            servers.pending[kept++] = servers.pending[i];
    }
    servers.count = kept;
}

static void reply_to_all(struct reply reply)
{
    reply_to(AF_INET, reply);
    reply_to(AF_INET6, reply);
    pass_time(0);
}

struct upstream *upstream_new(UNUSED struct event_base *base, UNUSED uint16_t udp_size,
                              UNUSED bool shares_network, UNUSED struct error *error)
{
    return &servers;
}

void upstream_free(UNUSED struct upstream *upstream)
{
    servers.count = 0;
}

void upstream_configure(UNUSED struct upstream *upstream, UNUSED const struct resolv_conf *conf)
{
    reply_to(AF_INET, (struct reply){.status = LOOKUP_CANCELLED});
    reply_to(AF_INET6, (struct reply){.status = LOOKUP_CANCELLED});
}

void upstream_ask(struct upstream *upstream, const struct hostname *name,
                  struct upstream_query *query)
{
    assert_true(upstream->count < QUERIES_MAX);
    upstream->pending[upstream->count++] = query;
    if (query->type != DNS_TYPE_AAAA)
        buffer_printf(&upstream->asked, "%s ", name->text);
}

static void configure(const char *text)
{
    struct resolv_conf conf;

    resolv_conf_parse(cursor_from_string(text), &conf);
    resolver_configure(cache, &conf, NULL, 0);
}

static int set_up(UNUSED void **state)
{
    struct error error;

    servers.asked = buffer_make(1 << 20);
    woken = 0;
    loop = event_base_new();
    cache = resolver_new(loop, &(struct resolver_setup){0}, &error);
    assert_non_null(cache);
    configure("nameserver 192.0.2.53");
    return 0;
}

static int tear_down(UNUSED void **state)
{
    resolver_free(cache);
    event_base_free(loop);
    buffer_free(&servers.asked);
    return 0;
}

static void start_afresh(void)
{
    tear_down(NULL);
    set_up(NULL);
}

static void count_waking(UNUSED struct waiter *waiter)
{
    woken++;
}

static struct hostname name_of(const char *text)
{
    struct hostname name;

    assert_true(hostname_parse(cursor_from_string(text), &name));
    return name;
}

/* Whether `answer` was filled in at once. If not, a lookup is under way, and nobody waits for it.
 */
static bool look_up_as(uint64_t asker, const char *text, bool search)
{
    struct waiter waiter = {.wake = count_waking};
    struct hostname name = name_of(text);
    bool is_known =
        resolver_lookup(cache, (struct lookup){&name, .search = search}, asker, &waiter, &answer);

    waiter_cancel(&waiter);
    return is_known;
}

static bool look_up(const char *text)
{
    return look_up_as(0, text, false);
}

static void learn(const char *text)
{
    assert_false(look_up(text));
    reply_to_all((struct reply)FOUND(60));
}

static struct hostname numbered(int number)
{
    char text[32];

    snprintf(text, sizeof(text), "n%d.example", number);
    return name_of(text);
}

static void assert_asked(const char *expected)
{
    assert_text(cursor_trim(buffer_view(&servers.asked)), expected);
}

static void an_answer_is_kept_for_its_ttl_within_bounds(UNUSED void **state)
{
    static const struct {
        struct reply v4, v6;
        uint32_t seconds;
        const char *failure;
    } rows[] = {
        {FOUND(60), FOUND(90), 60, NULL},
        {FOUND(90), FOUND(60), 60, NULL},
        {FOUND(0), FOUND(60), 10, NULL},
        {FOUND(11), EMPTY, 11, NULL},
        {{LOOKUP_FOUND, 0, 0}, FOUND(299), 299, NULL},
        {FOUND(301), FOUND(UINT32_MAX), 300, NULL},
        {FOUND(60), FAILED, 10, NULL},
        {FAILED, FOUND(60), 10, NULL},
        {NO_NAME, NO_NAME, 10, "no such name"},
        {EMPTY, EMPTY, 10, "the name has no address"},
        {FAILED, FAILED, 10, "the upstream resolver failed"},
        {NO_NAME, FAILED, 10, "the upstream resolver failed"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        start_afresh();
        assert_false(look_up("a.example"));
        reply_to(AF_INET, rows[i].v4);
        reply_to(AF_INET6, rows[i].v6);
        pass_time(0);

        assert_true(look_up("a.example"));
        assert_int_equal(answer.ttl, rows[i].seconds);
        assert_int_equal(answer.count, rows[i].v4.count + rows[i].v6.count);
        assert_int_equal(answer.may_lack_v4, rows[i].v4.status == LOOKUP_FAILED);
        assert_int_equal(answer.may_lack_v6, rows[i].v6.status == LOOKUP_FAILED);
        if (rows[i].failure)
            assert_string_equal(answer_failure(&answer), rows[i].failure);

        pass_time(rows[i].seconds * 1000 - 1);
        assert_true(look_up("a.example"));
        assert_int_equal(answer.ttl, 1);
        assert_asked("a.example");
        pass_time(1);
        assert_false(look_up("a.example"));
        assert_asked("a.example a.example");
    }
}

static void all_who_want_a_name_share_one_lookup(UNUSED void **state)
{
    struct waiter waiters[3];
    struct hostname name = name_of("a.example");

    for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
        waiters[i] = (struct waiter){.wake = count_waking};
        assert_false(
            resolver_lookup(cache, (struct lookup){.name = &name}, i, &waiters[i], &answer));
    }
    assert_int_equal(servers.count, 2);
    assert_int_equal(resolver_count_lookups(cache, 0), 1);
    assert_int_equal(resolver_count_lookups(cache, 1), 0);

    waiter_cancel(&waiters[0]); /* the one that began it */
    reply_to_all((struct reply)FOUND(60));
    assert_int_equal(woken, 2);
    assert_int_equal(resolver_count_lookups(cache, 0), 0);
    assert_true(look_up("a.example"));
    assert_string_equal(address_format(&answer.addresses[0]).text, "192.0.2.1");
    assert_string_equal(address_format(&answer.addresses[1]).text, "2001:db8::1");
    assert_asked("a.example");
}

static void ipv4_addresses_wait_half_a_second_for_ipv6_ones(UNUSED void **state)
{
    assert_false(look_up("a.example"));
    reply_to(AF_INET, (struct reply)FOUND(60));
    pass_time(499);
    assert_false(look_up("a.example"));
    pass_time(1);
    assert_true(look_up("a.example"));
    assert_true(answer.count == 1 && answer.may_lack_v6);

    reply_to(AF_INET6, (struct reply)FOUND(60));
    assert_true(look_up("a.example"));
    assert_true(answer.count == 2 && !answer.may_lack_v6);
}

static void search_domains_are_tried_in_order_until_one_has_an_address(UNUSED void **state)
{
    static const struct {
        const char *conf;
        bool search;
        unsigned misses;
        const char *asked;
        size_t count;
    } rows[] = {
        {"search a.example b.example", true, 0, "db.a.example", 2},
        {"search a.example b.example", true, 1, "db.a.example db.b.example", 2},
        {"search a.example b.example", true, 2, "db.a.example db.b.example db", 2},
        {"search a.example b.example", true, 3, "db.a.example db.b.example db", 0},
        {"search a.example b.example\noptions ndots:0", true, 3, "db db.a.example db.b.example", 0},
        {"search a.example b.example", false, 1, "db", 0},
        {"", true, 1, "db", 0},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        start_afresh();
        configure(rows[i].conf);
        assert_false(look_up_as(0, "db", rows[i].search));
        for (unsigned miss = 0; miss < rows[i].misses; miss++)
            reply_to_all((struct reply)NO_NAME);
        reply_to_all((struct reply)FOUND(60));
        assert_asked(rows[i].asked);
        assert_true(look_up_as(0, "db", rows[i].search));
        assert_int_equal(answer.count, rows[i].count);
        assert_false(look_up_as(0, "db", !rows[i].search));
    }
}

static void only_a_change_of_configuration_empties_the_cache(UNUSED void **state)
{
    static const struct {
        const char *conf;
        bool is_kept;
    } rows[] = {
        {"# the same\nnameserver 192.0.2.53\n", true},
        {"nameserver 192.0.2.54", false},
        {"nameserver 192.0.2.53\nsearch a.example", false},
        {"nameserver 192.0.2.53\noptions ndots:2", false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        start_afresh();
        learn("a.example");
        configure(rows[i].conf);
        assert_int_equal(look_up("a.example"), rows[i].is_kept);
    }
}

static void a_lookup_that_a_change_cancels_is_woken_and_not_cached(UNUSED void **state)
{
    struct waiter waiter = {.wake = count_waking};
    struct hostname name = name_of("a.example");

    assert_false(resolver_lookup(cache, (struct lookup){.name = &name}, 0, &waiter, &answer));
    configure("nameserver 192.0.2.54");
    pass_time(0);
    assert_int_equal(woken, 1);
    learn("a.example");
    assert_asked("a.example a.example");
}

static void the_hosts_file_comes_before_the_cache(UNUSED void **state)
{
    learn("a.example");
    assert_true(hosts_load(resolver_hosts(cache), BYTES("192.0.2.9 a.example b.example")));
    assert_true(look_up("b.example") && look_up("a.example"));
    assert_int_equal(answer.count, 1);
    assert_string_equal(address_format(&answer.addresses[0]).text, "192.0.2.9");
    assert_asked("a.example");
}

static void a_full_cache_evicts_the_least_recently_used(UNUSED void **state)
{
    for (int i = 0; i < CACHE_SIZE; i++)
        learn(numbered(i).text);
    assert_true(look_up("n0.example"));
    learn("new.example");
    for (int i = 0; i < CACHE_SIZE; i++)
        assert_true(i == 1 || look_up(numbered(i).text));
    assert_false(look_up("n1.example"));
}

static void a_flood_of_lookups_stops_neither_renewals_nor_other_askers(UNUSED void **state)
{
    learn("used.example");
    pass_time(60000);
    for (int i = 0; i < LOOKUPS_OF_ONE_ASKER; i++)
        assert_false(look_up(numbered(i).text));

    assert_true(look_up("new.example"));
    assert_string_equal(answer_failure(&answer), "the upstream resolver failed");
    assert_false(look_up("used.example"));
    assert_false(look_up_as(1, "new.example", false));
}

static bool has_text(int number)
{
    static const uint8_t records[60000];
    struct waiter waiter = {.wake = count_waking};
    struct hostname name = numbered(number);

    if (resolver_lookup(cache, (struct lookup){&name, .type = DNS_TYPE_TXT}, 0, &waiter, &answer))
        return answer.records_v4.length == sizeof(records);
    assert_int_equal(servers.count--, 1);
    servers.pending[0]->done(
        servers.pending[0],
        &(struct upstream_result){
            .count = 1, .ttl = 60, .records = cursor_make(records, sizeof(records))});
    pass_time(0);
    return false;
}

static void large_answers_push_out_only_each_other(UNUSED void **state)
{
    learn(numbered(0).text);
    for (int i = 0; i < 100; i++) {
        assert_false(has_text(i));
        assert_true(has_text(i));
    }
    assert_true(has_text(50));
    assert_false(has_text(0));
    assert_true(look_up(numbered(0).text));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_answer_is_kept_for_its_ttl_within_bounds),
        TEST(all_who_want_a_name_share_one_lookup),
        TEST(ipv4_addresses_wait_half_a_second_for_ipv6_ones),
        TEST(search_domains_are_tried_in_order_until_one_has_an_address),
        TEST(only_a_change_of_configuration_empties_the_cache),
        TEST(a_lookup_that_a_change_cancels_is_woken_and_not_cached),
        TEST(the_hosts_file_comes_before_the_cache),
        TEST(a_full_cache_evicts_the_least_recently_used),
        TEST(large_answers_push_out_only_each_other),
        TEST(a_flood_of_lookups_stops_neither_renewals_nor_other_askers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
