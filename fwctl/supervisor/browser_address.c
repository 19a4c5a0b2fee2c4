#include "fwctl/supervisor/browser_address.h"

enum {
    REDIRECT_HEAD_MAX = 64 /* more than a scheme, a loopback host and a port */
};

/* Without $ and ', since an opener may be a shell script that is careless with its argument. */
static bool is_plain(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) ||
           cursor_contains(cursor_from_string("-._~:/?#[]@!&()*+,;="), byte);
}

static bool is_before_fragment(uint8_t byte)
{
    return byte != '#';
}

static bool is_in_path(uint8_t byte)
{
    return byte != '?' && is_before_fragment(byte);
}

static bool is_in_authority(uint8_t byte)
{
    return byte != '/' && is_in_path(byte);
}

static bool check_bytes(struct cursor text, struct error *error)
{
    struct cursor digits;
    uint8_t byte;

    while (cursor_take_u8(&text, &byte)) {
        if (is_plain(byte) ||
            (byte == '%' && cursor_take(&text, 2, &digits) && cursor_all(digits, byte_is_hex)))
            continue;
        if (byte >= ' ' && byte <= '~')
            return error_set(error, "the address has a bare \"%c\"; write it as %%%02X", byte,
                             byte);
        return error_set(error, "the address has the byte 0x%02x; write it as %%%02X", byte, byte);
    }
    return true;
}

static bool read_port(struct cursor digits, uint16_t *port)
{
    uint64_t number;

    if (!cursor_to_number(digits, 10, UINT16_MAX, &number) || number == 0)
        return false;
    *port = (uint16_t)number;
    return true;
}

static bool read_authority(struct cursor authority, struct browser_address *address,
                           struct error *error)
{
    struct cursor name = authority;

    if (cursor_contains(authority, '@'))
        return error_set(error, "the address has a login before its host; leave that out");
    if (cursor_take_until(&authority, ':', &name) && !read_port(authority, &address->port))
        return error_set(error, "the address needs a host's name, and a port from 1 to 65535 if "
                                "it has one");
    /* To a browser, a name with a dot at its end is another site. */
    return (!cursor_skip_suffix(&name, ".") && hostname_parse(name, &address->host)) ||
           error_set(error, "the address needs a host's name in plain ASCII, such as example.com");
}

/* RFC 8252 §7.3. One that leads elsewhere, or has no port, needs none published. */
static bool read_redirect(struct cursor value, uint16_t *port, struct error *error)
{
    uint8_t head[REDIRECT_HEAD_MAX];
    struct cursor text, authority;
    size_t length = 0;

    while (length < sizeof(head) && cursor_take_unescaped(&value, &head[length]))
        length++;
    text = cursor_make(head, length);
    if (!cursor_skip_prefix_caseless(&text, "http://") &&
        !cursor_skip_prefix_caseless(&text, "https://"))
        return true;
    authority = cursor_take_while(&text, is_in_authority);
    if (!cursor_skip_prefix_caseless(&authority, "localhost:") &&
        !cursor_skip_prefix(&authority, "127.0.0.1:") && !cursor_skip_prefix(&authority, "[::1]:"))
        return true;
    return (authority.length <= strlen("65535") && read_port(authority, port)) ||
           error_set(error, "the address's redirect_uri needs a port from 1 to 65535");
}

/* One redirect_uri only: with two, we and the provider might pick differently. */
static bool read_query(struct cursor query, uint16_t *port, struct error *error)
{
    bool has_redirect = false;
    struct cursor parameter;

    while (cursor_take_field(&query, '&', &parameter)) {
        if (!cursor_skip_prefix(&parameter, "redirect_uri="))
            continue;
        if (has_redirect)
            return error_set(error, "the address has redirect_uri twice; give it once");
        has_redirect = true;
        if (!read_redirect(parameter, port, error))
            return false;
    }
    return true;
}

bool browser_address_parse(struct cursor text, struct browser_address *address, struct error *error)
{
    *address = (struct browser_address){.port = BROWSER_USUAL_PORT};
    if (!cursor_skip_prefix(&text, "https://"))
        return error_set(error, "only an address that starts with https:// is opened on the host");
    if (!check_bytes(text, error) ||
        !read_authority(cursor_take_while(&text, is_in_authority), address, error))
        return false;
    address->path = cursor_take_while(&text, is_in_path);
    return !cursor_skip_prefix(&text, "?") ||
           read_query(cursor_take_while(&text, is_before_fragment), &address->redirect_port, error);
}
