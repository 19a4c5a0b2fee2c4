/*
 * Each role has an index of its own, over the shared rules and its own, so that precedence and the
 * cost of a decision are as they are without roles.
 */
#include "policies/policy.h"

#include "base/quote.h"
#include "base/yield.h"

#include <malloc.h>

#include "policies/index.h"
#include "policies/rule.h"

enum {
    SHARED_COPIES_MAX = 1000000 /* of shared rules, over all roles' indexes; bounds memory */
};

const char *mode_name(enum mode mode)
{
    static const char *const names[] = {
        [MODE_ENFORCE] = "enforce", [MODE_ASK] = "ask", [MODE_OBSERVE] = "observe"};

    return names[mode];
}

static bool is_in_client_name(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || (byte && strchr("-_.@:/+", byte));
}

bool client_name_is_valid(struct cursor name)
{
    return name.length > 0 && name.length <= CLIENT_NAME_MAX && cursor_all(name, is_in_client_name);
}

/* Repeats are kept, since each has its own source. */
static int compare_rules(const void *left, const void *right)
{
    const struct rule *a = left, *b = right;
    int order = rule_compare(a, b);

    if (order == 0)
        order = strcmp(a->source, b->source);
    return order ? order : (a->line > b->line) - (a->line < b->line);
}

/* The gate gets its rules in order, and so never has to stand still for qsort. */
static void sort_list(struct rule *rules, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        if (compare_rules(&rules[i - 1], &rules[i]) > 0) {
            qsort(rules, count, sizeof(*rules), compare_rules);
            return;
        }
        yield_step();
    }
}

static void sort_rules(struct network_policy *network)
{
    sort_list(network->allow, network->allow_count);
    sort_list(network->deny, network->deny_count);
    sort_list(network->quiet, network->quiet_count);
}

/* Replaces a borrowed array of rules with a new one, which holds `more` too. All are sorted. */
static bool join_rules(struct rule **rules, size_t *count, const struct rule *more,
                       size_t more_count)
{
    const struct rule *shared = *rules;

    *rules = calloc(*count + more_count + 1, sizeof(**rules));
    if (!*rules)
        return false;
    for (size_t i = 0, j = 0; i < *count || j < more_count; yield_step()) {
        struct rule *next = &(*rules)[i + j];

        if (j == more_count || (i < *count && compare_rules(&shared[i], &more[j]) <= 0))
            *next = shared[i++];
        else
            *next = more[j++];
    }
    *count += more_count;
    return true;
}

static bool merge_role(const struct policy *policy, struct role *role)
{
    struct network_policy *network = &role->merged.network;
    bool has_allow, has_deny;

    for (size_t i = 0; i < role->own.allow_count; i++)
        role->own.allow[i].role = role->name;
    for (size_t i = 0; i < role->own.deny_count; i++)
        role->own.deny[i].role = role->name;
    sort_rules(&role->own);
    role->merged = (struct policy){.mode = policy->mode,
                                   .network = policy->network,
                                   .secrets = policy->secrets,
                                   .revoked = policy->revoked,
                                   .limits.connections = policy->limits.connections};

    /* Both are tried, so that neither array is left borrowed for policy_free to free. */
    has_allow =
        join_rules(&network->allow, &network->allow_count, role->own.allow, role->own.allow_count);
    has_deny =
        join_rules(&network->deny, &network->deny_count, role->own.deny, role->own.deny_count);
    if (!has_allow || !has_deny)
        return false;
    role->merged.index = index_build(network, &role->merged.secrets);
    return role->merged.index != NULL;
}

static int compare_roles(const void *a, const void *b)
{
    return strcmp(((const struct role *)a)->name, ((const struct role *)b)->name);
}

static const struct secrets none;

static bool index_quiet_rules(struct network_policy *network)
{
    const struct network_policy as_denials = {.deny = network->quiet,
                                              .deny_count = network->quiet_count};

    return network->quiet_count == 0 || (network->quiet_index = index_build(&as_denials, &none));
}

bool policy_index(struct policy *policy, struct error *error)
{
    size_t shared = policy->network.allow_count + policy->network.deny_count;

    for (size_t i = 0; i < policy->secrets.count; i++)
        shared += policy->secrets.items[i].host_count;
    if (shared * policy->role_count > SHARED_COPIES_MAX)
        return error_set(error,
                         "%zu roles times %zu shared rules passes the limit of %d; merge some "
                         "roles, or cover some rules with wildcards",
                         policy->role_count, shared, SHARED_COPIES_MAX);
    sort_rules(&policy->network);
    policy->index = index_build(&policy->network, policy->is_ceiling ? &none : &policy->secrets);
    if (!policy->index || !index_quiet_rules(&policy->network))
        return error_no_memory(error);
    if (policy->role_count > 1)
        qsort(policy->roles, policy->role_count, sizeof(*policy->roles), compare_roles);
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

static int compare_with_string(const void *name, const void *item)
{
    return strcmp(name, *(char *const *)item);
}

bool policy_revokes(const struct policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->ceilings.count; i++)
        if (policy_revokes(policy->ceilings.items[i].policy, name))
            return true;
    return policy->revoked.count > 0 && bsearch(name, policy->revoked.items, policy->revoked.count,
                                                sizeof(char *), compare_with_string);
}

