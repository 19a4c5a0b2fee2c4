/* The filesystem keys that list paths. */
#include "base/path.h"
#include "policies/load/keys.h"

static bool read_path(struct loader *loader, const struct key *key, const struct node *node,
                      void *field)
{
    return key_check_path(loader, key, node) && key_check_utf8(loader, node) &&
           (strings_add(field, node->text) || error_no_memory(loader->error));
}

const struct key_type type_paths = {NODE_LIST, .read = read_path, .finish = strings_finish,
                                    .write = strings_write};

static bool read_writable(struct loader *loader, const struct key *key, const struct node *node,
                          void *field)
{
    struct cursor text = node_text(node);

    if (!cursor_skip_suffix(&text, "/"))
        cursor_skip_suffix(&text, "/.");
    if (!cursor_equals(text, "$" PATH_PROJECT) && !cursor_equals(text, "${" PATH_PROJECT "}"))
        return read_path(loader, key, node, field);
    CONTAINER_OF(field, struct filesystem_policy, write)->grants_project = true;
    return true;
}

static void write_writable(const struct key *key, const void *field, struct buffer *out)
{
    if (CONTAINER_OF(field, const struct filesystem_policy, write)->grants_project)
        format_item(out, "$" PATH_PROJECT);
    strings_write(key, field, out);
}

const struct key_type type_writable = {NODE_LIST, .read = read_writable, .finish = strings_finish,
                                       .write = write_writable};

static bool read_pattern(struct loader *loader, const struct key *key, const struct node *node,
                         void *field)
{
    struct patterns *patterns = field;
    struct pattern *pattern;

    if (!key_check_path(loader, key, node) || !key_check_utf8(loader, node))
        return false;
    pattern = ARRAY_PUSH(patterns->items, patterns->count);
    if (pattern)
        *pattern = (struct pattern){strdup(node->text), loader->layer,
                                    .is_presets = preset_from_source(loader->origin->name) != NULL};
    return (pattern && pattern->text) || error_no_memory(loader->error);
}

/*
 * Order counts only in a layer that has an exception. Such layers are written as they stand, and
 * first, so that their exceptions take nothing from the rest when the text is read as one layer.
 */
static void write_patterns(const struct key *key, const void *field, struct buffer *out)
{
    CLEANUP(strings_free) struct strings rest = {0};
    const struct patterns *patterns = field;

    for (size_t first = 0, end; first < patterns->count; first = end) {
        const struct pattern *items = patterns->items;
        bool has_exception = false;

        for (end = first; end < patterns->count && items[end].layer == items[first].layer; end++)
            has_exception |= items[end].text[0] == '!';
        for (size_t i = first; i < end; i++) {
            if (has_exception)
                format_item(out, items[i].text);
            else if (!strings_add(&rest, items[i].text))
                out->failed = true;
        }
    }
    strings_finish(&rest);
    strings_write(key, &rest, out);
}

const struct key_type type_patterns = {NODE_LIST, .read = read_pattern, .write = write_patterns};
