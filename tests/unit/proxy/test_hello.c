#include "proxy/wire/hello.h"

#include "tests/unit/support/client_hello.h"

#define NAME_A "\0\0\0\16\0\14\0\0\11a.example"
#define NAME_B "\0\0\0\16\0\14\0\0\11b.example"
#define OTHER  "\0\x17\0\0"

static enum hello_result read_wire(struct cursor wire, struct hostname *name)
{
    AUTO_FREE void *copy = bytes_copy(wire);

    return hello_read(&(struct hello_reader){0}, cursor_make(copy, wire.length), name);
}

static enum hello_result read_in_records(struct cursor message, size_t size, struct hostname *name)
{
    SCRATCH(wire);

    client_hello_records(&wire, message, size);
    return read_wire(buffer_view(&wire), name);
}

/* A message of `size` bytes, whose name comes last. */
static void make_padded(struct buffer *message, size_t size)
{
    SCRATCH(padding);
    SCRATCH(extensions);

    client_hello_message(message, BYTES(OTHER NAME_A));
    bytes_repeat(&padding, 0, size - buffer_length(message));
    client_hello_extension(&extensions, CLIENT_HELLO_PADDING, buffer_view(&padding));
    buffer_append_cursor(&extensions, BYTES(NAME_A));
    buffer_truncate(message, 0);
    client_hello_message(message, buffer_view(&extensions));
    assert_int_equal(buffer_length(message), size);
}

static void only_one_well_formed_name_counts(UNUSED void **state)
{
    static const struct {
        const char *what;
        struct cursor extensions;
        enum hello_result result;
    } cases[] = {
        {"alone", LITERAL(NAME_A), HELLO_NAMED},
        {"among others", LITERAL(OTHER NAME_A "\x0a\x0a\0\1\0"), HELLO_NAMED},
        {"case and dot", LITERAL("\0\0\0\17\0\15\0\0\12A.EXAMPLE."), HELLO_NAMED},
        {"ECH that holds a name", LITERAL("\xfe\x0d\0\22" NAME_B NAME_A), HELLO_NAMED},
        {"ECH alone", LITERAL("\xfe\x0d\0\22" NAME_B), HELLO_NAMELESS},
        {"no extension", LITERAL(""), HELLO_NAMELESS},
        {"no name", LITERAL(OTHER), HELLO_NAMELESS},
        {"two extensions", LITERAL(NAME_A OTHER NAME_B), HELLO_INVALID},
        {"the same twice", LITERAL(NAME_A NAME_A), HELLO_INVALID},
        {"two in a list", LITERAL("\0\0\0\12\0\10\0\0\1a\0\0\1b"), HELLO_INVALID},
        {"a second of another type", LITERAL("\0\0\0\12\0\10\0\0\1a\1\0\1b"), HELLO_INVALID},
        {"another type", LITERAL("\0\0\0\6\0\4\1\0\1a"), HELLO_INVALID},
        {"bytes after the list", LITERAL("\0\0\0\7\0\4\0\0\1ab"), HELLO_INVALID},
        {"an empty extension", LITERAL("\0\0\0\0"), HELLO_INVALID},
        {"an empty list", LITERAL("\0\0\0\2\0\0"), HELLO_INVALID},
        {"an empty name", LITERAL("\0\0\0\5\0\3\0\0\0"), HELLO_INVALID},
        {"a NUL", LITERAL("\0\0\0\10\0\6\0\0\3a\0b"), HELLO_INVALID},
        {"an address", LITERAL("\0\0\0\16\0\14\0\0\011192.0.2.1"), HELLO_INVALID},
        {"half an extension after it", LITERAL(NAME_A "\0\x17\0"), HELLO_INVALID},
        {"an overlong extension after it", LITERAL(NAME_A "\0\x17\0\1"), HELLO_INVALID},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        SCRATCH(message);

        client_hello_message(&message, cases[i].extensions);
        for (size_t size = 1; size <= buffer_length(&message); size++) {
            struct hostname name = {0};

            if (read_in_records(buffer_view(&message), size, &name) != cases[i].result)
                fail_msg("%s, in records of %zu", cases[i].what, size);
            if (cases[i].result == HELLO_NAMED)
                assert_string_equal(name.text, "a.example");
        }
    }
}

