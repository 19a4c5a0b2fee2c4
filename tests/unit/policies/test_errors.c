/* What the loader says of each mistake, and where. */
#include <stdio.h>

#include "policies/load/load.h"
#include "tests/unit/support/unit.h"

/* What follows is a rule, at line 3 and column 7. */
#define RULE "network:\n  allow:\n    - "

struct mistake {
    const char *text, *message;
};

static void check(const struct mistake *mistakes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct error error;

        assert_null(policy_parse(cursor_from_string(mistakes[i].text), &error));
        assert_string_equal(error.message + strlen("policy:"), mistakes[i].message);
    }
}

static void yaml_mistakes_get_a_hint(UNUSED void **state)
{
    static const struct mistake mistakes[] = {
        {RULE "*.a.example", "3:7: YAML reads *.a.example as an alias; write it in quotes"},
        {RULE "**", "3:7: YAML reads ** as an alias; write it in quotes"},
        {"filesystem: {hide: [!a]}",
         "1:23: this is not valid YAML: did not find expected "
         "whitespace or line break; write a value that starts with ! in quotes"},
        {"filesystem: {hide: [${A}]}",
         "1:22: this is not valid YAML: did not find expected ',' or ']'; "
         "write a value that has ${ in quotes"},
        {RULE "*a", "3:7: YAML reads *a as an alias; write it in quotes"},
        {RULE "[2001:db8::1]:443",
         "3:7: YAML misreads the IPv6 address [2001:db8::1]:443; write it in quotes"},
        {RULE "[2001:db8::1]",
         "3:7: YAML misreads the IPv6 address [2001:db8::1]; write it in quotes"},
        {RULE "2001:db8::", "3:7: YAML misreads the IPv6 address 2001:db8::; write it in quotes"},
        {RULE "a.example: 443", "3:7: YAML reads \"a.example: 443\" as a map; remove the space"},
        {RULE "host: a.example: 22",
         "3:22: this is not valid YAML: mapping values are not allowed in this context; check the "
         "indent, and write HOST:PORT with no space"},
        {RULE "&a b", "3:7: a policy has no YAML anchors (&) or tags (!); remove this one, or "
                      "write the value in quotes"},
        {RULE "!!str b", "3:7: a policy has no YAML anchors (&) or tags (!); remove this one, or "
                         "write the value in quotes"},
        {RULE "\"a\n", "4:1: this is not valid YAML: found unexpected end of stream; check the "
                       "indents, quotes and brackets from line 3 on"},
        {RULE "a\n   - b", "4:4: this is not valid YAML: did not find expected key; check the "
                           "indents, quotes and brackets from line 2 on"},
        {RULE "b\374r", "3:8: the byte \\xfc is not UTF-8; save the file as UTF-8"},
        {RULE "a\001", "3:8: YAML does not allow the character U+0001; remove it"},
        {RULE "\"a\\0\"", "3:7: this text holds a NUL; remove it"},
        {RULE "\"\\ud83d\\ude00\"",
         "3:10: this is not valid YAML: found invalid Unicode character escape code; write the "
         "character itself, not a surrogate pair"},
        {"network: {allow: [[2001:db8::1]:443]}",
         "1:19: YAML misreads the IPv6 address [2001:db8::1]:443; write it in quotes"},
        {"network: {resolvers: [[2001:db8::1]]}",
         "1:23: YAML misreads the IPv6 address [2001:db8::1]; write it in quotes"},
        {"network:\n\tallow: []", "2:1: YAML does not allow a tab here; indent with spaces"},
        {"network:\n  allow:[a]",
         "2:3: YAML does not read \"allow\" as a key; put a plain space after its colon"},
        {"version: 1\nuse:\302\240[]\nmode: enforce",
         "2:5: U+00A0 is not a plain space, dash or quote; type it again"},
        {"```yaml\n", "1:1: this is not valid YAML: found character that cannot start any token; "
                      "remove this Markdown fence"},
        {"{]", "1:2: this is not valid YAML: did not find expected node content; check the "
               "indents, quotes and brackets"},
        {"[a]: b", "1:1: a key must be a plain word; write this value in quotes"},
        {"version: 1\n---\n", "2:1: a second YAML document starts here; a policy is one document, "
                              "so merge the two or remove this line"},
        {"# a\342\200\250mode: ask",
         "1:4: YAML reads an invisible character here as a line break; remove it"},
        {"#\n%TAG ! a\n---\n", "2:1: a policy has no YAML tags; remove this directive"},
        {"[[[[[[[[[[[[[[[[[", "1:17: this passes the limit of 16 levels of nesting; flatten it"},
    };

    check(mistakes, ARRAY_SIZE(mistakes));
}

