#include "enforce/attribution.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/hash.h"
#include "enforce/enforcer.h"
#include "tests/unit/support/bytes.h"

enum {
    NAMES = 200,
    PASSES = 20
};

static void init_is_asked_once_an_interval_for_each_of_many_names(UNUSED void **state)
{
    static struct enforcer enforcer;
    uint64_t start = clock_now(), asked[NAMES] = {0};
    int ends[2];

    hash_set_key((uint8_t[HASH_KEY_SIZE]){1});
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), 0);
    attribution_open(&enforcer, ends[0]);
    enforcer.attribution.is_stalled = true; /* so that nothing is held for a reply */
    for (int i = 0; i < PASSES * NAMES; i++) {
        struct owner_request request;
        struct host host = {0};
        char name[32];

        snprintf(name, sizeof(name), "host%d.example", i % NAMES);
        assert_true(host_parse(cursor_from_string(name), &host));
        attribution_ask(&enforcer, (struct client_socket){-1, 40000},
                        &(struct verdict){.host = &host}, cursor_from_string(""), NULL);
        asked[i % NAMES] += recv(ends[1], &request, sizeof(request), 0) > 0;
    }
    for (int i = 0; i < NAMES; i++)
        assert_in_range(asked[i], 1, 1 + (clock_now() - start) / OWNER_INTERVAL_MS);
    fd_close(&ends[0]);
    fd_close(&ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(init_is_asked_once_an_interval_for_each_of_many_names),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
