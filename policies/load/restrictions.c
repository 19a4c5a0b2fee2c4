/* The keys that make a rule restricted: inspect, methods, paths and upload. */
#include <inttypes.h>

#include "base/units.h"
#include "policies/load/keys.h"
#include "policies/path.h"
#include "policies/rule.h"

enum {
    METHOD_MAX = 32
};

typedef bool item_reader(struct loader *loader, const struct node *node, struct strings *items);

static bool is_in_method(uint8_t byte)
{
    return byte_is_letter(byte) || byte == '-' || byte == '_';
}

static bool read_method(struct loader *loader, const struct node *node, struct strings *methods)
{
    char method[METHOD_MAX + 1];

    if (!node->text[0] || !cursor_all(node_text(node), is_in_method) ||
        !cursor_to_string(node_text(node), method, sizeof(method)))
        return loader_fail(loader, node,
                           "%s is not a method; write one such as GET, or remove the key for any",
                           quote(node_text(node)).text);
    for (char *letter = method; *letter; letter++)
        if (*letter >= 'a')
            *letter -= 'a' - 'A';
    return strings_add(methods, method) || error_no_memory(loader->error);
}

static bool read_pattern(struct loader *loader, const struct node *node, struct strings *paths)
{
    AUTO_BUFFER struct buffer normal = buffer_make(PATH_PATTERN_MAX);
    struct cursor text = node_text(node);

    if (node->text[0] != '/')
        return loader_fail(loader, node,
                           "%s does not start with a slash; write a path such as \"/repos/**\"",
                           quote(text).text);
    if (cursor_contains(text, '?'))
        return loader_fail(loader, node,
                           "%s has a query, which rules do not see; write only the path",
                           quote(text).text);
    if (path_normalise(text, &normal))
        return strings_add_text(paths, buffer_view(&normal)) || error_no_memory(loader->error);
    if (normal.failed)
        return loader_fail(loader, node, "%s passes the limit of %d bytes; shorten it with a star",
                           quote(text).text, PATH_PATTERN_MAX);
    return loader_fail(
        loader, node,
        "%s is a path that servers read in different ways, so no request may have "
        "it; write a space as %%20, and leave out \\, #, %%3F, semicolons and stray dots",
        quote(text).text);
}

/* An empty list would mean any, which is the opposite of what it says. */
static bool read_items(struct loader *loader, const struct key *key, const struct node *node,
                       item_reader *read, struct strings *items)
{
    if (!node)
        return true;
    if (node->kind == NODE_NULL || (node->kind == NODE_LIST && node->count == 0))
        return loader_fail(loader, node, "%s is empty; list some, or remove the key to allow any",
                           key->name);
    if (!key_expect(loader, key, node, NODE_LIST))
        return false;
    for (size_t i = 0; i < node->count; i++)
        if (!key_expect(loader, key, &node->children[i], NODE_SCALAR) ||
            !read(loader, &node->children[i], items))
            return false;
    return strings_finish(items);
}

static bool read_inspect(struct loader *loader, const struct key *key, const struct node *node,
                         struct rule *rule)
{
    bool is_implied = rule_limits_requests(rule);

    rule->inspect = is_implied;
    if (!node)
        return true;
    if (!key_expect(loader, key, node, NODE_SCALAR))
        return false;
    if (!boolean_parse(node_text(node), &rule->inspect))
        return loader_fail(loader, node, "inspect cannot be %s; write true or false",
                           quote(node_text(node)).text);
    return rule->inspect || !is_implied ||
           loader_fail(loader, node,
                       "methods and paths cannot be checked without inspection; remove inspect");
}

static bool read_upload(struct loader *loader, const struct key *key, const struct node *node,
                        struct rule *rule)
{
    rule->has_upload = node != NULL;
    return !node || (key_expect(loader, key, node, NODE_SCALAR) &&
                     type_size.read(loader, key, node, &rule->upload));
}

static bool check_inspection(struct loader *loader, const struct rule_nodes *nodes,
                             const struct rule *rule)
{
    const char *asker = nodes->methods ? "methods" : nodes->paths ? "paths" : "inspect";

    if (!rule->inspect)
        return true;
    if (!rule_is_for_names(rule))
        return loader_fail(loader, nodes->methods ?: nodes->paths ?: nodes->inspect,
                           "address and localhost rules are always tcp, which has no requests; "
                           "remove %s, or name the host",
                           asker);
    if (nodes->protocol && rule->protocol == PROTOCOL_TCP)
        return loader_fail(loader, nodes->protocol,
                           "tcp has no requests to check; write tls or http, or remove %s", asker);
    return true;
}

static const struct key *member(const struct key *list, const char *name)
{
    return key_find(list, cursor_from_string(name));
}

bool restrictions_read(struct loader *loader, const struct key *list,
                       const struct rule_nodes *nodes, struct rule *rule)
{
    return read_items(loader, member(list, "methods"), nodes->methods, read_method,
                      &rule->methods) &&
           read_items(loader, member(list, "paths"), nodes->paths, read_pattern, &rule->paths) &&
           read_inspect(loader, member(list, "inspect"), nodes->inspect, rule) &&
           read_upload(loader, member(list, "upload"), nodes->upload, rule) &&
           check_inspection(loader, nodes, rule);
}

static void write_items(const char *name, const struct strings *items, struct buffer *out)
{
    if (items->count == 0)
        return;
    buffer_printf(out, ", %s: [", name);
    for (size_t i = 0; i < items->count; i++) {
        buffer_append_string(out, i == 0 ? "" : ", ");
        format_string(out, cursor_from_string(items->items[i]));
    }
    buffer_append_u8(out, ']');
}

void restrictions_write(const struct rule *rule, struct buffer *out)
{
    if (rule->inspect && !rule_limits_requests(rule))
        buffer_append_string(out, ", inspect: true");
    write_items("methods", &rule->methods, out);
    write_items("paths", &rule->paths, out);
    if (rule->has_upload)
        buffer_printf(out, ", upload: %" PRIu64, rule->upload);
}
