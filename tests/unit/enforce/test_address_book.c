#include "enforce/address_book.h"

#include <stdio.h>

#include "tests/unit/support/bytes.h"

static const struct address shared = ADDRESS_V4(192, 0, 2, 1);

static void remember(struct address_book *book, const struct address *address, int number,
                     bool is_needed)
{
    struct hostname name;
    char text[32];

    snprintf(text, sizeof(text), "%d.example", number);
    assert_true(hostname_parse(cursor_from_string(text), &name));
    address_book_remember(book, address, &name, is_needed);
}

static void names_come_latest_first_and_once_each(UNUSED void **state)
{
    static struct address_book book;
    struct hostname names[ADDRESS_BOOK_WAYS];

    assert_int_equal(address_book_names(&book, &shared, names), 0);
    remember(&book, &shared, 1, true);
    remember(&book, &shared, 2, true);
    remember(&book, &shared, 1, true);
    assert_int_equal(address_book_names(&book, &shared, names), 2);
    assert_string_equal(names[0].text, "1.example");
    assert_string_equal(names[1].text, "2.example");
}

static void the_oldest_name_makes_way(UNUSED void **state)
{
    static struct address_book book;
    struct hostname names[ADDRESS_BOOK_WAYS];

    for (int i = 0; i <= ADDRESS_BOOK_WAYS; i++)
        remember(&book, &shared, i, true);
    assert_int_equal(address_book_names(&book, &shared, names), ADDRESS_BOOK_WAYS);
    assert_string_equal(names[ADDRESS_BOOK_WAYS - 1].text, "1.example");
}

static void a_flood_of_unneeded_names_evicts_no_needed_one(UNUSED void **state)
{
    static struct address_book book;
    struct hostname names[ADDRESS_BOOK_WAYS];

    remember(&book, &shared, 0, true);
    for (int i = 1; i < 8 * ADDRESS_BOOK_SETS * ADDRESS_BOOK_WAYS; i++)
        remember(&book, &(struct address)ADDRESS_V4(10, 0, i >> 8, i & 0xff), i, false);
    assert_int_equal(address_book_names(&book, &shared, names), 1);
    assert_string_equal(names[0].text, "0.example");
}

static void an_unneeded_name_never_takes_the_place_of_a_needed_one(UNUSED void **state)
{
    static struct address_book book;
    struct hostname names[ADDRESS_BOOK_WAYS];

    for (int i = 0; i <= ADDRESS_BOOK_WAYS; i++)
        remember(&book, &shared, i, i < ADDRESS_BOOK_WAYS);
    assert_int_equal(address_book_names(&book, &shared, names), ADDRESS_BOOK_WAYS);
    assert_string_equal(names[ADDRESS_BOOK_WAYS - 1].text, "0.example");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_come_latest_first_and_once_each),
        cmocka_unit_test(the_oldest_name_makes_way),
        cmocka_unit_test(a_flood_of_unneeded_names_evicts_no_needed_one),
        cmocka_unit_test(an_unneeded_name_never_takes_the_place_of_a_needed_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
