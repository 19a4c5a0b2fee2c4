/* Reads a tree of nodes by the tables of keys, and explains a key or a shape that does not fit. */
#include "policies/load/keys.h"

#include <assert.h>
#include <stdio.h>

#include "base/quote.h"

enum {
    MEMBERS_MAX = 32
};

const struct key *key_find(const struct key *section, struct cursor name)
{
    for (const struct key *key = section->members; key->name; key++)
        if (cursor_equals_caseless(name, key->name))
            return key;
    return NULL;
}

/* What precedes an "@" may be the password of a parent proxy, in the wrong place. */
static struct shown quote_discreetly(struct cursor text)
{
    return cursor_contains(text, '@') ? (struct shown){"\"...@...\""} : quote(text);
}

/* Finds a section below `section` that has the key `name`, and writes its dotted path. */
static bool find_home(const struct key *section, struct cursor name, struct shown *path)
{
    for (const struct key *key = section->members; key->name; key++) {
        struct shown rest = {""};

        /* The keys of a secret and of ssh are such common words that they hide better advice. */
        if (key->type == &type_secrets || strcmp(key->name, "ssh") == 0)
            continue;
        if (key->members && (key_find(key, name) || find_home(key, name, &rest))) {
            snprintf(path->text, sizeof(path->text), "%s%s%s%s", key->name, rest.text[0] ? "." : "",
                     rest.text, key_is_section(key) ? "" : ", in a rule");
            return true;
        }
    }
    return false;
}

static const struct key *find_nearest(const struct key *section, struct cursor name)
{
    const struct key *nearest = NULL;
    size_t least = name.length / 3 + 2;

    for (const struct key *key = section->members; key->name; key++) {
        size_t distance = spelling_distance(name, key->name);

        if (distance < least && distance < strlen(key->name) - 1) {
            nearest = key;
            least = distance;
        }
    }
    return nearest;
}

static bool fail_unknown(struct loader *loader, const struct key *section, const struct node *node)
{
    AUTO_BUFFER struct buffer names = buffer_make(sizeof(struct shown));
    struct cursor name = node_text(node), rest = name, first;
    const struct key *nearest = find_nearest(section, name);
    struct shown home;

    if (key_find(&policy_root, name))
        return loader_fail(loader, node, "%s does not belong here; move it to the top level",
                           quote(name).text);
    if (section->type != &type_secrets && find_home(&policy_root, name, &home))
        return loader_fail(loader, node, "%s does not belong here; move it under %s",
                           quote(name).text, home.text);
    if (cursor_take_until(&rest, '.', &first) && key_find(section, first))
        return loader_fail(loader, node, "unknown key %s; write %s on its own line, under %s",
                           quote_discreetly(name).text, quote_discreetly(rest).text,
                           quote(first).text);
    if (nearest)
        return loader_fail(loader, node, "unknown key %s; did you mean \"%s\"?",
                           quote_discreetly(name).text, nearest->name);
    for (const struct key *key = section->members; key->name; key++)
        buffer_printf(&names, "%s%s", buffer_length(&names) ? ", " : "", key->name);
    return loader_fail(loader, node, "unknown key %s; the keys here are %s",
                       quote_discreetly(name).text, buffer_string(&names));
}

static struct shown describe(const struct node *node)
{
    if (node->kind == NODE_SCALAR)
        return quote_discreetly(node_text(node));
    return node->kind == NODE_LIST ? (struct shown){"a list"} : (struct shown){"a map"};
}

static bool expect_section(struct loader *loader, const struct key *section,
                           const struct node *node)
{
    struct cursor rest = node_text(node), name;

    if (node->kind == NODE_MAP)
        return true;
    if (cursor_take_until(&rest, ':', &name) && key_find(section, name))
        return loader_fail(loader, node,
                           "YAML does not read %s as a key; put a plain space after its colon",
                           quote(name).text);
    return loader_fail(loader, node, "%s takes keys, not %s; write one such as \"%s: ...\"",
                       section->name, describe(node).text, section->members->name);
}

bool key_check_ipv6(struct loader *loader, const struct node *node)
{
    struct cursor first = node_text(node->count > 0 ? &node->children[0] : node);
    struct prefix prefix;

    if (node->kind == NODE_LIST && node->count == 1 && cursor_contains(first, ':') &&
        prefix_parse(first, &prefix))
        return loader_fail(loader, node, "YAML misreads the IPv6 address [%s]; write it in quotes",
                           printable(first).text);
    if (node->kind == NODE_MAP && node->count == 2 && node->children[1].kind == NODE_NULL &&
        cursor_skip_suffix(&first, ":"))
        return loader_fail(loader, node, "YAML misreads the IPv6 address %s::; write it in quotes",
                           printable(first).text);
    return true;
}

