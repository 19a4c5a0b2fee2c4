/* A record's values, in words. Unknown members get their own names, so none goes unmentioned. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"

/* "1.5 GiB". */
void describe_size(struct buffer *out, uint64_t bytes);

/* An array's elements are joined by spaces, and an object's members by semicolons. */
void describe_value(struct buffer *out, const char *key, const json_t *value);

/* "KEY VALUE", as in "memory 4 GiB" for "memory_bytes":4294967296. */
void describe_member(struct buffer *out, const char *key, const json_t *value);

/* Copies the words, with "..." in place of what does not fit. */
void describe_copy(char *to, size_t size, struct cursor words);
