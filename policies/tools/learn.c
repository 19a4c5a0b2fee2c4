/*
 * Observations are merged into needs, one for each host and port. Presets are chosen to meet what
 * they can, and the rest become rules. All that the workload chose in the result is hosts, which
 * have been parsed.
 */
#include "policies/tools/learn.h"

#include <inttypes.h>

#include "base/hash.h"
#include "policies/address_class.h"
#include "policies/decide.h"
#include "policies/load/load.h"
#include "policies/presets/presets.h"
#include "policies/rule.h"
#include "policies/tools/lint.h"

enum {
    PORT_HTTP = 80,
    PORT_HTTPS = 443,
    COMMENT_COLUMN = 36,
    REFUSALS_LISTED = 50,
};

/* Every observation of one host and port, merged. Refused ones are kept apart from the rest. */
struct need {
    struct table_entry entry;
    struct observation seen;
    bool was_denied;
    bool is_redundant;           /* a query that another need answers, or rules out */
    const struct preset *preset; /* the chosen one that meets it, or NULL */
};

static bool need_wants_rule(const struct need *need)
{
    return !need->seen.refusal && !need->is_redundant && !need->preset;
}

/* RFC 2782: a query for "_service._proto.NAME" is answered if NAME is allowed. */
static void strip_service(struct hostname *name)
{
    struct cursor text = hostname_view(name), label;
    struct hostname rest;

    for (int i = 0; i < 2; i++)
        if (!cursor_take_until(&text, '.', &label) || !cursor_skip_prefix(&label, "_"))
            return;
    if (hostname_parse(text, &rest))
        *name = rest;
}

static bool query_needs_no_rule(const struct host *host)
{
    return host->is_address || policy_is_localhost(host) ||
           hostname_is_under(&host->name, "in-addr.arpa") ||
           hostname_is_under(&host->name, "ip6.arpa");
}

static bool some_rule_admits(const struct observation *seen)
{
    struct host_text text = host_format(&seen->host, seen->port);
    AUTO_RULE struct rule rule = {0};
    struct error error;

    if (seen->host.is_address && (address_classify(&seen->host.address) == ADDRESS_LOOPBACK ||
                                  address_classify(&seen->host.address) == ADDRESS_UNUSABLE))
        return false;
    return rule_parse(cursor_from_string(text.text), RULE_ALLOWS, &rule, &error) &&
           rule_finish(&rule, RULE_ALLOWS, &error);
}

/* Leaves only what a rule for the host can say. */
static void normalize(struct observation *seen)
{
    bool is_local = policy_is_localhost(&seen->host);

    if (is_local)
        host_parse(cursor_from_string("localhost"), &seen->host);
    if (is_local || seen->host.is_address)
        seen->has_protocol = seen->is_private = false;
    else if (seen->port == 0)
        strip_service(&seen->host.name);
    if (!seen->refusal && !some_rule_admits(seen))
        seen->refusal = "no rule can admit it";
    if (seen->outcome == OUTCOME_DENIED && seen->host.is_address &&
        address_classify(&seen->host.address) == ADDRESS_GUARDED)
        seen->refusal = "a link-local or cloud metadata address";
}

/* Only `tcp` admits two protocols on one port. */
static void merge(struct need *need, const struct observation *seen)
{
    if (seen->has_protocol) {
        bool differs = need->seen.has_protocol && need->seen.protocol != seen->protocol;

        need->seen.protocol = differs ? PROTOCOL_TCP : seen->protocol;
        need->seen.has_protocol = true;
    }
    need->seen.is_private |= seen->is_private;
    need->seen.is_inspected |= seen->is_inspected;
    need->was_denied |= seen->outcome == OUTCOME_DENIED;
}

