/* The address that a workload wants opened on the host. */
#include "fwctl/supervisor/browser_address.h"
#include "tests/fuzz/support/fuzz.h"

void fuzz(struct cursor input)
{
    struct browser_address address;
    struct cursor rest = input;
    struct error error;
    uint8_t byte;

    if (!browser_address_parse(input, &address, &error))
        return;
    while (cursor_take_u8(&rest, &byte))
        assert(byte > ' ' && byte <= '~' && !strchr("\"$'<>\\^`{|}", byte));

    /* A browser's authority ends at "/", "?" or "#". Nothing but the host and port is in it. */
    rest = input;
    assert(cursor_skip_prefix(&rest, "https://"));
    assert(cursor_skip_prefix_caseless(&rest, address.host.text));
    if (cursor_skip_prefix(&rest, ":")) {
        uint64_t port;

        assert(cursor_to_number(cursor_take_while(&rest, byte_is_digit), 10, UINT16_MAX, &port));
        assert(port == address.port);
    } else {
        assert(address.port == BROWSER_USUAL_PORT);
    }
    assert(!cursor_take_u8(&rest, &byte) || byte == '/' || byte == '?' || byte == '#');
    assert(!cursor_contains(address.path, '?') && !cursor_contains(address.path, '#'));
    assert(address.redirect_port == 0 || holds(input, "redirect_uri="));
}
