#include "fwctl/grants.h"

#include "fwctl/trusted.h"
#include "policies/load/change.h"

/* Only these may be left out, so that a long list cannot push a wide grant out of sight. */
static bool is_ordinary(const char *setting)
{
    struct cursor rule = cursor_from_string(setting);
    struct hostname name;

    return cursor_skip_prefix(&rule, "network.deny: ") ||
           (cursor_skip_prefix(&rule, "network.allow: ") && hostname_parse(rule, &name));
}

static size_t print_missing(const struct buffer *text, const struct buffer *from, char mark,
                            void (*print)(const char *format, ...), size_t limit)
{
    CLEANUP(strings_free) struct strings settings = {0};
    size_t ordinary = 0;

    if (text->failed || from->failed ||
        !policy_text_subtract(buffer_view(text), buffer_view(from), &settings)) {
        print("  (out of memory)");
        return 1;
    }
    for (size_t i = 0; i < settings.count; i++)
        if (!is_ordinary(settings.items[i]) || ++ordinary <= limit)
            print("  %c %s", mark, settings.items[i]);
    if (ordinary > limit)
        print("  %c and %zu more single hosts, which `fwctl check --effective` shows", mark,
              ordinary - limit);
    return settings.count;
}

void grants_print(const struct policy *policy, void (*print)(const char *format, ...), size_t limit)
{
    AUTO_BUFFER struct buffer before = buffer_make(POLICY_TEXT_MAX);
    AUTO_BUFFER struct buffer now = buffer_make(POLICY_TEXT_MAX);
    const char *top = policy->readings[0].top;
    bool was_trusted = trusted_last_text(top, &before) && buffer_length(&before) > 0;
    struct policy *defaults;
    struct error error;
    size_t count;

    if (!was_trusted && (defaults = policy_load(NULL, NULL, 0, &error))) {
        policy_format(defaults, &before);
        policy_free(defaults);
    }
    policy_format(policy, &now);
    print(was_trusted ? "%s, since it was last trusted:" : "%s grants:", top);
    count = print_missing(&now, &before, '+', print, limit);
    if (was_trusted)
        count += print_missing(&before, &now, '-', print, limit);
    if (count == 0)
        print(was_trusted ? "  no setting has changed" : "  nothing");
}
