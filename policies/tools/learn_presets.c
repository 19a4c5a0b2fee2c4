/* A preset is shorter than its rules but grants more, so it is chosen only if most of it was used.
 */
#include "policies/load/load.h"
#include "policies/tools/learn_need.h"

struct fit {
    size_t used; /* of its entries */
    uint64_t wildcard_names;
    uint64_t wildcard_bytes;
};

static const struct preset_host *entry_for(const struct preset *preset, const struct need *need)
{
    return preset_match(preset, &need->seen.host, need->seen.port);
}

/* A preset's rules have their port's default protocol, and none is private. */
static bool meets(const struct need *need)
{
    enum protocol granted = protocol_default(need->seen.port);

    return !need->seen.is_private && (granted == PROTOCOL_TCP || granted == need_protocol(need));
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
        if (preset->is_strict || !measure(learner, preset, is_used, &fit) ||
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

bool learn_choose_presets(struct learner *learner, struct error *error)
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
