/* A TLS ClientHello: neither segments nor records change the verdict or the name. */
#include "proxy/wire/hello.h"
#include "tests/fuzz/support/fuzz.h"

static enum hello_result read_in_segments(struct cursor input, struct hostname *name)
{
    struct hello_reader reader = {0};
    enum hello_result result = HELLO_MORE;

    for (size_t length = 0; result == HELLO_MORE && length < input.length;) {
        length += piece_size();
        result = hello_read(&reader, cursor_make(input.data, MIN(length, input.length)), name);
    }
    return result;
}

static void cut_into_other_records(struct cursor wire, struct buffer *out)
{
    struct cursor content;

    while (cursor_skip(&wire, 3) && cursor_take_u16_prefixed(&wire, &content)) {
        while (!cursor_at_end(&content)) {
            struct cursor piece = cursor_take_up_to(&content, piece_size());

            buffer_append_string(out, "\x16\x03\x01");
            buffer_append_u16(out, (uint16_t)piece.length);
            buffer_append_cursor(out, piece);
        }
    }
}

void fuzz(struct cursor input)
{
    struct hello_reader reader = {0};
    struct hostname name, other;
    enum hello_result result = hello_read(&reader, input, &name);
    SCRATCH(records);

    assert(read_in_segments(input, &other) == result);
    if (result == HELLO_NAMED) {
        assert(hostname_equal(&name, &other));
        assert(hostname_parse(hostname_view(&name), &other) && hostname_equal(&name, &other));
    } else if (result != HELLO_NAMELESS) {
        return;
    }
    cut_into_other_records(cursor_take_up_to(&input, reader.wire_length), &records);
    if (buffer_length(&records) > HELLO_WIRE_MAX)
        return;
    assert(hello_read(&(struct hello_reader){0}, buffer_view(&records), &other) == result);
    assert(result != HELLO_NAMED || hostname_equal(&name, &other));
}
