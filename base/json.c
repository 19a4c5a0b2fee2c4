#include "base/json.h"

enum {
    REPLACEMENT_CHARACTER = 0xfffd
};

/* The last byte written tells whether a value came before this one. */
static void begin_value(struct buffer *out, const char *key)
{
    uint8_t last = buffer_length(out) > 0 ? out->storage[out->end - 1] : '\n';

    if (last != '{' && last != '[' && last != '\n')
        buffer_append_u8(out, ',');
    if (key) {
        buffer_append_u8(out, '"');
        buffer_append_string(out, key);
        buffer_append_string(out, "\":");
    }
}

void json_add_raw(struct buffer *out, const char *key, struct cursor value)
{
    begin_value(out, key);
    buffer_append_cursor(out, value);
}

void json_add_members(struct buffer *out, struct cursor members)
{
    if (!cursor_at_end(&members))
        json_add_raw(out, NULL, members);
}

void json_open_object(struct buffer *out, const char *key)
{
    json_add_raw(out, key, cursor_from_string("{"));
}

void json_close_object(struct buffer *out)
{
    buffer_append_u8(out, '}');
}

void json_open_array(struct buffer *out, const char *key)
{
    json_add_raw(out, key, cursor_from_string("["));
}

void json_close_array(struct buffer *out)
{
    buffer_append_u8(out, ']');
}

static bool is_plain(uint8_t byte)
{
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

/* Terminals act on C1 controls, and some readers break lines at U+2028 and U+2029. */
static bool needs_escape(uint32_t character)
{
    return character < 0xa0 || character == 0x2028 || character == 0x2029 || character == 0xfeff ||
           character >> 1 == 0xfffe >> 1;
}

static void append_character(struct buffer *out, struct cursor *text)
{
    struct cursor before = *text;
    uint32_t character;

    if (!cursor_take_utf8(text, &character)) {
        cursor_skip(text, 1);
        buffer_printf(out, "\\u%04x", REPLACEMENT_CHARACTER);
    } else if (character == '"' || character == '\\') {
        buffer_printf(out, "\\%c", (int)character);
    } else if (needs_escape(character)) {
        buffer_printf(out, "\\u%04x", character);
    } else {
        buffer_append(out, before.data, before.length - text->length);
    }
}

void json_add_text(struct buffer *out, const char *key, struct cursor value)
{
    begin_value(out, key);
    buffer_append_u8(out, '"');
    for (;;) {
        buffer_append_cursor(out, cursor_take_while(&value, is_plain));
        if (cursor_at_end(&value))
            break;
        append_character(out, &value);
    }
    buffer_append_u8(out, '"');
}

void json_add_string(struct buffer *out, const char *key, const char *value)
{
    json_add_text(out, key, cursor_from_string(value));
}

void json_add_strings(struct buffer *out, const char *key, const struct strings *values)
{
    json_open_array(out, key);
    for (size_t i = 0; i < values->count; i++)
        json_add_string(out, NULL, values->items[i]);
    json_close_array(out);
}

void json_add_number(struct buffer *out, const char *key, uint64_t value)
{
    begin_value(out, key);
    buffer_append_decimal(out, value);
}

void json_add_bool(struct buffer *out, const char *key, bool value)
{
    json_add_raw(out, key, cursor_from_string(value ? "true" : "false"));
}
