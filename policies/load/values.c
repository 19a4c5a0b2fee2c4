/* The types of key that take a few lines each. */
#include <inttypes.h>

#include "base/units.h"
#include "policies/load/keys.h"
#include "policies/load/set.h"
#include "policies/parent.h"
#include "policies/rule.h"

enum {
    PORT_DNS = 53
};

static bool read_version(struct loader *loader, UNUSED const struct key *key,
                         const struct node *node, UNUSED void *field)
{
    return cursor_equals(node_text(node), "1") ||
           loader_fail(loader, node, "this build reads version 1, not %s; write 1, or update fwctl",
                       quote(node_text(node)).text);
}

/* For a key that has only one value. */
static void write_example(const struct key *key, UNUSED const void *field, struct buffer *out)
{
    buffer_append_string(out, key->example);
}

const struct key_type type_version = {NODE_SCALAR, .read = read_version, .write = write_example};

static bool read_mode(struct loader *loader, UNUSED const struct key *key, const struct node *node,
                      void *field)
{
    if (loader->origin->depth > 0)
        return loader_fail(loader, node,
                           "an included file cannot set the mode; set it in the main policy");
    for (enum mode mode = MODE_ENFORCE; mode <= MODE_OBSERVE; mode++) {
        if (cursor_equals_caseless(node_text(node), mode_name(mode))) {
            *(enum mode *)field = mode;
            return true;
        }
    }
    return loader_fail(loader, node, "%s is not a mode; write enforce, ask or observe",
                       quote(node_text(node)).text);
}

static void write_mode(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    buffer_append_string(out, mode_name(*(const enum mode *)field));
}

const struct key_type type_mode = {NODE_SCALAR, .read = read_mode, .write = write_mode};

static bool names_file(const char *text)
{
    const char *dot = strrchr(text, '.');

    return strchr(text, '/') ||
           (dot && (strcasecmp(dot, ".yaml") == 0 || strcasecmp(dot, ".yml") == 0 ||
                    strcasecmp(dot, ".json") == 0));
}

static bool read_use(struct loader *loader, UNUSED const struct key *key, const struct node *node,
                     UNUSED void *field)
{
    const struct preset *preset = preset_find(node_text(node));
    const char *nearest;

    if (names_file(node->text))
        return loader_use_file(loader, node);
    if (preset)
        return loader_use_preset(loader, preset);
    nearest = preset_nearest(node_text(node));
    if (nearest)
        return loader_fail(loader, node, "there is no preset %s; write %s",
                           quote(node_text(node)).text, nearest);
    return loader_fail(
        loader, node,
        "there is no preset %s; `fwctl presets` lists them, and for a file, write ./%s",
        quote(node_text(node)).text, printable(node_text(node)).text);
}

const struct key_type type_use = {NODE_LIST, .read = read_use};

bool key_check_path(struct loader *loader, const struct key *key, const struct node *node)
{
    return node->text[0] ||
           loader_fail(loader, node, "\"\" is not a path; write one such as %s", key->example);
}

static bool read_list_file(struct loader *loader, const struct key *key, const struct node *node,
                           UNUSED void *field)
{
    enum rule_list list = key->type == &type_allow_file ? RULE_ALLOWS : RULE_DENIES;

    return key_check_path(loader, key, node) && loader_read_list_file(loader, list, node);
}

const struct key_type type_allow_file = {NODE_LIST, .read = read_list_file};
const struct key_type type_deny_file = {NODE_LIST, .read = read_list_file};

static bool read_ca_file(struct loader *loader, const struct key *key, const struct node *node)
{
    return key_expect(loader, key, node, NODE_SCALAR) && key_check_path(loader, key, node) &&
           loader_read_ca_file(loader, node);
}

/* Each layer names one, so the effective policy needs a list. */
static bool read_ca_files(struct loader *loader, const struct key *key, const struct node *node,
                          UNUSED void *field)
{
    if (node->kind != NODE_LIST)
        return read_ca_file(loader, key, node);
    for (size_t i = 0; i < node->count; i++)
        if (!read_ca_file(loader, key, &node->children[i]))
            return false;
    return true;
}

static bool finish_ca_files(void *field)
{
    struct network_policy *network = field;

    return strings_finish(&network->ca_files) && strings_finish(&network->roots);
}

static void write_ca_files(const struct key *key, const void *field, struct buffer *out)
{
    const struct network_policy *network = field;

    strings_write(key, &network->ca_files, out);
}

const struct key_type type_ca_file = {NODE_NULL, .read = read_ca_files, .finish = finish_ca_files,
                                      .write = write_ca_files};

const struct key_type type_member = {.shape = NODE_NULL};

static bool read_number(struct loader *loader, const struct key *key, const struct node *node,
                        void *field)
{
    uint64_t *value = field;

    if (cursor_to_number(node_text(node), 10, key->most, value) && *value >= key->least)
        return true;
    return loader_fail(loader, node,
                       "%s cannot be %s; write a whole number from %" PRIu64 " to %" PRIu64,
                       key->name, quote(node_text(node)).text, key->least, key->most);
}

