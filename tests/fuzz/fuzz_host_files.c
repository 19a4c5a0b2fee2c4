/* The same text as a hosts file and as resolv.conf. */
#include "dns/hosts.h"
#include "dns/resolv_conf.h"
#include "tests/fuzz/support/fuzz.h"

enum {
    FOUND_MAX = 64
};

/* Whatever names an address has, has that address. */
static void check_address(const struct hosts *hosts, const struct address *address)
{
    struct hostname names[4];
    size_t count = hosts_names(hosts, address, names, ARRAY_SIZE(names));

    for (size_t i = 0; i < count; i++) {
        struct address addresses[FOUND_MAX];
        size_t left = hosts_addresses(hosts, &names[i], addresses, FOUND_MAX);

        while (left > 0 && !address_equal(&addresses[left - 1], address))
            left--;
        assert(left > 0);
    }
}

static void check_hosts(struct cursor text)
{
    CLEANUP(hosts_free) struct hosts hosts = {0};
    struct address address;
    struct cursor word;

    assert(hosts_load(&hosts, text));
    while (cursor_take_word(&text, &word))
        if (address_parse(word, &address))
            check_address(&hosts, &address);
}

/* A sandbox searches as the host does, and asks nobody but us. */
static void check_resolv_conf(struct cursor text)
{
    static struct resolv_conf host, sandbox;
    SCRATCH(written);

    resolv_conf_parse(text, &host);
    assert(host.server_count > 0 && host.server_count <= RESOLV_SERVERS_MAX);
    resolv_conf_for_sandbox(text, "127.0.0.1", &written);
    resolv_conf_parse(buffer_view(&written), &sandbox);
    resolv_conf_set_servers(&host, &(struct endpoint){ADDRESS_LOOPBACK_V4, 53}, 1);
    assert(resolv_conf_equal(&host, &sandbox));
    for (size_t i = 0; i < host.search_count; i++) {
        struct hostname stem;

        if (resolv_conf_strip_search(&host, &host.search[i], &stem))
            assert(stem.length < host.search[i].length &&
                   memcmp(stem.text, host.search[i].text, stem.length) == 0);
    }
}

void fuzz(struct cursor input)
{
    check_hosts(input);
    check_resolv_conf(input);
}