static struct need *find(const struct learner *learner, const struct observation *seen,
                         uint64_t hash)
{
    for (struct table_entry *at = table_first(&learner->table, hash); at; at = table_next(at)) {
        struct need *need = CONTAINER_OF(at, struct need, entry);

        if (host_equal(&need->seen.host, &seen->host) && need->seen.port == seen->port &&
            !need->seen.refusal == !seen->refusal)
            return need;
    }
    return NULL;
}

bool learn_add(struct learner *learner, const struct observation *observation)
{
    struct observation seen = *observation;
    struct host_text text;
    struct need *need;
    uint64_t hash;

    if (seen.port == 0 && query_needs_no_rule(&seen.host)) {
        learner->skipped += seen.outcome == OUTCOME_DENIED;
        return true;
    }
    normalize(&seen);
    text = host_format(&seen.host, 0);
    hash = hash_bytes(cursor_from_string(text.text), seen.port);
    need = find(learner, &seen, hash);
    if (!need && learner->counts[seen.outcome] == LEARN_NEEDS_MAX) {
        learner->unlisted++;
        return true;
    }
    if (!need) {
        AUTO_FREE struct need *added = calloc(1, sizeof(*added));

        if (!added || !array_grow(&learner->needs, learner->count, sizeof(struct need *)) ||
            !table_insert(&learner->table, &added->entry, hash))
            return false;
        added->seen = seen;
        learner->counts[seen.outcome]++;
        need = learner->needs[learner->count++] = STEAL(added);
    }
    merge(need, &seen);
    return true;
}

static enum protocol need_protocol(const struct need *need)
{
    return need->seen.has_protocol ? need->seen.protocol : protocol_default(need->seen.port);
}

static int compare_needs(const void *first, const void *second)
{
    const struct observation *a = &(*(struct need *const *)first)->seen;
    const struct observation *b = &(*(struct need *const *)second)->seen;

    if (a->host.is_address != b->host.is_address)
        return a->host.is_address - b->host.is_address;
    if (host_equal(&a->host, &b->host))
        return a->port != b->port ? a->port - b->port : !b->refusal - !a->refusal;
    if (a->host.is_address)
        return memcmp(&a->host.address, &b->host.address, sizeof(a->host.address));
    return strcmp(a->host.name.text, b->host.name.text);
}

/* How many needs, from the one at `first`, are for the same host. */
static size_t host_span(const struct learner *learner, size_t first)
{
    size_t end = first + 1;

    while (end < learner->count &&
           host_equal(&learner->needs[end]->seen.host, &learner->needs[first]->seen.host))
        end++;
    return end - first;
}

/*
 * A name resolves if any port is open to it, so a query needs a rule only if it stands alone. If
 * all else was refused, such a rule might open the very port that was.
 */
static void settle_host(struct need *const *needs, size_t count)
{
    bool is_private = false, query_was_denied = false;

    for (size_t i = 0; i < count; i++) {
        if (needs[i]->seen.refusal)
            continue;
        is_private |= needs[i]->seen.is_private;
        query_was_denied |= needs[i]->seen.port == 0 && needs[i]->was_denied;
    }
    for (size_t i = 0; i < count; i++) {
        needs[i]->seen.is_private = is_private;
        needs[i]->was_denied |= query_was_denied;
        needs[i]->is_redundant = needs[i]->seen.port == 0 && count > 1;
    }
}

void learn_free(struct learner *learner)
{
    table_free(&learner->table, NULL);
    for (size_t i = 0; i < learner->count; i++)
        free(learner->needs[i]);
    free(learner->needs);
}

struct fit {
    size_t used; /* of its entries */
    uint64_t wildcard_names;
    uint64_t wildcard_bytes;
};

/* A query stands for https, unless it was refused: then no port of its name may be granted. */
static const struct preset_host *entry_for(const struct preset *preset, const struct need *need)
{
    return preset_match(preset, &need->seen.host,
                        need->seen.port
                            ?: need->seen.refusal ? 0
                                                  : PORT_HTTPS);
}

