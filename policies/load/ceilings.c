/* One table says what each key means in a ceiling. A key with no row is an error there. */
#include "policies/load/ceilings.h"

#include <stdio.h>
#include <unistd.h>

#include "base/account.h"
#include "base/folders.h"
#include "base/units.h"
#include "policies/load/keys.h"
#include "policies/load/set.h"
#include "policies/rule.h"

/* One key of a policy, beside the same of a ceiling. */
struct pair {
    const char *name;
    const struct key *key;
    struct policy *policy;
    void *field;
    const struct ceiling *ceiling;
    const void *most;
    uint8_t number; /* of the ceiling, from 1 */
    struct error *error;
};

static bool refuse(const struct pair *pair, const char *value)
{
    return ceiling_refuse(pair->ceiling, pair->error, "%s: %s", pair->name, value);
}

static struct buffer written(const struct key *key, const void *field)
{
    struct buffer text = buffer_make(POLICY_TEXT_MAX);

    key->type->write(key, field, &text);
    return text;
}

/* Each entry that the policy writes must be one that the ceiling writes. */
static bool check_listed(const struct pair *pair)
{
    AUTO_BUFFER struct buffer own = written(pair->key, pair->field);
    AUTO_BUFFER struct buffer most = written(pair->key, pair->most);
    struct cursor lines = buffer_view(&most), line;
    AUTO_SET struct table listed = {0};
    bool is_new;

    if (own.failed || most.failed)
        return error_no_memory(pair->error);
    while (cursor_take_field(&lines, '\n', &line))
        if (!set_add(&listed, line, &is_new))
            return error_no_memory(pair->error);
    for (lines = buffer_view(&own); cursor_take_field(&lines, '\n', &line);) {
        if (line.length == 0)
            continue;
        if (!set_add(&listed, line, &is_new))
            return error_no_memory(pair->error);
        cursor_skip_prefix(&line, "- ");
        if (is_new)
            return refuse(pair, printable(line).text);
    }
    return true;
}

static bool check_mode(const struct pair *pair)
{
    return pair->policy->mode <= pair->ceiling->policy->mode ||
           refuse(pair, mode_name(pair->policy->mode));
}

/* A default is no setting, so it is lowered and not refused. */
static bool check_number(const struct pair *pair)
{
    uint64_t value = *(uint64_t *)pair->field, most = *(const uint64_t *)pair->most;
    AUTO_BUFFER struct buffer own = written(pair->key, pair->field);
    AUTO_BUFFER struct buffer limit = written(pair->key, pair->most);
    const struct key_type *type = pair->key->type;
    struct shown (*format)(uint64_t) = type == &type_size       ? size_format
                                       : type == &type_duration ? duration_format
                                                                : NULL;

    return value <= most || value == pair->key->initial ||
           ceiling_refuse(pair->ceiling, pair->error, "%s: %s, being more than %s,", pair->name,
                          format ? format(value).text : buffer_string(&own),
                          format ? format(most).text : buffer_string(&limit));
}

static bool lower_number(const struct pair *pair)
{
    struct limits_policy *limits = &pair->policy->limits;
    uint64_t *value = pair->field, most = *(const uint64_t *)pair->most;

    limits->is_pids_bound |= value == &limits->pids && !*value;
    limits->is_disk_bound |= value == &limits->disk && !*value;
    limits->is_log_bound |= value == &limits->log && !*value;
    /* Where there is no default, 0 is no limit. */
    *value = *value || pair->key->initial ? MIN(*value, most) : most;
    return true;
}

static bool turn_on(const struct pair *pair)
{
    *(bool *)pair->field |= *(const bool *)pair->most;
    return true;
}

static bool check_ports(const struct pair *pair)
{
    const struct ceilings one = {.items = (struct ceiling *)pair->ceiling, .count = 1};
    const struct ports *ports = pair->field;

    for (size_t i = 0; i < ports->count; i++)
        if (ceilings_refuse_port(&one, ports->items[i]))
            return ceiling_refuse(pair->ceiling, pair->error, "%s: %u:%u", pair->name,
                                  ports->items[i].host_port, ports->items[i].port);
    return true;
}

static bool check_public_ranges(const struct pair *pair)
{
    const struct network_policy *own = pair->field, *most = pair->most;

    for (size_t i = 0; i < own->treat_as_public_count; i++) {
        const struct prefix *range = &own->treat_as_public[i];
        bool is_held = false;

        for (size_t j = 0; j < most->treat_as_public_count; j++)
            is_held |= most->treat_as_public[j].length <= range->length &&
                       prefix_contains(&most->treat_as_public[j], &range->address);
        if (!is_held)
            return refuse(pair, prefix_format(range).text);
    }
    return true;
}

