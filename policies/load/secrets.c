/* secrets: which variable stands for which credential, and where that may be sent. */
#include <inttypes.h>
#include <stdio.h>

#include "base/quote.h"
#include "policies/load/keys.h"
#include "policies/load/set.h"
#include "policies/rule.h"

enum {
    SECRETS_MAX = 256,
    HEADER_MAX = 128,
    PREFIX_MAX = 32,
    WORDS_MAX = 256,
    REFRESH_MIN_MS = 1000,
};

static bool read_env(struct loader *loader, struct key_value value, struct secret *secret)
{
    const struct node *node = value.node;

    if (!key_expect(loader, value.key, node, NODE_SCALAR))
        return false;
    /* Not quoted back, since what follows the sign is probably the value. */
    if (strchr(node->text, '='))
        return loader_fail(loader, node,
                           "env takes a name alone; keep the value out of the policy");
    if (!environment_check_name(loader, node, node_text(node)))
        return false;
    secret->env = strdup(node->text);
    return secret->env || error_no_memory(loader->error);
}

/* What a shell, a URL, a header and a Basic credential all take as it is. */
static bool is_in_prefix(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '-' || byte == '_' || byte == '.';
}

static bool read_prefix(struct loader *loader, struct key_value value, struct secret *secret)
{
    const char *prefix = "";

    if (value.node) {
        if (!key_expect(loader, value.key, value.node, NODE_SCALAR))
            return false;
        prefix = value.node->text;
    }
    /* Not quoted back, since a long one may be a whole key. */
    if (strlen(prefix) > PREFIX_MAX || !cursor_all(cursor_from_string(prefix), is_in_prefix))
        return loader_fail(loader, value.node,
                           "a prefix is up to %d letters, digits and -_.; write only how such keys "
                           "start, as in github_pat_",
                           PREFIX_MAX);
    if (asprintf(&secret->placeholder, "%s" PLACEHOLDER_STEM "%s", prefix, secret->env) < 0)
        secret->placeholder = NULL;
    return secret->placeholder || error_no_memory(loader->error);
}

static bool read_file(struct loader *loader, struct key_value value, struct secret *secret)
{
    const struct node *node = value.node;

    if (!key_expect(loader, value.key, node, NODE_SCALAR))
        return false;
    if (!node->text[0])
        return loader_fail(loader, node, "\"\" is not a path; write one, or remove the key");
    secret->file = loader_locate(loader, node);
    return secret->file != NULL;
}

/* No shell expands these, and the command does not run in the policy's folder. */
static bool is_path(struct cursor word, bool is_program)
{
    return (is_program && word.data[0] != '/' && memchr(word.data, '/', word.length)) ||
           cursor_skip_prefix(&word, "./") || cursor_skip_prefix(&word, "../") ||
           cursor_skip_prefix(&word, "~/");
}

static bool read_word(struct loader *loader, const struct node *node, void *target)
{
    struct strings *command = target;
    AUTO_FREE char *path = NULL;

    if (command->count == 0 && !node->text[0])
        return loader_fail(loader, node, "\"\" is not a program; write its name or its path");
    if (command->count == WORDS_MAX)
        return loader_fail(loader, node, "a command has at most %d words", WORDS_MAX);
    if (!key_check_utf8(loader, node) ||
        (is_path(node_text(node), command->count == 0) && !(path = loader_locate(loader, node))))
        return false;
    return strings_add(command, path ?: node->text) || error_no_memory(loader->error);
}

static bool read_command(struct loader *loader, struct key_value command, struct key_value refresh,
                         struct secret *secret)
{
    if (!command.node)
        return !refresh.node ||
               loader_fail(loader, refresh.node,
                           "refresh is how often a command runs, and this secret has none; add "
                           "\"command: [gh, auth, token]\", or remove refresh");
    if (secret->file)
        return loader_fail(loader, command.node,
                           "a secret comes from a command or from a file; remove one of them");
    if (command.node->kind != NODE_LIST)
        return loader_fail(loader, command.node,
                           "command runs with no shell, so it is a list of words; write one such "
                           "as [gh, auth, token]");
    if (!key_read_items(loader, command, "name a program, or remove the key", read_word,
                        &secret->command) ||
        !key_read_scalar(loader, refresh, &type_duration, &secret->refresh_ms))
        return false;
    return !refresh.node || secret->refresh_ms >= REFRESH_MIN_MS ||
           loader_fail(loader, refresh.node, "refresh is at least 1s; write a time such as 50m");
}

/* RFC 9110 §5.6.2. */
static bool is_in_token(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || strchr("!#$%&'*+-.^_`|~", byte);
}

