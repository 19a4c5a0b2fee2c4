/* The parts of resolv.conf(5) that matter to us. Like the C library, we skip what we cannot read.
 */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "base/hostname.h"

enum {
    RESOLV_SERVERS_MAX = 8,
    RESOLV_SEARCH_MAX = 32,
    RESOLV_CONF_SIZE_MAX = 1 << 20
};

struct resolv_conf {
    struct endpoint servers[RESOLV_SERVERS_MAX];
    size_t server_count;
    struct hostname search[RESOLV_SEARCH_MAX];
    size_t search_count;
    unsigned ndots;
};

void resolv_conf_parse(struct cursor text, struct resolv_conf *conf);
bool resolv_conf_equal(const struct resolv_conf *a, const struct resolv_conf *b);

/* The host's file for use inside a sandbox: the same search list and options, but our resolver. */
void resolv_conf_for_sandbox(struct cursor host_text, struct buffer *text);

/* If a client could have made `name` by adding a search domain to a shorter one, gives that one. */
bool resolv_conf_strip_search(const struct resolv_conf *conf, const struct hostname *name,
                              struct hostname *stem);
