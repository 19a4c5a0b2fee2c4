/* Brings into the project's policy what a dev container had elsewhere. */
#include <stdio.h>
#include <unistd.h>

#include "fwctl/editing/devcontainer_plan.h"
#include "fwctl/editing/registries.h"
#include "policies/load/load.h"
#include "policies/presets/presets.h"
#include "policies/tools/import.h"

static void append(struct plan *plan, const char *const *keys, const char *item)
{
    const struct node *list = &plan->policy.root;
    struct error error;

    for (const char *const *key = keys; *key; key++)
        list = node_member(list, *key);
    for (size_t i = 0; list && i < list->count; i++)
        if (cursor_equals(node_text(&list->children[i]), item))
            return;
    if (!editor_append(&plan->policy, keys, &(struct strings){(char *[]){(char *)item, NULL}, 1},
                       &error))
        plan_problem(plan, "cannot add %s to fwctl.yaml: %s", item, error.message);
}

/* A clone may have brought the rule, so init trusts only what it would take from a lockfile. */
static bool is_doubtful(const char *item)
{
    AUTO_RULE struct rule rule = {0};
    struct error ignored;

    return !editor_read_rule(item, EDITOR_ALLOW, &rule, &ignored) || !rule_is_for_names(&rule) ||
           rule.kind == RULE_ANY_HOST || rule_is_private_by_default(&rule);
}

void carry_rule(struct plan *plan, enum editor_list list, const char *item)
{
    /* A plain rule would lift the limits that the user put on this host. */
    if (list == EDITOR_ALLOW && editor_narrows(&plan->policy, item)) {
        plan_note(plan, "fwctl.yaml restricts %s, and that stays so", item);
        return;
    }
    if (editor_has(&plan->policy, list, item))
        return;
    if (list == EDITOR_ALLOW && is_doubtful(item)) {
        plan_note(plan, "%s is now seen from the host, where the gate runs; review it", item);
        plan->needs_review = true;
    }
    append(plan, editor_keys(list), item);
}

static json_t *list_of(const struct strings *items)
{
    json_t *list = json_array();

    for (size_t i = 0; i < items->count; i++)
        if (json_array_append_new(list, json_string(items->items[i])) < 0)
            json_decref(STEAL(list));
    return list;
}

/* The one kind of restricted rule that an agent's preset has, unless it is strict. */
static void carry_fallback(struct plan *plan, const struct rule *rule)
{
    json_auto_t *map =
        json_pack("{sssososb}", "host", rule->text, "methods", list_of(&rule->methods), "paths",
                  list_of(&rule->paths), "fallback", true);
    AUTO_FREE char *item = NULL;

    if (rule->methods.count == 0)
        json_object_del(map, "methods");
    if (rule->paths.count == 0)
        json_object_del(map, "paths");
    item = json_dumps(map, 0);
    plan->failed |= !item;
    if (item && !strstr(buffer_string(&plan->policy.text), item))
        append(plan, editor_keys(EDITOR_ALLOW), item);
}

/* In the project's policy, an agent's preset would give its keys to every `fwctl run`. */
void carry_preset(struct plan *plan, const char *name)
{
    const struct preset *preset = preset_find(cursor_from_string(name));
    struct policy *policy = NULL;
    struct error ignored;

    if (editor_has(&plan->policy, EDITOR_USE, name))
        return;
    if (preset && preset->is_agent && !preset->is_strict)
        policy = policy_parse(cursor_from_string(preset->text), &ignored);
    if (!policy) {
        plan->needs_review |= !preset || preset->is_agent || preset->is_strict;
        carry_rule(plan, EDITOR_USE, name);
        return;
    }
    for (size_t i = 0; i < policy->network.allow_count; i++) {
        const struct rule *rule = &policy->network.allow[i];

        if (rule->is_fallback)
            carry_fallback(plan, rule);
        else
            carry_rule(plan, EDITOR_ALLOW, rule->text);
    }
    for (size_t i = 0; i < policy->network.quiet_count; i++)
        append(plan, (const char *[]){"network", "quiet", NULL}, policy->network.quiet[i].text);
    plan_note(plan,
              "fwctl.yaml gets the rules of the preset %s; its variables and its home are for "
              "`fwctl run --use %s`",
              name, name);
    /* A port that is taken would stop every start. */
    if (preset->login_port)
        plan_note(
            plan,
            "not carried: port %u, at which a browser ends the login of %s; for that, add it to "
            "network.publish",
            preset->login_port, name);
    policy_free(policy);
}

/* Docker's [ADDRESS:][HOST_PORT:]PORT[/tcp]. With no host port, it picks one. */
void carry_port(struct plan *plan, const char *where, const char *mapping)
{
    AUTO_BUFFER struct buffer item = buffer_make(PATH_MAX);
    struct cursor port = cursor_from_string(mapping), host_port = {0};
    struct port_mapping parsed;
    struct error ignored;

    cursor_skip_suffix(&port, "/tcp");
    while (cursor_take_until(&port, ':', &host_port))
        continue;
    if (!cursor_same(host_port, port))
        buffer_printf(&item, "%s%.*s:", host_port.length ? "" : "0", (int)host_port.length,
                      host_port.length ? (const char *)host_port.data : "");
    buffer_append_cursor(&item, port);
    if (port_mapping_parse(buffer_view(&item), &parsed, &ignored))
        append(plan, (const char *[]){"network", "publish", NULL}, buffer_string(&item));
    else
        plan_problem(plan,
                     "%s: fwctl publishes single TCP ports, and not %s; list them, or remove it",
                     where, mapping);
}