/* These frame or route a message, or end at the gate (RFC 9110 §7.6.1). */
static bool is_reserved_header(struct cursor name)
{
    static const char *const reserved[] = {
        "connection",
        "content-length",
        "expect",
        "host",
        "http2-settings",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    };

    for (size_t i = 0; i < ARRAY_SIZE(reserved); i++)
        if (cursor_equals_caseless(name, reserved[i]))
            return true;
    return false;
}

static bool read_header(struct loader *loader, struct key_value value, struct secret *secret)
{
    struct cursor name = value.node ? node_text(value.node) : cursor_from_string("authorization");

    if (value.node && !key_expect(loader, value.key, value.node, NODE_SCALAR))
        return false;
    if (cursor_at_end(&name) || name.length > HEADER_MAX || !cursor_all(name, is_in_token))
        return loader_fail(loader, value.node,
                           "this is not a header's name; write one such as x-api-key, with no "
                           "colon or value");
    if (is_reserved_header(name))
        return loader_fail(loader, value.node,
                           "%s frames or routes a request, so it cannot carry a secret; name the "
                           "header that the API reads",
                           quote(name).text);
    secret->header = strndup((const char *)name.data, name.length);
    if (!secret->header)
        return error_no_memory(loader->error);
    for (char *letter = secret->header; *letter; letter++)
        *letter = (char)byte_to_lower((uint8_t)*letter);
    return true;
}

/* As in a deny rule, no port means every port. */
static bool read_host(struct loader *loader, const struct node *node, void *target)
{
    struct secret *secret = target;
    struct rule *host = ARRAY_PUSH(secret->hosts, secret->host_count);

    if (!host)
        return error_no_memory(loader->error);
    if (!rule_parse(node_text(node), RULE_DENIES, host, loader->error) ||
        !rule_finish(host, RULE_DENIES, loader->error))
        return loader_blame(loader, node->position);
    if (host->kind == RULE_ANY_HOST)
        return loader_fail(loader, node,
                           "%s would send the secret to anybody; name the hosts that it is for",
                           quote(node_text(node)).text);
    if (!rule_is_for_names(host))
        return loader_fail(loader, node,
                           "%s is reached as tcp, and a secret travels only over verified TLS; "
                           "write the host's name",
                           quote(node_text(node)).text);
    host->source = loader->origin->name;
    host->line = node->position.line;
    return true;
}

static int compare_hosts(const void *a, const void *b)
{
    return rule_compare(a, b);
}

static void free_host(void *host)
{
    rule_free(host);
}

static struct secret *find(const struct secrets *secrets, struct cursor env)
{
    for (size_t i = 0; i < secrets->count; i++)
        if (cursor_equals(env, secrets->items[i].env))
            return &secrets->items[i];
    return NULL;
}

/* Moves `secret` into the policy, in place of one that an earlier file gave for its variable. */
static bool keep(struct loader *loader, const struct node *node, struct secret *secret,
                 struct secrets *secrets)
{
    struct secret *slot = find(secrets, cursor_from_string(secret->env));

    if (slot && slot->source == secret->source)
        return loader_fail(loader, node, "\"%s\" is repeated; merge it with the one on line %u",
                           secret->env, slot->line);
    if (!slot && secrets->count == SECRETS_MAX)
        return loader_fail(loader, node, "\"%s\" passes the limit of %d secrets; remove some",
                           secret->env, SECRETS_MAX);
    slot = slot ?: ARRAY_PUSH(secrets->items, secrets->count);
    if (!slot)
        return error_no_memory(loader->error);
    secret_free(slot);
    *slot = *secret;
    *secret = (struct secret){0};
    return true;
}

static bool read_id(struct loader *loader, const struct node *node, void *ids)
{
    return key_check_utf8(loader, node) &&
           (strings_add(ids, node->text) || error_no_memory(loader->error));
}

/* It has no `hosts`, so that a token goes only where the user's own client would send it. */
static bool read_registry(struct loader *loader, const struct key *key, const struct node *node,
                          struct secret *secret)
{
    struct key_value registry = key_member(key, node, "registry");

    for (const struct key *member = key->members; member->name; member++) {
        const struct node *other = key_member(key, node, member->name).node;

        if (other && member != registry.key && strcmp(member->name, "ids") != 0)
            return loader_fail(loader, other,
                               "a registry's token comes from your client's settings, and goes "
                               "only to that host; remove %s",
                               member->name);
    }
    if (!key_expect(loader, registry.key, registry.node, NODE_SCALAR) ||
        !read_host(loader, registry.node, secret))
        return false;
    if (secret->hosts->kind != RULE_EXACT)
        return loader_fail(loader, registry.node, "a registry is one host; write its name");
    if (secret->hosts->port_count == 0) {
        free(STEAL(secret->hosts->text));
        if (!rule_add_port(secret->hosts, 443, loader->error) ||
            !rule_finish(secret->hosts, RULE_DENIES, loader->error))
            return false;
    }
    secret->is_registry = true;
    secret->env = strdup(secret->hosts->text);
    secret->placeholder = strdup("fwctl-placeholder");
    if (!secret->env || !secret->placeholder)
        return error_no_memory(loader->error);
    return read_header(loader, key_member(key, node, "header"), secret) &&
           key_read_items(loader, key_member(key, node, "ids"), "remove it", read_id, &secret->ids);
}

