#include "tests/unit/support/client_hello.h"

static void append_prefixed(struct buffer *out, struct cursor content)
{
    assert_in_range(content.length, 0, UINT16_MAX);
    buffer_append_u16(out, (uint16_t)content.length);
    buffer_append_cursor(out, content);
}

void client_hello_extension(struct buffer *extensions, uint16_t type, struct cursor content)
{
    buffer_append_u16(extensions, type);
    append_prefixed(extensions, content);
}

void client_hello_name(struct buffer *extensions, struct cursor name)
{
    SCRATCH(list);

    buffer_append_u16(&list, (uint16_t)(name.length + 3));
    buffer_append_u8(&list, 0);
    append_prefixed(&list, name);
    client_hello_extension(extensions, 0, buffer_view(&list));
}

void client_hello_from_fields(struct buffer *message, struct cursor rest)
{
    buffer_append_u32(message, (uint32_t)(1U << 24 | (2 + 32 + rest.length)));
    buffer_append_u16(message, 0x0303);
    bytes_repeat(message, 'r', 32);
    buffer_append_cursor(message, rest);
}

void client_hello_message(struct buffer *message, struct cursor extensions)
{
    SCRATCH(fields);

    /* No session, two cipher suites, no compression. */
    buffer_append_cursor(&fields, BYTES("\0\0\4\x13\x01\xc0\x2f\1\0"));
    append_prefixed(&fields, extensions);
    client_hello_from_fields(message, buffer_view(&fields));
}

void client_hello_records(struct buffer *wire, struct cursor message, size_t size)
{
    while (!cursor_at_end(&message)) {
        buffer_append_cursor(wire, BYTES("\x16\3\1"));
        append_prefixed(wire, cursor_take_up_to(&message, size));
    }
}
