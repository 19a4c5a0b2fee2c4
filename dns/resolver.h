/*
 * Names to addresses and other records: the hosts file, then a cache in front of the upstream
 * servers. The DNS server and the proxy share it, so both see the same addresses. It applies no
 * policy.
 */
#pragma once

#include "base/waiter.h"
#include "dns/hosts.h"
#include "dns/resolv_conf.h"
#include "dns/upstream.h"

enum {
    ANSWER_ADDRESSES_MAX = 2 * UPSTREAM_ADDRESSES_MAX
};

struct answer {
    enum lookup_status v4;
    enum lookup_status v6;
    struct address addresses[ANSWER_ADDRESSES_MAX];
    size_t count;
    uint32_t ttl;
    /* It has no address of that family, and some server failed or was too slow to say so. */
    bool may_lack_v4, may_lack_v6;
    bool
        may_be_mdns; /* DNS has no address for it, and it is a name that multicast DNS could have */

    /*
     * A record list for each family that has addresses, valid until the resolver is next used. A
     * lookup of another type has its status in `v4`, and its records in `records_v4`.
     */
    struct cursor records_v4, records_v6;
};

/* What is looked up. Each is cached apart. */
struct lookup {
    const struct hostname *name;
    bool search;   /* it is tried under the search domains too, as the C library would */
    uint16_t type; /* MX, SRV or TXT; or 0 for addresses */
};

/*
 * Docker's embedded resolver knows the names of containers, and forwards the rest from inside the
 * fence, where its queries are captured and come back to us. So it is asked first, and such an echo
 * is turned down, after which we ask the servers that it would have.
 */
#define DOCKER_RESOLVER ADDRESS_V4(127, 0, 0, 11)

struct resolver_setup {
    bool shares_network;
    struct endpoint docker_servers[RESOLV_SERVERS_MAX]; /* where it forwards to, if it echoes */
    size_t docker_server_count;
};

struct resolver *resolver_new(struct event_base *base, const struct resolver_setup *setup,
                              struct error *error);

/* Whether a question about `name` that offers `udp_size` is our own, forwarded by Docker. */
bool resolver_is_echo(const struct resolver *resolver, const struct hostname *name,
                      uint16_t udp_size);

/* Nothing may be waiting on it. */
void resolver_free(struct resolver *resolver);

/* `servers`, if there are any, replace those of `conf`. A change empties the cache. */
void resolver_configure(struct resolver *resolver, const struct resolv_conf *conf,
                        const struct endpoint *servers, size_t server_count);

const struct resolv_conf *resolver_conf(const struct resolver *resolver);
struct hosts *resolver_hosts(struct resolver *resolver);

/*
 * Fills in `answer` and returns true if it is known. If not, `waiter` is woken when it is worth
 * asking again. `asker` is a hash of who wants it, or 0.
 */
bool resolver_lookup(struct resolver *resolver, struct lookup lookup, uint64_t asker,
                     struct waiter *waiter, struct answer *answer);

/* The lookups that `asker` began and that are under way, whether or not it still waits for them. */
size_t resolver_count_lookups(const struct resolver *resolver, uint64_t asker);

/* False if the name is cached, is being looked up, or had an address when it last was. */
bool resolver_is_new(const struct resolver *resolver, struct lookup lookup);

/* Why an answer has no address, for the log. */
const char *answer_failure(const struct answer *answer);
