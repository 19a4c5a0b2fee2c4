/*
 * A cache entry stands for one name and holds both families. Both are always asked for together, so
 * upstream cannot tell which one the workload wanted, and everyone who wants a name while it is
 * being looked up waits on the same entry.
 *
 * A result may come before upstream_ask returns, and during upstream_configure. So callbacks only
 * store their result; the entry's own event then decides what comes next and wakes the waiters.
 */
#include "dns/resolver.h"

#include <event2/event_struct.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/hash.h"
#include "dns/wire.h"

enum {
    ENTRIES_MAX = 8192,
    LOOKUPS_MAX = 2048,
    FEW_LOOKUPS = 32,
    ASKER_SETS = 1 << 16,
    /* Even failures are kept this long: each upstream query is a signal that the workload can time.
     */
    TTL_MIN = 10,
    TTL_MAX = 300,
    /* Some middleboxes drop AAAA queries. With IPv4 addresses in hand, wait only this long. */
    IPV6_GRACE_MS = 500,
    /* Docker forwards a query as it is, so an odd size marks ours. To imitate it gains nothing. */
    DOCKER_UDP_SIZE = DNS_UDP_MAX - 1,
};

struct family {
    struct upstream_query query;
    struct entry *entry;
    bool is_pending;
    bool has_failed; /* for some spelling of the name, or by outstaying its grace */
    enum lookup_status status;
    struct address *addresses;
    size_t count;
    uint32_t ttl;
};

struct entry {
    struct table_entry by_name;
    TAILQ_ENTRY(entry) by_use;
    struct resolver *resolver;
    struct hostname name;
    bool search;
    size_t candidate; /* which spelling under the search list is being tried */
    bool is_looking;
    bool is_asking_docker;
    uint16_t *asker_lookups; /* while it is looking: the count that it is part of */
    uint64_t expiry;
    struct family v4, v6;
    struct waiters waiters;
    struct event settle;
};

struct resolver {
    struct event_base *base;
    struct resolver_setup setup;
    struct upstream *upstream;
    struct upstream *docker; /* or NULL */
    bool asks_docker;
    struct resolv_conf conf;
    struct hosts hosts;
    struct table entries;
    TAILQ_HEAD(, entry) by_use; /* least recent first */
    size_t lookups;
    uint16_t lookups_by_asker[ASKER_SETS];
};

static void on_result(struct upstream_query *query, const struct upstream_result *result)
{
    struct family *family = CONTAINER_OF(query, struct family, query);
    struct entry *entry = family->entry;
    size_t size = result->count * sizeof(struct address);
    struct timeval delay;

    /* One that outstayed its grace, and then failed, leaves the answer as it was given. */
    if (!entry->is_looking && result->status != LOOKUP_FOUND) {
        family->is_pending = false;
        return;
    }
    free(family->addresses);
    family->addresses = size > 0 ? malloc(size) : NULL;
    family->count = family->addresses ? result->count : 0;
    family->status = family->count == result->count ? result->status : LOOKUP_FAILED;
    family->has_failed =
        family->status == LOOKUP_FAILED || (family->has_failed && entry->is_looking);
    family->ttl = result->ttl;
    family->is_pending = false;
    if (family->addresses)
        memcpy(family->addresses, result->addresses, size);

    if (!entry->is_looking || entry->v4.is_pending || (entry->v6.is_pending && !entry->v4.count))
        return;
    delay = clock_interval(entry->v6.is_pending ? IPV6_GRACE_MS : 0);
    evtimer_add(&entry->settle, &delay);
}

/* The search domains in order, with the bare name before them if ndots is 0, and else after. */
static bool spell_candidate(const struct entry *entry, struct hostname *name)
{
    const struct resolv_conf *conf = &entry->resolver->conf;
    size_t domains = entry->search ? conf->search_count : 0;
    size_t bare = conf->ndots == 0 ? 0 : domains;
    char text[2 * sizeof(name->text)];

    *name = entry->name;
    if (entry->candidate > domains)
        return false;
    if (entry->candidate != bare) {
        snprintf(text, sizeof(text), "%s.%s", entry->name.text,
                 conf->search[entry->candidate - (entry->candidate > bare)].text);
        if (!hostname_parse(cursor_from_string(text), name))
            *name = entry->name;
    }
    return true;
}

static bool ask_candidate(struct entry *entry)
{
    struct resolver *resolver = entry->resolver;
    struct upstream *upstream = entry->is_asking_docker ? resolver->docker : resolver->upstream;
    bool ask_v6 = !entry->v6.is_pending; /* the last one may have outstayed its grace */
    struct hostname name = entry->name;

    if (!entry->is_asking_docker && !spell_candidate(entry, &name))
        return false;
    entry->v4.is_pending = entry->v6.is_pending = true;
    upstream_ask(upstream, &name, &entry->v4.query);
    if (ask_v6)
        upstream_ask(upstream, &name, &entry->v6.query);
    return true;
}

