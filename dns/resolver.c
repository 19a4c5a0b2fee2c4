/*
 * A cache entry stands for one name and holds both families. Both are always asked for together, so
 * upstream cannot tell which one the workload wanted, and everyone who wants a name while it is
 * being looked up waits on the same entry. Any other type has an entry of its own, and takes the
 * place of IPv4 there.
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
    RECORD_BYTES_MAX = 4 << 20, /* in all entries */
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
    size_t count; /* of the type that was asked for */
    struct buffer records;
    uint32_t ttl;
};

struct entry {
    struct table_entry by_name;
    TAILQ_ENTRY(entry) by_use;
    struct resolver *resolver;
    struct hostname name;
    bool search;
    uint16_t type;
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
    size_t record_bytes;
    size_t lookups;
    uint16_t lookups_by_asker[ASKER_SETS];
};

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

static void forget_result(struct family *family)
{
    family->entry->resolver->record_bytes -= family->records.capacity;
    buffer_free(&family->records);
    free(STEAL(family->addresses));
    family->count = 0;
}

static bool keep_result(struct family *family, const struct upstream_result *result)
{
    struct entry *entry = family->entry;
    struct hostname spelling;

    forget_result(family);
    if (result->count == 0)
        return true;
    /* A name that was found under a search domain has that for its canonical name. */
    if (!entry->is_asking_docker && spell_candidate(entry, &spelling) &&
        !hostname_equal(&spelling, &entry->name))
        dns_records_append_alias(&family->records, &spelling);
    if (result->records.length > 0)
        buffer_append_cursor(&family->records, result->records);
    entry->resolver->record_bytes += family->records.capacity;
    if (!entry->type && (family->addresses = calloc(result->count, sizeof(struct address))))
        memcpy(family->addresses, result->addresses, result->count * sizeof(struct address));
    if (!family->records.failed && (entry->type || family->addresses))
        family->count = result->count;
    return family->count > 0;
}

static void on_result(struct upstream_query *query, const struct upstream_result *result)
{
    struct family *family = CONTAINER_OF(query, struct family, query);
    struct entry *entry = family->entry;
    struct timeval delay;

    /* One that outstayed its grace, and then failed, leaves the answer as it was given. */
    if (!entry->is_looking && result->status != LOOKUP_FOUND) {
        family->is_pending = false;
        return;
    }
    family->status = keep_result(family, result) ? result->status : LOOKUP_FAILED;
    family->has_failed =
        family->status == LOOKUP_FAILED || (family->has_failed && entry->is_looking);
    family->ttl = result->ttl;
    family->is_pending = false;

    if (!entry->is_looking || entry->v4.is_pending || (entry->v6.is_pending && !entry->v4.count))
        return;
    delay = clock_interval(entry->v6.is_pending ? IPV6_GRACE_MS : 0);
    evtimer_add(&entry->settle, &delay);
}

