#include "proxy/wire/http_body.h"

#include "tests/unit/support/bytes.h"

static const struct http_body chunked = {.state = BODY_CHUNK_SIZE};

struct outcome {
    enum parse result;
    size_t taken;
};

/* Reads a body whose first `split` bytes arrive before the rest. */
static struct outcome follow(struct http_body body, struct cursor wire, size_t split,
                             struct buffer *content)
{
    const size_t ends[] = {split, wire.length};
    struct outcome outcome = {PARSE_MORE, 0};

    for (size_t i = 0; i < ARRAY_SIZE(ends) && outcome.result == PARSE_MORE; i++) {
        size_t length = ends[i] - outcome.taken;
        AUTO_FREE void *copy = bytes_copy(cursor_make(wire.data + outcome.taken, length));
        struct cursor input = cursor_make(copy, length), data;

        do {
            outcome.result = http_body_take(&body, &input, &data);
            buffer_append_cursor(content, data);
        } while (outcome.result == PARSE_DONE && body.state != BODY_DONE);
        outcome.taken += length - input.length;
    }
    return outcome;
}

/* Returns the outcome, having checked that no split changes it or the content. */
static struct outcome follow_every_split(struct http_body body, struct cursor wire,
                                         struct buffer *content)
{
    struct outcome whole = follow(body, wire, 0, content);

    for (size_t split = 1; split < wire.length; split++) {
        SCRATCH(pieces);
        struct outcome outcome = follow(body, wire, split, &pieces);

        assert_int_equal(outcome.result, whole.result);
        assert_int_equal(outcome.taken, whole.taken);
        assert_bytes(buffer_view(&pieces), buffer_view(content));
    }
    return whole;
}

