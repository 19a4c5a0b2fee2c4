#include "fwctl/editing/edit_ceiling.h"

#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "launcher/prepare.h"
#include "policies/load/ceilings.h"
#include "policies/load/load.h"
#include "policies/tools/editor.h"

static bool say_fit(const char *item, struct fit fit, bool is_brief)
{
    if (fit.is_void)
        say("%s is past the ceiling %s, so no rule can allow it; ask whoever keeps that file", item,
            fit.ceiling->path);
    else if (fit.ceiling && !is_brief)
        say("some hosts or ports of %s are past the ceiling %s, and stay denied", item,
            fit.ceiling->path);
    return !fit.is_void;
}

/* Its settings count too, since one that is past a ceiling would stop every start. */
static bool preset_fits(const struct strings *files, const char *name, bool is_brief)
{
    CLEANUP(ceilings_free) struct ceilings ceilings = {0};
    struct error error;
    struct policy *preset = policy_load(NULL, &(struct policy_flag){"use", name}, 1, &error);
    bool fits = preset && layers_load_ceilings(files, &ceilings, &error) &&
                ceilings_apply(&ceilings, preset, &error) && prepare_check_grants(preset, &error);
    struct fit whole = {.is_void = fits && preset->network.allow_count > 0};

    if (!fits)
        say("the preset %s: %s", name, error.message);
    for (size_t i = 0; fits && i < preset->network.allow_count; i++) {
        struct fit fit = ceilings_fit(&preset->ceilings, &preset->network.allow[i]);

        whole = (struct fit){whole.ceiling ?: fit.ceiling, whole.is_void && fit.is_void};
    }
    fits = fits && say_fit(name, whole, is_brief);
    policy_free(preset);
    return fits;
}

bool edit_fits_ceilings(const struct strings *files, const struct strings *rules,
                        const struct strings *presets, bool is_brief)
{
    CLEANUP(ceilings_free) struct ceilings ceilings = {0};
    struct error error;
    bool fits = true;

    if (rules->count + presets->count == 0)
        return true;
    if (!layers_load_ceilings(files, &ceilings, &error)) {
        say("%s", error.message);
        return false;
    }
    for (size_t i = 0; ceilings.count > 0 && i < rules->count; i++) {
        AUTO_RULE struct rule rule = {0};

        if (editor_read_rule(rules->items[i], EDITOR_ALLOW, &rule, &error))
            fits &= say_fit(rules->items[i], ceilings_fit(&ceilings, &rule), is_brief);
    }
    for (size_t i = 0; ceilings.count > 0 && i < presets->count; i++)
        fits &= preset_fits(files, presets->items[i], is_brief);
    return fits;
}
