#include "policies/address_class.h"

#include "base/macros.h"
#include "tests/unit/support/unit.h"

static void ranges_end_where_the_registries_say(UNUSED void **state)
{
    static const char *const members[] = {
        [ADDRESS_PUBLIC] = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 128.0.0.0 "
                           "168.63.129.17 169.255.0.0 172.15.255.255 172.32.0.0 192.0.0.9 "
                           "192.0.0.10 192.0.2.1 198.17.255.255 198.20.0.0 198.51.100.1 "
                           "203.0.113.1 223.255.255.255 2001:db8::1 3fff::1 2001:200:: 2001:1::1 "
                           "2001:1::3 2001:3::1 2001:4:112::1 2001:20::1 2001:3f::1 "
                           "64:ff9b::203.0.113.1 2002:cb00:7101::1",
        [ADDRESS_PRIVATE] = "10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 172.16.0.0 "
                            "172.31.255.255 192.0.0.8 192.0.0.170 192.88.99.2 192.168.0.1 "
                            "198.18.0.0 198.19.255.255 240.0.0.0 255.255.255.254 fc00:: fdff::1 "
                            "fec0::1 100::1 5f00::1 2001::1 2001:1::4 2001:2::1 2001:10::1 "
                            "64:ff9b:1::1 ::203.0.113.1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 "
                            "2002:a00:1::1 fd00:c1::a9fe:a9ff fd00:a9fe:a9fe::2 fd00:42::43 "
                            "64:ff9b:1::169.253.0.1 64:ff9b:2::169.254.169.254",
        [ADDRESS_GUARDED] = "169.254.0.0 169.254.255.255 100.100.100.200 168.63.129.16 "
                            "192.0.0.192 fe80::1 febf::1 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 "
                            "64:ff9b::169.254.169.254 2002:a9fe:a9fe:: fd00:c1::a9fe:a9fe "
                            "fd00:a9fe:a9fe::1 fd00:42::42 64:ff9b:1::169.254.169.254 "
                            "64:ff9b:1:abcd::169.254.0.1 64:ff9b:1:a9fe:a9:fe00:: "
                            "64:ff9b:1:a9:fe:a9fe:: 64:ff9b:1:0:a9:fea9:fe00:0 "
                            "64:ff9b:1::100.100.100.200",
        [ADDRESS_LOOPBACK] = "127.0.0.0 127.255.255.255 ::1 ::ffff:127.0.0.1 64:ff9b::127.0.0.1 "
                             "2002:7f00:1::",
        [ADDRESS_UNUSABLE] = "0.0.0.0 0.255.255.255 224.0.0.0 239.255.255.255 255.255.255.255 :: "
                             "ff02::1 64:ff9b:: 2002:e000:1::",
    };

    for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
        struct cursor rest = cursor_from_string(members[i]), word;
        struct address address;

        while (cursor_take_word(&rest, &word)) {
            assert_true(address_parse(word, &address));
            if (address_classify(&address) != i)
                fail_msg("%.*s has class %d", CURSOR_PRINT(word), address_classify(&address));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(ranges_end_where_the_registries_say)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
