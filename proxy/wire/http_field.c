#include "proxy/wire/http_field.h"

#include "proxy/wire/http_body.h"

/* RFC 9110 §5.6.2. */
static bool is_token_byte(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) ||
           (byte != '\0' && strchr("!#$%&'*+-.^_`|~", byte));
}

bool http_take_line(struct cursor *head, struct cursor *line)
{
    return cursor_take_until(head, '\n', line) && cursor_skip_suffix(line, "\r");
}

/* No space before the colon, and no folded lines: both have been used to hide a field. */
bool http_split_field(struct cursor line, struct cursor *name, struct cursor *value)
{
    *name = cursor_take_while(&line, is_token_byte);
    if (cursor_at_end(name) || !cursor_skip_prefix(&line, ":") ||
        !cursor_all(line, http_is_value_byte))
        return false;
    *value = cursor_trim(line);
    return true;
}

bool http_take_field(struct cursor *fields, struct cursor *name, struct cursor *value)
{
    struct cursor line;

    return http_take_line(fields, &line) && http_split_field(line, name, value);
}

void http_append_field(struct buffer *head, struct cursor name, struct cursor value)
{
    buffer_append_cursor(head, name);
    buffer_append_string(head, ": ");
    buffer_append_cursor(head, value);
    buffer_append_string(head, "\r\n");
}

static uint8_t fold_name_byte(uint8_t byte)
{
    return byte == '_' || byte == '.' ? '-' : byte_to_lower(byte);
}

bool http_name_is(struct cursor name, const char *wanted)
{
    uint8_t byte;

    for (; cursor_take_u8(&name, &byte); wanted++)
        if (*wanted == '\0' || fold_name_byte(byte) != fold_name_byte((uint8_t)*wanted))
            return false;
    return *wanted == '\0';
}

bool http_take_list_item(struct cursor *list, struct cursor *item)
{
    while (cursor_take_field(list, ',', item)) {
        *item = cursor_trim(*item);
        if (!cursor_at_end(item))
            return true;
    }
    return false;
}

bool http_list_has(struct cursor list, const char *wanted)
{
    struct cursor item;

    while (http_take_list_item(&list, &item))
        if (cursor_equals_caseless(item, wanted))
            return true;
    return false;
}

bool http_take_version(struct cursor *line, unsigned *minor)
{
    *minor = cursor_skip_prefix(line, "HTTP/1.1");
    return *minor == 1 || cursor_skip_prefix(line, "HTTP/1.0");
}