/* To dial directly is never more than a ceiling allows. */
static bool check_parent(const struct pair *pair)
{
    return strcmp(pair->policy->network.parent ?: "none", "none") == 0 || check_listed(pair);
}

/* Left unset, the parent would be whichever the environment names. */
static bool set_parent(const struct pair *pair)
{
    const char *most = pair->ceiling->policy->network.parent;
    char **parent = pair->field;

    if (*parent ? check_parent(pair) : strcmp(most, "environment") == 0)
        return true;
    most = *parent ? "none" : most; /* two ceilings differ, or this one is new */
    free(*parent);
    return (*parent = strdup(most)) || error_no_memory(pair->error);
}

static bool is_within_secret(const struct secret *secret, const struct secret *most)
{
    bool is_within =
        strcmp(secret->env, most->env) == 0 && strcmp(secret->file ?: "", most->file ?: "") == 0 &&
        strcmp(secret->header, most->header) == 0 && secret->command.count == most->command.count;

    for (size_t i = 0; is_within && i < secret->command.count; i++)
        is_within = strcmp(secret->command.items[i], most->command.items[i]) == 0;
    for (size_t i = 0; is_within && i < secret->host_count; i++) {
        const struct rule *host = &secret->hosts[i];

        is_within = false;
        for (const struct rule *wider = most->hosts; wider < most->hosts + most->host_count;
             wider++)
            is_within |= rule_holds_pattern(wider, host) &&
                         (!wider->ports || (host->ports && host->ports[0] == wider->ports[0]));
    }
    return is_within;
}

static bool check_secrets(const struct pair *pair)
{
    const struct secrets *own = pair->field, *most = pair->most;

    for (size_t i = 0; i < own->count; i++) {
        bool is_listed = false;

        for (size_t j = 0; j < most->count; j++)
            is_listed |= is_within_secret(&own->items[i], &most->items[j]);
        if (!is_listed)
            return refuse(pair, own->items[i].env);
    }
    return true;
}

static bool check_browser(const struct pair *pair)
{
    const struct strings *pages = pair->field;

    for (size_t i = 0; i < pages->count; i++)
        if (!ceiling_lists_page(pair->ceiling, pages->items[i]))
            return refuse(pair, pages->items[i]);
    return true;
}

/* The agent would sign a login to such a host that went by way of an allowed one. */
static bool check_logins(const struct pair *pair)
{
    const struct strings *hosts = &pair->policy->ssh.hosts;

    for (size_t i = 0; i < hosts->count; i++) {
        struct cursor name;
        struct host host;
        uint16_t port = 0;

        if (!host_port_split(cursor_from_string(hosts->items[i]), &name, &port) ||
            !host_parse(name, &host) || ceiling_decide(pair->ceiling, &host, port).reason)
            return ceiling_refuse(pair->ceiling, pair->error, "ssh.hosts: %s", hosts->items[i]);
    }
    return true;
}

/* How much of what the workload writes can reach the real files. */
static const int reach[WORKSPACE_MODES] = {
    [WORKSPACE_READ] = 0, [WORKSPACE_OVERLAY] = 1, [WORKSPACE_REVIEW] = 2, [WORKSPACE_WRITE] = 3};

static bool check_workspace(const struct pair *pair)
{
    const struct filesystem_policy *own = &pair->policy->filesystem;

    return !own->has_workspace ||
           reach[own->workspace] <= reach[pair->ceiling->policy->filesystem.workspace] ||
           refuse(pair, workspace_mode_names[own->workspace]);
}

static bool lower_workspace(const struct pair *pair)
{
    enum workspace_mode *mode = pair->field, most = *(const enum workspace_mode *)pair->most;

    *mode = reach[most] < reach[*mode] ? most : *mode;
    return true;
}

static bool add_pattern(const struct pair *pair, const char *lead, const char *rest)
{
    struct patterns *patterns = pair->field;
    struct pattern *pattern = ARRAY_PUSH(patterns->items, patterns->count);
    char *text;

    if (!pattern || asprintf(&text, "%s%s", lead, rest) < 0)
        return error_no_memory(pair->error);
    *pattern = (struct pattern){text, SIZE_MAX - pair->number, .ceiling = pair->number};
    return true;
}

