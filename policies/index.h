/*
 * The rules as a hash table. Each pattern that a rule uses has an entry for port 0, and one more
 * for each port that its rules name; ties between rules are settled as the entries are made. To
 * match a host is to probe for each pattern that could hold it: one for each label of a name, or
 * for each prefix length in use.
 */
#pragma once

#include "base/table.h"
#include "policies/policy.h"

/* A restricted rule on one entry. The other fields sum up this link and those after it. */
struct index_tie {
    const struct rule *rule;
    const struct index_tie *next;
    const struct rule *budget;
    bool inspects, has_methods, has_paths, has_git;
};

struct index_entry {
    struct table_entry link;
    const struct rule *pattern; /* the first rule with this pattern */
    const struct rule *allow;   /* never on port 0 */
    const struct rule *deny;    /* on port 0, one that denies every port */
    const struct rule *secret;  /* one of a secret's hosts; on port 0, one for every port */
    const struct index_tie *ties;

    /* From the entry for port 0: chains of the pattern's allowed ports, and of its private ones. */
    struct index_entry *next_allowed;
    struct index_entry *next_private;

    uint16_t port;
    uint8_t protocol; /* an enum protocol, from the allow rule of the highest rank */
    uint8_t protocol_rank;
    uint8_t records; /* on port 0: what its allow rules list, between them */
    bool is_private;
    bool is_restricted; /* on port 0: it is listed for index_next_restricted */
    bool has_tcp;       /* on port 0: some rule allows tcp */
    bool has_far_ports; /* on port 0: the table holds some of its ports */
};

/* The most is for an IPv6 address with an IPv4 one within it, and every prefix length in use. */
enum {
    MATCHES_MAX = 129 + 33
};

/* The port 0 entries of the patterns that hold a host, the most specific first. */
struct matches {
    const struct index_entry *items[MATCHES_MAX];
    size_t count;
};

/* The index points into both, whose rules must not move afterwards. NULL without memory. */
struct rule_index *index_build(const struct network_policy *network, const struct secrets *secrets);
void index_free(struct rule_index *index);

/* Each of these adds to `matches`. */
void index_match_name(const struct rule_index *index, const struct hostname *name,
                      struct matches *matches);
void index_match_address(const struct rule_index *index, const struct address *address,
                         struct matches *matches);
void index_match_localhost(const struct rule_index *index, struct matches *matches);

/* The entry of a matched pattern for `port`, or NULL. */
struct index_entry *index_port(const struct rule_index *index, const struct index_entry *match,
                               uint16_t port);

bool index_port_carries_names(const struct rule_index *index, uint16_t port);

/* As policy_inspects and policy_next_restricted. */
bool index_inspects(const struct rule_index *index);
const struct rule *index_next_restricted(const struct rule_index *index, uint16_t port,
                                         size_t *place);

static inline enum protocol rule_protocol(const struct rule *rule, uint16_t port)
{
    enum protocol protocol = rule->has_protocol ? rule->protocol : protocol_default(port);

    return rule->inspect && protocol == PROTOCOL_TCP ? PROTOCOL_TLS : protocol;
}