static void free_rules(struct rule *rules, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        rule_free(&rules[i]);
        yield_step();
    }
    yield_free(rules);
}

static void free_network(struct network_policy *network)
{
    free_rules(network->allow, network->allow_count);
    free_rules(network->deny, network->deny_count);
    index_free(network->quiet_index);
    free_rules(network->quiet, network->quiet_count);
    free(network->resolvers);
    free(network->treat_as_public);
    strings_free(&network->ca_files);
    strings_free(&network->roots);
    free(network->parent);
}

void secret_free(struct secret *secret)
{
    free_rules(secret->hosts, secret->host_count);
    free(secret->env);
    free(secret->file);
    strings_free(&secret->command);
    free(secret->header);
    free(secret->placeholder);
    strings_free(&secret->ids);
    *secret = (struct secret){0};
}

static void free_patterns(struct patterns *patterns)
{
    for (size_t i = 0; i < patterns->count; i++)
        free(patterns->items[i].text);
    free(patterns->items);
}

void ceiling_free(struct ceiling *ceiling)
{
    free(ceiling->path);
    policy_free(ceiling->policy);
    strings_free(&ceiling->keys);
}

void ceilings_free(struct ceilings *ceilings)
{
    for (size_t i = 0; i < ceilings->count; i++)
        ceiling_free(&ceilings->items[i]);
    free(ceilings->items);
    *ceilings = (struct ceilings){0};
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    ceilings_free(&policy->ceilings);
    for (size_t i = 0; i < policy->role_count; i++) {
        struct role *role = &policy->roles[i];

        index_free(role->merged.index);
        yield_free(role->merged.network.allow);
        yield_free(role->merged.network.deny);
        free_network(&role->own);
        free(role->name);
    }
    free(policy->roles);
    index_free(policy->index);
    free_network(&policy->network);
    for (size_t i = 0; i < policy->secrets.count; i++)
        secret_free(&policy->secrets.items[i]);
    free(policy->secrets.items);
    strings_free(&policy->revoked);
    free(policy->filesystem.home);
    strings_free(&policy->filesystem.read);
    strings_free(&policy->filesystem.write);
    free_patterns(&policy->filesystem.hide);
    free_patterns(&policy->filesystem.protect);
    free_patterns(&policy->filesystem.copy);
    free_patterns(&policy->filesystem.per_project);
    strings_free(&policy->filesystem.sockets);
    strings_free(&policy->filesystem.devices);
    strings_free(&policy->filesystem.files);
    strings_free(&policy->process.commands);
    free(policy->process.apparmor);
    strings_free(&policy->process.deny_syscalls);
    strings_free(&policy->process.env_pass);
    strings_free(&policy->process.env_set);
    strings_free(&policy->ssh.hosts);
    strings_free(&policy->ssh.sign);
    strings_free(&policy->browser);
    free(policy->project);
    strings_free(&policy->inputs);
    strings_free(&policy->sources);
    for (size_t i = 0; i < policy->reading_count; i++) {
        free(policy->readings[i].path);
        free(policy->readings[i].top);
    }
    free(policy->readings);
    free(policy);
    /* By itself, glibc gives back only the top of the heap, and a policy's successor lies there. */
    malloc_trim(0);
}

const char *const workspace_mode_names[WORKSPACE_MODES] = {
    [WORKSPACE_WRITE] = "write",
    [WORKSPACE_READ] = "read",
    [WORKSPACE_OVERLAY] = "overlay",
    [WORKSPACE_REVIEW] = "review",
};

static bool is_in_variable_name(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '_';
}

bool policy_is_variable_name(struct cursor name)
{
    return name.length > 0 && name.length <= VARIABLE_NAME_MAX && !byte_is_digit(name.data[0]) &&
           cursor_all(name, is_in_variable_name);
}

bool port_mapping_parse(struct cursor text, struct port_mapping *mapping, struct error *error)
{
    struct cursor port = text, host_port = text;

    cursor_take_until(&port, ':', &host_port);
    mapping->host_port = 0;
    return (port_parse(port, &mapping->port) &&
            (cursor_equals(host_port, "0") || port_parse(host_port, &mapping->host_port))) ||
           error_set(error,
                     "%s is not a port; write PORT or HOST_PORT:PORT, from 1 to 65535, or 0:PORT "
                     "for any free port of the host",
                     quote(text).text);
}
