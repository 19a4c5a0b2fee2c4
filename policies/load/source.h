/* Gets the text of a policy or a list file, whatever kind of file it is and however encoded. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Counted from 1; columns count characters. */
struct position {
    unsigned line;
    unsigned column;
};

/* Opens `path` without waiting for a pipe's writer. Sets errno and returns -1 on failure. */
int source_open(const char *path);

/*
 * Reads to the end. Sets errno on failure: EFBIG past the buffer's limit, and ETIMEDOUT if a pipe
 * or a device has not ended after `patience` milliseconds.
 */
bool source_read(int fd, unsigned patience, struct buffer *content);

/*
 * Turns UTF-8 or UTF-16 into UTF-8 with no byte order mark and with LF line ends. Bytes that are
 * not UTF-8 are kept, for the parser to place. On failure, `text` holds what came before the fault.
 */
bool source_decode(struct cursor bytes, struct buffer *text, struct error *error);

/* The position of whatever follows `before`. */
struct position source_position(struct cursor before);
