#include "base/cursor.h"

#include "base/macros.h"

static bool take_number(struct cursor *cursor, size_t width, uint32_t *value)
{
    struct cursor bytes;

    if (!cursor_take(cursor, width, &bytes))
        return false;
    *value = 0;
    for (size_t i = 0; i < width; i++)
        *value = *value << 8 | bytes.data[i];
    return true;
}

bool cursor_take_u16(struct cursor *cursor, uint16_t *value)
{
    uint32_t wide;

    if (!take_number(cursor, 2, &wide))
        return false;
    *value = (uint16_t)wide;
    return true;
}

bool cursor_take_u24(struct cursor *cursor, uint32_t *value)
{
    return take_number(cursor, 3, value);
}

bool cursor_take_u32(struct cursor *cursor, uint32_t *value)
{
    return take_number(cursor, 4, value);
}

static bool take_prefixed(struct cursor *cursor, size_t width, struct cursor *taken)
{
    struct cursor rest = *cursor;
    uint32_t length;

    if (!take_number(&rest, width, &length) || !cursor_take(&rest, length, taken))
        return false;
    *cursor = rest;
    return true;
}

bool cursor_take_u8_prefixed(struct cursor *cursor, struct cursor *taken)
{
    return take_prefixed(cursor, 1, taken);
}

bool cursor_take_u16_prefixed(struct cursor *cursor, struct cursor *taken)
{
    return take_prefixed(cursor, 2, taken);
}

static const uint8_t *find(struct cursor cursor, uint8_t byte)
{
    return cursor_at_end(&cursor) ? NULL : memchr(cursor.data, byte, cursor.length);
}

bool cursor_take_until(struct cursor *cursor, uint8_t delimiter, struct cursor *taken)
{
    const uint8_t *found = find(*cursor, delimiter);

    return found && cursor_take(cursor, (size_t)(found - cursor->data), taken) &&
           cursor_skip(cursor, 1);
}

bool cursor_take_field(struct cursor *cursor, uint8_t delimiter, struct cursor *taken)
{
    return !cursor_at_end(cursor) && (cursor_take_until(cursor, delimiter, taken) ||
                                      cursor_take(cursor, cursor->length, taken));
}

bool cursor_take_word(struct cursor *cursor, struct cursor *word)
{
    cursor_take_while(cursor, byte_is_blank);
    *word = cursor_take_while(cursor, byte_is_not_blank);
    return !cursor_at_end(word);
}

static bool skip_if(struct cursor *cursor, const char *text,
                    bool (*equals)(struct cursor, const char *))
{
    struct cursor rest = *cursor;

    if (!equals(cursor_take_up_to(&rest, strlen(text)), text))
        return false;
    *cursor = rest;
    return true;
}

bool cursor_skip_prefix(struct cursor *cursor, const char *text)
{
    return skip_if(cursor, text, cursor_equals);
}

bool cursor_skip_prefix_caseless(struct cursor *cursor, const char *text)
{
    return skip_if(cursor, text, cursor_equals_caseless);
}

bool cursor_skip_suffix(struct cursor *cursor, const char *text)
{
    struct cursor tail = *cursor;
    size_t length = strlen(text);

    if (length > tail.length || !cursor_skip(&tail, tail.length - length) ||
        !cursor_equals(tail, text))
        return false;
    cursor->length -= length;
    return true;
}

struct cursor cursor_trim(struct cursor cursor)
{
    cursor_take_while(&cursor, byte_is_blank);
    while (cursor.length > 0 && byte_is_blank(cursor.data[cursor.length - 1]))
        cursor.length--;
    return cursor;
}

bool cursor_equals_caseless(struct cursor cursor, const char *text)
{
    if (cursor.length != strlen(text))
        return false;
    for (size_t i = 0; i < cursor.length; i++)
        if (byte_to_lower(cursor.data[i]) != byte_to_lower((uint8_t)text[i]))
            return false;
    return true;
}

bool cursor_contains(struct cursor cursor, uint8_t byte)
{
    return find(cursor, byte) != NULL;
}

bool cursor_to_number(struct cursor cursor, unsigned base, uint64_t maximum, uint64_t *value)
{
    uint64_t number = 0;
    uint8_t byte;

    if (cursor_at_end(&cursor))
        return false;
    while (cursor_take_u8(&cursor, &byte)) {
        unsigned digit = byte_is_digit(byte) ? byte - '0' : byte_to_lower(byte) - 'a' + 10;

        if (!byte_is_hex(byte) || digit >= base || digit > maximum ||
            number > (maximum - digit) / base)
            return false;
        number = number * base + digit;
    }
    *value = number;
    return true;
}

bool cursor_to_string(struct cursor cursor, char *string, size_t size)
{
    if (cursor.length >= size || cursor_contains(cursor, '\0'))
        return false;
    if (cursor.length > 0)
        memcpy(string, cursor.data, cursor.length);
    string[cursor.length] = '\0';
    return true;
}

/* RFC 3629 §3. */
bool cursor_take_utf8(struct cursor *cursor, uint32_t *character)
{
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    struct cursor rest = *cursor;
    unsigned more;
    uint32_t value;
    uint8_t byte;

    if (!cursor_take_u8(&rest, &byte) || (byte & 0xc0) == 0x80 || byte >= 0xf8)
        return false;
    more = (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
    value = more ? byte & (0x3fU >> more) : byte;
    for (unsigned i = 0; i < more; i++) {
        if (!cursor_take_u8(&rest, &byte) || (byte & 0xc0) != 0x80)
            return false;
        value = value << 6 | (byte & 0x3fU);
    }
    if (value < least[more] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return false;
    *character = value;
    *cursor = rest;
    return true;
}

bool cursor_take_unescaped(struct cursor *cursor, uint8_t *byte)
{
    struct cursor rest = *cursor, digits;
    uint64_t value;

    if (!cursor_skip_prefix(&rest, "%") || !cursor_take(&rest, 2, &digits) ||
        !cursor_to_number(digits, 16, UINT8_MAX, &value))
        return cursor_take_u8(cursor, byte);
    *byte = (uint8_t)value;
    *cursor = rest;
    return true;
}