static uint32_t entry_ttl(const struct entry *entry)
{
    uint32_t ttl = TTL_MAX;

    /* Docker says ten minutes, though a container may have another address by its next start. */
    if (entry->is_asking_docker ||
        address_equal(&entry->resolver->conf.servers[0].address, &(struct address)DOCKER_RESOLVER))
        return TTL_MIN;
    if (entry->v4.count + entry->v6.count == 0 || entry->v4.status == LOOKUP_FAILED ||
        entry->v6.status == LOOKUP_FAILED)
        return TTL_MIN;
    if (entry->v4.count > 0)
        ttl = MIN(ttl, entry->v4.ttl);
    if (entry->v6.count > 0)
        ttl = MIN(ttl, entry->v6.ttl);
    return MAX(ttl, TTL_MIN);
}

static void on_settle(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct entry *entry = context;
    bool cancelled = entry->v4.status == LOOKUP_CANCELLED ||
                     (!entry->v6.is_pending && entry->v6.status == LOOKUP_CANCELLED);

    if (entry->v6.is_pending) {
        entry->v6.status = LOOKUP_FOUND;
        entry->v6.count = 0;
        entry->v6.has_failed = true;
    }
    if (!cancelled && entry->v4.count + entry->v6.count == 0) {
        entry->candidate += !entry->is_asking_docker;
        entry->is_asking_docker = false;
        if (ask_candidate(entry))
            return;
    }
    entry->expiry = cancelled ? 0 : clock_now() + entry_ttl(entry) * 1000ULL;
    entry->is_looking = entry->is_asking_docker = false;
    entry->resolver->lookups--;
    --*entry->asker_lookups;
    waiters_wake(&entry->waiters);
}

static void entry_free(struct entry *entry)
{
    table_remove(&entry->resolver->entries, &entry->by_name);
    TAILQ_REMOVE(&entry->resolver->by_use, entry, by_use);
    event_del(&entry->settle);
    free(entry->v4.addresses);
    free(entry->v6.addresses);
    free(entry);
}

static void evict_one(struct resolver *resolver)
{
    struct entry *entry;

    TAILQ_FOREACH(entry, &resolver->by_use, by_use) {
        if (!entry->is_looking && !entry->v6.is_pending) {
            entry_free(entry);
            return;
        }
    }
}

static struct entry *entry_new(struct resolver *resolver, const struct hostname *name, bool search)
{
    AUTO_FREE struct entry *entry = calloc(1, sizeof(*entry));

    if (resolver->entries.count >= ENTRIES_MAX)
        evict_one(resolver);
    if (!entry ||
        !table_insert(&resolver->entries, &entry->by_name, hash_bytes(hostname_view(name), search)))
        return NULL;
    entry->resolver = resolver;
    entry->name = *name;
    entry->search = search;
    entry->v4 = (struct family){.query = {AF_INET, on_result}, .entry = entry};
    entry->v6 = (struct family){.query = {AF_INET6, on_result}, .entry = entry};
    TAILQ_INIT(&entry->waiters);
    evtimer_assign(&entry->settle, resolver->base, on_settle, entry);
    TAILQ_INSERT_TAIL(&resolver->by_use, entry, by_use);
    return STEAL(entry);
}

static struct entry *entry_find(const struct resolver *resolver, const struct hostname *name,
                                bool search)
{
    for (struct table_entry *found =
             table_first(&resolver->entries, hash_bytes(hostname_view(name), search));
         found; found = table_next(found)) {
        struct entry *entry = CONTAINER_OF(found, struct entry, by_name);

        if (entry->search == search && hostname_equal(&entry->name, name))
            return entry;
    }
    return NULL;
}

bool resolver_is_echo(const struct resolver *resolver, const struct hostname *name,
                      uint16_t udp_size)
{
    for (int search = 0; udp_size == DOCKER_UDP_SIZE && search <= 1; search++) {
        const struct entry *entry = entry_find(resolver, name, search);

        if (entry && entry->is_asking_docker)
            return true;
    }
    return false;
}

static enum lookup_status add_family(struct answer *answer, const struct family *family)
{
    for (size_t i = 0; i < family->count; i++)
        answer->addresses[answer->count++] = family->addresses[i];
    return family->status;
}

static bool was_found(const struct entry *entry)
{
    return entry && entry->v4.count + entry->v6.count > 0;
}

size_t resolver_count_lookups(const struct resolver *resolver, uint64_t asker)
{
    return resolver->lookups_by_asker[asker % ASKER_SETS];
}

bool resolver_is_new(const struct resolver *resolver, const struct hostname *name, bool search)
{
    const struct entry *entry = entry_find(resolver, name, search);

    return !was_found(entry) && !(entry && (entry->is_looking || clock_now() < entry->expiry)) &&
           hosts_addresses(&resolver->hosts, name, &(struct address){0}, 1) == 0;
}

/* Names that get no answer must stop neither those in use from being renewed, nor other askers. */
static bool may_look_up(const struct resolver *resolver, const struct entry *entry, uint64_t asker)
{
    size_t shares = resolver_count_lookups(resolver, asker) < FEW_LOOKUPS ? 3
                    : was_found(entry)                                    ? 2
                                                                          : 1;

    return resolver->lookups < shares * LOOKUPS_MAX;
}

