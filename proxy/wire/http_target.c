/* The parts of a request's target. */
#include "proxy/wire/http_head.h"

static bool is_path_byte(uint8_t byte)
{
    return byte != '?' && byte != '#';
}

struct cursor http_request_bare_path(const struct http_request *request)
{
    struct cursor path = request->path, bare = cursor_take_while(&path, is_path_byte);

    return cursor_at_end(&bare) && request->form == FORM_ABSOLUTE ? cursor_from_string("/") : bare;
}

struct cursor http_request_query(const struct http_request *request)
{
    struct cursor rest = request->path;

    cursor_take_while(&rest, is_path_byte);
    return rest;
}

static bool is_parameter_byte(uint8_t byte)
{
    return byte != '&' && byte != ';' && byte != '?';
}

/* Decodes as much of a name as fits. What follows a bracket only makes its value a list. */
static struct cursor decode_name(struct cursor text, uint8_t *name, size_t size)
{
    size_t length = 0;
    uint8_t byte;

    while (length < size && cursor_take_unescaped(&text, &byte) && byte != '[')
        name[length++] = byte;
    return cursor_make(name, length);
}

bool http_request_has_parameter(const struct http_request *request, const char *name)
{
    struct cursor query = request->path, key;
    uint8_t decoded[64];

    cursor_take_while(&query, is_parameter_byte);

    while (cursor_skip(&query, 1)) {
        struct cursor value = cursor_take_while(&query, is_parameter_byte);

        if (cursor_take_until(&value, '=', &key) && !cursor_at_end(&value) &&
            http_name_is(decode_name(key, decoded, sizeof(decoded)), name))
            return true;
    }
    return false;
}