static bool ask_candidate(struct entry *entry)
{
    struct resolver *resolver = entry->resolver;
    struct upstream *upstream = entry->is_asking_docker ? resolver->docker : resolver->upstream;
    /* The last one may have outstayed its grace. */
    bool ask_v6 = !entry->type && !entry->v6.is_pending;
    struct hostname name = entry->name;

    if (!entry->is_asking_docker && !spell_candidate(entry, &name))
        return false;
    entry->v4.is_pending = true;
    entry->v6.is_pending = !entry->type;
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

static void entry_free(struct entry *entry)
{
    table_remove(&entry->resolver->entries, &entry->by_name);
    TAILQ_REMOVE(&entry->resolver->by_use, entry, by_use);
    event_del(&entry->settle);
    forget_result(&entry->v4);
    forget_result(&entry->v6);
    free(entry);
}

/* Large answers push out only entries that have records too. */
static void evict(struct resolver *resolver, size_t entries_max)
{
    struct entry *entry = TAILQ_FIRST(&resolver->by_use), *next;

    for (; entry &&
           (resolver->entries.count > entries_max || resolver->record_bytes > RECORD_BYTES_MAX);
         entry = next) {
        next = TAILQ_NEXT(entry, by_use);
        if (!entry->is_looking && !entry->v6.is_pending &&
            (resolver->entries.count > entries_max || entry->v4.records.capacity > 0 ||
             entry->v6.records.capacity > 0))
            entry_free(entry);
    }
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
    evict(entry->resolver, SIZE_MAX);
    entry->expiry = cancelled ? 0 : clock_now() + entry_ttl(entry) * 1000ULL;
    entry->is_looking = entry->is_asking_docker = false;
    entry->resolver->lookups--;
    --*entry->asker_lookups;
    waiters_wake(&entry->waiters);
}

static uint64_t hash_lookup(struct lookup lookup)
{
    return hash_bytes(hostname_view(lookup.name), 2U * lookup.type + lookup.search);
}

static struct entry *entry_new(struct resolver *resolver, struct lookup lookup)
{
    AUTO_FREE struct entry *entry = calloc(1, sizeof(*entry));

    evict(resolver, ENTRIES_MAX - 1);
    if (!entry || !table_insert(&resolver->entries, &entry->by_name, hash_lookup(lookup)))
        return NULL;
    entry->resolver = resolver;
    entry->name = *lookup.name;
    entry->search = lookup.search;
    entry->type = lookup.type;
    entry->v4 = entry->v6 = (struct family){
        .query = {DNS_TYPE_AAAA, on_result}, .entry = entry, .records = buffer_make(DNS_TCP_MAX)};
    entry->v4.query.type = lookup.type ?: DNS_TYPE_A;
    TAILQ_INIT(&entry->waiters);
    evtimer_assign(&entry->settle, resolver->base, on_settle, entry);
    TAILQ_INSERT_TAIL(&resolver->by_use, entry, by_use);
    return STEAL(entry);
}

static struct entry *entry_find(const struct resolver *resolver, struct lookup lookup)
{
    for (struct table_entry *found = table_first(&resolver->entries, hash_lookup(lookup)); found;
         found = table_next(found)) {
        struct entry *entry = CONTAINER_OF(found, struct entry, by_name);

        if (entry->search == lookup.search && entry->type == lookup.type &&
            hostname_equal(&entry->name, lookup.name))
            return entry;
    }
    return NULL;
}

bool resolver_is_echo(const struct resolver *resolver, const struct hostname *name,
                      uint16_t udp_size)
{
    for (int search = 0; udp_size == DOCKER_UDP_SIZE && search <= 1; search++) {
        const struct entry *entry = entry_find(resolver, (struct lookup){name, .search = search});

        if (entry && entry->is_asking_docker)
            return true;
    }
    return false;
}

static enum lookup_status add_family(struct answer *answer, const struct family *family,
                                     struct cursor *records)
{
    if (family->count > 0)
        *records = buffer_view(&family->records);
    for (size_t i = 0; family->addresses && i < family->count; i++)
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

bool resolver_is_new(const struct resolver *resolver, struct lookup lookup)
{
    const struct entry *entry = entry_find(resolver, lookup);

    return !was_found(entry) && !(entry && (entry->is_looking || clock_now() < entry->expiry)) &&
           (lookup.type ||
            hosts_addresses(&resolver->hosts, lookup.name, &(struct address){0}, 1) == 0);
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
    entry->is_asking_docker = resolver->asks_docker && !entry->type;
    entry->candidate = 0;
    entry->v4.has_failed = entry->v6.has_failed = false;
    entry->asker_lookups = &resolver->lookups_by_asker[asker % ASKER_SETS];
    ++*entry->asker_lookups;
    resolver->lookups++;
    ask_candidate(entry);
}

/* RFC 6762 §3: one label, and then "local". */
static bool is_mdns_name(const struct hostname *name)
{
    struct cursor rest = hostname_view(name), label;

    return cursor_take_until(&rest, '.', &label) && cursor_equals(rest, "local");
}

bool resolver_lookup(struct resolver *resolver, struct lookup lookup, uint64_t asker,
                     struct waiter *waiter, struct answer *answer)
{
    uint64_t now = clock_now();
    struct entry *entry;

    answer->v4 = answer->v6 = LOOKUP_FOUND;
    answer->may_lack_v4 = answer->may_lack_v6 = answer->may_be_mdns = false;
    answer->records_v4 = answer->records_v6 = cursor_make(NULL, 0);
    answer->ttl = TTL_MIN;
    answer->count = lookup.type ? 0
                                : hosts_addresses(&resolver->hosts, lookup.name, answer->addresses,
                                                  ANSWER_ADDRESSES_MAX);
    if (answer->count > 0)
        return true;

    entry = entry_find(resolver, lookup);
    if (entry) {
        TAILQ_REMOVE(&resolver->by_use, entry, by_use);
        TAILQ_INSERT_TAIL(&resolver->by_use, entry, by_use);
    }
    if (entry && now < entry->expiry) {
        answer->v4 = add_family(answer, &entry->v4, &answer->records_v4);
        answer->v6 = add_family(answer, &entry->v6, &answer->records_v6);
        answer->may_be_mdns = !lookup.type && answer->count == 0 && is_mdns_name(lookup.name);
        answer->may_lack_v4 = entry->v4.has_failed && entry->v4.count == 0;
        answer->may_lack_v6 = entry->v6.has_failed && entry->v6.count == 0;
        answer->ttl = (uint32_t)((entry->expiry - now + 999) / 1000);
        return true;
    }
    /* A name that is turned away gets no entry, which would push out one that is in use. */
    if (!(entry && entry->is_looking) && may_look_up(resolver, entry, asker)) {
        entry = entry ?: entry_new(resolver, lookup);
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
    if (answer->may_be_mdns)
        return "DNS gave no address, and fwctl does not ask mDNS; put its address in /etc/hosts, "
               "outside the sandbox";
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
