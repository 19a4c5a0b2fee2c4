#include "fwctl/supervisor/browser_address.h"
#include "tests/unit/support/unit.h"

#define LOGIN "https://a.example/in?redirect_uri="

static void an_address_gives_its_host_path_and_ports(UNUSED void **state)
{
    static const struct {
        const char *text, *path;
        uint16_t port, redirect_port;
    } cases[] = {
        {"https://A.Example", "", 443, 0},
        {"https://a.example:8443/x/y#z", "/x/y", 8443, 0},
        {"https://a.example?@b.example/", "", 443, 0},
        {"https://a.example#@b.example/", "", 443, 0},
        {LOGIN "http://localhost:4000", "/in", 443, 4000},
        {LOGIN "http%3A%2F%2F127.0.0.1%3a4000%2Fdone&state=1", "/in", 443, 4000},
        {LOGIN "HTTPS://%5B::1%5D:65535?x", "/in", 443, 65535},
        {LOGIN "http://localhost/", "/in", 443, 0},
        {LOGIN "http://localhost.b.example:4000/", "/in", 443, 0},
        {LOGIN "app://localhost:4000/", "/in", 443, 0},
        {"https://a.example/?my_redirect_uri=http://localhost:4000", "/", 443, 0},
        {"https://a.example/#?redirect_uri=http://localhost:4000", "/", 443, 0},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct browser_address address;
        struct error error;

        if (!browser_address_parse(cursor_from_string(cases[i].text), &address, &error))
            fail_msg("%s: %s", cases[i].text, error.message);
        assert_string_equal(address.host.text, "a.example");
        assert_true(cursor_equals(address.path, cases[i].path));
        assert_int_equal(address.port, cases[i].port);
        assert_int_equal(address.redirect_port, cases[i].redirect_port);
    }
}

static void what_could_be_read_two_ways_is_refused(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"", "https://"},
        {"http://a.example/", "https://"},
        {" https://a.example/", "https://"},
        {"https:/a.example/", "https://"},
        {"https:///a.example/", "name"},
        {"https://a.example@b.example/", "login"},
        {"https://a.example:443@b.example/", "login"},
        {"https://b.example\\.a.example/", "%5C"},
        {"https://b.example%2F.a.example/", "name"},
        {"https://b.example;.a.example/", "name"},
        {"https://\xd0\xb0.example/", "%D0"},
        {"https://a.exa\tmple/", "%09"},
        {"https://a.example./", "name"},
        {"https://0x7f.1/", "name"},
        {"https://[::1]/", "name"},
        {"https://a.example:/", "port"},
        {"https://a.example:0/", "port"},
        {"https://a.example:65979/", "port"},
        {"https://a.example/ --flag", "%20"},
        {"https://a.example/$x", "%24"},
        {"https://a.example/`x`", "%60"},
        {"https://a.example/'", "%27"},
        {"https://a.example/%s", "%25"},
        {"https://a.example/%2", "%25"},
        {LOGIN "http://localhost:0/", "port"},
        {LOGIN "http://localhost:4000@b.example/", "port"},
        {LOGIN "x&redirect_uri=http://localhost:4000", "twice"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct browser_address address;
        struct error error = {0};

        if (browser_address_parse(cursor_from_string(cases[i][0]), &address, &error) ||
            !strstr(error.message, cases[i][1]))
            fail_msg("%s: \"%s\"", cases[i][0], error.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_address_gives_its_host_path_and_ports),
        cmocka_unit_test(what_could_be_read_two_ways_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