static void bad_keys_get_a_suggestion(UNUSED void **state)
{
    static const struct mistake mistakes[] = {
        {"netwrok:", "1:1: unknown key \"netwrok\"; did you mean \"network\"?"},
        {"network: {allow-files: []}",
         "1:11: unknown key \"allow-files\"; did you mean \"allow_files\"?"},
        {"colour: red",
         "1:1: unknown key \"colour\"; the keys here are version, use, mode, "
         "network, secrets, ssh, browser, filesystem, process, limits, roles, revoked"},
        {"allow: []", "1:1: \"allow\" does not belong here; move it under network"},
        {"network: {mode: enforce}",
         "1:11: \"mode\" does not belong here; move it to the top level"},
        {"names: 1", "1:1: \"names\" does not belong here; move it under network.wildcard_budget"},
        {"network.allow: []",
         "1:1: unknown key \"network.allow\"; write \"allow\" on its own line, under \"network\""},
        {"network: {deny: [{host: a, private: true}]}",
         "1:28: \"private\" does not belong here; move it under network.allow, in a rule"},
        {RULE "{host: a, port: 1}", "3:17: unknown key \"port\"; did you mean \"ports\"?"},
        {"network:\nNetwork:", "2:1: \"network\" is repeated; merge it with the one on line 1"},
        {"use:\nuse:", "2:1: \"use\" is repeated; merge it with the one on line 1"},
        {"process: {env: {set: {A: a, A: b}}}", "1:29: \"A\" is repeated; keep one value"},
    };

    check(mistakes, ARRAY_SIZE(mistakes));
}

static void bad_values_say_what_would_do(UNUSED void **state)
{
    static const struct mistake mistakes[] = {
        {"- a.example", "1:1: a policy takes keys, not a list; write one such as \"version: ...\""},
        {"colour: red\nversion: 2",
         "2:10: this build reads version 1, not \"2\"; write 1, or update fwctl"},
        {"mode:", "1:6: a value is missing in mode; write one such as enforce"},
        {"mode: strict", "1:7: \"strict\" is not a mode; write enforce, ask or observe"},
        {"use: [githbu]", "1:7: there is no preset \"githbu\"; write github"},
        {"use: [team]", "1:7: there is no preset \"team\"; `fwctl presets` lists them, and for a "
                        "file, write ./team"},
        {"use: [a.yaml]", "1:7: an effective policy names no files; load it as a file"},
        {"network: {allow: a.example}",
         "1:18: allow takes a list, not \"a.example\"; write one such as [example.com]"},
        {RULE "[a, b]",
         "3:7: allow takes a plain value here, not a list; write one such as example.com"},
        {RULE, "3:6: a value is missing in allow; write one such as example.com"},
        {"filesystem: {read: [~]}", "1:21: YAML reads ~ as no value; write it in quotes"},
        {"filesystem: {write: ['']}", "1:22: \"\" is not a path; write one such as ../build"},
        {"network: {resolvers: [dns.example]}",
         "1:23: \"dns.example\" is not a resolver's address; write one such as 192.0.2.53 or "
         "\"[2001:db8::53]:5353\""},
        {"network: {treat_as_public: [a]}", "1:29: \"a\" is not an address or a range; write one "
                                            "such as 192.0.2.1, 192.0.2.0/24 or 2001:db8::/32"},
        {"network: {wildcard_budget: {bytes: lots}}",
         "1:36: bytes cannot be \"lots\"; write a number, alone or with a unit, such as 4KiB"},
        {"limits: {connections: 0}",
         "1:23: connections cannot be \"0\"; write a whole number from 1 to 16777216"},
        {"process: {env: {set: [A=b]}}",
         "1:22: set takes a map, not a list; write one such as {TZ: UTC}"},
        {"process: {env: {set: {A: }}}",
         "1:26: A needs text as its value; write it in quotes, or \"\" for none"},
        {"process: {env: {pass: [A=b]}}",
         "1:24: pass takes names alone; give \"A\" its value under set"},
        {"process: {env: {pass: [LC_*]}}", "1:24: \"LC_*\" does not name a variable; write up to "
                                           "255 letters, digits and _, with no digit first"},
    };

    check(mistakes, ARRAY_SIZE(mistakes));
}

#define NO_PROFILE                                                                                 \
    " is not the name of one AppArmor profile; write up to 255 letters, digits, '-', '_', '.', "   \
    "'+' and '/'"

