/* allow, deny and quiet: lists of rules, each written as text or as a map. */
#include <inttypes.h>

#include "base/quote.h"
#include "policies/git.h"
#include "policies/load/keys.h"
#include "policies/path.h"
#include "policies/rule.h"

enum {
    METHOD_MAX = 32
};

/* One of a network's lists, and how its rules are read. */
struct rules {
    struct rule **items;
    size_t *count;
    enum rule_list list;
};

static struct rules rules_of(const struct key_type *type, struct network_policy *network)
{
    if (type == &type_allow)
        return (struct rules){&network->allow, &network->allow_count, RULE_ALLOWS};
    if (type == &type_deny)
        return (struct rules){&network->deny, &network->deny_count, RULE_DENIES};
    return (struct rules){&network->quiet, &network->quiet_count, RULE_DENIES};
}

/* Moves `rule` into `rules`. */
static bool add_rule(struct loader *loader, struct rules rules, struct rule *rule,
                     struct position position)
{
    struct rule *slot;

    if (!rule_finish(rule, rules.list, loader->error))
        return loader_blame(loader, position);
    if (loader->rule_count++ == POLICY_RULES_MAX) {
        error_set(loader->error,
                  "\"%s\" passes the limit of %d,000 rules; cover some with wildcards or ranges",
                  rule->text, POLICY_RULES_MAX / 1000);
        return loader_blame(loader, position);
    }
    slot = ARRAY_PUSH(*rules.items, *rules.count);
    if (!slot)
        return error_no_memory(loader->error);
    rule->source = loader->origin->name;
    rule->line = position.line;
    *slot = *rule;
    *rule = (struct rule){0};
    return true;
}

static bool read_text(struct loader *loader, struct rules rules, struct cursor text,
                      struct position position)
{
    AUTO_RULE struct rule rule = {0};

    if (!rule_parse(text, rules.list, &rule, loader->error))
        return loader_blame(loader, position);
    return add_rule(loader, rules, &rule, position);
}

bool rules_add_entry(struct loader *loader, enum rule_list list, struct cursor text,
                     struct position position)
{
    const struct key_type *type = list == RULE_ALLOWS ? &type_allow : &type_deny;

    return read_text(loader, rules_of(type, &loader->policy->network), text, position);
}

static bool read_port(struct loader *loader, const struct node *node, void *rule)
{
    uint16_t port;

    if (!port_parse(node_text(node), &port))
        return loader_fail(loader, node, "%s is not a port; write a number from 1 to 65535",
                           quote(node_text(node)).text);
    return rule_add_port(rule, port, loader->error);
}

static bool read_protocol(struct loader *loader, struct key_value value, struct rule *rule)
{
    const struct node *node = value.node;

    if (!node)
        return true;
    if (!key_expect(loader, value.key, node, NODE_SCALAR))
        return false;
    for (enum protocol protocol = PROTOCOL_TCP; protocol <= PROTOCOL_HTTP; protocol++) {
        if (!cursor_equals_caseless(node_text(node), protocol_name(protocol)))
            continue;
        if (protocol != PROTOCOL_TCP && !rule_is_for_names(rule))
            return loader_fail(loader, node,
                               "address and localhost rules are always tcp; remove the protocol");
        rule->has_protocol = true;
        rule->protocol = protocol;
        return true;
    }
    return loader_fail(loader, node, "%s is not a protocol; write tls, http or tcp",
                       quote(node_text(node)).text);
}

static bool read_private(struct loader *loader, struct key_value value, struct rule *rule)
{
    bool is_private = true;

    if (rule_is_for_names(rule))
        return key_read_scalar(loader, value, &type_boolean, &rule->is_private);
    return key_read_scalar(loader, value, &type_boolean, &is_private) &&
           (is_private ||
            loader_fail(loader, value.node,
                        "address and localhost rules always admit private addresses; remove "
                        "private, or add a deny rule"));
}

static bool read_record_kind(struct loader *loader, const struct node *node, void *target)
{
    struct rule *rule = target;

    if (!rule_is_for_names(rule))
        return loader_fail(loader, node,
                           "address and localhost rules have no DNS records; remove records, or "
                           "name the host");
    for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++) {
        if (cursor_equals_caseless(node_text(node), record_kind_names[kind])) {
            rule->records |= 1U << kind;
            return true;
        }
    }
    return loader_fail(loader, node,
                       "%s is not a type that records takes; write SRV, TXT or MX (addresses and "
                       "their CNAMEs are always answered)",
                       quote(node_text(node)).text);
}

static bool is_in_method(uint8_t byte)
{
    return byte_is_letter(byte) || byte == '-' || byte == '_';
}

static bool read_method(struct loader *loader, const struct node *node, void *methods)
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

static bool read_pattern(struct loader *loader, const struct node *node, void *paths)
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

static bool read_repository(struct loader *loader, const struct node *node, void *repos)
{
    struct cursor text = node_text(node), pattern;

    if (text.length > PATH_PATTERN_MAX || !git_repository_parse(text, true, &pattern))
        return loader_fail(loader, node,
                           "%s is not a repository; write its path with no host and no slash at "
                           "either end, such as acme/app or \"acme/*\"",
                           quote(text).text);
    return strings_add_text(repos, pattern) || error_no_memory(loader->error);
}

