/*
 * A queue of bytes that grows up to a limit. An append that passes the limit or runs out of memory
 * adds nothing and sets `failed`, after which all appends do nothing: build, then check once.
 */
#pragma once

#include <stdarg.h>

#include "base/cursor.h"
#include "base/macros.h"

struct buffer {
    uint8_t *storage;
    uint32_t start; /* bytes before this were consumed */
    uint32_t end;
    uint32_t capacity;
    uint32_t limit : 31; /* packed, since each connection has four buffers */
    bool failed : 1;
};

#define AUTO_BUFFER CLEANUP(buffer_free)

static inline struct buffer buffer_make(size_t limit)
{
    return (struct buffer){.limit = (uint32_t)MIN(limit, INT32_MAX)};
}

static inline size_t buffer_length(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* Valid until the buffer next changes. */
static inline struct cursor buffer_view(const struct buffer *buffer)
{
    if (!buffer->storage)
        return cursor_make(NULL, 0);
    return cursor_make(buffer->storage + buffer->start, buffer_length(buffer));
}

/* Releases the memory, and leaves an empty buffer with the same limit. */
void buffer_free(struct buffer *buffer);

void buffer_grow_and_append(struct buffer *buffer, const void *data, size_t length);

/* The capacity never passes the limit by more than the spare byte, so what fits is within both. */
static inline void buffer_append(struct buffer *buffer, const void *data, size_t length)
{
    if (length == 0 || length >= buffer->capacity - buffer->end || buffer->failed) {
        buffer_grow_and_append(buffer, data, length);
        return;
    }
    memcpy(buffer->storage + buffer->end, data, length);
    buffer->end += length;
}

static inline void buffer_append_cursor(struct buffer *buffer, struct cursor bytes)
{
    buffer_append(buffer, bytes.data, bytes.length);
}

static inline void buffer_append_string(struct buffer *buffer, const char *string)
{
    buffer_append(buffer, string, strlen(string));
}

static inline void buffer_append_u8(struct buffer *buffer, uint8_t value)
{
    buffer_append(buffer, &value, 1);
}

void buffer_append_u16(struct buffer *buffer, uint16_t value); /* big-endian */
void buffer_append_u32(struct buffer *buffer, uint32_t value);
void buffer_append_decimal(struct buffer *buffer, uint64_t value);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF(2, 3);
void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments) PRINTF(2, 0);

/* Appends text that nobody vouches for, with all but printable ASCII written as \xNN. */
void buffer_append_printable(struct buffer *buffer, struct cursor text);

/* Room for `count` bytes at the end, or NULL; buffer_commit says how many of them were filled. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t count);
void buffer_commit(struct buffer *buffer, size_t count);

/* Drops `count` bytes from the front. */
void buffer_consume(struct buffer *buffer, size_t count);

/* Keeps the first `length` bytes, and forgets a failure. */
void buffer_truncate(struct buffer *buffer, size_t length);

/* The content as a C string, valid until the buffer next changes. */
const char *buffer_string(struct buffer *buffer);
