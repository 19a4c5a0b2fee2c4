#include "base/buffer.h"

#include <assert.h>
#include <stdio.h>

enum {
    FIRST_CAPACITY = 256
};

void buffer_free(struct buffer *buffer)
{
    free(buffer->storage);
    *buffer = buffer_make(buffer->limit);
}

/* There is always one spare byte past the content, for a string's NUL. */
static bool make_room(struct buffer *buffer, size_t count)
{
    size_t length = buffer_length(buffer);
    size_t capacity = MAX(buffer->capacity, FIRST_CAPACITY);
    uint8_t *storage;

    if (buffer->start > 0) {
        memmove(buffer->storage, buffer->storage + buffer->start, length);
        buffer->start = 0;
        buffer->end = length;
    }
    while (capacity <= length + count)
        capacity *= 2;
    capacity = MIN(capacity, (size_t)buffer->limit + 1);
    if (capacity == buffer->capacity)
        return true;
    storage = realloc(buffer->storage, capacity);
    if (!storage)
        return false;
    buffer->storage = storage;
    buffer->capacity = capacity;
    return true;
}

uint8_t *buffer_reserve(struct buffer *buffer, size_t count)
{
    if (buffer->failed || count > buffer->limit - buffer_length(buffer) ||
        (count >= buffer->capacity - buffer->end && !make_room(buffer, count))) {
        buffer->failed = true;
        return NULL;
    }
    return buffer->storage + buffer->end;
}

void buffer_commit(struct buffer *buffer, size_t count)
{
    assert(count < buffer->capacity - buffer->end);
    buffer->end += count;
}

void buffer_grow_and_append(struct buffer *buffer, const void *data, size_t length)
{
    uint8_t *room = length > 0 ? buffer_reserve(buffer, length) : NULL;

    if (room) {
        memcpy(room, data, length);
        buffer->end += length;
    }
}

void buffer_append_u16(struct buffer *buffer, uint16_t value)
{
    buffer_append(buffer, (uint8_t[]){value >> 8, value & 0xff}, 2);
}

void buffer_append_u32(struct buffer *buffer, uint32_t value)
{
    buffer_append_u16(buffer, value >> 16);
    buffer_append_u16(buffer, value & 0xffff);
}

void buffer_append_decimal(struct buffer *buffer, uint64_t value)
{
    char digits[20];
    size_t first = sizeof(digits);

    do {
        digits[--first] = (char)('0' + value % 10);
        value /= 10;
    } while (value > 0);
    buffer_append(buffer, digits + first, sizeof(digits) - first);
}

/* It usually fits in the room that there is, and is then formatted only once. */
void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments)
{
    size_t spare = buffer->failed ? 0 : buffer->capacity - buffer->end;
    va_list copy;
    uint8_t *room;
    int length;

    va_copy(copy, arguments);
    length = vsnprintf(spare ? (char *)buffer->storage + buffer->end : NULL, spare, format, copy);
    va_end(copy);
    room = buffer_reserve(buffer, length < 0 ? SIZE_MAX : (size_t)length);
    if (!room)
        return;
    if ((size_t)length >= spare)
        vsnprintf((char *)room, (size_t)length + 1, format, arguments);
    buffer->end += (size_t)length;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(buffer, format, arguments);
    va_end(arguments);
}

void buffer_append_printable(struct buffer *buffer, struct cursor text)
{
    uint8_t byte;

    while (cursor_take_u8(&text, &byte)) {
        if (byte >= ' ' && byte <= '~' && byte != '\\')
            buffer_append_u8(buffer, byte);
        else
            buffer_printf(buffer, "\\x%02x", byte);
    }
}

void buffer_consume(struct buffer *buffer, size_t count)
{
    assert(count <= buffer_length(buffer));
    buffer->start += count;
    if (buffer->start == buffer->end)
        buffer->start = buffer->end = 0;
}

void buffer_truncate(struct buffer *buffer, size_t length)
{
    assert(length <= buffer_length(buffer));
    buffer->end = buffer->start + length;
    buffer->failed = false;
}

const char *buffer_string(struct buffer *buffer)
{
    if (!buffer->storage)
        return "";
    buffer->storage[buffer->end] = '\0';
    return (const char *)buffer->storage + buffer->start;
}
