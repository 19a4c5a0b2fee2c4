/* roles and revoked: what a shared proxy makes of a token. */
#include "base/quote.h"
#include "policies/load/keys.h"

static bool check_name(struct loader *loader, const struct node *node, const char *whose)
{
    return client_name_is_valid(node_text(node)) ||
           loader_fail(loader, node, "%s cannot name a %s; use 1 to %d letters, digits and -_.@:/+",
                       quote(node_text(node)).text, whose, CLIENT_NAME_MAX);
}

static struct role *need_role(struct loader *loader, const struct node *name)
{
    struct policy *policy = loader->policy;
    struct role *role;

    for (size_t i = 0; i < policy->role_count; i++)
        if (strcmp(policy->roles[i].name, name->text) == 0)
            return &policy->roles[i];
    if (policy->role_count == POLICY_ROLES_MAX) {
        loader_fail(loader, name, "\"%s\" passes the limit of %d roles; merge some", name->text,
                    POLICY_ROLES_MAX);
        return NULL;
    }
    role = ARRAY_PUSH(policy->roles, policy->role_count);
    if (role && (role->name = strdup(name->text)))
        return role;
    error_no_memory(loader->error);
    return NULL;
}

static bool read_roles(struct loader *loader, const struct key *key, const struct node *node,
                       UNUSED void *field)
{
    for (size_t i = 0; i < node->count; i += 2) {
        const struct node *name = &node->children[i];
        const struct key section = {name->text, .members = key->members};
        struct role *role;

        if (!check_name(loader, name, "role"))
            return false;
        for (const struct node *earlier = node->children; earlier < name; earlier += 2)
            if (strcmp(earlier->text, name->text) == 0)
                return loader_fail(loader, name,
                                   "\"%s\" is repeated; merge it with the one on line %u",
                                   name->text, earlier->position.line);
        role = need_role(loader, name);
        if (!role || !key_read(loader, &section, &node->children[i + 1], &role->own))
            return false;
    }
    return true;
}

static void write_roles(const struct key *key, const void *field, struct buffer *out)
{
    const struct policy *policy = field;

    for (size_t i = 0; i < policy->role_count; i++) {
        AUTO_BUFFER struct buffer rules = buffer_make(out->limit);

        format_members(key, &policy->roles[i].own, &rules);
        out->failed |= rules.failed;
        if (buffer_length(&rules) == 0)
            continue;
        format_string(out, cursor_from_string(policy->roles[i].name));
        format_block(out, buffer_view(&rules));
    }
}

const struct key_type type_roles = {NODE_MAP, .read = read_roles, .write = write_roles};

static bool read_revoked(struct loader *loader, UNUSED const struct key *key,
                         const struct node *node, void *field)
{
    return check_name(loader, node, "client") &&
           (strings_add(field, node->text) || error_no_memory(loader->error));
}

const struct key_type type_revoked = {NODE_LIST, .read = read_revoked, .finish = strings_finish,
                                      .write = strings_write};
