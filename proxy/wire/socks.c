#include "proxy/wire/socks.h"

enum {
    ADDRESS_IPV4 = 1,
    ADDRESS_NAME = 3,
    ADDRESS_IPV6 = 4,
};

static enum parse take_exactly(struct cursor *input, uint8_t wanted)
{
    uint8_t byte;

    if (!cursor_take_u8(input, &byte))
        return PARSE_MORE;
    return byte == wanted ? PARSE_DONE : PARSE_INVALID;
}

static enum parse have(bool is_there)
{
    return is_there ? PARSE_DONE : PARSE_MORE;
}

enum parse socks_take_greeting(struct cursor *input, struct cursor *methods)
{
    return take_exactly(input, SOCKS_VERSION) ?: have(cursor_take_u8_prefixed(input, methods));
}

enum parse socks_take_login(struct cursor *input, struct cursor *user, struct cursor *password)
{
    return take_exactly(input, SOCKS_LOGIN_VERSION)
               ?: have(cursor_take_u8_prefixed(input, user) &&
                       cursor_take_u8_prefixed(input, password));
}

static enum parse take_host(struct cursor *input, struct host *host)
{
    struct address address;
    struct cursor bytes;
    uint8_t type;

    if (!cursor_take_u8(input, &type))
        return PARSE_MORE;
    if (type == ADDRESS_NAME)
        return have(cursor_take_u8_prefixed(input, &bytes))
                   ?: (host_parse(bytes, host) ? PARSE_DONE : PARSE_INVALID);
    if (type != ADDRESS_IPV4 && type != ADDRESS_IPV6)
        return PARSE_INVALID;
    if (!cursor_take(input, type == ADDRESS_IPV4 ? 4 : 16, &bytes))
        return PARSE_MORE;
    address_from_bytes(bytes, &address);
    *host = host_from_address(&address);
    return PARSE_DONE;
}

enum parse socks_take_request(struct cursor *input, struct socks_request *request)
{
    enum parse result = take_exactly(input, SOCKS_VERSION);

    result = result ?: have(cursor_take_u8(input, &request->command));
    result = result ?: take_exactly(input, 0);
    result = result ?: take_host(input, &request->host);
    result = result ?: have(cursor_take_u16(input, &request->port));
    if (result == PARSE_DONE && request->command == SOCKS_CONNECT && request->port == 0)
        return PARSE_INVALID;
    return result;
}
