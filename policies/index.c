#include "policies/index.h"

#include "base/hash.h"
#include "base/yield.h"
#include "policies/address_class.h"
#include "policies/rule.h"

/*
 * Most patterns have one or two ports, whose entries come right after the pattern's own. Those are
 * found there and left out of the table, which makes it a third of the size.
 */
enum {
    NEARBY = 2
};

/* A pattern for names that a restricted rule or a secret uses, and the first that does. */
struct restricted {
    const struct index_entry *match;
    const struct rule *rule;
};

enum {
    LABELS_MAX = (HOSTNAME_MAX + 1) / 2
};

struct rule_index {
    struct table table;
    struct index_entry *entries; /* room for as many as the rules can need */
    size_t entry_count;
    struct index_tie *ties; /* likewise */
    size_t tie_count;
    struct restricted *restricted;
    size_t restricted_count;
    bool inspects;
    bool has_length[2][PREFIX_SINGLE + 1]; /* the prefix lengths in use, by address_is_v4 */
    bool has_depth[RULE_ANY_HOST + 1][LABELS_MAX + 1]; /* the numbers of labels in use, by kind */
    uint8_t name_ports[(UINT16_MAX + 1) / NBBY];       /* a bit for each port with tls or http */
};

static struct cursor pattern_bytes(const struct rule *rule)
{
    if (rule->kind == RULE_ADDRESS)
        return cursor_make(&rule->prefix, sizeof(rule->prefix));
    return cursor_from_string(rule->name ? rule->name : "");
}

static size_t count_labels(struct cursor name)
{
    struct cursor label;
    size_t count = name.length > 0;

    while (cursor_take_until(&name, '.', &label))
        count++;
    return count;
}

static struct index_entry *find_pattern(const struct rule_index *index, enum rule_kind kind,
                                        struct cursor bytes, uint64_t hash)
{
    for (struct table_entry *at = table_first(&index->table, hash); at; at = table_next(at)) {
        struct index_entry *entry = CONTAINER_OF(at, struct index_entry, link);
        struct cursor known = pattern_bytes(entry->pattern);

        if (entry->port == 0 && entry->pattern->kind == kind && known.length == bytes.length &&
            memcmp(known.data, bytes.data, bytes.length) == 0)
            return entry;
    }
    return NULL;
}

/* The pattern's hash is keyed already, so this need only keep its ports apart. */
static uint64_t port_hash(const struct index_entry *match, uint16_t port)
{
    return match->link.hash + port;
}

struct index_entry *index_port(const struct rule_index *index, const struct index_entry *match,
                               uint16_t port)
{
    struct index_entry *nearby = &index->entries[match - index->entries + 1];
    uint64_t hash = port_hash(match, port);

    for (size_t i = 0; i < NEARBY; i++)
        if (nearby[i].pattern == match->pattern && nearby[i].port == port)
            return &nearby[i];
    if (!match->has_far_ports)
        return NULL;
    for (struct table_entry *at = table_first(&index->table, hash); at; at = table_next(at)) {
        struct index_entry *entry = CONTAINER_OF(at, struct index_entry, link);

        if (entry->pattern == match->pattern && entry->port == port)
            return entry;
    }
    return NULL;
}

static struct index_entry *add_entry(struct rule_index *index, const struct rule *pattern,
                                     uint16_t port)
{
    struct index_entry *entry = &index->entries[index->entry_count++];

    entry->pattern = pattern;
    entry->port = port;
    return entry;
}

static struct index_entry *need_pattern(struct rule_index *index, const struct rule *rule)
{
    struct cursor bytes = pattern_bytes(rule);
    uint64_t hash = hash_bytes(bytes, rule->kind);
    struct index_entry *entry = find_pattern(index, rule->kind, bytes, hash);

    yield_step();
    if (entry)
        return entry;
    if (rule->kind == RULE_ADDRESS)
        index->has_length[address_is_v4(&rule->prefix.address)][rule->prefix.length] = true;
    else if (rule_is_for_names(rule))
        index->has_depth[rule->kind][count_labels(pattern_bytes(rule))] = true;
    entry = add_entry(index, rule, 0);
    return table_insert(&index->table, &entry->link, hash) ? entry : NULL;
}

static struct index_entry *need_port(struct rule_index *index, struct index_entry *match,
                                     uint16_t port)
{
    struct index_entry *entry = index_port(index, match, port);

    if (entry)
        return entry;
    entry = add_entry(index, match->pattern, port);
    if (entry - match <= NEARBY)
        return entry;
    match->has_far_ports = true;
    return table_insert(&index->table, &entry->link, port_hash(match, port)) ? entry : NULL;
}

/* A rule that inspects decides, then a protocol that was asked for, then the strictest. */
static uint8_t protocol_rank(const struct rule *rule, uint16_t port)
{
    static const uint8_t ranks[] = {[PROTOCOL_TCP] = 1, [PROTOCOL_HTTP] = 2, [PROTOCOL_TLS] = 3};

    return (rule->inspect ? ARRAY_SIZE(ranks) + 1 : 0) +
           (rule->has_protocol ? ranks[rule_protocol(rule, port)] : 0);
}

