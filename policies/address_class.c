#include "policies/address_class.h"

#include "base/macros.h"

/* clang-format off */
#define V4(a, b, c, d, length) {ADDRESS_V4(a, b, c, d), ADDRESS_V4_PREFIX_LENGTH + (length)}
#define V6(length, ...)        {{{__VA_ARGS__}}, length}
/* clang-format on */

/*
 * IANA's special-purpose address registries (RFC 6890), less the documentation ranges, and with
 * multicast and metadata services. The longest match counts.
 */
static const struct range {
    struct prefix prefix;
    enum address_class class;
} ranges[] = {
    {V4(0, 0, 0, 0, 8), ADDRESS_UNUSABLE},          /* RFC 1122: only ever a source */
    {V4(10, 0, 0, 0, 8), ADDRESS_PRIVATE},          /* RFC 1918 */
    {V4(100, 64, 0, 0, 10), ADDRESS_PRIVATE},       /* RFC 6598: carrier-grade NAT */
    {V4(100, 100, 100, 200, 32), ADDRESS_GUARDED},  /* Alibaba Cloud */
    {V4(127, 0, 0, 0, 8), ADDRESS_LOOPBACK},        /* RFC 1122 */
    {V4(168, 63, 129, 16, 32), ADDRESS_GUARDED},    /* Azure */
    {V4(169, 254, 0, 0, 16), ADDRESS_GUARDED},      /* RFC 3927: link-local */
    {V4(172, 16, 0, 0, 12), ADDRESS_PRIVATE},       /* RFC 1918 */
    {V4(192, 0, 0, 0, 24), ADDRESS_PRIVATE},        /* RFC 6890: protocol assignments */
    {V4(192, 0, 0, 9, 32), ADDRESS_PUBLIC},         /* RFC 7723: PCP anycast */
    {V4(192, 0, 0, 10, 32), ADDRESS_PUBLIC},        /* RFC 8155: TURN anycast */
    {V4(192, 0, 0, 192, 32), ADDRESS_GUARDED},      /* Oracle Cloud */
    {V4(192, 88, 99, 0, 24), ADDRESS_PRIVATE},      /* RFC 7526: withdrawn 6to4 relays */
    {V4(192, 168, 0, 0, 16), ADDRESS_PRIVATE},      /* RFC 1918 */
    {V4(198, 18, 0, 0, 15), ADDRESS_PRIVATE},       /* RFC 2544: benchmarks */
    {V4(224, 0, 0, 0, 4), ADDRESS_UNUSABLE},        /* RFC 5771: multicast */
    {V4(240, 0, 0, 0, 4), ADDRESS_PRIVATE},         /* RFC 1112: reserved */
    {V4(255, 255, 255, 255, 32), ADDRESS_UNUSABLE}, /* RFC 919: broadcast */

    /* Only 2000::/3 is given out as global unicast. The rest holds fc00::/7, 100::/64 and more. */
    {V6(0, 0), ADDRESS_PRIVATE},
    {V6(3, 0x20), ADDRESS_PUBLIC},
    {V6(128, 0), ADDRESS_UNUSABLE},                            /* RFC 4291: unspecified */
    {V6(128, [15] = 1), ADDRESS_LOOPBACK},                     /* RFC 4291 */
    {V6(23, 0x20, 0x01), ADDRESS_PRIVATE},                     /* RFC 2928; holds Teredo */
    {V6(128, 0x20, 0x01, 0, 0x01, [15] = 1), ADDRESS_PUBLIC},  /* RFC 7723: PCP anycast */
    {V6(128, 0x20, 0x01, 0, 0x01, [15] = 2), ADDRESS_PUBLIC},  /* RFC 8155: TURN anycast */
    {V6(128, 0x20, 0x01, 0, 0x01, [15] = 3), ADDRESS_PUBLIC},  /* RFC 9665: DNS-SD anycast */
    {V6(32, 0x20, 0x01, 0, 0x03), ADDRESS_PUBLIC},             /* RFC 7450: AMT */
    {V6(48, 0x20, 0x01, 0, 0x04, 0x01, 0x12), ADDRESS_PUBLIC}, /* RFC 7535: AS112 */
    {V6(28, 0x20, 0x01, 0, 0x20), ADDRESS_PUBLIC},             /* RFC 7343: ORCHIDv2 */
    {V6(28, 0x20, 0x01, 0, 0x30), ADDRESS_PUBLIC},             /* RFC 9374: drone tags */
    {V6(10, 0xfe, 0x80), ADDRESS_GUARDED},                     /* RFC 4291: link-local */
    {V6(8, 0xff), ADDRESS_UNUSABLE},                           /* RFC 4291: multicast */

    {V6(128, 0xfd, 0x00, 0x0e, 0xc2, [14] = 0x00, 0x23), ADDRESS_GUARDED}, /* AWS, for pods */
    {V6(128, 0xfd, 0x00, 0x0e, 0xc2, [14] = 0x02, 0x54), ADDRESS_GUARDED}, /* AWS */
    {V6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), ADDRESS_GUARDED}, /* Google Cloud */

    {V6(128, 0xfd, 0x00, 0x00, 0xc1, [12] = 0xa9, 0xfe, 0xa9, 0xfe), ADDRESS_GUARDED}, /* Oracle */
    {V6(128, 0xfd, 0x00, 0xa9, 0xfe, 0xa9, 0xfe, [15] = 1), ADDRESS_GUARDED},          /* Akamai */
    {V6(128, 0xfd, 0x00, 0x00, 0x42, [15] = 0x42), ADDRESS_GUARDED}, /* Scaleway */
};