/* A preset's rules have their port's default protocol, and none is private or inspected. */
static bool meets(const struct need *need)
{
    enum protocol granted = protocol_default(need->seen.port);

    return !need->seen.is_private && !need->seen.is_inspected &&
           (granted == PROTOCOL_TCP || granted == need_protocol(need));
}

/* False if it would grant what was refused, or stand in the way of a rule that is needed. */
static bool measure(const struct learner *learner, const struct preset *preset, bool *is_used,
                    struct fit *fit)
{
    for (size_t i = 0; i < learner->count; i++) {
        const struct need *need = learner->needs[i];
        const struct preset_host *entry = entry_for(preset, need);

        if (!entry)
            continue;
        if (need->seen.refusal || (need_wants_rule(need) && !meets(need)))
            return false;
        if (!need_wants_rule(need))
            continue;
        fit->used += !is_used[entry - preset->hosts];
        is_used[entry - preset->hosts] = true;
        if (entry->pattern[0] == '*') {
            fit->wildcard_names++;
            fit->wildcard_bytes +=
                need->seen.host.name.length - strlen(strchr(entry->pattern, '.'));
        }
    }
    return true;
}

/* `*best` is the one that replaces the most rules, and on a tie grants the least; or NULL. */
static bool find_best(const struct learner *learner, const struct network_policy *defaults,
                      const struct preset **best)
{
    size_t most = 0;

    *best = NULL;
    for (const struct preset *preset = presets; preset < presets + preset_count; preset++) {
        AUTO_FREE bool *is_used = calloc(preset->host_count + 1, sizeof(*is_used));
        struct fit fit = {0};

        if (!is_used)
            return false;
        /* An agent's preset grants more than hosts: it passes keys in. */
        if (preset->is_strict || preset->is_agent || !measure(learner, preset, is_used, &fit) ||
            2 * fit.used <= preset->host_count || fit.wildcard_names > defaults->budget_names ||
            fit.wildcard_bytes > defaults->budget_bytes)
            continue;
        if (!*best || fit.used > most ||
            (fit.used == most && preset->host_count < (*best)->host_count)) {
            most = fit.used;
            *best = preset;
        }
    }
    return true;
}

/* A preset is shorter than its rules but grants more, so it is chosen only if most of it was used.
 */
static bool choose_presets(struct learner *learner, struct error *error)
{
    struct policy *empty = policy_load(&(struct strings){0}, NULL, 0, error);
    const struct preset *best;
    bool is_sound;

    if (!empty)
        return false;
    while ((is_sound = find_best(learner, &empty->network, &best)) && best)
        for (size_t i = 0; i < learner->count; i++)
            if (need_wants_rule(learner->needs[i]) && entry_for(best, learner->needs[i]))
                learner->needs[i]->preset = best;
    policy_free(empty);
    return is_sound || error_no_memory(error);
}

/* A line of YAML, and the comment at its end. */
struct line {
    struct buffer *yaml;
    size_t start;
    bool has_comment;
};

/* Returns the buffer to which the remark's words are added. */
static struct buffer *remark(struct line *line)
{
    size_t width = buffer_length(line->yaml) - line->start;

    if (line->has_comment)
        buffer_append_string(line->yaml, "; ");
    else
        buffer_printf(line->yaml, "%*s  # ", (int)(COMMENT_COLUMN - MIN(width, COMMENT_COLUMN)),
                      "");
    line->has_comment = true;
    return line->yaml;
}

static bool takes_uploads(const struct observation *seen)
{
    for (size_t i = 0; i < preset_count; i++) {
        const struct preset_host *entry = preset_match(&presets[i], &seen->host, seen->port);

        if (entry && entry->takes_uploads)
            return true;
    }
    return false;
}