/* They are a layer of their own, which no exception reaches. $HOME can be pointed elsewhere. */
static bool add_patterns(const struct pair *pair)
{
    const struct patterns *most = pair->most;
    AUTO_FREE char *home = folder_home();
    struct account account;
    bool has_other_home =
        account_by_uid(geteuid(), &account) && strcmp(account.home, home ?: "") != 0;

    for (size_t i = 0; i < most->count; i++) {
        const char *text = most->items[i].text;

        if (!add_pattern(pair, "", text) || (has_other_home && strncmp(text, "~/", 2) == 0 &&
                                             !add_pattern(pair, account.home, text + 1)))
            return false;
    }
    return true;
}

static bool add_strings(const struct pair *pair)
{
    const struct strings *most = pair->most;

    for (size_t i = 0; i < most->count; i++)
        if (!strings_add(pair->field, most->items[i]))
            return error_no_memory(pair->error);
    return strings_finish(pair->field);
}

/* An empty list would mean any program. */
static bool set_commands(const struct pair *pair)
{
    struct strings *commands = pair->field;

    if (commands->count == 0)
        return add_strings(pair);
    for (size_t i = commands->count; i-- > 0;)
        if (!strings_contain(pair->most, commands->items[i]))
            strings_remove(commands, i);
    return commands->count > 0 ||
           error_set(pair->error, "the ceiling %s has none of the process.commands of another",
                     pair->ceiling->path);
}

static bool set_profile(const struct pair *pair)
{
    const char *required = *(char *const *)pair->most;
    char **profile = pair->field;

    if (!*profile)
        return (*profile = strdup(required)) || error_no_memory(pair->error);
    return strcmp(*profile, required) == 0 ||
           error_set(pair->error, "the ceiling %s requires process.apparmor: %s, and another %s",
                     pair->ceiling->path, required, *profile);
}

static bool bound_environment(const struct pair *pair)
{
    pair->policy->process.is_env_bounded = true;
    return true;
}

static const struct bound {
    const char *name;
    bool (*check)(const struct pair *pair);  /* the policy's own setting */
    bool (*impose)(const struct pair *pair); /* once that has passed every ceiling */
    const char *counts_as;
} bounds[] = {
    {.name = "version"},
    {.name = "use"},
    {"mode", .check = check_mode},
    {.name = "network.allow"},
    {"network.allow_files", .counts_as = "network.allow"},
    {.name = "network.deny"},
    {"network.deny_files", .counts_as = "network.deny"},
    {"network.publish", .check = check_ports},
    {"network.resolvers", .check = check_listed},
    {"network.parent", .check = check_parent, .impose = set_parent},
    {"network.treat_as_public", .check = check_public_ranges},
    {"network.ca_file", .check = check_listed},
    {"network.wildcard_budget.names", .check = check_number, .impose = lower_number},
    {"network.wildcard_budget.bytes", .check = check_number, .impose = lower_number},
    {"secrets", .check = check_secrets},
    {"ssh.hosts", .check = check_listed},
    {"ssh.sign", .check = check_listed},
    {"browser", .check = check_browser},
    {"filesystem.workspace", .check = check_workspace, .impose = lower_workspace},
    {"filesystem.home", .check = check_listed},
    {"filesystem.bare_home", .impose = turn_on},
    {.name = "filesystem.copy"},
    {.name = "filesystem.read"},
    {.name = "filesystem.write"},
    {"filesystem.hide", .impose = add_patterns},
    {"filesystem.protect", .impose = add_patterns},
    {.name = "filesystem.sockets"},
    {.name = "filesystem.devices"},
    {"process.commands", .check = check_listed, .impose = set_commands},
    {"process.nested", .check = check_listed},
    {"process.trace", .impose = turn_on},
    {"process.isolation", .impose = turn_on},
    {"process.root", .check = check_listed},
    {"process.apparmor", .check = check_listed, .impose = set_profile},
    {"process.deny_syscalls", .impose = add_strings},
    {"process.env.pass", .check = check_listed, .impose = bound_environment},
    {"limits.memory", .check = check_number, .impose = lower_number},
    {"limits.cpus", .check = check_number, .impose = lower_number},
    {"limits.pids", .check = check_number, .impose = lower_number},
    {"limits.disk", .check = check_number, .impose = lower_number},
    {"limits.file_size", .check = check_number, .impose = lower_number},
    {"limits.open_files", .check = check_number, .impose = lower_number},
    {"limits.cpu_time", .check = check_number, .impose = lower_number},
    {"limits.timeout", .check = check_number, .impose = lower_number},
    {"limits.connections", .check = check_number, .impose = lower_number},
    {"limits.log", .check = check_number, .impose = lower_number},
    {.name = "revoked"},
};

