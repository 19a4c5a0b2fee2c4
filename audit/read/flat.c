#include "audit/read/flat.h"

#include <endian.h>

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

enum {
    DIGITS_MAX = 18 /* so that a number fits jansson's signed ones */
};

static inline bool skip_byte(struct cursor *rest, uint8_t wanted)
{
    struct cursor after = *rest;
    uint8_t byte;

    if (!cursor_take_u8(&after, &byte) || byte != wanted)
        return false;
    *rest = after;
    return true;
}

static bool is_plain(uint8_t byte)
{
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

/*
 * The same for eight bytes at once: sets the top bit of each that is not plain. A carry or borrow
 * starts only at such a byte, so the lowest mark is true, whatever those above it are.
 */
static inline uint64_t mark_not_plain(uint64_t word)
{
    uint64_t below = word - EACH_BYTE(' '), above = word | (word + EACH_BYTE(0x7f - '~'));
    uint64_t quote = (word ^ EACH_BYTE('"')) - EACH_BYTE(1);
    uint64_t backslash = (word ^ EACH_BYTE('\\')) - EACH_BYTE(1);

    return (below | above | quote | backslash) & EACH_BYTE(0x80);
}

static inline size_t count_plain(struct cursor rest)
{
    struct cursor bytes;
    size_t count = 0;

    for (uint64_t word; cursor_take(&rest, sizeof(word), &bytes); count += sizeof(word)) {
        memcpy(&word, bytes.data, sizeof(word));
        word = mark_not_plain(le64toh(word));
        if (word)
            return count + (size_t)__builtin_ctzll(word) / 8;
    }
    return count + cursor_take_while(&rest, is_plain).length;
}

/* As a call, it would keep the cursor in memory, and it is most of the work. */
__attribute__((always_inline)) static inline bool take_string(struct cursor *rest,
                                                              struct cursor *text)
{
    return skip_byte(rest, '"') && cursor_take(rest, count_plain(*rest), text) &&
           skip_byte(rest, '"');
}

static bool take_number(struct cursor *rest, uint64_t *number)
{
    struct cursor digits = cursor_take_while(rest, byte_is_digit);
    uint8_t digit;

    if (cursor_at_end(&digits) || digits.length > DIGITS_MAX)
        return false;
    *number = 0;
    if (skip_byte(&digits, '0'))
        return cursor_at_end(&digits);
    while (cursor_take_u8(&digits, &digit))
        *number = *number * 10 + (digit - '0');
    return true;
}

/* After the opening bracket. */
static bool take_strings(struct cursor *rest, struct cursor *elements)
{
    struct cursor start = *rest, text;

    for (bool is_first = true; !skip_byte(rest, ']'); is_first = false)
        if (!(is_first || skip_byte(rest, ',')) || !take_string(rest, &text))
            return false;
    return cursor_take(&start, start.length - rest->length - 1, elements);
}

static bool take_value(struct cursor *rest, struct flat_member *member)
{
    struct cursor ahead = *rest, word;

    if (skip_byte(&ahead, '"')) {
        member->type = FLAT_STRING;
        return take_string(rest, &member->text);
    }
    if (skip_byte(rest, '[')) {
        member->type = FLAT_STRINGS;
        return take_strings(rest, &member->text);
    }
    word = cursor_take_while(rest, byte_is_letter);
    if (cursor_at_end(&word)) {
        member->type = FLAT_NUMBER;
        return take_number(rest, &member->number);
    }
    member->type = FLAT_BOOLEAN;
    member->number = cursor_equals(word, "true");
    return member->number || cursor_equals(word, "false");
}

/* The key's slot, or the free one for it. Keys that collide cost FLAT_MEMBERS_MAX steps at most. */
static inline size_t find_slot(const struct flat_object *object, struct cursor key)
{
    struct cursor rest = key;
    uint8_t first = 0, second = 0;
    size_t slot;

    cursor_take_u8(&rest, &first);
    cursor_take_u8(&rest, &second);
    slot = (key.length * 29 + (size_t)first * 11 + second) % FLAT_SLOTS;
    while (object->slots[slot] && !cursor_same(object->members[object->slots[slot] - 1].key, key))
        slot = (slot + 1) % FLAT_SLOTS;
    return slot;
}

bool flat_parse(struct cursor line, struct flat_object *object)
{
    object->count = 0;
    memset(object->slots, 0, sizeof(object->slots));
    if (!skip_byte(&line, '{'))
        return false;
    do {
        struct flat_member *member = &object->members[object->count];
        size_t slot;

        if (object->count == FLAT_MEMBERS_MAX || !take_string(&line, &member->key) ||
            cursor_at_end(&member->key) || !skip_byte(&line, ':') || !take_value(&line, member))
            return false;
        slot = find_slot(object, member->key);
        if (object->slots[slot])
            return false;
        object->slots[slot] = (uint8_t)++object->count;
    } while (skip_byte(&line, ','));
    return skip_byte(&line, '}') && cursor_at_end(&line);
}

const struct flat_member *flat_find(const struct flat_object *object, struct cursor key)
{
    uint8_t place = object->slots[find_slot(object, key)];

    return place ? &object->members[place - 1] : NULL;
}

bool flat_take_element(struct cursor *elements, struct cursor *text)
{
    skip_byte(elements, ',');
    return take_string(elements, text);
}