static void remark_on_host(struct line *line, const struct need *need)
{
    const struct host *host = &need->seen.host;
    const struct lint_risk *risk = lint_host(host);

    if (risk)
        buffer_printf(remark(line), "CHECK: %s, and %s", risk->what, risk->why);
    if (takes_uploads(&need->seen))
        buffer_append_string(remark(line), "CHECK: takes uploads");
    if (need->seen.is_private)
        buffer_append_string(remark(line), "CHECK: has a private address");
    if (need->seen.is_inspected)
        buffer_append_string(remark(line), "CHECK: was inspected, so keep its secret or limits");
    if (host->is_address)
        buffer_append_string(remark(line), "CHECK: an address, so no name is checked");
    else if (policy_is_localhost(host))
        buffer_append_string(remark(line), "CHECK: a service outside the sandbox");
    if (need->seen.port == 0)
        buffer_append_string(remark(line), "only looked up, so the port is a guess");
}

/* Bare, YAML would read "null", "-" or "[::1]:22" as something else. */
static void append_scalar(struct buffer *yaml, const char *text)
{
    bool is_plain = byte_is_letter((uint8_t)text[0]) && strchr(text, '.') && !strstr(text, "::");
    const char *quote = is_plain ? "" : "\"";

    buffer_printf(yaml, "%s%s%s", quote, text, quote);
}

static bool has_usual_protocol(const struct need *need)
{
    return need_protocol(need) == protocol_default(need->seen.port);
}

/* Port 0 writes none, which means 443 and 80. */
static void append_rule(struct buffer *yaml, const struct need *need, uint16_t port,
                        bool was_denied)
{
    struct line line = {yaml, buffer_length(yaml), false};

    buffer_append_string(yaml, "    - ");
    if (need->seen.is_private || !has_usual_protocol(need)) {
        buffer_append_string(yaml, "{host: ");
        append_scalar(yaml, host_format(&need->seen.host, 0).text);
        if (port)
            buffer_printf(yaml, ", ports: [%u]", port);
        if (!has_usual_protocol(need))
            buffer_printf(yaml, ", protocol: %s", protocol_name(need_protocol(need)));
        buffer_append_string(yaml, need->seen.is_private ? ", private: true}" : "}");
    } else {
        append_scalar(yaml, host_format(&need->seen.host, port).text);
    }
    if (was_denied)
        buffer_append_string(remark(&line), "CHECK: was denied");
    remark_on_host(&line, need);
    buffer_append_string(yaml, "\n");
}

static const struct need *find_usual(struct need *const *needs, size_t count, uint16_t port)
{
    for (size_t i = 0; i < count; i++)
        if (needs[i]->seen.port == port && need_wants_rule(needs[i]) &&
            has_usual_protocol(needs[i]))
            return needs[i];
    return NULL;
}

/* A denied query hides the port that was to follow. After an answered one, none followed. */
static uint16_t port_to_open(const struct need *need)
{
    return need->seen.port || need->was_denied ? need->seen.port : PORT_HTTPS;
}

static void append_host(struct buffer *yaml, struct need *const *needs, size_t count)
{
    const struct need *http = find_usual(needs, count, PORT_HTTP);
    const struct need *https = find_usual(needs, count, PORT_HTTPS);
    bool is_pair = http && https && !policy_is_localhost(&http->seen.host);

    if (is_pair)
        append_rule(yaml, https, 0, http->was_denied || https->was_denied);
    for (size_t i = 0; i < count; i++)
        if (need_wants_rule(needs[i]) && !(is_pair && (needs[i] == http || needs[i] == https)))
            append_rule(yaml, needs[i], port_to_open(needs[i]), needs[i]->was_denied);
}

static void append_rules(const struct learner *learner, struct buffer *yaml)
{
    bool has_rules = false;

    for (size_t i = 0; i < learner->count; i++)
        has_rules |= need_wants_rule(learner->needs[i]);
    buffer_append_string(yaml, has_rules ? "network:\n  allow:\n" : "");
    for (size_t first = 0, span; first < learner->count; first += span) {
        span = host_span(learner, first);
        append_host(yaml, learner->needs + first, span);
    }
}

