/* The parts of resolv.conf(5) that matter to us. Like the C library, we skip what we cannot read.
 */
#pragma once

#include <net/if.h>

#include "base/address.h"
#include "base/buffer.h"
#include "base/hostname.h"

enum {
    RESOLV_SERVERS_MAX = 8,
    RESOLV_SEARCH_MAX = 32,
    RESOLV_CONF_SIZE_MAX = 1 << 20,
    RESOLV_TIMEOUT = 5, /* these two are the C library's defaults */
    RESOLV_ATTEMPTS = 2,
};

struct resolv_conf {
    struct endpoint servers[RESOLV_SERVERS_MAX];
    char zones[RESOLV_SERVERS_MAX][IF_NAMESIZE]; /* "eth0" of fe80::1%eth0, or empty */
    size_t server_count;
    struct hostname search[RESOLV_SEARCH_MAX];
    size_t search_count;
    unsigned ndots;
    unsigned timeout; /* in seconds */
    unsigned attempts;
    bool use_vc; /* TCP alone */
    bool no_aaaa;
};

void resolv_conf_parse(struct cursor text, struct resolv_conf *conf);
void resolv_conf_set_servers(struct resolv_conf *conf, const struct endpoint *servers,
                             size_t count);
bool resolv_conf_equal(const struct resolv_conf *a, const struct resolv_conf *b);

/* The host's file for use inside a sandbox: the same search list and options, but our resolver. */
void resolv_conf_for_sandbox(struct cursor host_text, const char *server, struct buffer *text);

/* If a client could have made `name` by adding a search domain to a shorter one, gives that one. */
bool resolv_conf_strip_search(const struct resolv_conf *conf, const struct hostname *name,
                              struct hostname *stem);