static const struct key *find_key(const char *dotted)
{
    struct cursor rest = cursor_from_string(dotted), name;
    const struct key *key = &policy_root;

    while (key && cursor_take_field(&rest, '.', &name))
        key = key_find(key, name);
    return key;
}

bool ceiling_note_key(struct loader *loader, const struct key *key, const struct node *node)
{
    bool is_presets = preset_from_source(loader->origin->name) != NULL;

    /* A preset is named for its hosts. Its other entries only add to lists that the file has. */
    if (is_presets && key->type != &type_allow && key->type != &type_deny)
        return true;
    for (const struct bound *bound = bounds; bound < bounds + ARRAY_SIZE(bounds); bound++) {
        const char *name = bound->counts_as ?: bound->name;

        if (find_key(bound->name) != key)
            continue;
        if (bound->impose == set_commands && node->count == 0 && node->kind != NODE_SCALAR)
            return loader_fail(loader, node,
                               "with no commands, nothing could run; list some, or remove the key");
        return strings_contain(loader->ceiling_keys, name) ||
               strings_add(loader->ceiling_keys, name) || error_no_memory(loader->error);
    }
    return loader_fail(loader, node,
                       "%s has no effect in a ceiling, which %s; move it to a policy, such as "
                       "/etc/fwctl/fwctl.yaml",
                       key->name, key->type == &type_roles ? "binds every role" : "only restricts");
}

void ceiling_format(const struct ceiling *ceiling, struct buffer *text)
{
    for (const struct bound *bound = bounds; bound < bounds + ARRAY_SIZE(bounds); bound++) {
        const struct key *key = ceiling_has(ceiling, bound->name) ? find_key(bound->name) : NULL;
        AUTO_BUFFER struct buffer value = {0};

        if (!key || key->is_early)
            continue;
        value = written(key, (const char *)ceiling->policy + key->offset);
        text->failed |= value.failed;
        buffer_append_string(text, bound->name);
        if (buffer_length(&value) == 0) /* a default is not written */
            buffer_printf(text, ": %s\n",
                          key->type == &type_boolean     ? "false"
                          : key->type == &type_home      ? "ephemeral"
                          : key->type == &type_isolation ? "namespaces"
                          : key->type == &type_workspace ? "write"
                                                         : "[]");
        else if (key->type->shape == NODE_SCALAR)
            buffer_printf(text, ": %s\n", buffer_string(&value));
        else
            format_block(text, buffer_view(&value));
    }
}

/* A key that is absent bounds nothing, whatever its default in a policy. */
static void lift_defaults(struct ceiling *ceiling)
{
    struct policy *most = ceiling->policy;

    ceiling->bounds_hosts = ceiling_has(ceiling, "network.allow");
    if (!ceiling_has(ceiling, "mode"))
        most->mode = MODE_OBSERVE;
    if (!ceiling_has(ceiling, "network.wildcard_budget.names"))
        most->network.budget_names = UINT32_MAX;
    if (!ceiling_has(ceiling, "network.wildcard_budget.bytes"))
        most->network.budget_bytes = INT64_MAX;
    if (!ceiling_has(ceiling, "limits.connections"))
        most->limits.connections = INT64_MAX;
}

/*
 * A resolver or a parent of the user's choice would lead a listed name to any host. Only an earlier
 * ceiling may speak for one that is silent on them: a later one may be the user's own.
 */
static bool close_detours(struct ceiling *ceiling, const struct ceilings *earlier)
{
    static const char *const keys[] = {"network.resolvers", "network.parent"};
    char **parent = &ceiling->policy->network.parent;

    for (size_t i = 0; ceiling->bounds_hosts && i < ARRAY_SIZE(keys); i++)
        if (!ceiling_has(ceiling, keys[i]) && !ceilings_find(earlier, keys[i]) &&
            !strings_add(&ceiling->keys, keys[i]))
            return false;
    return *parent || !ceiling_has(ceiling, "network.parent") || (*parent = strdup("none"));
}

