/*
 * Names to addresses: the hosts file, then a cache in front of the upstream servers. The DNS server
 * and the proxy share it, so both see the same addresses. It applies no policy.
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
};

struct resolver *resolver_new(struct event_base *base, struct error *error);

/* Nothing may be waiting on it. */
void resolver_free(struct resolver *resolver);

/* `servers`, if there are any, replace those of `conf`. A change empties the cache. */
bool resolver_configure(struct resolver *resolver, const struct resolv_conf *conf,
                        const struct endpoint *servers, size_t server_count);

const struct resolv_conf *resolver_conf(const struct resolver *resolver);
struct hosts *resolver_hosts(struct resolver *resolver);

/*
 * Fills in `answer` and returns true if it is known. If not, `waiter` is woken when it is worth
 * asking again. With `search`, the name is tried under the search domains too, as the C library
 * would.
 */
bool resolver_lookup(struct resolver *resolver, const struct hostname *name, bool search,
                     struct waiter *waiter, struct answer *answer);

/* Why an answer has no address, for the log. */
const char *answer_failure(const struct answer *answer);
