/* One rule: its syntax, its defaults and its canonical form. Errors here carry no position. */
#pragma once

#include "policies/policy.h"

#define AUTO_RULE CLEANUP(rule_free)

/* fwctl's listeners on a sandbox's own loopback, whose ports no `localhost:PORT` rule can take. */
enum {
    FENCE_DNS_PORT = 53,
    FENCE_TRANSPARENT_PORT = 1022,
    FENCE_PROXY_PORT = 1023
};

enum rule_list {
    RULE_ALLOWS,
    RULE_DENIES,
};

/*
 * Reads "PATTERN", "PATTERN:PORT" or a URL into a zeroed rule, which the caller frees whatever the
 * result. The caller may then add ports and change settings, and must call rule_finish.
 */
bool rule_parse(struct cursor text, enum rule_list list, struct rule *rule, struct error *error);

bool rule_add_port(struct rule *rule, uint16_t port, struct error *error);

/* Checks the rule as a whole, puts its ports in canonical form, and gives it its `text`. */
bool rule_finish(struct rule *rule, enum rule_list list, struct error *error);

void rule_free(struct rule *rule);

struct port_list {
    const uint16_t *items;
    size_t count;
};

/* The ports of an allow rule: those that it states, or else 443 and 80. */
struct port_list rule_ports(const struct rule *rule);

/* False for address and localhost rules, which take no protocol and no `private`. */
bool rule_is_for_names(const struct rule *rule);

bool rule_is_private_by_default(const struct rule *rule);

static inline bool rule_limits_requests(const struct rule *rule)
{
    return rule->methods.count > 0 || rule->paths.count > 0 || rule->git_repos.count > 0;
}

static inline bool rule_is_restricted(const struct rule *rule)
{
    return rule->inspect || rule->has_upload;
}

extern const char *const record_kind_names[RECORD_KINDS];

/* A set of record kinds, as in "MX, TXT". */
void records_format(unsigned records, struct buffer *text);

/* Whether the pattern of `rule`, ports aside, holds `name`. */
bool rule_holds_name(const struct rule *rule, const struct hostname *name);

/* Whether the pattern of `rule`, ports aside, holds all that the pattern of `inner` does. */
bool rule_holds_pattern(const struct rule *rule, const struct rule *inner);

/* A host that the rule matches, and that no narrower rule is likely to name. */
bool rule_sample(const struct rule *rule, struct host *host);

/* An order in which rules are equal if they say the same, wherever they came from. */
int rule_compare(const struct rule *a, const struct rule *b);

/* "ADDRESS" or "ADDRESS/LENGTH", with no bits set past the length. */
bool range_parse(struct cursor text, struct prefix *prefix, struct error *error);
