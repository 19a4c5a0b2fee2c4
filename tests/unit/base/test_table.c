#include "base/table.h"

#include "base/macros.h"
#include "tests/unit/support/unit.h"

struct item {
    struct table_entry entry;
    bool is_present;
};

static void release(struct table_entry *entry)
{
    CONTAINER_OF(entry, struct item, entry)->is_present = false;
}

static void entries_are_found_through_growth_collisions_and_removal(UNUSED void **state)
{
    static struct item items[1000];
    struct random random = {11};
    struct table table = {0};

    for (int round = 0; round < 20000; round++) {
        size_t index = random_below(&random, ARRAY_SIZE(items)), found = 0;
        uint64_t hash = index / 3 * 16; /* three share a hash, and more a bucket */
        struct item *item = &items[index];

        for (struct table_entry *entry = table_first(&table, hash); entry;
             entry = table_next(entry)) {
            assert_int_equal(entry->hash, hash);
            found += entry == &item->entry;
        }
        assert_int_equal(found, item->is_present);
        if (item->is_present)
            table_remove(&table, &item->entry);
        else
            assert_true(table_insert(&table, &item->entry, hash));
        item->is_present = !item->is_present;
    }
    table_free(&table, release);
    assert_null(table_first(&table, 0));
    for (size_t i = 0; i < ARRAY_SIZE(items); i++)
        assert_false(items[i].is_present);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_are_found_through_growth_collisions_and_removal),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