bool key_expect(struct loader *loader, const struct key *key, const struct node *node,
                enum node_kind kind)
{
    if (node->kind == kind)
        return true;
    if (node->kind == NODE_NULL && node->text[0])
        return loader_fail(loader, node, "YAML reads %s as no value; write it in quotes",
                           node->text);
    if (node->kind == NODE_NULL)
        return loader_fail(loader, node, "a value is missing in %s; write one such as %s",
                           key->name, key->example);
    if (kind == NODE_LIST)
        return loader_fail(loader, node, "%s takes a list, not %s; write one such as [%s]",
                           key->name, describe(node).text, key->example);
    if (kind == NODE_MAP)
        return loader_fail(loader, node, "%s takes a map, not %s; write one such as {%s}",
                           key->name, describe(node).text, key->example);
    return key_check_ipv6(loader, node) &&
           loader_fail(loader, node, "%s takes a plain value here, not %s; write one such as %s",
                       key->name, describe(node).text, key->example);
}

bool key_read_members(struct loader *loader, const struct key *section, const struct node *node,
                      void *base)
{
    const struct node *seen[MEMBERS_MAX] = {0};

    for (const struct key *key = section->members; key->name; key++) {
        const struct node *early = key->is_early ? node_member(node, key->name) : NULL;

        if (early && !key_read(loader, key, early, base))
            return false;
    }
    for (size_t i = 0; i < node->count; i += 2) {
        const struct node *name = &node->children[i];
        const struct key *key = key_find(section, node_text(name));
        ptrdiff_t row;

        if (!key)
            return fail_unknown(loader, section, name);
        row = key - section->members;
        assert(row < MEMBERS_MAX);
        if (seen[row])
            return loader_fail(loader, name, "\"%s\" is repeated; merge it with the one on line %u",
                               key->name, seen[row]->position.line);
        seen[row] = name;
        if (!key->is_early && !key_read(loader, key, &node->children[i + 1], base))
            return false;
    }
    return true;
}

bool key_read(struct loader *loader, const struct key *key, const struct node *node, void *base)
{
    void *field = (char *)base + key->offset;

    if (key->type == &type_member)
        return true;
    if (key_is_section(key))
        return node->kind == NODE_NULL ||
               (expect_section(loader, key, node) && key_read_members(loader, key, node, base));
    if (loader->ceiling_keys && !ceiling_note_key(loader, key, node))
        return false;
    if (key->type->shape == NODE_NULL)
        return key->type->read(loader, key, node, field);
    if (node->kind == NODE_NULL && key->type->shape != NODE_SCALAR)
        return true;
    if (!key_expect(loader, key, node, key->type->shape))
        return false;
    if (node->kind != NODE_LIST)
        return key->type->read(loader, key, node, field);
    for (size_t i = 0; i < node->count; i++)
        if ((!key->type->has_map_items &&
             !key_expect(loader, key, &node->children[i], NODE_SCALAR)) ||
            !key->type->read(loader, key, &node->children[i], field))
            return false;
    return true;
}

struct key_value key_member(const struct key *list, const struct node *map, const char *name)
{
    return (struct key_value){key_find(list, cursor_from_string(name)), node_member(map, name)};
}

bool key_read_scalar(struct loader *loader, struct key_value value, const struct key_type *type,
                     void *field)
{
    return !value.node || (key_expect(loader, value.key, value.node, NODE_SCALAR) &&
                           type->read(loader, value.key, value.node, field));
}

bool key_read_items(struct loader *loader, struct key_value value, const char *remedy,
                    item_reader *read, void *target)
{
    const struct node *list = value.node;

    if (!list)
        return true;
    if (list->kind == NODE_NULL || (list->kind == NODE_LIST && list->count == 0))
        return loader_fail(loader, list, "%s is empty; %s", value.key->name, remedy);
    if (!key_expect(loader, value.key, list, NODE_LIST))
        return false;
    for (size_t i = 0; i < list->count; i++)
        if (!key_expect(loader, value.key, &list->children[i], NODE_SCALAR) ||
            !read(loader, &list->children[i], target))
            return false;
    return true;
}

bool key_check_utf8(struct loader *loader, const struct node *node)
{
    return text_is_utf8(node_text(node)) ||
           loader_fail(loader, node, "%s is not UTF-8; a policy holds only UTF-8 text",
                       quote(node_text(node)).text);
}