static void the_fields_before_the_extensions_are_checked(UNUSED void **state)
{
    static const struct {
        const char *what;
        struct cursor fields;
        enum hello_result result;
    } cases[] = {
        {"no extension block", LITERAL("\0\0\2cc\1\0"), HELLO_NAMELESS},
        {"a session of 32", LITERAL("\40ssssssssssssssssssssssssssssssss\0\2cc\1\0"),
         HELLO_NAMELESS},
        {"a session of 33", LITERAL("\41sssssssssssssssssssssssssssssssss\0\2cc\1\0"),
         HELLO_INVALID},
        {"no cipher", LITERAL("\0\0\0\1\0"), HELLO_INVALID},
        {"half a cipher", LITERAL("\0\0\3ccc\1\0"), HELLO_INVALID},
        {"no compression method", LITERAL("\0\0\2cc\0"), HELLO_INVALID},
        {"a name in the block", LITERAL("\0\0\2cc\1\0\0\22" NAME_A), HELLO_NAMED},
        {"a name after the block", LITERAL("\0\0\2cc\1\0\0\22" NAME_A NAME_B), HELLO_INVALID},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct hostname name;
        SCRATCH(message);

        client_hello_from_fields(&message, cases[i].fields);
        if (read_in_records(buffer_view(&message), 512, &name) != cases[i].result)
            fail_msg("%s", cases[i].what);
    }
}

static void what_cannot_become_a_hello_is_refused_at_once(UNUSED void **state)
{
    static const struct cursor starts[] = {
        LITERAL("G"),                    /* HTTP */
        LITERAL("\x80"),                 /* SSL 2 */
        LITERAL("\x16\xfe"),             /* DTLS */
        LITERAL("\x16\3\1\0\0"),         /* an empty record */
        LITERAL("\x16\3\1\x40\1"),       /* an overlong record */
        LITERAL("\x16\3\1\0\1\2"),       /* a ServerHello */
        LITERAL("\x16\3\1\0\4\1\1\0\0"), /* an overlong message */
        LITERAL("\x16\3\1\0\4\1\0\0\0"), /* an empty message */
        LITERAL("\x16\3\1\0\4\1\0\1\0"
                "\x15"), /* an alert inside the message */
    };
    struct hostname name;

    for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
        if (read_wire(starts[i], &name) != HELLO_INVALID)
            fail_msg("start %zu", i);
}

static void more_may_follow_the_last_record_but_not_share_it(UNUSED void **state)
{
    struct hostname name;
    SCRATCH(message);
    SCRATCH(wire);

    client_hello_message(&message, BYTES(NAME_A));
    client_hello_records(&wire, buffer_view(&message), 512);
    buffer_append_cursor(&wire, BYTES("\x14\3\3\0\1\1\x17\3\3\0\5early"));
    assert_int_equal(read_wire(buffer_view(&wire), &name), HELLO_NAMED);
    client_hello_message(&message, BYTES(NAME_B));
    assert_int_equal(read_in_records(buffer_view(&message), 512, &name), HELLO_INVALID);
}

static void the_size_limits_are_exact(UNUSED void **state)
{
    static const struct {
        size_t message, record;
        enum hello_result result;
    } cases[] = {
        {HELLO_MAX, CLIENT_HELLO_RECORD_MAX, HELLO_NAMED},
        {HELLO_MAX + 1, CLIENT_HELLO_RECORD_MAX, HELLO_INVALID},
        {HELLO_MAX, CLIENT_HELLO_RECORD_MAX + 1, HELLO_INVALID},
        {HELLO_WIRE_MAX / 6, 1, HELLO_NAMED},
        {HELLO_WIRE_MAX / 6 + 1, 1, HELLO_INVALID},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct hostname name;
        SCRATCH(message);

        make_padded(&message, cases[i].message);
        if (read_in_records(buffer_view(&message), cases[i].record, &name) != cases[i].result)
            fail_msg("%zu bytes in records of %zu", cases[i].message, cases[i].record);
    }
}