static bool read_secret(struct loader *loader, const struct key *key, const struct node *node,
                        void *field)
{
    CLEANUP(secret_free)
    struct secret secret = {.source = loader->origin->name,
                            .line = node->position.line,
                            .column = node->position.column};
    struct key_value env = key_member(key, node, "env"), file = key_member(key, node, "file");
    struct key_value hosts = key_member(key, node, "hosts");

    if (node->kind != NODE_MAP)
        return loader_fail(loader, node, "a secret is a map; write one such as %s", key->example);
    if (!key_read_members(loader, key, node, &secret))
        return false;
    if (key_member(key, node, "registry").node)
        return read_registry(loader, key, node, &secret) && keep(loader, node, &secret, field);
    if (key_member(key, node, "ids").node)
        return loader_fail(loader, node, "only a registry has ids; add \"registry: HOST\"");
    if (!env.node)
        return loader_fail(loader, node, "this secret has no variable; add \"env: API_KEY\"");
    if (!hosts.node)
        return loader_fail(loader, node,
                           "this secret has no hosts; add \"hosts: [api.example.com]\"");
    if (!read_env(loader, env, &secret) || (file.node && !read_file(loader, file, &secret)) ||
        !read_command(loader, key_member(key, node, "command"), key_member(key, node, "refresh"),
                      &secret) ||
        !key_read_items(loader, hosts, "list those that the secret is for", read_host, &secret) ||
        !read_prefix(loader, key_member(key, node, "prefix"), &secret) ||
        !read_header(loader, key_member(key, node, "header"), &secret))
        return false;
    secret.host_count =
        sort_unique(secret.hosts, secret.host_count, sizeof(struct rule), compare_hosts, free_host);
    return keep(loader, node, &secret, field);
}

bool secrets_check_environment(const struct policy *policy, struct error *error)
{
    for (size_t i = 0; i < policy->process.env_set.count; i++) {
        struct cursor assignment = cursor_from_string(policy->process.env_set.items[i]), name;
        const struct secret *secret =
            cursor_take_until(&assignment, '=', &name) ? find(&policy->secrets, name) : NULL;

        if (secret)
            return error_set(error,
                             "%s:%u:%u: %s is a secret, and process.env.set or --env gives it a "
                             "value too; remove that value",
                             printable(cursor_from_string(secret->source)).text, secret->line,
                             secret->column, secret->env);
    }
    return true;
}

static int compare_secrets(const void *a, const void *b)
{
    return strcmp(((const struct secret *)a)->env, ((const struct secret *)b)->env);
}

static bool finish_secrets(void *field)
{
    struct secrets *secrets = field;

    if (secrets->count > 1)
        qsort(secrets->items, secrets->count, sizeof(*secrets->items), compare_secrets);
    return true;
}

static void write_text(const char *before, const char *text, struct buffer *out)
{
    buffer_append_string(out, before);
    format_string(out, cursor_from_string(text));
}

static void write_secrets(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    const struct secrets *secrets = field;

    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret *secret = &secrets->items[i];
        int prefix =
            (int)(strlen(secret->placeholder) - strlen(PLACEHOLDER_STEM) - strlen(secret->env));

        if (secret->is_registry) {
            write_text("- {registry: ", secret->env, out);
            for (size_t j = 0; j < secret->ids.count; j++)
                write_text(j == 0 ? ", ids: [" : ", ", secret->ids.items[j], out);
            buffer_append_string(out, secret->ids.count > 0 ? "]}\n" : "}\n");
            continue;
        }
        write_text("- {env: ", secret->env, out);
        if (secret->file)
            write_text(", file: ", secret->file, out);
        for (size_t j = 0; j < secret->command.count; j++)
            write_text(j == 0 ? ", command: [" : ", ", secret->command.items[j], out);
        if (secret->command.count > 0)
            buffer_append_u8(out, ']');
        if (secret->refresh_ms)
            buffer_printf(out, ", refresh: %" PRIu64 "ms", secret->refresh_ms);
        for (size_t j = 0; j < secret->host_count; j++)
            write_text(j == 0 ? ", hosts: [" : ", ", secret->hosts[j].text, out);
        write_text("], header: ", secret->header, out);
        if (prefix > 0)
            buffer_printf(out, ", prefix: \"%.*s\"", prefix, secret->placeholder);
        buffer_append_string(out, "}\n");
    }
}

const struct key_type type_secrets = {NODE_LIST, .has_map_items = true, .read = read_secret,
                                      .finish = finish_secrets, .write = write_secrets};