/* The command names it as the image has it; the project's copy has the same last name. */
static bool find_script(const struct plan *plan, const char *called, char path[PATH_MAX])
{
    const char *const folders[] = {plan->folder, plan->context,           DEVCONTAINER,
                                   ".",          ".devcontainer/scripts", "scripts"};
    char candidate[PATH_MAX];

    if (called[0] != '/' && realpath(called, path) && path_is_within(path, plan->project))
        return true;
    for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
        if (path_join(folders[i], path_name(called), candidate) && realpath(candidate, path) &&
            path_is_within(path, plan->project))
            return true;
    return false;
}

void carry_script(struct plan *plan, const char *called)
{
    AUTO_BUFFER struct buffer content = buffer_make(1 << 20);
    AUTO_IMPORT struct imported import = {0};
    const struct strings *lists = import.lists;
    char path[PATH_MAX];
    const char *name;
    struct error error;

    if (!find_script(plan, called, path)) {
        plan_note(plan,
                  "%s is not in the project, so its hosts are not carried; `fwctl import` "
                  "reads a copy of it",
                  called);
        return;
    }
    name = vet_beneath(path, plan->project) + 1;
    if (!path_read(path, &content, &error) ||
        !import_read(path, buffer_view(&content), "init-firewall", &import, &error)) {
        plan_problem(plan,
                     "cannot carry the hosts of %s: %s; allow them with `fwctl allow`, and "
                     "remove its call",
                     name, error.message);
        return;
    }
    for (size_t i = 0; i < lists[IMPORT_USE].count; i++)
        carry_preset(plan, lists[IMPORT_USE].items[i]);
    for (size_t i = 0; i < lists[IMPORT_ALLOW].count; i++)
        carry_rule(plan, EDITOR_ALLOW, lists[IMPORT_ALLOW].items[i]);
    for (size_t i = 0; i < lists[IMPORT_DENY].count; i++)
        carry_rule(plan, EDITOR_DENY, lists[IMPORT_DENY].items[i]);
    for (size_t i = 0; i < import.notes.count; i++)
        plan_note(plan, "%s: %s", name, import.notes.items[i]);
    plan_note(plan, "%s no longer runs; its hosts are in fwctl.yaml", name);
}

/* The Feature's own gate started its files at .devcontainer. */
static void carry_use(struct plan *plan, const char *item)
{
    char path[PATH_MAX];

    if (strpbrk(item, "./") && item[0] != '/' && path_join("./" DEVCONTAINER, item, path))
        item = path;
    carry_preset(plan, item);
}

void carry_feature_options(struct plan *plan, json_t *options)
{
    for (int is_use = 0; is_use < 2; is_use++) {
        const char *key = is_use ? "use" : "allow";
        json_t *value = json_object_get(options, key);
        AUTO_FREE char *list = strdup(json_text(value));

        plan->failed |= !list;
        if (value && !json_is_string(value))
            plan_problem(
                plan,
                "features: write the option \"%s\" as one string, with commas between its items",
                key);
        for (char *rest = list, *item; (item = strsep(&rest, ", \t\n"));)
            if (item[0] && is_use)
                carry_use(plan, item);
            else if (item[0])
                carry_rule(plan, EDITOR_ALLOW, item);
        json_object_del(options, key);
    }
}

/* Whether it has nothing but plain entries of `use`, `network.allow` and `network.deny`. */
static bool is_plain(const struct node *node, const char *key)
{
    static const char *const keys[] = {"", "network", "version", "use", "allow", "deny"};
    bool is_known = false;

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        is_known |= strcmp(key, keys[i]) == 0;
    for (size_t i = 0; is_known && i < node->count; i++)
        if (node->kind == NODE_LIST)
            is_known = node->children[i].kind == NODE_SCALAR;
        else if (i % 2 == 1)
            is_known = is_plain(&node->children[i], node->children[i - 1].text);
    return is_known;
}

bool carry_container_policy(struct plan *plan, struct error *error)
{
    AUTO_EDIT_FILE struct edit_file file = {0};
    AUTO_EDITOR struct editor old = {0};
    struct policy *policy;

    if (!edit_file_open(&file, CONTAINER_POLICY, false, error))
        return false;
    if (!file.exists)
        return true;
    policy = policy_load(&(struct strings){(char *[]){(char *)CONTAINER_POLICY, NULL}, 1}, NULL, 0,
                         error);
    if (!policy)
        return false;
    policy_free(policy);
    if (!editor_open(&old, buffer_view(&file.content), error))
        return error_wrap(error, CONTAINER_POLICY);
    if (!is_plain(&old.root, "")) {
        plan_note(plan,
                  CONTAINER_POLICY " has more than lists of hosts, so fwctl.yaml includes it");
        carry_preset(plan, "./" CONTAINER_POLICY);
        return true;
    }
    for (enum editor_list list = 0; list <= EDITOR_USE; list++) {
        const struct node *items = &old.root;

        for (const char *const *key = editor_keys(list); *key; key++)
            items = node_member(items, *key);
        for (size_t i = 0; items && i < items->count; i++)
            if (list == EDITOR_USE)
                carry_use(plan, items->children[i].text);
            else
                carry_rule(plan, list, items->children[i].text);
    }
    return plan_file(plan, CONTAINER_POLICY, NULL, false, error);
}