static void a_large_hello_may_be_split_between_segments_at_any_byte(UNUSED void **state)
{
    SCRATCH(message);
    SCRATCH(wire);

    make_padded(&message, 2000);
    client_hello_records(&wire, buffer_view(&message), 700);
    for (size_t split = 0; split < buffer_length(&wire); split++) {
        AUTO_FREE void *first = bytes_copy(cursor_make(wire.storage, split));
        struct hello_reader reader = {0};
        struct hostname name = {0};

        assert_int_equal(hello_read(&reader, cursor_make(first, split), &name), HELLO_MORE);
        assert_int_equal(hello_read(&reader, buffer_view(&wire), &name), HELLO_NAMED);
        assert_string_equal(name.text, "a.example");
    }
}

static void a_large_hello_may_be_split_between_records_at_any_byte(UNUSED void **state)
{
    SCRATCH(message);

    make_padded(&message, 2000);
    for (size_t split = 1; split < buffer_length(&message); split++) {
        struct cursor rest = buffer_view(&message);
        struct hostname name = {0};
        SCRATCH(wire);

        client_hello_records(&wire, cursor_take_up_to(&rest, split), SIZE_MAX);
        client_hello_records(&wire, rest, SIZE_MAX);
        assert_int_equal(read_wire(buffer_view(&wire), &name), HELLO_NAMED);
        assert_string_equal(name.text, "a.example");
    }
}

static void make_random(struct buffer *wire, struct random *random, struct cursor name)
{
    size_t count = 1 + random_below(random, 6), place = random_below(random, count);
    SCRATCH(extensions);
    SCRATCH(message);

    for (size_t i = 0; i < count; i++) {
        SCRATCH(content);

        bytes_random(&content, random, random_below(random, 30));
        if (i == place)
            client_hello_name(&extensions, name);
        else
            client_hello_extension(&extensions, (uint16_t)(1 + random_below(random, UINT16_MAX)),
                                   buffer_view(&content));
    }
    client_hello_message(&message, buffer_view(&extensions));
    client_hello_records(wire, buffer_view(&message), 1 + random_below(random, 300));
}

static enum hello_result read_in_segments(struct cursor wire, struct random *random,
                                          struct hostname *name)
{
    enum hello_result result = HELLO_MORE;
    struct hello_reader reader = {0};

    for (size_t length = 0; result == HELLO_MORE && length < wire.length;) {
        length += 1 + random_below(random, MIN(wire.length - length, 20));
        result = hello_read(&reader, cursor_make(wire.data, length), name);
    }
    return result;
}

static void segments_never_change_the_verdict_on_generated_or_mutated_hellos(UNUSED void **state)
{
    struct random random = {1};
    size_t seen[HELLO_INVALID + 1] = {0};

    for (int round = 0; round < 5000; round++) {
        struct hostname whole = {0}, pieces = {0};
        enum hello_result result;
        SCRATCH(name);
        SCRATCH(wire);

        bytes_random_name(&name, &random);
        make_random(&wire, &random, buffer_view(&name));
        assert_int_equal(read_in_segments(buffer_view(&wire), &random, &pieces), HELLO_NAMED);
        assert_true(cursor_equals_caseless(buffer_view(&name), pieces.text));

        bytes_mutate(&wire, &random);
        result = read_wire(buffer_view(&wire), &whole);
        assert_int_equal(read_in_segments(buffer_view(&wire), &random, &pieces), result);
        if (result == HELLO_NAMED)
            assert_string_equal(whole.text, pieces.text);
        seen[result]++;
    }
    for (size_t i = 0; i < ARRAY_SIZE(seen); i++)
        assert_true(seen[i] > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_one_well_formed_name_counts),
        cmocka_unit_test(the_fields_before_the_extensions_are_checked),
        cmocka_unit_test(what_cannot_become_a_hello_is_refused_at_once),
        cmocka_unit_test(more_may_follow_the_last_record_but_not_share_it),
        cmocka_unit_test(the_size_limits_are_exact),
        cmocka_unit_test(a_large_hello_may_be_split_between_segments_at_any_byte),
        cmocka_unit_test(a_large_hello_may_be_split_between_records_at_any_byte),
        cmocka_unit_test(segments_never_change_the_verdict_on_generated_or_mutated_hellos),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
