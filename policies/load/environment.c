/*
 * process.env and filesystem.files: the variables and settings files that a workload is given.
 * Unlike keys, their names keep their case.
 */
#include <stdio.h>

#include "base/quote.h"
#include "policies/load/keys.h"
#include "policies/load/set.h"
#include "policies/presets/presets.h"

/* The NAME of "NAME=VALUE" or "NAME". */
static struct cursor name_of(const char *assignment)
{
    return cursor_make(assignment, strcspn(assignment, "="));
}

bool environment_check_name(struct loader *loader, const struct node *node, struct cursor name)
{
    if (policy_is_variable_name(name))
        return true;
    return loader_fail(loader, node,
                       "%s does not name a variable; write up to %d letters, digits and _, with no "
                       "digit first",
                       quote(node_text(node)).text, VARIABLE_NAME_MAX);
}

static bool read_pass(struct loader *loader, UNUSED const struct key *key, const struct node *node,
                      void *field)
{
    if (strchr(node->text, '='))
        return loader_fail(loader, node, "pass takes names alone; give %s its value under set",
                           quote(name_of(node->text)).text);
    return environment_check_name(loader, node, node_text(node)) &&
           (strings_add(field, node->text) || error_no_memory(loader->error));
}

/* One flag serves both keys. */
static bool read_flag(struct loader *loader, UNUSED const struct key *key, const struct node *node,
                      void *field)
{
    struct strings *list = strchr(node->text, '=') ? &loader->policy->process.env_set : field;

    return environment_check_name(loader, node, name_of(node->text)) &&
           key_check_utf8(loader, node) &&
           (strings_add(list, node->text) || error_no_memory(loader->error));
}

const struct key_type type_env_pass = {NODE_LIST, .read = read_pass, .read_flag = read_flag,
                                       .finish = strings_finish, .write = strings_write};

static bool read_assignment(struct loader *loader, const struct node *name,
                            const struct node *value, struct strings *assignments)
{
    AUTO_FREE char *assignment = NULL;

    if (value->kind != NODE_SCALAR)
        return loader_fail(loader, value,
                           "%s needs text as its value; write it in quotes, or \"\" for none",
                           name->text);
    if (asprintf(&assignment, "%s=%s", name->text, value->text) < 0)
        assignment = NULL;
    return (assignment && strings_add(assignments, assignment)) || error_no_memory(loader->error);
}

static bool is_in_file_name(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '_' || byte == '-' || byte == '.';
}

static bool check_file_path(struct loader *loader, const struct node *node)
{
    struct cursor rest = node_text(node), name;
    bool is_plain = (cursor_skip_prefix(&rest, "/etc/") || cursor_skip_prefix(&rest, "~/")) &&
                    rest.length > 0 && rest.length <= NAME_MAX && rest.data[rest.length - 1] != '/';

    while (is_plain && cursor_take_field(&rest, '/', &name))
        is_plain = name.length > 0 && !cursor_equals(name, ".") && !cursor_equals(name, "..") &&
                   cursor_all(name, is_in_file_name);
    loader->policy->filesystem.has_own_files |= !preset_from_source(loader->origin->name);
    return is_plain || loader_fail(loader, node,
                                   "%s does not name a file in /etc or the home; write a path such "
                                   "as /etc/tool.conf or ~/.toolrc, of letters, digits and -_.",
                                   quote(node_text(node)).text);
}

static bool read_set(struct loader *loader, const struct key *key, const struct node *node,
                     void *field)
{
    AUTO_SET struct table seen = {0};

    for (size_t i = 0; i < node->count; i += 2) {
        const struct node *name = &node->children[i];
        bool is_new;

        if (key->type == &type_files ? !check_file_path(loader, name)
                                     : !environment_check_name(loader, name, node_text(name)))
            return false;
        if (!set_add(&seen, node_text(name), &is_new))
            return error_no_memory(loader->error);
        if (!is_new)
            return loader_fail(loader, name, "\"%s\" is repeated; keep one value", name->text);
        if (!read_assignment(loader, name, &node->children[i + 1], field))
            return false;
    }
    return true;
}

/* Keeps the last value of each variable. */
static bool finish_set(void *field)
{
    CLEANUP(strings_free) struct strings all = *(struct strings *)field;
    AUTO_SET struct table seen = {0};

    *(struct strings *)field = (struct strings){0};
    for (size_t i = all.count; i > 0; i--) {
        bool is_new;

        if (!set_add(&seen, name_of(all.items[i - 1]), &is_new) ||
            (is_new && !strings_add(field, all.items[i - 1])))
            return false;
    }
    return strings_finish(field);
}

static void write_set(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    const struct strings *assignments = field;

    for (size_t i = 0; i < assignments->count; i++) {
        struct cursor value = cursor_from_string(assignments->items[i]), name = {0};

        cursor_take_until(&value, '=', &name);
        format_string(out, name);
        buffer_append_string(out, ": ");
        format_string(out, value);
        buffer_append_u8(out, '\n');
    }
}

const struct key_type type_env_set = {NODE_MAP, .read = read_set, .finish = finish_set,
                                      .write = write_set};

const struct key_type type_files = {NODE_MAP, .read = read_set, .finish = finish_set,
                                    .write = write_set};
