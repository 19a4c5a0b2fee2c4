#include "policies/presets/presets.h"

#include "base/quote.h"

enum {
    STEM_MIN = 4
};

const struct preset *preset_find(struct cursor name)
{
    for (size_t i = 0; i < preset_count; i++)
        if (cursor_equals_caseless(name, presets[i].name))
            return &presets[i];
    return NULL;
}

static bool pattern_holds(const char *pattern, const struct hostname *name)
{
    const char *parent;

    if (pattern[0] != '*')
        return pattern[0] == name->text[0] && strcmp(pattern, name->text) == 0;
    if (pattern[1] == '*')
        return hostname_is_under(name, pattern + strlen("**."));
    parent = strchr(name->text, '.');
    return parent && strcmp(parent, pattern + strlen("*")) == 0;
}

const struct preset_host *preset_match(const struct preset *preset, const struct host *host,
                                       uint16_t port)
{
    for (size_t i = 0; !host->is_address && i < preset->host_count; i++) {
        const struct preset_host *entry = &preset->hosts[i];

        if ((port == 0 || port == entry->port) && pattern_holds(entry->pattern, &host->name))
            return entry;
    }
    return NULL;
}

/* An agent's preset grants more than hosts, so it is the last choice. */
const struct preset *preset_for_host(const struct host *host, uint16_t port)
{
    const struct preset *agent = NULL;

    for (size_t i = 0; i < preset_count; i++) {
        if (presets[i].is_strict || !preset_match(&presets[i], host, port))
            continue;
        if (!presets[i].is_agent)
            return &presets[i];
        agent = agent ? agent : &presets[i];
    }
    return agent;
}

/* As "claude" is of "claude-code". */
static bool is_stem(struct cursor text, const char *name)
{
    return text.length >= STEM_MIN && text.length <= strlen(name) &&
           strncasecmp(name, (const char *)text.data, text.length) == 0;
}

const char *preset_nearest(struct cursor name)
{
    size_t least = name.length / 3 + 1;
    const struct preset *nearest = NULL;

    for (size_t i = 0; i < preset_count; i++) {
        size_t distance = spelling_distance(name, presets[i].name);

        if (distance < least) {
            least = distance;
            nearest = &presets[i];
        }
    }
    for (size_t i = 0; !nearest && i < preset_count; i++)
        if (is_stem(name, presets[i].name))
            nearest = &presets[i];
    return nearest ? nearest->name : NULL;
}

const struct preset *preset_from_source(const char *source)
{
    struct cursor name = cursor_from_string(source);

    return cursor_skip_prefix(&name, "preset ") ? preset_find(name) : NULL;
}

const struct preset *preset_for_login_port(const struct strings *sources, uint16_t port)
{
    for (size_t i = 0; i < sources->count; i++) {
        const struct preset *preset = preset_from_source(sources->items[i]);

        if (preset && preset->login_port == port)
            return preset;
    }
    return NULL;
}

bool preset_has_browser_entry(const struct strings *sources, const char *entry)
{
    for (size_t i = 0; i < sources->count; i++) {
        const struct preset *preset = preset_from_source(sources->items[i]);

        for (size_t j = 0; preset && preset->browser && preset->browser[j]; j++)
            if (strcmp(preset->browser[j], entry) == 0)
                return true;
    }
    return false;
}
