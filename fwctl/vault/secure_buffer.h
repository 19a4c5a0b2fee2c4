/*
 * Keyring items (see proxy/auth/keyring.h) in memory that no child inherits and no core file holds.
 * Values come straight from a descriptor or the environment, and leave no copy on the way.
 */
#pragma once

#include "proxy/auth/keyring.h"

enum {
    SECURE_BUFFER_SIZE = 1 << 20,
    SECURE_BUFFER_HEAD_SIZE = 7, /* of an item, without its name */
};

struct secure_buffer {
    uint8_t *bytes;
    size_t length;
};

/* Makes `count` buffers in one mapping, which the first one's `bytes` must go on pointing to. */
bool secure_buffers_map(struct secure_buffer *buffers, size_t count, struct error *error);
void secure_buffers_unmap(struct secure_buffer *buffers, size_t count);

/* Whether children inherit them after all. */
bool secure_buffers_keep_on_fork(struct secure_buffer *buffers, size_t count, bool inherits);

static inline struct cursor secure_buffer_view(const struct secure_buffer *secure)
{
    return cursor_make(secure->bytes, secure->length);
}

/* These set errno on failure; EFBIG means that the buffer is full. */
bool secure_buffer_append(struct secure_buffer *secure, struct cursor bytes);
bool secure_buffer_add(struct secure_buffer *secure, enum key_kind kind, const char *name,
                       struct cursor value);

/* All that is left to read in `fd`, less a last line's ending if `trims`. */
bool secure_buffer_read(struct secure_buffer *secure, enum key_kind kind, const char *name, int fd,
                        bool trims);

void secure_buffer_clear(struct secure_buffer *secure);

/* What comes before a value of `length` bytes. */
void secure_buffer_format_head(struct buffer *head, enum key_kind kind, const char *name,
                               size_t length);