static bool is_in_ref_pattern(uint8_t byte)
{
    return byte > ' ' && byte != 0x7f && !strchr("~^:?[\\", byte);
}

static bool read_ref(struct loader *loader, const struct node *node, void *refs)
{
    struct cursor text = node_text(node), rest = text;

    if (cursor_at_end(&text) || text.length > PATH_PATTERN_MAX ||
        !cursor_all(text, is_in_ref_pattern) || strchr("/!", node->text[0]) ||
        cursor_skip_suffix(&rest, "/") || strstr(node->text, "..") || strstr(node->text, "//"))
        return loader_fail(loader, node,
                           "%s is not a pattern for branches; write one such as main, "
                           "\"agent/**\" or \"refs/tags/v*\"",
                           quote(text).text);
    return strings_add_text(refs, text) || error_no_memory(loader->error);
}

static bool read_git(struct loader *loader, const struct node *map, struct rule *rule)
{
    static const struct key members[] = {
        {"repos", &type_member, .example = "acme/app"},
        {"push", &type_member, .example = "\"agent/**\""},
        {0},
    };
    static const struct key git = {"git", &type_member, .members = members,
                                   .example = "repos: [acme/app], push: [\"agent/**\"]"};
    struct key_value push;

    if (!key_expect(loader, &git, map, NODE_MAP) || !key_read_members(loader, &git, map, rule))
        return false;
    if (rule_limits_requests(rule))
        return loader_fail(loader, map,
                           "git admits only git's own requests; give methods and paths a rule of "
                           "their own");
    if (!node_member(map, "repos"))
        return loader_fail(loader, map, "git has no repos; add \"repos: [acme/app]\"");
    push = key_member(&git, map, "push");
    if (push.node && push.node->kind == NODE_LIST && push.node->count == 0)
        push.node = NULL;
    return key_read_items(loader, key_member(&git, map, "repos"), "list some, or \"**\" for any",
                          read_repository, &rule->git_repos) &&
           key_read_items(loader, push, "list some, or remove the key to fetch alone", read_ref,
                          &rule->git_push) &&
           strings_finish(&rule->git_repos) && strings_finish(&rule->git_push);
}

/* The keys that make a rule restricted. An empty list would mean any, the opposite of what it says.
 */
static bool read_restrictions(struct loader *loader, const struct key *key, const struct node *map,
                              struct rule *rule)
{
    static const char remedy[] = "list some, or remove the key to allow any";
    struct key_value methods = key_member(key, map, "methods"),
                     paths = key_member(key, map, "paths");
    struct key_value inspect = key_member(key, map, "inspect"),
                     upload = key_member(key, map, "upload");
    struct key_value fallback = key_member(key, map, "fallback"), git = key_member(key, map, "git");
    struct key_value asker = methods.node ? methods : paths.node ? paths : git.node ? git : inspect;

    if (!key_read_items(loader, methods, remedy, read_method, &rule->methods) ||
        !key_read_items(loader, paths, remedy, read_pattern, &rule->paths) ||
        (git.node && !read_git(loader, git.node, rule)))
        return false;
    strings_finish(&rule->methods);
    strings_finish(&rule->paths);
    rule->inspect = rule_limits_requests(rule);
    if (!key_read_scalar(loader, inspect, &type_boolean, &rule->inspect))
        return false;
    if (!rule->inspect && rule_limits_requests(rule))
        return loader_fail(loader, inspect.node,
                           "%s cannot be checked without inspection; remove inspect",
                           git.node ? "git" : "methods and paths");
    if (!key_read_scalar(loader, fallback, &type_boolean, &rule->is_fallback))
        return false;
    if (rule->is_fallback && (rule->kind != RULE_EXACT || !rule_limits_requests(rule) || git.node))
        return loader_fail(
            loader, fallback.node,
            "fallback is for one name with methods or paths; add them, or remove it");
    rule->has_upload = upload.node != NULL;
    if (!key_read_scalar(loader, upload, &type_size, &rule->upload))
        return false;
    if (rule->inspect && !rule_is_for_names(rule))
        return loader_fail(loader, asker.node,
                           "address and localhost rules are always tcp, which has no requests; "
                           "remove %s, or name the host",
                           asker.key->name);
    if (rule->inspect && rule->has_protocol && rule->protocol == PROTOCOL_TCP)
        return loader_fail(loader, node_member(map, "protocol"),
                           "tcp has no requests to check; write tls or http, or remove %s",
                           asker.key->name);
    return true;
}

/* Fails for text that YAML took for a map, though its author meant one rule. */
static bool check_misreading(struct loader *loader, const struct key *key, const struct node *node)
{
    struct cursor name;
    uint16_t port;

    if (node->kind != NODE_MAP || node->count != 2)
        return true;
    name = node_text(&node->children[0]);
    if (port_parse(node_text(&node->children[1]), &port) && !key_find(key, name) &&
        spelling_distance(name, "ports") > 1)
        return loader_fail(loader, node, "YAML reads \"%s: %u\" as a map; remove the space",
                           printable(name).text, port);
    return key_check_ipv6(loader, node);
}