static void bad_launcher_values_say_what_would_do(UNUSED void **state)
{
    static const struct mistake mistakes[] = {
        {"filesystem: {workspace: rw}",
         "1:25: \"rw\" is not a workspace mode; the modes are write, review, read and overlay"},
        {"filesystem: {home: ../a}", "1:20: \"../a\" is not a home's name; write ephemeral, or up "
                                     "to 63 letters, digits, '-', '_' and '.'"},
        {"process: {nested: maybe}", "1:19: nested cannot be \"maybe\"; write true or false"},
        {"process: {apparmor: \"a//&b\"}", "1:21: \"a//&b\"" NO_PROFILE},
        {"process: {apparmor: \":ns:a\"}", "1:21: \":ns:a\"" NO_PROFILE},
        {"process: {apparmor: \"a (enforce)\"}", "1:21: \"a (enforce)\"" NO_PROFILE},
        {"process: {deny_syscalls: [ptrac]}",
         "1:27: \"ptrac\" is not a system call; write its name from syscalls(2), such as ptrace"},
        {"network: {publish: [80:0]}",
         "1:21: \"80:0\" is not a port; write PORT or HOST_PORT:PORT, from 1 to 65535, or 0:PORT "
         "for any free port of the host"},
        {"limits: {memory: 512}",
         "1:18: memory cannot be under 1048576 bytes; add a unit, as in 4GiB"},
        {"limits: {cpus: 0.001}",
         "1:16: cpus cannot be \"0.001\"; write a number from 0.01 up, such as 2 or 0.5"},
        {"limits: {timeout: 0}",
         "1:19: timeout cannot be \"0\"; write a time such as 90, 45s or 1h30m"},
    };

    check(mistakes, ARRAY_SIZE(mistakes));
}

static void bad_rules_offer_the_choices(UNUSED void **state)
{
    static const struct mistake mistakes[] = {
        {RULE "''", "3:7: \"\" is not a rule; write a host, such as example.com"},
        {RULE ".a.example",
         "3:7: \".a.example\" is ambiguous; write a.example for that name, \"*.a.example\" for one "
         "more label, or \"**.a.example\" for any number"},
        {RULE "'*a.example'",
         "3:7: \"*a.example\" is ambiguous; write a.example for that name, \"*.a.example\" for one "
         "more label, or \"**.a.example\" for any number"},
        {RULE "'*'", "3:7: \"*\" is ambiguous; write \"**\" for every public host, or "
                     "\"*.example.com\" for the hosts of one domain"},
        {RULE "a.*.example",
         "3:7: \"a.*.example\" has a star that is not the whole first label; write "
         "\"*.example.com\" for one more label, or \"**.example.com\" for any number"},
        {RULE "a..example", "3:7: \"a..example\" is not a host name; write labels of 1 to 63 "
                            "letters, digits, - and _, joined by dots"},
        {RULE "a.example/x",
         "3:7: \"a.example/x\" has a path, and a rule covers a whole host; write a.example"},
        {RULE "https://a.example/x", "3:7: \"https://a.example/x\" has a path, and a rule covers a "
                                     "whole host; write https://a.example/ to cover all of it"},
        {RULE "ssh://a.example",
         "3:7: \"ssh://a.example\" is not an https or http URL; write HOST:PORT"},
        {RULE "git@a.example",
         "3:7: \"git@a.example\" has a user name; write only the host and the port"},
        {RULE "b\303\274r.example",
         "3:7: \"b\\xc3\\xbcr.example\" is not ASCII; write an international name in its xn-- "
         "form, and remove curly quotes and invisible characters"},
        {RULE "'a.example: 22'",
         "3:7: \"a.example: 22\" has a space before its port; write a.example:22"},
        {RULE "a.example b.example", "3:7: \"a.example b.example\" holds a space, comma or "
                                     "semicolon; give each rule by itself"},
        {RULE "\"a\\e\"", "3:7: \"a\\x1b\" holds a control character; remove it"},
        {RULE "a.example:0", "3:7: \"a.example:0\" has a bad port or stray brackets; write one "
                             "port from 1 to 65535, as in example.com:22 or \"[2001:db8::1]:22\""},
        {RULE "2001:db8::/32:22",
         "3:7: \"2001:db8::/32:22\" is neither HOST:PORT nor an IPv6 address; write one such as "
         "example.com:22 or \"[2001:db8::/32]:22\""},
        {RULE "192.0.2", "3:7: \"192.0.2\" is not an address or a range; write one such as "
                         "192.0.2.1, 192.0.2.0/24 or 2001:db8::/32"},
        {RULE "192.0.2.1/24", "3:7: \"192.0.2.1/24\" is ambiguous; write 192.0.2.0/24 for the "
                              "range, or 192.0.2.1 for one address"},
        {RULE "localhost", "3:7: \"localhost\" needs a port; write localhost:PORT"},
        {RULE "127.0.0.1:3000",
         "3:7: \"127.0.0.1:3000\" is a loopback address; write localhost:3000"},
        {RULE "'::1'", "3:7: \"::1\" is a loopback address; write localhost:PORT"},
        {RULE "0.0.0.0",
         "3:7: \"0.0.0.0\" is an unspecified, multicast or broadcast address, which no rule can "
         "allow; write 0.0.0.0/0 for any IPv4 host, or localhost:PORT for this one"},
        {RULE "ports: [1]", "3:7: this rule has no host; add \"host: example.com\""},
        {RULE "{host: a:1, ports: [2]}",
         "3:26: the host has a port already; give ports in one place"},
        {RULE "{host: a, ports: []}", "3:24: ports is empty; list some, or remove the key"},
        {RULE "{host: a, ports: 22}",
         "3:24: ports takes a list, not \"22\"; write one such as [443]"},
        {RULE "{host: a, ports: [65536]}",
         "3:25: \"65536\" is not a port; write a number from 1 to 65535"},
        {RULE "{host: a, protocol: udp}",
         "3:27: \"udp\" is not a protocol; write tls, http or tcp"},
        {RULE "{host: 192.0.2.1, protocol: tls}",
         "3:35: address and localhost rules are always tcp; remove the protocol"},
        {RULE "{host: a, private: maybe}",
         "3:26: private cannot be \"maybe\"; write true or false"},
        {RULE "{host: 192.0.2.1, private: false}",
         "3:34: address and localhost rules always admit private addresses; remove private, or add "
         "a deny rule"},
    };

    check(mistakes, ARRAY_SIZE(mistakes));
}

