/* An upstream server's response about a.example: the reply that we build from it says the same. */
#include "dns/response.h"
#include "tests/fuzz/support/fuzz.h"

static void check(struct cursor message, uint8_t type)
{
    const uint8_t query[] = {0, 0,   0,   0,   0,   1,   0,   0,   0, 0, 0,    0, 1, 'a',
                             7, 'e', 'x', 'a', 'm', 'p', 'l', 'e', 0, 0, type, 0, 1};
    AUTO_BUFFER struct buffer records = buffer_make(DNS_TCP_MAX), reply = records, reread = records;
    struct cursor section = cursor_make(query, sizeof(query));
    struct upstream_result result, again;
    struct dns_question question;
    size_t addresses;

    assert(dns_parse_question(section, &question) == DNS_PARSE_DONE && cursor_skip(&section, 12));
    if (dns_read_response(message, section, &result, &records) != DNS_RESPONSE_FINAL)
        return;
    addresses = type == DNS_TYPE_A || type == DNS_TYPE_AAAA ? result.count : 0;
    assert(addresses <= (result.status == LOOKUP_FOUND ? UPSTREAM_ADDRESSES_MAX : 0));
    for (size_t i = 0; i < addresses; i++) {
        struct cursor bytes = address_bytes(&result.addresses[i]);

        assert(memmem(message.data, message.length, bytes.data, bytes.length));
        /* An IPv4-mapped address is not given out as IPv6. */
        if (address_is_v4(&result.addresses[i]) != (type == DNS_TYPE_A))
            return;
    }
    dns_build_reply(&question,
                    &(struct dns_reply){.addresses = result.addresses,
                                        .address_count = addresses,
                                        .records = result.records},
                    DNS_TCP_MAX, &reply);
    assert(!reply.failed);
    assert(dns_read_response(buffer_view(&reply), section, &again, &reread) == DNS_RESPONSE_FINAL);
    assert(again.count == result.count && cursor_same(again.records, result.records));
}

void fuzz(struct cursor input)
{
    static const uint8_t types[] = {DNS_TYPE_A, DNS_TYPE_AAAA, DNS_TYPE_MX, DNS_TYPE_SRV,
                                    DNS_TYPE_TXT};

    for (size_t i = 0; i < ARRAY_SIZE(types); i++)
        check(input, types[i]);
}
