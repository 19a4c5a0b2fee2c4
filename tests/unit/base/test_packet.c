#include "base/packet.h"

#include "tests/unit/support/bytes.h"

#define V4(first, fragment, protocol)                                                              \
    first "\0\0\0\0\0" fragment "\x40" protocol "\0\0\xc0\0\2\1\xc0\0\2\2"
#define V6_ADDRESS(last) "\x20\1\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0" last
#define V6(next)         "\x60\0\0\0\0\0" next "\x40" V6_ADDRESS("\1") V6_ADDRESS("\2")
#define PORTS            "\x30\x39\1\xbb"
#define UDP              "\x11"

static const struct {
    struct cursor bytes;
    const char *summary;
} packets[] = {
    {LITERAL(V4("\x45", "\x40\0", UDP) PORTS), "udp 192.0.2.1 192.0.2.2:443"},
    {LITERAL(V4("\x46", "\x20\0", "\6") "\1\1\1\0" PORTS), "tcp 192.0.2.1 192.0.2.2:443"},
    {LITERAL(V4("\x45", "\0\1", UDP) PORTS), "udp 192.0.2.1 192.0.2.2:0"},
    {LITERAL(V4("\x45", "\0\0", "\1") PORTS), "icmp 192.0.2.1 192.0.2.2:0"},
    {LITERAL(V4("\x45", "\0\0", "\x2f") PORTS), "47 192.0.2.1 192.0.2.2:0"},
    {LITERAL(V6(UDP) PORTS), "udp 2001:db8::1 [2001:db8::2]:443"},
    {LITERAL(V6("\x3a") PORTS), "icmpv6 2001:db8::1 [2001:db8::2]:0"},
    {LITERAL(V6("\0") "\x3c\0......" UDP "\1.............." PORTS),
     "udp 2001:db8::1 [2001:db8::2]:443"},
    {LITERAL(V6("\x2c") UDP "\0\0\1...." PORTS), "udp 2001:db8::1 [2001:db8::2]:443"},
    {LITERAL(V6("\x2c") UDP "\0\0\10...." PORTS), "udp 2001:db8::1 [2001:db8::2]:0"},
};

static void headers_give_the_protocol_and_the_destination(UNUSED void **state)
{
    for (size_t i = 0; i < ARRAY_SIZE(packets); i++) {
        struct packet packet;
        SCRATCH(summary);

        assert_true(packet_parse(packets[i].bytes, &packet));
        buffer_printf(&summary, "%s %s %s", packet_protocol(&packet).text,
                      address_format(&packet.source).text,
                      endpoint_format(&packet.destination).text);
        assert_text(buffer_view(&summary), packets[i].summary);
    }
}

static void a_truncated_packet_needs_its_addresses_and_has_no_port(UNUSED void **state)
{
    for (size_t i = 0; i < ARRAY_SIZE(packets); i++) {
        size_t header = packets[i].bytes.data[0] >> 4 == 4 ? 20 : 40;

        for (size_t length = 0; length < packets[i].bytes.length; length++) {
            AUTO_FREE void *copy = bytes_copy(cursor_make(packets[i].bytes.data, length));
            struct packet packet;

            assert_int_equal(packet_parse(cursor_make(copy, length), &packet), length >= header);
            assert_int_equal(packet.destination.port, 0);
        }
    }
}

static void other_versions_and_impossible_lengths_are_refused(UNUSED void **state)
{
    struct packet packet;

    assert_false(packet_parse(BYTES(V4("\x55", "\0\0", UDP) PORTS), &packet));
    assert_false(packet_parse(BYTES(V4("\x44", "\0\0", UDP) PORTS), &packet));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(headers_give_the_protocol_and_the_destination),
        cmocka_unit_test(a_truncated_packet_needs_its_addresses_and_has_no_port),
        cmocka_unit_test(other_versions_and_impossible_lengths_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
