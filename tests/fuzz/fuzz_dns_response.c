/* An upstream server's response to a query for a.example, of either family. */
#include "dns/response.h"
#include "tests/fuzz/support/fuzz.h"

static void check(struct cursor message, int family, uint8_t type)
{
    const uint8_t question[] = {1, 'a', 7, 'e', 'x', 'a', 'm', 'p', 'l', 'e', 0, 0, type, 0, 1};
    struct upstream_result result;

    if (dns_read_response(message, cursor_make(question, sizeof(question)), family, &result) !=
        DNS_RESPONSE_FINAL)
        return;
    assert(result.count <= (result.status == LOOKUP_FOUND ? UPSTREAM_ADDRESSES_MAX : 0));
    for (size_t i = 0; i < result.count; i++) {
        struct cursor bytes = address_bytes(&result.addresses[i]);

        assert(memmem(message.data, message.length, bytes.data, bytes.length));
    }
}

void fuzz(struct cursor input)
{
    check(input, AF_INET, 1);
    check(input, AF_INET6, 28);
}
