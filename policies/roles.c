/*
 * roles and revoked: what a shared proxy makes of a token. Each role has an index of its own, over
 * the shared rules and its own, so that precedence and the cost of a decision are as without it.
 */
#include "policies/roles.h"

#include "base/units.h"
#include "policies/index.h"
#include "policies/load/keys.h"

enum {
    ROLES_MAX = 1024,
    SHARED_COPIES_MAX = 1000000, /* of shared rules, over all roles' indexes; bounds memory */
};

static bool is_in_client_name(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || (byte && strchr("-_.@:/+", byte));
}

bool client_name_is_valid(struct cursor name)
{
    return name.length > 0 && name.length <= CLIENT_NAME_MAX && cursor_all(name, is_in_client_name);
}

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
    if (policy->role_count == ROLES_MAX) {
        loader_fail(loader, name, "\"%s\" passes the limit of %d roles; merge some", name->text,
                    ROLES_MAX);
        return NULL;
    }
    role = ARRAY_PUSH(policy->roles, policy->role_count);
    if (role && (role->name = strdup(name->text)))
        return role;
    error_no_memory(loader->error);
    return NULL;
}

static bool check_repeat(struct loader *loader, const struct node *map, const struct node *name)
{
    for (const struct node *earlier = map->children; earlier < name; earlier += 2)
        if (strcmp(earlier->text, name->text) == 0)
            return loader_fail(loader, name, "\"%s\" is repeated; merge it with the one on line %u",
                               name->text, earlier->position.line);
    return true;
}

static bool read_roles(struct loader *loader, const struct key *key, const struct node *node,
                       UNUSED void *field)
{
    for (size_t i = 0; i < node->count; i += 2) {
        const struct node *name = &node->children[i];
        const struct key section = {name->text, .members = key->members};
        struct role *role;

        if (!check_name(loader, name, "role") || !check_repeat(loader, node, name))
            return false;
        role = need_role(loader, name);
        if (!role || !key_read(loader, &section, &node->children[i + 1], &role->own))
            return false;
    }
    return true;
}

static int compare_roles(const void *a, const void *b)
{
    return strcmp(((const struct role *)a)->name, ((const struct role *)b)->name);
}

static void finish_role(struct role *role)
{
    for (size_t i = 0; i < role->own.allow_count; i++)
        role->own.allow[i].role = role->name;
    for (size_t i = 0; i < role->own.deny_count; i++)
        role->own.deny[i].role = role->name;
    rules_sort(&role->own);
}

static bool finish_roles(void *field)
{
    struct policy *policy = field;

    if (policy->role_count > 1)
        qsort(policy->roles, policy->role_count, sizeof(*policy->roles), compare_roles);
    for (size_t i = 0; i < policy->role_count; i++)
        finish_role(&policy->roles[i]);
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

static void release_roles(void *field)
{
    struct policy *policy = field;

    while (policy->role_count > 0) {
        struct role *role = &policy->roles[--policy->role_count];

        index_free(role->merged.index);
        free(role->merged.network.allow);
        free(role->merged.network.deny);
        type_allow.release(&role->own);
        type_deny.release(&role->own);
        free(role->name);
    }
    free(STEAL(policy->roles));
}

const struct key_type type_roles = {NODE_MAP, .read = read_roles, .finish = finish_roles,
                                    .write = write_roles, .release = release_roles};

/* Replaces a borrowed array of rules with a new one, which holds `more` too. */
static bool join_rules(struct rule **rules, size_t *count, const struct rule *more,
                       size_t more_count)
{
    const struct rule *shared = *rules;

    *rules = calloc(*count + more_count + 1, sizeof(**rules));
    if (!*rules)
        return false;
    for (size_t i = 0; i < *count; i++)
        (*rules)[i] = shared[i];
    for (size_t i = 0; i < more_count; i++)
        (*rules)[(*count)++] = more[i];
    return true;
}

static bool merge_role(const struct policy *policy, struct role *role)
{
    struct network_policy *network = &role->merged.network;
    bool has_allow, has_deny;

    role->merged = (struct policy){.mode = policy->mode,
                                   .network = policy->network,
                                   .secrets = policy->secrets,
                                   .revoked = policy->revoked,
                                   .limits.connections = policy->limits.connections};

    /* Both are tried, so that neither array is left borrowed for release_roles to free. */
    has_allow =
        join_rules(&network->allow, &network->allow_count, role->own.allow, role->own.allow_count);
    has_deny =
        join_rules(&network->deny, &network->deny_count, role->own.deny, role->own.deny_count);
    if (!has_allow || !has_deny)
        return false;
    rules_sort(network);
    role->merged.index = index_build(network, &role->merged.secrets);
    return role->merged.index != NULL;
}

bool roles_merge(struct policy *policy, struct error *error)
{
    size_t shared = policy->network.allow_count + policy->network.deny_count;

    for (size_t i = 0; i < policy->secrets.count; i++)
        shared += policy->secrets.items[i].host_count;
    if (shared * policy->role_count > SHARED_COPIES_MAX)
        return error_set(error,
                         "%zu roles times %zu shared rules passes the limit of %d; merge some "
                         "roles, or cover some rules with wildcards",
                         policy->role_count, shared, SHARED_COPIES_MAX);
    for (size_t i = 0; i < policy->role_count; i++)
        if (!merge_role(policy, &policy->roles[i]))
            return error_no_memory(error);
    return true;
}

static int compare_with_role(const void *name, const void *role)
{
    return strcmp(name, ((const struct role *)role)->name);
}

const struct policy *policy_for_role(const struct policy *policy, const char *role)
{
    const struct role *found = NULL;

    if (policy->role_count > 0)
        found = bsearch(role, policy->roles, policy->role_count, sizeof(*found), compare_with_role);
    return found ? &found->merged : policy;
}

static bool read_revoked(struct loader *loader, UNUSED const struct key *key,
                         const struct node *node, void *field)
{
    return check_name(loader, node, "client") &&
           (strings_add(field, node->text) || error_no_memory(loader->error));
}

const struct key_type type_revoked = {NODE_LIST, .read = read_revoked, .finish = strings_finish,
                                      .write = strings_write, .release = strings_release};

static int compare_with_string(const void *name, const void *item)
{
    return strcmp(name, *(char *const *)item);
}

bool policy_revokes(const struct policy *policy, const char *name)
{
    return policy->revoked.count > 0 && bsearch(name, policy->revoked.items, policy->revoked.count,
                                                sizeof(char *), compare_with_string);
}
