/* Making, damaging and comparing test input. */
#pragma once

#include "base/buffer.h"
#include "tests/unit/support/unit.h"

/* A string literal that may hold NULs, as a cursor's initializer and as a cursor. */
/* clang-format off */
#define LITERAL(text) {(const uint8_t *)(text), sizeof(text) - 1}
/* clang-format on */
#define BYTES(text) ((struct cursor)LITERAL(text))

/* Declares an empty buffer that is large enough for any test. */
#define SCRATCH(name) AUTO_BUFFER struct buffer name = buffer_make(64 << 20)

#define assert_bytes(actual, expected) assert_true(bytes_match(actual, expected))
#define assert_text(actual, expected)  assert_bytes(actual, cursor_from_string(expected))

/* Prints both if they differ. */
bool bytes_match(struct cursor actual, struct cursor expected);

/* A copy with no slack after it, so that AddressSanitizer sees a read of one byte too many. */
void *bytes_copy(struct cursor bytes);

void bytes_repeat(struct buffer *out, uint8_t byte, size_t count);
void bytes_random(struct buffer *out, struct random *random, size_t count);

/* Appends a valid host name in mixed case. */
void bytes_random_name(struct buffer *out, struct random *random);

/* Changes a few bytes, and keeps the length, so that outer length fields mostly stay right. */
void bytes_damage(struct buffer *bytes, struct random *random);

/* The same, or cuts out, inserts or repeats a few bytes. */
void bytes_mutate(struct buffer *bytes, struct random *random);

#define RANDOM_ITEM(random, array) ((array)[random_below(random, ARRAY_SIZE(array))])
