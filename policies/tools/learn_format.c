/* Writes a learned policy. All that the workload chose in it is hosts, which have been parsed. */
#include <inttypes.h>

#include "policies/tools/learn_need.h"
#include "policies/tools/lint.h"

enum {
    PORT_HTTP = 80,
    PORT_HTTPS = 443,
    COMMENT_COLUMN = 36,
    REFUSALS_LISTED = 50,
};

/* A line of YAML, and the comment at its end. */
struct line {
    struct buffer *yaml;
    size_t start;
    bool has_comment;
};

static struct line line_begin(struct buffer *yaml)
{
    return (struct line){yaml, buffer_length(yaml), false};
}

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
    if (host->is_address)
        buffer_append_string(remark(line), "CHECK: an address, so no name is checked");
    else if (learn_is_localhost(host))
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
    struct line line = line_begin(yaml);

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
    bool is_pair = http && https && !learn_is_localhost(&http->seen.host);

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
        span = learn_host_span(learner, first);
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

        if (!need->is_redundant &&
            preset_match(preset, &need->seen.host, need->seen.port) == entry) {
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
        if (preset->is_agent)
            buffer_append_string(yaml, "    # CHECK: also passes the agent's variables, keys "
                                       "among them, and keeps its home\n");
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
                      "# Left out: what broke a rule's methods, paths or upload, or had a foreign "
                      "credential (%" PRIu64 ").\n"
                      "# These rules restrict none of that; keep your restricted rules and secrets "
                      "beside them.\n",
                      learner->restricted);
    if (learner->skipped)
        buffer_printf(yaml,
                      "# Left out: other denials that no rule mends (%" PRIu64
                      "); see `fwctl log --denied`\n",
                      learner->skipped);
}

bool learn_format(struct learner *learner, struct buffer *yaml, struct error *error)
{
    learn_settle(learner);
    if (!learn_choose_presets(learner, error))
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
