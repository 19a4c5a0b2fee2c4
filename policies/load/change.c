#include "policies/load/change.h"

#include "policies/load/set.h"

enum {
    DEPTH_MAX = 4,
    SETTING_MAX = 16 << 20
};

#define SWAP(a, b)                                                                                 \
    do {                                                                                           \
        __typeof__(a) held = (a);                                                                  \
        (a) = (b);                                                                                 \
        (b) = held;                                                                                \
    } while (0)

static void format_launcher_keys(const struct policy *policy, struct buffer *text)
{
    struct policy rest = *policy;

    rest.network = (struct network_policy){0};
    rest.secrets = (struct secrets){0};
    rest.role_count = 0;
    rest.revoked = (struct strings){0};
    rest.limits.connections = rest.limits.log = 0;
    rest.mode = MODE_ENFORCE;
    policy_format(&rest, text);
}

bool policy_launcher_keys_differ(const struct policy *a, const struct policy *b)
{
    AUTO_BUFFER struct buffer a_text = buffer_make(POLICY_TEXT_MAX);
    AUTO_BUFFER struct buffer b_text = buffer_make(POLICY_TEXT_MAX);

    format_launcher_keys(a, &a_text);
    format_launcher_keys(b, &b_text);
    return a_text.failed || b_text.failed ||
           strcmp(buffer_string(&a_text), buffer_string(&b_text)) != 0;
}

bool policy_has_launcher_keys(const struct policy *policy)
{
    struct error error;
    struct policy *defaults = policy_load(NULL, NULL, 0, &error);
    bool differs;

    /* That grant restricts nothing. */
    if (defaults)
        defaults->filesystem.grants_project = policy->filesystem.grants_project;
    differs = !defaults || policy_launcher_keys_differ(policy, defaults);
    policy_free(defaults);
    return differs;
}

void policy_swap_gate_keys(struct policy *a, struct policy *b)
{
    SWAP(a->network, b->network);
    SWAP(a->secrets, b->secrets);
    SWAP(a->roles, b->roles);
    SWAP(a->role_count, b->role_count);
    SWAP(a->revoked, b->revoked);
    SWAP(a->limits.connections, b->limits.connections);
    SWAP(a->limits.log, b->limits.log);
    SWAP(a->limits.is_log_bound, b->limits.is_log_bound);
    SWAP(a->index, b->index);
    SWAP(a->inputs, b->inputs);
    SWAP(a->sources, b->sources);
    SWAP(a->readings, b->readings);
    SWAP(a->reading_count, b->reading_count);
    SWAP(a->has_pipe, b->has_pipe);
    SWAP(a->mode, b->mode);
    SWAP(a->ceilings, b->ceilings);
}

struct settings_reader {
    struct cursor text;
    struct cursor sections[DEPTH_MAX];
};

static struct cursor unquote(struct cursor text)
{
    if (cursor_skip_prefix(&text, "\""))
        cursor_skip_suffix(&text, "\"");
    return text;
}

/* The canonical form has one setting a line, under section names that are indented by two. */
static bool take_setting(struct settings_reader *reader, struct buffer *setting)
{
    struct cursor line;

    while (cursor_take_field(&reader->text, '\n', &line)) {
        size_t depth = 0;
        bool is_item;

        while (depth < DEPTH_MAX - 1 && cursor_skip_prefix(&line, "  "))
            depth++;
        if (cursor_skip_suffix(&line, ":")) {
            reader->sections[depth] = unquote(line);
            continue;
        }
        is_item = cursor_skip_prefix(&line, "- ");
        if (is_item)
            line = unquote(line);
        buffer_truncate(setting, 0);
        for (size_t i = 0; i < depth; i++)
            buffer_printf(setting, "%.*s%s", CURSOR_PRINT(reader->sections[i]),
                          is_item && i == depth - 1 ? ": " : ".");
        buffer_append_cursor(setting, line);
        return true;
    }
    return false;
}

bool policy_text_subtract(struct cursor text, struct cursor other, struct strings *settings)
{
    AUTO_BUFFER struct buffer setting = buffer_make(SETTING_MAX);
    struct settings_reader reader = {.text = other};
    AUTO_SET struct table seen = {0};
    bool is_new;

    while (take_setting(&reader, &setting))
        if (setting.failed || !set_add(&seen, buffer_view(&setting), &is_new))
            return false;
    reader.text = text;
    while (take_setting(&reader, &setting))
        if (setting.failed || !set_add(&seen, buffer_view(&setting), &is_new) ||
            (is_new && !strings_add_text(settings, buffer_view(&setting))))
            return false;
    return true;
}