static bool is_chosen(const struct learner *learner, const struct preset *preset)
{
    for (size_t i = 0; i < learner->count; i++)
        if (learner->needs[i]->preset == preset)
            return true;
    return false;
}

static void append_preset_host(const struct learner *learner, const struct preset *preset,
                               const struct preset_host *entry, struct buffer *yaml)
{
    bool was_used = false, was_denied = false;

    for (size_t i = 0; i < learner->count; i++) {
        const struct need *need = learner->needs[i];

        if (!need->is_redundant && entry_for(preset, need) == entry) {
            was_used = true;
            was_denied |= need->was_denied;
        }
    }
    if (!was_used || was_denied || entry->takes_uploads)
        buffer_printf(yaml, "    # %s:%u%s%s%s\n", entry->pattern, entry->port,
                      was_used ? "" : "  granted, but not used",
                      was_denied ? "  CHECK: was denied" : "",
                      entry->takes_uploads ? "  CHECK: takes uploads" : "");
}

static void append_presets(const struct learner *learner, struct buffer *yaml)
{
    const char *key = "use:\n";

    for (const struct preset *preset = presets; preset < presets + preset_count; preset++) {
        if (!is_chosen(learner, preset))
            continue;
        buffer_printf(yaml, "%s  - %s\n", key, preset->name);
        key = "";
        for (size_t i = 0; i < preset->host_count; i++)
            append_preset_host(learner, preset, &preset->hosts[i], yaml);
    }
}

static void append_omissions(const struct learner *learner, struct buffer *yaml)
{
    size_t refused = 0;

    for (size_t i = 0; i < learner->count; i++) {
        const struct observation *seen = &learner->needs[i]->seen;

        if (seen->refusal && refused++ < REFUSALS_LISTED)
            buffer_printf(yaml, "# Left out: %s (%s)\n", host_format(&seen->host, seen->port).text,
                          seen->refusal);
    }
    if (refused > REFUSALS_LISTED)
        buffer_printf(yaml, "# Left out: %zu more like those\n", refused - REFUSALS_LISTED);
    if (learner->restricted)
        buffer_printf(yaml,
                      "# Left out: what broke a rule's methods, paths, git or upload, or had a "
                      "foreign credential (%" PRIu64 ").\n"
                      "# These rules restrict none of that; keep your restricted rules and secrets "
                      "beside them.\n",
                      learner->restricted);
    if (learner->records)
        buffer_printf(yaml,
                      "# Left out: SRV, TXT or MX queries (%" PRIu64
                      "). If the job needs them, list "
                      "their types under the rule's records.\n",
                      learner->records);
    if (learner->skipped)
        buffer_printf(yaml,
                      "# Left out: other denials that no rule mends (%" PRIu64
                      "); see `fwctl log --denied`\n",
                      learner->skipped);
}

bool learn_format(struct learner *learner, struct buffer *yaml, struct error *error)
{
    if (learner->count > 0)
        qsort(learner->needs, learner->count, sizeof(struct need *), compare_needs);
    for (size_t first = 0, span; first < learner->count; first += span) {
        span = host_span(learner, first);
        settle_host(learner->needs + first, span);
    }
    if (!choose_presets(learner, error))
        return false;
    buffer_append_string(yaml, "# The hosts that a run asked for. The workload chose them, so read "
                               "this before you use it.\n");
    if (learner->unlisted)
        buffer_printf(yaml,
                      "# INCOMPLETE: too many hosts; %" PRIu64
                      " queries and connections overflowed "
                      "the table and have no rule.\n",
                      learner->unlisted);
    buffer_append_string(yaml, "version: 1\n");
    append_presets(learner, yaml);
    append_rules(learner, yaml);
    append_omissions(learner, yaml);
    return !yaml->failed || error_no_memory(error);
}
