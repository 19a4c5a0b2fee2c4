/*
 * A view of bytes that someone else owns. Parsers read untrusted input only through these
 * functions, so that bounds are checked in one place. A "take" that fails leaves the cursor as it
 * was.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct cursor {
    const uint8_t *data;
    size_t length;
};

/* What a parser says of its input. Incomplete input may yet turn out to be either of the others. */
enum parse {
    PARSE_DONE,
    PARSE_MORE,
    PARSE_INVALID,
};

/* The two arguments for a "%.*s". */
#define CURSOR_PRINT(cursor) (int)(cursor).length, (const char *)(cursor).data

static inline struct cursor cursor_make(const void *data, size_t length)
{
    return (struct cursor){data, length};
}

static inline struct cursor cursor_from_string(const char *string)
{
    return cursor_make(string, strlen(string));
}

static inline bool cursor_at_end(const struct cursor *cursor)
{
    return cursor->length == 0;
}

static inline bool cursor_take(struct cursor *cursor, size_t count, struct cursor *taken)
{
    if (count > cursor->length)
        return false;
    *taken = cursor_make(cursor->data, count);
    if (count > 0)
        *cursor = cursor_make(cursor->data + count, cursor->length - count);
    return true;
}

static inline bool cursor_skip(struct cursor *cursor, size_t count)
{
    struct cursor skipped;

    return cursor_take(cursor, count, &skipped);
}

static inline bool cursor_take_u8(struct cursor *cursor, uint8_t *value)
{
    if (cursor_at_end(cursor))
        return false;
    *value = cursor->data[0];
    return cursor_skip(cursor, 1);
}

/* Takes `limit` bytes, or all that is left if that is less. */
static inline struct cursor cursor_take_up_to(struct cursor *cursor, size_t limit)
{
    struct cursor taken = {0};

    cursor_take(cursor, limit < cursor->length ? limit : cursor->length, &taken);
    return taken;
}

/* Numbers are big-endian; a prefix is the length of what follows it. */
bool cursor_take_u16(struct cursor *cursor, uint16_t *value);
bool cursor_take_u24(struct cursor *cursor, uint32_t *value);
bool cursor_take_u32(struct cursor *cursor, uint32_t *value);
bool cursor_take_u8_prefixed(struct cursor *cursor, struct cursor *taken);
bool cursor_take_u16_prefixed(struct cursor *cursor, struct cursor *taken);

/* Takes what comes before the first `delimiter` and drops that; false if there is none. */
bool cursor_take_until(struct cursor *cursor, uint8_t delimiter, struct cursor *taken);

/* The same, but the last field needs no delimiter; false only at the end. For lines and lists. */
bool cursor_take_field(struct cursor *cursor, uint8_t delimiter, struct cursor *taken);

/* Takes the next run of anything but blanks; false if only blanks are left. */
bool cursor_take_word(struct cursor *cursor, struct cursor *word);

/* Takes the longest prefix, perhaps empty, whose bytes all pass `test`. */
static inline struct cursor cursor_take_while(struct cursor *cursor, bool (*test)(uint8_t))
{
    size_t count = 0;

    while (count < cursor->length && test(cursor->data[count]))
        count++;
    return cursor_take_up_to(cursor, count);
}

/* Drop `text` from the start or the end, if it is there. "Caseless" is in ASCII only. */
bool cursor_skip_prefix(struct cursor *cursor, const char *text);
bool cursor_skip_prefix_caseless(struct cursor *cursor, const char *text);
bool cursor_skip_suffix(struct cursor *cursor, const char *text);

/* Without spaces, tabs, CRs and LFs at either end. */
struct cursor cursor_trim(struct cursor cursor);

static inline bool cursor_same(struct cursor a, struct cursor b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

static inline bool cursor_equals(struct cursor cursor, const char *text)
{
    return cursor_same(cursor, cursor_from_string(text));
}

bool cursor_equals_caseless(struct cursor cursor, const char *text);
bool cursor_contains(struct cursor cursor, uint8_t byte);

static inline bool cursor_all(struct cursor cursor, bool (*test)(uint8_t))
{
    cursor_take_while(&cursor, test);
    return cursor_at_end(&cursor);
}

/* The whole cursor as digits in a base up to 16, with no sign or blanks, and at most `maximum`. */
bool cursor_to_number(struct cursor cursor, unsigned base, uint64_t maximum, uint64_t *value);

/* Copies it as a C string; false if it does not fit or holds a NUL. */
bool cursor_to_string(struct cursor cursor, char *string, size_t size);

/* Takes a byte, or the one that "%XX" spells. A "%" that starts no escape stands for itself. */
bool cursor_take_unescaped(struct cursor *cursor, uint8_t *byte);

/* Takes one well-formed UTF-8 character: no overlong form, surrogate or value past U+10FFFF. */
bool cursor_take_utf8(struct cursor *cursor, uint32_t *character);

static inline bool byte_is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

static inline uint8_t byte_to_lower(uint8_t byte)
{
    return byte >= 'A' && byte <= 'Z' ? byte + ('a' - 'A') : byte;
}

static inline bool byte_is_letter(uint8_t byte)
{
    return byte_to_lower(byte) >= 'a' && byte_to_lower(byte) <= 'z';
}

static inline bool byte_is_hex(uint8_t byte)
{
    return byte_is_digit(byte) || (byte_to_lower(byte) >= 'a' && byte_to_lower(byte) <= 'f');
}

static inline bool byte_is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static inline bool byte_is_not_blank(uint8_t byte)
{
    return !byte_is_blank(byte);
}