static bool read_size(struct loader *loader, const struct key *key, const struct node *node,
                      void *field)
{
    uint64_t *value = field;

    if (size_parse(node_text(node), key->most, value))
        return *value >= key->least ||
               loader_fail(loader, node,
                           "%s cannot be under %" PRIu64 " bytes; add a unit, as in %s", key->name,
                           key->least, key->example);
    return loader_fail(loader, node,
                       "%s cannot be %s; write a number, alone or with a unit, such as %s",
                       key->name, quote(node_text(node)).text, key->example);
}

static void write_number(const struct key *key, const void *field, struct buffer *out)
{
    if (*(const uint64_t *)field >= key->least) /* else it was not set */
        buffer_append_decimal(out, *(const uint64_t *)field);
}

const struct key_type type_number = {NODE_SCALAR, .read = read_number, .write = write_number};
const struct key_type type_size = {NODE_SCALAR, .read = read_size, .write = write_number};

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bool strings_finish(void *field)
{
    struct strings *strings = field;

    strings->count =
        sort_unique(strings->items, strings->count, sizeof(char *), compare_strings, free_pointer);
    return true;
}

void strings_write(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    const struct strings *strings = field;

    for (size_t i = 0; i < strings->count; i++)
        format_item(out, strings->items[i]);
}

static bool read_resolver(struct loader *loader, UNUSED const struct key *key,
                          const struct node *node, void *field)
{
    struct network_policy *network = field;
    struct endpoint *resolver = ARRAY_PUSH(network->resolvers, network->resolver_count);

    if (!resolver)
        return error_no_memory(loader->error);
    return endpoint_parse(cursor_trim(node_text(node)), PORT_DNS, resolver) ||
           loader_fail(loader, node,
                       "%s is not a resolver's address; write one such as 192.0.2.53 or "
                       "\"[2001:db8::53]:5353\"",
                       quote(node_text(node)).text);
}

/* They are tried in order, so they are not sorted. */
static bool finish_resolvers(void *field)
{
    AUTO_SET struct table seen = {0};
    struct network_policy *network = field;
    size_t kept = 0;

    for (size_t i = 0; i < network->resolver_count; i++) {
        bool is_new;

        if (!set_add(&seen, cursor_make(&network->resolvers[i], sizeof(struct endpoint)), &is_new))
            return false;
        if (is_new)
            network->resolvers[kept++] = network->resolvers[i];
    }
    network->resolver_count = kept;
    return true;
}

static void write_resolvers(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    const struct network_policy *network = field;

    for (size_t i = 0; i < network->resolver_count; i++)
        format_item(out, endpoint_format(&network->resolvers[i]).text);
}

const struct key_type type_resolvers = {NODE_LIST, .read = read_resolver,
                                        .finish = finish_resolvers, .write = write_resolvers};

static bool read_public_range(struct loader *loader, UNUSED const struct key *key,
                              const struct node *node, void *field)
{
    struct network_policy *network = field;
    struct prefix *range = ARRAY_PUSH(network->treat_as_public, network->treat_as_public_count);

    if (!range)
        return error_no_memory(loader->error);
    return range_parse(cursor_trim(node_text(node)), range, loader->error) ||
           loader_blame(loader, node->position);
}

static int compare_ranges(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct prefix));
}

static bool finish_public_ranges(void *field)
{
    struct network_policy *network = field;

    network->treat_as_public_count =
        sort_unique(network->treat_as_public, network->treat_as_public_count, sizeof(struct prefix),
                    compare_ranges, NULL);
    return true;
}

static void write_public_ranges(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    const struct network_policy *network = field;

    for (size_t i = 0; i < network->treat_as_public_count; i++)
        format_item(out, prefix_format(&network->treat_as_public[i]).text);
}

const struct key_type type_public_ranges = {NODE_LIST, .read = read_public_range,
                                            .finish = finish_public_ranges,
                                            .write = write_public_ranges};

static const char *find_word(struct cursor text)
{
    static const char *const words[] = {"environment", "none"};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        if (cursor_equals_caseless(text, words[i]))
            return words[i];
    return NULL;
}

/* A policy's URL needs its scheme, or a misspelt word would be taken for a host. */
static bool read_parent(struct loader *loader, const struct key *key, const struct node *node,
                        void *field)
{
    struct cursor text = cursor_trim(node_text(node));
    const char *word = find_word(text);
    struct parent parent;
    char **kept = field;

    if (!word && !parent_has_scheme(text))
        return loader_fail(loader, node, "parent takes environment, none, or a URL such as %s",
                           key->example);
    if (!word && !parent_parse(text, &parent, loader->error))
        return loader_blame(loader, node->position);
    free(*kept);
    *kept = word ? strdup(word) : strndup((const char *)text.data, text.length);
    return *kept || error_no_memory(loader->error);
}

static void write_parent(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    const char *text = *(char *const *)field;
    struct parent parent;
    struct error ignored;

    if (!text)
        return;
    if (find_word(cursor_from_string(text)))
        buffer_append_string(out, text);
    else if (parent_parse(cursor_from_string(text), &parent, &ignored))
        buffer_printf(out, "\"%s://%s\"", parent.is_tls ? "https" : "http",
                      host_format(&parent.host, parent.port).text);
}

const struct key_type type_parent = {NODE_SCALAR, .read = read_parent, .write = write_parent};