static void bad_restrictions_and_secrets_say_why(UNUSED void **state)
{
    static const char *const rows[][2] = {
        {RULE "{host: a, methods: []}", "3:26: methods is empty"},
        {RULE "{host: a, paths: }", "paths is empty"},
        {RULE "{host: a, methods: GET}", "methods takes a list"},
        {RULE "{host: a, methods: ['*']}", "is not a method"},
        {RULE "{host: a, paths: [b]}", "does not start with a slash"},
        {RULE "{host: a, paths: ['/b?c']}", "has a query"},
        {RULE "{host: a, paths: [/b%5cc]}", "read in different ways"},
        {RULE "{host: a, paths: [/], inspect: false}", "without inspection"},
        {RULE "{host: a, inspect: true, protocol: tcp}", "tcp has no requests"},
        {RULE "{host: 192.0.2.1, methods: [GET]}", "remove methods, or name the host"},
        {RULE "{host: 'localhost:1', inspect: true}", "remove inspect, or name the host"},
        {RULE "{host: a, upload: lots}", "upload cannot be"},
        {RULE "{hosts: a}", "did you mean \"host\""},
        {"network: {deny: [{host: a, paths: [/]}]}", "move it under network.allow"},
        {"secrets: [K]", "a secret is a map"},
        {"secrets: [{hosts: [a]}]", "has no variable"},
        {"secrets: [{env: K}]", "has no hosts"},
        {"secrets: [{env: K, host: a}]", "did you mean \"hosts\""},
        {"secrets: [{env: K=v, hosts: [a]}]", "keep the value out"},
        {"secrets: [{env: K, hosts: []}]", "hosts is empty"},
        {"secrets: [{env: K, hosts: ['**']}]", "to anybody"},
        {"secrets: [{env: K, hosts: [192.0.2.1]}]", "only over verified TLS"},
        {"secrets: [{env: K, hosts: [a], header: Host}]", "frames or routes"},
        {"secrets: [{env: K, hosts: [a], header: 'a: b'}]", "not a header's name"},
        {"secrets: [{env: K, hosts: [a], file: ~ann/k}]", "write the full path"},
        {"secrets: [{env: K, hosts: [a]}, {env: K, hosts: [b]}]", "is repeated"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct error error;

        assert_null(policy_parse(cursor_from_string(rows[i][0]), &error));
        if (!strstr(error.message, rows[i][1]))
            fail_msg("%s drew %s", rows[i][0], error.message);
    }
}

static void long_text_is_cut_so_that_the_remedy_shows(UNUSED void **state)
{
    struct error error;
    char text[2048];

    snprintf(text, sizeof(text), "mode: %01500d", 0);
    assert_null(policy_parse(cursor_from_string(text), &error));
    assert_non_null(strstr(error.message, "00...\" is not a mode; write enforce"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(yaml_mistakes_get_a_hint),
        cmocka_unit_test(bad_keys_get_a_suggestion),
        cmocka_unit_test(bad_values_say_what_would_do),
        cmocka_unit_test(bad_launcher_values_say_what_would_do),
        cmocka_unit_test(bad_rules_offer_the_choices),
        cmocka_unit_test(bad_restrictions_and_secrets_say_why),
        cmocka_unit_test(long_text_is_cut_so_that_the_remedy_shows),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