static void a_body_ends_where_its_framing_says(UNUSED void **state)
{
    static const struct {
        struct http_body body;
        const char *wire, *content;
    } cases[] = {
        {{.state = BODY_COUNTED, .remaining = 5}, "hello", "hello"},
        {{BODY_COUNTED, 5, true}, "hello\r\n", "hello"},
        {{BODY_COUNTED, 5, true}, "helloA: b\r\n\r\n", "hello"},
        {{.state = BODY_CHUNK_SIZE}, "0\r\n\r\n", ""},
        {{.state = BODY_CHUNK_SIZE},
         "2\r\nhe\r\n003 ;a=\"b\"\r\nllo\r\n0;c\r\nD: e\r\n\r\n",
         "hello"},
        {{.state = BODY_CHUNK_SIZE}, "A\r\n0\r\n\r\n0\r\n\r\n\r\n0\r\n\r\n", "0\r\n\r\n0\r\n\r\n"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct outcome outcome;
        SCRATCH(wire);
        SCRATCH(content);

        buffer_printf(&wire, "%sGET /next", cases[i].wire);
        outcome = follow_every_split(cases[i].body, buffer_view(&wire), &content);
        assert_int_equal(outcome.result, PARSE_DONE);
        assert_int_equal(outcome.taken, strlen(cases[i].wire));
        assert_text(buffer_view(&content), cases[i].content);
    }
}

static void a_body_with_no_framing_takes_everything(UNUSED void **state)
{
    struct http_body body = {.state = BODY_UNTIL_CLOSE};
    SCRATCH(content);

    assert_int_equal(follow_every_split(body, BYTES("0\r\n\r\nx"), &content).result, PARSE_MORE);
    assert_text(buffer_view(&content), "0\r\n\r\nx");
}

static void ambiguous_chunks_are_refused(UNUSED void **state)
{
    static const char *const wires[] = {
        "\r\n",
        "1\n",
        "1\r\r\n",
        " 1\r\n",
        "+1\r\n",
        "-1\r\n",
        "0x1\r\n",
        "1_0\r\n",
        "1 1\r\n",
        ";a\r\n",
        "1;a\nb\r\n",
        "1;a\rb\r\n",
        "8000000000000000\r\n",
        "10000000000000001\r\n",
        "1\r\nab\r\n",
        "1\r\na\n",
        "1\r\na0\r\n",
        "0\r\n\n",
        "0\r\nA: b\n",
        "0\r\nGET / HTTP/1.1\r\n",
    };

    for (size_t i = 0; i < ARRAY_SIZE(wires); i++) {
        SCRATCH(content);

        if (follow_every_split(chunked, cursor_from_string(wires[i]), &content).result !=
            PARSE_INVALID)
            fail_msg("accepted %s", wires[i]);
    }
}

static void framing_lines_and_trailers_are_bounded(UNUSED void **state)
{
    for (size_t excess = 0; excess <= 1; excess++) {
        enum parse expected = excess ? PARSE_INVALID : PARSE_DONE;
        SCRATCH(line);
        SCRATCH(trailer);
        SCRATCH(content);

        buffer_append_string(&line, "0;");
        bytes_repeat(&line, 'a', HTTP_CHUNK_LINE_MAX - 4 + excess);
        buffer_append_string(&line, "\r\n\r\n");
        assert_int_equal(follow(chunked, buffer_view(&line), 0, &content).result, expected);

        buffer_append_string(&trailer, "0\r\n");
        for (size_t i = 0; i < 256 + excess; i++)
            buffer_append_string(&trailer, "A: b\r\n");
        buffer_append_string(&trailer, "\r\n");
        assert_int_equal(follow(chunked, buffer_view(&trailer), 0, &content).result, expected);
    }
}

static void generated_and_mutated_chunks_read_the_same_at_every_split(UNUSED void **state)
{
    struct random random = {6};

    for (int round = 0; round < 500; round++) {
        struct cursor rest;
        SCRATCH(sent);
        SCRATCH(wire);
        SCRATCH(content);

        bytes_random(&sent, &random, random_below(&random, 50));
        for (rest = buffer_view(&sent); !cursor_at_end(&rest);) {
            struct cursor chunk = cursor_take_up_to(&rest, 1 + random_below(&random, 30));

            buffer_printf(&wire, "%zx%s\r\n", chunk.length, round % 3 ? "" : ";a=b");
            buffer_append_cursor(&wire, chunk);
            buffer_append_string(&wire, "\r\n");
        }
        buffer_append_string(&wire, round % 2 ? "0\r\n\r\n" : "0\r\nA: b\r\n\r\n");
        assert_int_equal(follow_every_split(chunked, buffer_view(&wire), &content).result,
                         PARSE_DONE);
        assert_bytes(buffer_view(&content), buffer_view(&sent));

        bytes_mutate(&wire, &random);
        buffer_truncate(&content, 0);
        follow_every_split(chunked, buffer_view(&wire), &content);
    }
}

/* The HTTP/2 sender first delivers what came before a fault, and then asks again. */
static void a_fault_in_the_framing_is_never_passed_over(UNUSED void **state)
{
    static const struct {
        enum http_body_state state;
        const char *text;
    } cases[] = {
        {BODY_CHUNK_SIZE, "x\r\n0\r\n\r\n"},
        {BODY_CHUNK_SIZE, "1\n0\r\n\r\n"},
        {BODY_CHUNK_END, "x\r\n0\r\n\r\n"},
        {BODY_TRAILER, "no colon\r\n\r\n"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct cursor input = cursor_from_string(cases[i].text), data;
        struct http_body body = {.state = cases[i].state, .remaining = 1};

        assert_int_equal(http_body_take(&body, &input, &data), PARSE_INVALID);
        assert_int_equal(http_body_take(&body, &input, &data), PARSE_INVALID);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_body_ends_where_its_framing_says),
        cmocka_unit_test(a_body_with_no_framing_takes_everything),
        cmocka_unit_test(ambiguous_chunks_are_refused),
        cmocka_unit_test(framing_lines_and_trailers_are_bounded),
        cmocka_unit_test(generated_and_mutated_chunks_read_the_same_at_every_split),
        cmocka_unit_test(a_fault_in_the_framing_is_never_passed_over),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
