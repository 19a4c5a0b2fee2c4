/* A record's values, in words. Unknown members get their own names, so none goes unmentioned. */
#pragma once

#include "audit/read/reader.h"
#include "base/buffer.h"

/* "1.5 GiB". */
void describe_size(struct buffer *out, uint64_t bytes);

/*
 * As one word of a shell's command line. Bytes past ASCII are left for the caller to escape: they,
 * and backslashes, stand only in $'...', so no escape can be taken for the word's own text.
 */
void describe_word(struct buffer *out, struct cursor word);

/* A record's host or address, and its port. */
void describe_destination(struct buffer *out, const struct record *record);

/* "3000 at localhost:41873, ...", from `published` and `host_ports`. */
void describe_published(struct buffer *out, const json_t *object);

/*
 * An array's elements are joined by spaces, and an object's members by semicolons. The words of a
 * `command`, a `program` and a `cwd` are quoted.
 */
void describe_value(struct buffer *out, const char *key, const json_t *value);

/* "KEY VALUE", as in "memory 4 GiB" for "memory_bytes":4294967296. */
void describe_member(struct buffer *out, const char *key, const json_t *value);

/* Copies the words, with "..." in place of what does not fit. */
void describe_copy(char *to, size_t size, struct cursor words);