bool address_embedded(const struct address *address, struct address *embedded)
{
    static const struct prefix carriers[] = {
        V6(96, 0x00, 0x64, 0xff, 0x9b), /* RFC 6052: NAT64 */
        V6(16, 0x20, 0x02),             /* RFC 3056: 6to4 */
    };

    for (size_t i = 0; i < ARRAY_SIZE(carriers); i++)
        if (prefix_contains(&carriers[i], address))
            return address_from_bytes(cursor_make(&address->bytes[carriers[i].length / 8], 4),
                                      embedded);
    return false;
}

enum address_class prefix_classify(const struct prefix *prefix)
{
    const struct range *best = NULL;

    for (const struct range *range = ranges; range < ranges + ARRAY_SIZE(ranges); range++)
        if (range->prefix.length <= prefix->length &&
            (!best || range->prefix.length > best->prefix.length) &&
            prefix_contains(&range->prefix, &prefix->address))
            best = range;
    return best ? best->class : ADDRESS_PUBLIC;
}

/*
 * RFC 8215 leaves it to each site where in its translation prefix the IPv4 address lies, so every
 * place of RFC 6052 §2.2 is tried. Those skip byte 8.
 */
static bool may_translate_to_guarded(const struct address *address)
{
    static const struct prefix local_use = V6(48, 0x00, 0x64, 0xff, 0x9b, 0x00, 0x01);
    static const uint8_t places[][4] = {
        {6, 7, 9, 10}, {7, 9, 10, 11}, {9, 10, 11, 12}, {12, 13, 14, 15}};
    const uint8_t *bytes = address->bytes;

    if (!prefix_contains(&local_use, address))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        const uint8_t *at = places[i];
        struct prefix inner = V4(bytes[at[0]], bytes[at[1]], bytes[at[2]], bytes[at[3]], 32);

        if (prefix_classify(&inner) == ADDRESS_GUARDED)
            return true;
    }
    return false;
}

enum address_class address_classify(const struct address *address)
{
    struct prefix single = {*address, PREFIX_SINGLE};

    if (may_translate_to_guarded(address))
        return ADDRESS_GUARDED;
    address_embedded(address, &single.address);
    return prefix_classify(&single);
}

bool address_is_host_loopback(const struct address *address)
{
    return prefix_classify(&(struct prefix){*address, PREFIX_SINGLE}) == ADDRESS_LOOPBACK;
}
