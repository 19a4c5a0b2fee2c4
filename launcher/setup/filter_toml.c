/*
 * TOML 1.0. A string that has an escape or several lines is left out. So is all that follows a
 * mistake, since nothing there can be told from the inside of a string.
 */
#include <stdio.h>

#include "launcher/setup/filter.h"

enum {
    DEPTH_MAX = 8
};

struct toml {
    struct filter *filter;
    struct cursor rest;
    struct buffer name; /* of the value in hand, with a dot before it */
    bool failed;
};

static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\t';
}

static bool is_bare(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '_' || byte == '-';
}

static bool is_in_number(uint8_t byte)
{
    return is_bare(byte) || byte == '+' || byte == '.' || byte == ':';
}

static void skip_blanks(struct cursor *text)
{
    struct cursor comment;

    do
        cursor_take_while(text, byte_is_blank);
    while (cursor_skip_prefix(text, "#") && cursor_take_field(text, '\n', &comment));
}

/* Takes a string or a bare word, and gives its quote: "" for none, NULL if it is to be left out. */
static const char *take_scalar(struct toml *toml, bool (*is_plain)(uint8_t), struct cursor *value)
{
    static const char *const quotes[] = {"\"\"\"", "'''", "\"", "'"};

    for (size_t i = 0; i < ARRAY_SIZE(quotes); i++) {
        bool is_long = quotes[i][1], is_understood = !is_long;
        uint8_t byte;

        if (!cursor_skip_prefix(&toml->rest, quotes[i]))
            continue;
        *value = toml->rest;
        while (!toml->failed && !cursor_skip_prefix(&toml->rest, quotes[i])) {
            toml->failed = !cursor_take_u8(&toml->rest, &byte) || (byte == '\n' && !is_long);
            if (!toml->failed && byte == '\\' && quotes[i][0] == '"') {
                is_understood = false;
                cursor_skip(&toml->rest, 1);
            }
        }
        while (is_long && cursor_skip_prefix(&toml->rest, quotes[i] + 2))
            continue;
        if (toml->failed || !is_understood)
            return NULL;
        value->length -= toml->rest.length + 1;
        return quotes[i];
    }
    *value = cursor_take_while(&toml->rest, is_plain);
    toml->failed |= value->length == 0;
    return toml->failed ? NULL : "";
}

/* Adds a dotted key to the name, and returns it as it is written. */
static struct cursor take_key(struct toml *toml)
{
    struct cursor whole = toml->rest, part;

    do {
        cursor_take_while(&toml->rest, is_space);
        if (take_scalar(toml, is_bare, &part) && !cursor_contains(part, '\0'))
            buffer_printf(&toml->name, ".%.*s", CURSOR_PRINT(part));
        else
            toml->failed = true;
        cursor_take_while(&toml->rest, is_space);
    } while (!toml->failed && cursor_skip_prefix(&toml->rest, "."));
    toml->failed |= toml->name.failed;
    return cursor_trim(cursor_take_up_to(&whole, whole.length - toml->rest.length));
}

static bool copy_value(struct toml *toml, unsigned depth);

/* These say whether anything was carried. If not, the caller takes back what they wrote. */
static bool copy_pair(struct toml *toml, unsigned depth)
{
    size_t outer = buffer_length(&toml->name);
    struct cursor key = take_key(toml);
    bool is_carried;

    toml->failed |= !cursor_skip_prefix(&toml->rest, "=");
    cursor_take_while(&toml->rest, is_space);
    buffer_printf(&toml->filter->text, "%.*s = ", CURSOR_PRINT(key));
    is_carried = !toml->failed && copy_value(toml, depth);
    buffer_truncate(&toml->name, outer);
    return is_carried;
}

static void take_back(struct buffer *text, size_t length)
{
    if (!text->failed)
        buffer_truncate(text, length);
}

static bool copy_members(struct toml *toml, bool (*copy)(struct toml *, unsigned),
                         const char *brackets, unsigned depth)
{
    struct buffer *text = &toml->filter->text;
    bool is_carried = false, may_go_on = true;

    buffer_printf(text, "%c", brackets[0]);
    for (skip_blanks(&toml->rest); !cursor_skip_prefix(&toml->rest, brackets + 1);) {
        size_t before = buffer_length(text);

        toml->failed |= !may_go_on || depth == DEPTH_MAX;
        if (toml->failed)
            return false;
        buffer_append_string(text, is_carried ? ", " : "");
        if (copy(toml, depth + 1))
            is_carried = true;
        else
            take_back(text, before);
        skip_blanks(&toml->rest);
        may_go_on = cursor_skip_prefix(&toml->rest, ",");
        skip_blanks(&toml->rest);
    }
    buffer_append_string(text, brackets + 1);
    return is_carried && !toml->failed;
}

static bool copy_value(struct toml *toml, unsigned depth)
{
    struct setting setting;
    struct cursor value;
    const char *quote;

    if (cursor_skip_prefix(&toml->rest, "["))
        return copy_members(toml, copy_value, "[]", depth);
    if (cursor_skip_prefix(&toml->rest, "{")) {
        toml->filter->tables++;
        return copy_members(toml, copy_pair, "{}", depth);
    }
    quote = take_scalar(toml, is_in_number, &value);
    toml->filter->unread += !quote && !toml->failed;
    if (!quote || !filter_ask(toml->filter, buffer_string(&toml->name) + 1, value, &setting))
        return false;
    buffer_printf(&toml->filter->text, "%s%s%s", quote, setting.value, quote);
    return true;
}

static struct cursor take_header(struct toml *toml)
{
    struct cursor whole = toml->rest;
    const char *end = cursor_skip_prefix(&toml->rest, "[[") ? "]]" : "]";

    cursor_skip(&toml->rest, end[1] ? 0 : 1);
    buffer_truncate(&toml->name, 0);
    take_key(toml);
    toml->failed |= !cursor_skip_prefix(&toml->rest, end);
    return cursor_take_up_to(&whole, whole.length - toml->rest.length);
}

void filter_toml(struct filter *filter, struct cursor text)
{
    struct toml toml = {filter, text, buffer_make(PATH_MAX), false};
    struct cursor header = {0}; /* written with the first setting that is carried */

    cursor_skip_prefix(&toml.rest, "\xef\xbb\xbf");
    for (skip_blanks(&toml.rest); !toml.failed && toml.rest.length > 0; skip_blanks(&toml.rest)) {
        size_t before = buffer_length(&filter->text);

        if (toml.rest.data[0] == '[') {
            header = take_header(&toml);
            filter->tables++;
            continue;
        }
        if (header.length > 0)
            buffer_printf(&filter->text, "%.*s\n", CURSOR_PRINT(header));
        if (copy_pair(&toml, 0)) {
            buffer_append_u8(&filter->text, '\n');
            header.length = 0;
        } else {
            take_back(&filter->text, before);
        }
    }
    filter->unread += toml.failed;
    buffer_free(&toml.name);
}
