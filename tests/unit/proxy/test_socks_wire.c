#include "proxy/wire/socks.h"

#include "tests/unit/support/bytes.h"

/* The kinds of address are 1 for IPv4, 3 for a name and 4 for IPv6. */
static const struct {
    struct cursor bytes;
    uint8_t command;
    const char *target;
} requests[] = {
    {LITERAL("\5\1\0\3\011a.example\1\273"), 1, "a.example:443"},
    {LITERAL("\5\1\0\3\012A.Example.\0\26"), 1, "a.example:22"},
    {LITERAL("\5\1\0\3\011192.0.2.7\0\120"), 1, "192.0.2.7:80"},
    {LITERAL("\5\1\0\1\300\0\2\7\377\377"), 1, "192.0.2.7:65535"},
    {LITERAL("\5\1\0\4\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\7\0\1"), 1, "[2001:db8::7]:1"},
    {LITERAL("\5\1\0\4\0\0\0\0\0\0\0\0\0\0\377\377\300\0\2\7\0\1"), 1, "192.0.2.7:1"},
    {LITERAL("\5\2\0\1\300\0\2\7\0\1"), 2, "192.0.2.7:1"},
};

static enum parse take_request(struct cursor bytes, struct socks_request *request, size_t *left)
{
    AUTO_FREE void *copy = bytes_copy(bytes);
    struct cursor input = cursor_make(copy, bytes.length);
    enum parse result = socks_take_request(&input, request);

    *left = input.length;
    return result;
}

static void a_greeting_lists_methods(UNUSED void **state)
{
    struct cursor input = BYTES("\5\2\0\2rest"), methods;

    for (size_t length = 0; length < 4; length++)
        assert_int_equal(socks_take_greeting(&(struct cursor){input.data, length}, &methods),
                         PARSE_MORE);
    assert_int_equal(socks_take_greeting(&input, &methods), PARSE_DONE);
    assert_bytes(methods, BYTES("\0\2"));
    assert_text(input, "rest");

    input = BYTES("\4");
    assert_int_equal(socks_take_greeting(&input, &methods), PARSE_INVALID);
}

static void a_login_has_a_user_and_a_password(UNUSED void **state)
{
    struct cursor input = BYTES("\1\2me\5tokenrest"), user, password;

    for (size_t length = 0; length < 10; length++)
        assert_int_equal(socks_take_login(&(struct cursor){input.data, length}, &user, &password),
                         PARSE_MORE);
    assert_int_equal(socks_take_login(&input, &user, &password), PARSE_DONE);
    assert_text(user, "me");
    assert_text(password, "token");
    assert_text(input, "rest");

    input = BYTES("\5");
    assert_int_equal(socks_take_login(&input, &user, &password), PARSE_INVALID);
}

static void a_request_names_a_target_and_leaves_what_follows(UNUSED void **state)
{
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
        struct socks_request request;
        size_t left;
        SCRATCH(bytes);

        buffer_append_cursor(&bytes, requests[i].bytes);
        buffer_append_string(&bytes, "rest");
        assert_int_equal(take_request(buffer_view(&bytes), &request, &left), PARSE_DONE);
        assert_int_equal(request.command, requests[i].command);
        assert_string_equal(host_format(&request.host, request.port).text, requests[i].target);
        assert_int_equal(left, strlen("rest"));
    }
}

static void part_of_a_request_needs_more(UNUSED void **state)
{
    struct socks_request request;
    size_t left;

    for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
        for (size_t length = 0; length < requests[i].bytes.length; length++)
            assert_int_equal(
                take_request(cursor_make(requests[i].bytes.data, length), &request, &left),
                PARSE_MORE);
}

static void a_bad_request_is_invalid_as_soon_as_that_shows(UNUSED void **state)
{
    static const struct cursor rows[] = {
        LITERAL("\4"),
        LITERAL("\5\1\1"),
        LITERAL("\5\1\0\2"),
        LITERAL("\5\1\0\3\0"),
        LITERAL("\5\1\0\3\3a b"),
        LITERAL("\5\1\0\3\3a\0b"),
        LITERAL("\5\1\0\3\4a..b"),
        LITERAL("\5\1\0\3\4a:80"),
        LITERAL("\5\1\0\1\300\0\2\7\0\0"),
    };
    struct socks_request request;
    size_t left;

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        if (take_request(rows[i], &request, &left) != PARSE_INVALID)
            fail_msg("row %zu is not invalid", i);
}

/* Or what passed would depend on how the client cut its bytes into segments. */
static void more_bytes_never_change_an_answer(UNUSED void **state)
{
    struct random random = {1928};

    for (int round = 0; round < 20000; round++) {
        struct socks_request request;
        enum parse whole, part;
        size_t left;
        SCRATCH(bytes);

        buffer_append_cursor(&bytes, RANDOM_ITEM(&random, requests).bytes);
        bytes_mutate(&bytes, &random);
        whole = take_request(buffer_view(&bytes), &request, &left);
        buffer_truncate(&bytes, random_below(&random, buffer_length(&bytes) + 1));
        part = take_request(buffer_view(&bytes), &request, &left);
        assert_true(part == PARSE_MORE || part == whole);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_greeting_lists_methods),
        cmocka_unit_test(a_login_has_a_user_and_a_password),
        cmocka_unit_test(a_request_names_a_target_and_leaves_what_follows),
        cmocka_unit_test(part_of_a_request_needs_more),
        cmocka_unit_test(a_bad_request_is_invalid_as_soon_as_that_shows),
        cmocka_unit_test(more_bytes_never_change_an_answer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
