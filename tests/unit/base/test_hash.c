#include "base/hash.h"

#include "tests/unit/support/bytes.h"

/* The authors' vectors: both the key and the message count up from 0. */
static void siphash_gives_the_published_values(UNUSED void **state)
{
    static const struct {
        size_t length;
        uint64_t hash;
    } cases[] = {{0, 0x726fdb47dd0e0e31}, {1, 0x74f839c593dc67fd},  {7, 0xab0200f58b01d137},
                 {8, 0x93f5f5799a932462}, {15, 0xa129ca6149be45e5}, {63, 0x958a324ceb064572}};
    uint8_t bytes[64];

    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (uint8_t)i;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_int_equal(hash_keyed(bytes, cursor_make(bytes, cases[i].length)), cases[i].hash);
}

static void the_process_key_is_chosen_once_and_salts_differ(UNUSED void **state)
{
    uint64_t first = hash_bytes(BYTES("a"), 0);

    assert_int_equal(hash_bytes(BYTES("a"), 0), first);
    assert_int_not_equal(hash_bytes(BYTES("a"), 1), first);
    assert_int_not_equal(hash_keyed((uint8_t[16]){0}, BYTES("a")), first);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(siphash_gives_the_published_values),
        cmocka_unit_test(the_process_key_is_chosen_once_and_salts_differ),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