static void settle_tie(struct index_entry *entry, const struct rule *rule)
{
    uint8_t rank = protocol_rank(rule, entry->port);
    int lead = entry->allow ? rule_is_restricted(rule) - rule_is_restricted(entry->allow) : 1;

    if (lead > 0 || (lead == 0 && rank >= protocol_rank(entry->allow, entry->port)))
        entry->allow = rule;
    if (rank >= entry->protocol_rank) {
        entry->protocol = rule_protocol(rule, entry->port);
        entry->protocol_rank = rank;
    }
}

static void add_tie(struct rule_index *index, struct index_entry *entry, const struct rule *rule)
{
    struct index_tie *tie = &index->ties[index->tie_count++];

    if (entry->ties)
        *tie = *entry->ties;
    tie->rule = rule;
    tie->next = entry->ties;
    tie->inspects |= rule->inspect;
    tie->has_git |= rule->git_repos.count > 0;
    tie->has_methods |= rule->methods.count > 0 || tie->has_git;
    tie->has_paths |= rule->paths.count > 0 || tie->has_git;
    if (rule->has_upload && (!tie->budget || rule->upload <= tie->budget->upload))
        tie->budget = rule;
    entry->ties = tie;
    index->inspects |= rule->inspect;
}

static bool list_restricted(struct rule_index *index, struct index_entry *match,
                            const struct rule *rule)
{
    struct restricted *slot;

    if (match->is_restricted || !rule_is_for_names(rule))
        return true;
    slot = ARRAY_PUSH(index->restricted, index->restricted_count);
    if (!slot)
        return false;
    *slot = (struct restricted){match, rule};
    match->is_restricted = true;
    return true;
}

static bool allow_port(struct rule_index *index, struct index_entry *match, const struct rule *rule,
                       uint16_t port)
{
    struct index_entry *entry = need_port(index, match, port);

    if (!entry)
        return false;
    if (!entry->allow) {
        entry->next_allowed = match->next_allowed;
        match->next_allowed = entry;
    }
    settle_tie(entry, rule);
    match->records |= rule->records;
    if (rule_is_restricted(rule))
        add_tie(index, entry, rule);
    if (rule->is_private && !entry->is_private) {
        entry->is_private = true;
        entry->next_private = match->next_private;
        match->next_private = entry;
    }
    if (rule_protocol(rule, port) == PROTOCOL_TCP)
        match->has_tcp = true;
    else
        setbit(index->name_ports, port);
    return true;
}

static bool add_allow(struct rule_index *index, const struct rule *rule)
{
    struct port_list ports = rule_ports(rule);
    struct index_entry *match = need_pattern(index, rule);

    while (match && ports.count > 0)
        if (!allow_port(index, match, rule, ports.items[--ports.count]))
            return false;
    return match && (!rule_is_restricted(rule) || list_restricted(index, match, rule));
}

/* Whether a fallback would take something away, and not only add to a list of requests. */
static bool would_narrow(const struct rule_index *index, const struct rule *rule, uint16_t port)
{
    struct matches matches = {0};
    struct hostname name;

    if (hostname_parse(pattern_bytes(rule), &name))
        index_match_name(index, &name, &matches);
    for (size_t i = 0; i < matches.count; i++) {
        const struct index_entry *entry = index_port(index, matches.items[i], port);

        if (entry && entry->allow)
            return entry->pattern->kind != RULE_EXACT || !entry->ties ||
                   !(entry->ties->has_methods || entry->ties->has_paths);
    }
    return false;
}

static bool add_fallback(struct rule_index *index, const struct rule *rule)
{
    struct port_list ports = rule_ports(rule);
    struct index_entry *match = need_pattern(index, rule);

    for (size_t i = 0; match && i < ports.count; i++)
        if (!would_narrow(index, rule, ports.items[i]) &&
            !(allow_port(index, match, rule, ports.items[i]) &&
              list_restricted(index, match, rule)))
            return false;
    return match != NULL;
}

static bool add_deny(struct rule_index *index, const struct rule *rule)
{
    struct index_entry *match = need_pattern(index, rule);

    if (!match)
        return false;
    if (rule->port_count == 0)
        match->deny = rule;
    for (size_t i = 0; i < rule->port_count; i++) {
        struct index_entry *entry = need_port(index, match, rule->ports[i]);

        if (!entry)
            return false;
        entry->deny = rule;
    }
    return true;
}

static bool add_secret_host(struct rule_index *index, const struct rule *host)
{
    struct index_entry *match = need_pattern(index, host);
    struct index_entry *entry =
        match && host->port_count > 0 ? need_port(index, match, host->ports[0]) : match;

    if (!entry)
        return false;
    entry->secret = host;
    index->inspects = true;
    return list_restricted(index, match, host);
}

static bool add_secrets(struct rule_index *index, const struct secrets *secrets)
{
    for (size_t i = 0; i < secrets->count; i++)
        for (size_t j = 0; j < secrets->items[i].host_count; j++)
            if (!add_secret_host(index, &secrets->items[i].hosts[j]))
                return false;
    return true;
}