static void begin_lookup(struct entry *entry, uint64_t asker)
{
    struct resolver *resolver = entry->resolver;

    entry->is_looking = true;
    entry->is_asking_docker = resolver->asks_docker;
    entry->candidate = 0;
    entry->v4.has_failed = entry->v6.has_failed = false;
    entry->asker_lookups = &resolver->lookups_by_asker[asker % ASKER_SETS];
    ++*entry->asker_lookups;
    resolver->lookups++;
    ask_candidate(entry);
}

bool resolver_lookup(struct resolver *resolver, const struct hostname *name, bool search,
                     uint64_t asker, struct waiter *waiter, struct answer *answer)
{
    uint64_t now = clock_now();
    struct entry *entry;

    answer->v4 = answer->v6 = LOOKUP_FOUND;
    answer->may_lack_v4 = answer->may_lack_v6 = false;
    answer->ttl = TTL_MIN;
    answer->count =
        hosts_addresses(&resolver->hosts, name, answer->addresses, ANSWER_ADDRESSES_MAX);
    if (answer->count > 0)
        return true;

    entry = entry_find(resolver, name, search);
    if (entry) {
        TAILQ_REMOVE(&resolver->by_use, entry, by_use);
        TAILQ_INSERT_TAIL(&resolver->by_use, entry, by_use);
    }
    if (entry && now < entry->expiry) {
        answer->v4 = add_family(answer, &entry->v4);
        answer->v6 = add_family(answer, &entry->v6);
        answer->may_lack_v4 = entry->v4.has_failed && entry->v4.count == 0;
        answer->may_lack_v6 = entry->v6.has_failed && entry->v6.count == 0;
        answer->ttl = (uint32_t)((entry->expiry - now + 999) / 1000);
        return true;
    }
    /* A name that is turned away gets no entry, which would push out one that is in use. */
    if (!(entry && entry->is_looking) && may_look_up(resolver, entry, asker)) {
        entry = entry ?: entry_new(resolver, name, search);
        if (entry)
            begin_lookup(entry, asker);
    }
    if (!entry || !entry->is_looking) {
        answer->v4 = answer->v6 = LOOKUP_FAILED;
        answer->may_lack_v4 = answer->may_lack_v6 = true;
        return true;
    }
    waiter_enqueue(waiter, &entry->waiters);
    return false;
}

const char *answer_failure(const struct answer *answer)
{
    if (answer->v4 == LOOKUP_FAILED || answer->v6 == LOOKUP_FAILED)
        return "the upstream resolver failed";
    return answer->v4 == LOOKUP_NO_NAME ? "no such name" : "the name has no address";
}

void resolver_configure(struct resolver *resolver, const struct resolv_conf *conf,
                        const struct endpoint *servers, size_t server_count)
{
    struct resolv_conf wanted = *conf;
    struct entry *entry;

    resolver->asks_docker = resolver->docker && server_count == 0;
    if (resolver->asks_docker) {
        servers = resolver->setup.docker_servers;
        server_count = resolver->setup.docker_server_count;
    }
    if (server_count > 0)
        resolv_conf_set_servers(&wanted, servers, server_count);
    if (resolv_conf_equal(&wanted, &resolver->conf))
        return;
    resolver->conf = wanted;
    TAILQ_FOREACH(entry, &resolver->by_use, by_use)
        entry->expiry = 0;
    upstream_configure(resolver->upstream, &wanted);
}

const struct resolv_conf *resolver_conf(const struct resolver *resolver)
{
    return &resolver->conf;
}

struct hosts *resolver_hosts(struct resolver *resolver)
{
    return &resolver->hosts;
}

static bool add_docker(struct resolver *resolver, struct error *error)
{
    static const struct endpoint docker = {DOCKER_RESOLVER, 53};
    struct resolv_conf conf;

    resolver->docker = upstream_new(resolver->base, DOCKER_UDP_SIZE, true, error);
    if (!resolver->docker)
        return false;
    resolv_conf_parse(cursor_from_string(""), &conf);
    resolv_conf_set_servers(&conf, &docker, 1);
    upstream_configure(resolver->docker, &conf);
    return true;
}

struct resolver *resolver_new(struct event_base *base, const struct resolver_setup *setup,
                              struct error *error)
{
    struct resolver *resolver = calloc(1, sizeof(*resolver));

    if (!resolver) {
        error_no_memory(error);
        return NULL;
    }
    resolver->base = base;
    resolver->setup = *setup;
    TAILQ_INIT(&resolver->by_use);
    resolver->upstream = upstream_new(base, DNS_UDP_MAX, setup->shares_network, error);
    if (resolver->upstream && (setup->docker_server_count == 0 || add_docker(resolver, error)))
        return resolver;
    resolver_free(resolver);
    return NULL;
}

void resolver_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    upstream_free(resolver->upstream);
    upstream_free(resolver->docker);
    while (!TAILQ_EMPTY(&resolver->by_use))
        entry_free(TAILQ_FIRST(&resolver->by_use));
    table_free(&resolver->entries, NULL);
    hosts_free(&resolver->hosts);
    free(resolver);
}
