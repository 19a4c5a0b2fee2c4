#include "dns/response.h"

#define CARES_NO_DEPRECATED /* their successors came with 1.22 */
#include <ares.h>

#include "dns/wire.h"

enum {
    FLAG_RESPONSE = 0x8000,
    FLAG_TRUNCATED = 0x0200,
    CODE_MASK = 0x000f,
};

/* RFC 5452 §9.1. */
static bool repeats_question(struct cursor body, struct cursor question)
{
    uint8_t ours, theirs;

    while (cursor_take_u8(&question, &ours))
        if (!cursor_take_u8(&body, &theirs) || byte_to_lower(theirs) != byte_to_lower(ours))
            return false;
    return true;
}

/* c-ares follows the aliases, and cuts each record's TTL to theirs. */
static bool read_addresses(struct cursor message, int family, struct upstream_result *result)
{
    struct ares_addrttl v4[UPSTREAM_ADDRESSES_MAX];
    struct ares_addr6ttl v6[UPSTREAM_ADDRESSES_MAX];
    int count = UPSTREAM_ADDRESSES_MAX, length = (int)message.length;
    bool is_v4 = family == AF_INET;
    int status = is_v4 ? ares_parse_a_reply(message.data, length, NULL, v4, &count)
                       : ares_parse_aaaa_reply(message.data, length, NULL, v6, &count);

    for (int i = 0; status == ARES_SUCCESS && i < count; i++) {
        struct cursor bytes = is_v4 ? cursor_make(&v4[i].ipaddr, sizeof(v4[i].ipaddr))
                                    : cursor_make(&v6[i].ip6addr, sizeof(v6[i].ip6addr));
        int ttl = is_v4 ? v4[i].ttl : v6[i].ttl;

        if (address_from_bytes(bytes, &result->addresses[result->count]))
            result->count++;
        result->ttl = MIN(result->ttl, (uint32_t)MAX(ttl, 0));
    }
    return status == ARES_SUCCESS || status == ARES_ENODATA;
}

enum dns_response dns_read_response(struct cursor message, struct cursor question, int family,
                                    struct upstream_result *result)
{
    struct cursor body = message;
    uint16_t flags, questions;
    int code;

    if (!cursor_skip(&body, sizeof(uint16_t)) || !cursor_take_u16(&body, &flags) ||
        !cursor_take_u16(&body, &questions) || !cursor_skip(&body, 3 * sizeof(uint16_t)) ||
        !(flags & FLAG_RESPONSE))
        return DNS_RESPONSE_UNRELATED;
    code = flags & CODE_MASK;
    /* A server that gives no answer need not repeat the question. */
    if (questions == 1 ? !repeats_question(body, question)
                       : code == DNS_NOERROR || code == DNS_NXDOMAIN)
        return DNS_RESPONSE_UNRELATED;
    if (flags & FLAG_TRUNCATED)
        return DNS_RESPONSE_TRUNCATED;
    if (code == DNS_FORMERR || code == DNS_NOTIMP)
        return DNS_RESPONSE_NOT_UNDERSTOOD;
    *result = (struct upstream_result){
        .status = code == DNS_NXDOMAIN ? LOOKUP_NO_NAME : LOOKUP_FOUND, .ttl = UINT32_MAX};
    return code == DNS_NXDOMAIN || (code == DNS_NOERROR && read_addresses(message, family, result))
               ? DNS_RESPONSE_FINAL
               : DNS_RESPONSE_FAILED;
}
