/* fwctl presets: lists the presets, or prints one as the policy that it is. */
#include "policies/presets/presets.h"

#include "base/quote.h"
#include "fwctl/commands/commands.h"
#include "fwctl/say.h"

static bool takes_uploads(const struct preset *preset)
{
    for (size_t i = 0; i < preset->host_count; i++)
        if (preset->hosts[i].takes_uploads)
            return true;
    return false;
}

static void show_caveat(const char *prefix)
{
    show("%s\"uploads\" marks a way out: a host that takes data under anybody's account.", prefix);
    show("%sThe marks are model-labelled, and the lists are not confirmed against live traffic.",
         prefix);
}

static void show_list(void)
{
    int width = 0;

    for (size_t i = 0; i < preset_count; i++)
        width = MAX(width, (int)strlen(presets[i].name));
    for (size_t i = 0; i < preset_count; i++)
        show("%-*s  %-7s  %s", width, presets[i].name, takes_uploads(&presets[i]) ? "uploads" : "",
             presets[i].summary);
    putchar('\n');
    show_caveat("");
    show("`fwctl presets NAME` shows one, and `fwctl allow --use NAME` adds it to your policy.");
}

int command_presets(const struct options *options)
{
    const struct preset *preset;
    const char *nearest;
    struct cursor name;

    if (!options->operands[0]) {
        show_list();
        return EXIT_SUCCESS;
    }
    name = cursor_from_string(options->operands[0]);
    preset = preset_find(name);
    if (preset) {
        puts(preset->text);
        show_caveat("# ");
        return EXIT_SUCCESS;
    }
    nearest = preset_nearest(name);
    if (nearest)
        say("there is no preset %s; write %s", quote(name).text, nearest);
    else
        say("there is no preset %s; `fwctl presets` lists them", quote(name).text);
    return EXIT_USAGE;
}