static bool hash_all(struct ceilings *ceilings, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);

    CEILINGS_FOREACH(ceiling, ceilings) {
        buffer_append_string(&text, "---\n");
        ceiling_format(ceiling, &text);
    }
    ceilings->hash = digest_bytes(buffer_view(&text));
    return !text.failed || error_no_memory(error);
}

bool ceilings_add(struct ceilings *ceilings, const char *path, struct error *error)
{
    CLEANUP(ceiling_free) struct ceiling added = {0};
    const struct policy *most = added.policy = policy_load_ceiling(path, &added.keys, error);
    struct ceiling *slot;

    if (!most)
        return error_wrap(error, "cannot use the ceiling");
    /* That is how a file looks while it is being written. */
    if (added.keys.count == 0)
        return error_set(error, "the ceiling %s is empty; to bound nothing, write \"version: 1\"",
                         path);
    /* A pipe has no reading of its own. */
    added.path = strdup(most->inputs.count > 0 && !most->has_pipe ? most->inputs.items[0] : path);
    if (!added.path)
        return error_no_memory(error);
    CEILINGS_FOREACH(ceiling, ceilings)
        if (strcmp(ceiling->path, added.path) == 0)
            return true;
    if (ceilings->count == CEILINGS_MAX)
        return error_set(error, "%s passes the limit of %d ceilings; merge some", path,
                         CEILINGS_MAX);
    lift_defaults(&added);
    slot = close_detours(&added, ceilings) ? ARRAY_PUSH(ceilings->items, ceilings->count) : NULL;
    if (!slot)
        return error_no_memory(error);
    *slot = added;
    added = (struct ceiling){0};
    return hash_all(ceilings, error);
}

static struct pair pair_at(struct pair pair, const char *name)
{
    pair.name = name;
    pair.key = find_key(name);
    pair.field = (char *)pair.policy + pair.key->offset;
    pair.most = (const char *)pair.ceiling->policy + pair.key->offset;
    return pair;
}

static bool visit_keys(struct pair pair, bool imposes)
{
    if (!imposes && !check_logins(&pair))
        return false;
    for (const struct bound *bound = bounds; bound < bounds + ARRAY_SIZE(bounds); bound++) {
        bool (*visit)(const struct pair *) = imposes ? bound->impose : bound->check;

        if (!visit || !ceiling_has(pair.ceiling, bound->name))
            continue;
        pair = pair_at(pair, bound->name);
        if (!visit(&pair))
            return false;
    }
    return true;
}

/* As inputs, its files are read-only in a sandbox, and are watched. */
static bool add_inputs(struct policy *policy, const struct policy *most, struct error *error)
{
    policy->has_pipe |= most->has_pipe;
    for (size_t i = 0; i < most->inputs.count; i++)
        if (!strings_contain(&policy->inputs, most->inputs.items[i]) &&
            !strings_add(&policy->inputs, most->inputs.items[i]))
            return error_no_memory(error);
    return true;
}

bool ceilings_apply(struct ceilings *ceilings, struct policy *policy, struct error *error)
{
    struct pair pair = {.policy = policy, .error = error};

    CEILINGS_FOREACH(ceiling, ceilings) {
        pair.ceiling = ceiling;
        if (!visit_keys(pair, false))
            return false;
    }
    CEILINGS_FOREACH(ceiling, ceilings) {
        pair.ceiling = ceiling;
        pair.number++;
        if (!visit_keys(pair, true) || !add_inputs(policy, ceiling->policy, error))
            return false;
    }
    policy->ceilings = *ceilings;
    *ceilings = (struct ceilings){0};
    return true;
}

bool ceilings_lower(struct policy *policy, struct error *error)
{
    bool is_lowered = true;
    struct limits_policy *limits = &policy->limits;

    policy->mode = ceilings_mode(&policy->ceilings, policy->mode);
    CEILINGS_FOREACH(ceiling, &policy->ceilings) {
        const struct limits_policy *most = &ceiling->policy->limits;
        struct pair pair = {.policy = policy, .ceiling = ceiling, .error = error};

        pair = pair_at(pair, "network.resolvers");
        if (ceiling_has(ceiling, pair.name) && !check_listed(&pair))
            policy->network.resolver_count = 0;
        pair = pair_at(pair, "network.parent");
        is_lowered &= !ceiling_has(ceiling, pair.name) || set_parent(&pair);
        limits->connections = MIN(limits->connections, most->connections);
        limits->is_log_bound |= most->log && !limits->log;
        if (most->log)
            limits->log = MIN(limits->log ?: most->log, most->log);
    }
    return is_lowered;
}