static bool read_map(struct loader *loader, const struct key *key, const struct node *map,
                     struct rules rules)
{
    struct key_value host = key_member(key, map, "host"), ports = key_member(key, map, "ports");
    AUTO_RULE struct rule rule = {0};

    if (!key_read_members(loader, key, map, &rule))
        return false;
    if (!host.node)
        return loader_fail(loader, map, "this rule has no host; add \"host: example.com\"");
    if (!check_misreading(loader, key, host.node) ||
        !key_expect(loader, host.key, host.node, NODE_SCALAR))
        return false;
    if (!rule_parse(node_text(host.node), rules.list, &rule, loader->error))
        return loader_blame(loader, host.node->position);
    if (ports.node && rule.port_count > 0)
        return loader_fail(loader, ports.node,
                           "the host has a port already; give ports in one place");
    /* An empty list would mean the default ports, which are more than it says. */
    if (!key_read_items(loader, ports, "list some, or remove the key", read_port, &rule))
        return false;
    if (rules.list == RULE_ALLOWS &&
        (!read_protocol(loader, key_member(key, map, "protocol"), &rule) ||
         !read_private(loader, key_member(key, map, "private"), &rule) ||
         !key_read_items(loader, key_member(key, map, "records"), "list some, or remove the key",
                         read_record_kind, &rule) ||
         !read_restrictions(loader, key, map, &rule)))
        return false;
    return add_rule(loader, rules, &rule, map->position);
}

static bool read_rule(struct loader *loader, const struct key *key, const struct node *node,
                      void *field)
{
    struct rules rules = rules_of(key->type, field);

    if (!check_misreading(loader, key, node))
        return false;
    if (node->kind == NODE_MAP)
        return read_map(loader, key, node, rules);
    return key_expect(loader, key, node, NODE_SCALAR) &&
           read_text(loader, rules, node_text(node), node->position);
}

static void write_items(const char *lead, const struct strings *items, struct buffer *out)
{
    if (items->count == 0)
        return;
    buffer_printf(out, ", %s: [", lead);
    for (size_t i = 0; i < items->count; i++) {
        buffer_append_string(out, i == 0 ? "" : ", ");
        format_string(out, cursor_from_string(items->items[i]));
    }
    buffer_append_u8(out, ']');
}

static void write_rule(const struct rule *rule, enum rule_list list, struct buffer *out)
{
    bool has_protocol = rule->has_protocol && rule_is_for_names(rule);
    bool has_private = list == RULE_ALLOWS && rule->is_private != rule_is_private_by_default(rule);

    if (rule->port_count <= 1 && !has_protocol && !has_private && !rule->records &&
        !rule_is_restricted(rule)) {
        format_item(out, rule->text);
        return;
    }
    buffer_append_string(out, "- {host: ");
    format_string(out, cursor_from_string(rule->text));
    if (rule->port_count > 1) {
        for (size_t i = 0; i < rule->port_count; i++)
            buffer_printf(out, "%s%u", i == 0 ? ", ports: [" : ", ", rule->ports[i]);
        buffer_append_u8(out, ']');
    }
    if (has_protocol)
        buffer_printf(out, ", protocol: %s", protocol_name(rule->protocol));
    if (has_private)
        buffer_printf(out, ", private: %s", rule->is_private ? "true" : "false");
    if (rule->records) {
        buffer_append_string(out, ", records: [");
        records_format(rule->records, out);
        buffer_append_u8(out, ']');
    }
    if (rule->inspect && !rule_limits_requests(rule))
        buffer_append_string(out, ", inspect: true");
    write_items("methods", &rule->methods, out);
    write_items("paths", &rule->paths, out);
    write_items("git: {repos", &rule->git_repos, out);
    write_items("push", &rule->git_push, out);
    if (rule->git_repos.count > 0)
        buffer_append_u8(out, '}');
    if (rule->is_fallback)
        buffer_append_string(out, ", fallback: true");
    if (rule->has_upload)
        buffer_printf(out, ", upload: %" PRIu64, rule->upload);
    buffer_append_string(out, "}\n");
}

static void write_rules(const struct key *key, const void *field, struct buffer *out)
{
    struct rules rules = rules_of(key->type, (struct network_policy *)field);
    const struct rule *items = *rules.items;

    for (size_t i = 0; i < *rules.count; i++)
        if (i == 0 || rule_compare(&items[i - 1], &items[i]) != 0)
            write_rule(&items[i], rules.list, out);
}

const struct key_type type_allow = {NODE_LIST, .has_map_items = true, .read = read_rule,
                                    .write = write_rules};

const struct key_type type_deny = {NODE_LIST, .has_map_items = true, .read = read_rule,
                                   .write = write_rules};

const struct key_type type_quiet = {NODE_LIST, .has_map_items = true, .read = read_rule,
                                    .write = write_rules};