/* Last to first, so that the first rule heads the chains and wins what is still tied. */
static bool add_rules(struct rule_index *index, const struct network_policy *network)
{
    for (size_t i = network->allow_count; i > 0; i--)
        if (!network->allow[i - 1].is_fallback && !add_allow(index, &network->allow[i - 1]))
            return false;
    for (size_t i = network->allow_count; i > 0; i--)
        if (network->allow[i - 1].is_fallback && !add_fallback(index, &network->allow[i - 1]))
            return false;
    for (size_t i = network->deny_count; i > 0; i--)
        if (!add_deny(index, &network->deny[i - 1]))
            return false;
    return true;
}

/* What rules can need. `links` is for the table, which grows if patterns repeat with far ports. */
struct room {
    size_t entries, ties, links;
};

static void add_room(struct room *room, const struct rule *rules, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t ports = rule_ports(&rules[i]).count;

        room->entries += 1 + ports;
        room->ties += rule_is_restricted(&rules[i]) ? ports : 0;
        room->links += 1 + ports - MIN(ports, (size_t)NEARBY);
        yield_step();
    }
}

struct rule_index *index_build(const struct network_policy *network, const struct secrets *secrets)
{
    struct rule_index *index = calloc(1, sizeof(*index));
    struct room room = {0};

    if (!index)
        return NULL;
    add_room(&room, network->allow, network->allow_count);
    add_room(&room, network->deny, network->deny_count);
    for (size_t i = 0; i < secrets->count; i++)
        add_room(&room, secrets->items[i].hosts, secrets->items[i].host_count);
    table_reserve(&index->table, room.links);
    index->ties = calloc(MAX(room.ties, 1U), sizeof(*index->ties));
    index->entries = calloc(room.entries + NEARBY, sizeof(*index->entries));
    if (!index->entries || !index->ties || !add_rules(index, network) ||
        !add_secrets(index, secrets)) {
        index_free(index);
        return NULL;
    }
    return index;
}

void index_free(struct rule_index *index)
{
    if (!index)
        return;
    table_free(&index->table, NULL);
    yield_free(index->entries);
    yield_free(index->ties);
    free(index->restricted);
    free(index);
}

static void probe(const struct rule_index *index, enum rule_kind kind, struct cursor bytes,
                  struct matches *matches)
{
    const struct index_entry *entry = find_pattern(index, kind, bytes, hash_bytes(bytes, kind));

    if (entry)
        matches->items[matches->count++] = entry;
}

static void probe_name(const struct rule_index *index, enum rule_kind kind, struct cursor name,
                       size_t labels, struct matches *matches)
{
    if (index->has_depth[kind][labels])
        probe(index, kind, name, matches);
}

void index_match_name(const struct rule_index *index, const struct hostname *name,
                      struct matches *matches)
{
    struct cursor suffix = hostname_view(name), label;
    size_t labels = count_labels(suffix);

    probe_name(index, RULE_EXACT, suffix, labels, matches);
    for (bool first = true; cursor_take_until(&suffix, '.', &label); first = false) {
        labels--;
        if (first)
            probe_name(index, RULE_ONE_LABEL, suffix, labels, matches);
        probe_name(index, RULE_ANY_LABELS, suffix, labels, matches);
    }
    /* RFC 6761 §6.3: every name that ends in this label means the machine itself. */
    if (!cursor_equals(suffix, "localhost"))
        probe_name(index, RULE_ANY_HOST, cursor_from_string(""), 0, matches);
}

void index_match_address(const struct rule_index *index, const struct address *address,
                         struct matches *matches)
{
    const bool *has_length = index->has_length[address_is_v4(address)];

    for (int length = PREFIX_SINGLE; length >= 0; length--) {
        if (has_length[length]) {
            struct prefix prefix = prefix_make(address, (unsigned)length);

            probe(index, RULE_ADDRESS, cursor_make(&prefix, sizeof(prefix)), matches);
        }
    }
}

void index_match_localhost(const struct rule_index *index, struct matches *matches)
{
    probe(index, RULE_LOCALHOST, cursor_from_string(""), matches);
}

bool index_port_carries_names(const struct rule_index *index, uint16_t port)
{
    return isset(index->name_ports, port);
}

bool index_inspects(const struct rule_index *index)
{
    return index->inspects;
}

static const struct rule *restriction_on(const struct rule_index *index,
                                         const struct index_entry *match, uint16_t port)
{
    const struct index_entry *entry = index_port(index, match, port);

    if (entry && entry->ties)
        return entry->allow;
    return entry && entry->secret ? entry->secret : match->secret;
}

const struct rule *index_next_restricted(const struct rule_index *index, uint16_t port,
                                         size_t *place)
{
    while (*place < index->restricted_count) {
        const struct restricted *next = &index->restricted[(*place)++];
        const struct rule *rule = port ? restriction_on(index, next->match, port) : next->rule;

        if (rule)
            return rule;
    }
    return NULL;
}
