/* Formats that are YAML or JSON. Each is a table of the keys that mean something here. */

#include "base/quote.h"
#include "policies/load/list_file.h"
#include "policies/load/loader.h"
#include "policies/tools/import_private.h"

typedef void item_reader(struct importer *importer, enum import_list list, struct cursor text);

/* A key with neither `read` nor `members` is passed over, as it bounds nothing. */
struct setting {
    const char *names; /* with a | between them; NULL ends a table */
    item_reader *read;
    enum import_list list;
    const struct setting *members;
};

static bool parse(struct importer *importer, struct cursor text, struct node *root)
{
    struct position fault;

    if (!node_parse(text, root, &fault, importer->error))
        return error_wrap(importer->error, "line %u, column %u", fault.line, fault.column);
    return root->kind == NODE_MAP || error_set(importer->error, "this is not a map of settings");
}

static void read_items(struct importer *importer, const struct node *node, item_reader *read,
                       enum import_list list)
{
    if (!node)
        return;
    importer->line = node->position.line;
    if (node->kind == NODE_SCALAR)
        read(importer, list, node_text(node));
    else if (node->kind == NODE_MAP)
        importer_skip(importer, list, cursor_make(NULL, 0), "a map stands where text should");
    for (size_t i = 0; node->kind == NODE_LIST && i < node->count; i++)
        read_items(importer, &node->children[i], read, list);
}

static bool is_repeated_later(const struct node *map, size_t index)
{
    for (size_t i = index + 2; i < map->count; i += 2)
        if (strcmp(map->children[i].text, map->children[index].text) == 0)
            return true;
    return false;
}

/* With `is_strict`, a key that the table lacks is noted, unless it is off or empty. */
static void read_settings(struct importer *importer, const struct node *map,
                          const struct setting *table, bool is_strict)
{
    for (size_t i = 0; map && map->kind == NODE_MAP && i < map->count; i += 2) {
        const struct node *key = &map->children[i], *value = key + 1;
        const struct setting *setting = table;

        while (setting->names && !importer_is_among(node_text(key), setting->names))
            setting++;
        importer->line = key->position.line;
        if (!setting->names) {
            if (is_strict && (value->count > 0 || (value->kind == NODE_SCALAR &&
                                                   !cursor_equals(node_text(value), "false"))))
                importer_skip(importer, IMPORT_ALLOW, node_text(key), "has no key that is alike");
        } else if (is_repeated_later(map, i)) {
            importer_skip(importer, IMPORT_ALLOW, node_text(key), "is replaced by a later one");
        } else if (setting->members && value->kind == NODE_MAP) {
            read_settings(importer, value, setting->members, true);
        } else if (setting->read) {
            read_items(importer, value, setting->read, setting->list);
        } else if (setting->members && value->kind != NODE_NULL) {
            importer_skip(importer, IMPORT_ALLOW, node_text(key), "is not a map");
        }
    }
}

static void read_host(struct importer *importer, enum import_list list, struct cursor text)
{
    importer_add_host(importer, list, text, 0);
}

/* sandbox-runtime and Claude Code */

static void read_path(struct importer *importer, enum import_list list, struct cursor text)
{
    AUTO_BUFFER struct buffer path = buffer_make(2 * text.length + sizeof("./"));
    bool grants = list != IMPORT_HIDE && list != IMPORT_PROTECT;
    struct cursor rest = text, folder = text;

    if (cursor_skip_suffix(&folder, "/**") && !importer_mentions(folder, "*|?|["))
        rest = folder.length ? folder : cursor_from_string("/");
    if (rest.length > 1 && !importer_mentions(rest, "*|?|["))
        cursor_skip_suffix(&rest, "/");
    if (rest.length > 1 && rest.data[0] == '/' && rest.data[1] == '/')
        cursor_skip(&rest, 1);
    if (cursor_at_end(&rest) || cursor_contains(rest, '$') || rest.data[0] == '!') {
        importer_skip(importer, list, text, "would mean something else as a path of a policy");
    } else if (grants && importer_mentions(rest, "*|?|[")) {
        importer_skip(importer, list, text, "is a glob, which only hide and protect take");
    } else if (list == IMPORT_HIDE && importer_is_among(rest, "/|~|/home|/Users")) {
        importer_note(importer,
                      "%s is left out: a sandbox sees only the system, the workspace and "
                      "what is granted",
                      quote(text).text);
    } else if (grants && importer_is_among(rest, "/tmp|/private/tmp")) {
        importer_skip(importer, list, text, "is not shared, since a sandbox has its own");
    } else if (grants && cursor_equals(rest, ".")) {
        importer->import->is_read_only &= list != IMPORT_WRITE;
    } else {
        buffer_append_cursor(&path, rest);
        importer->failed |= path.failed;
        importer_add(importer, list, buffer_string(&path));
    }
}

/* As in .gitignore, a name with no folder before it is that name at any depth. */
static void spell_permission_path(struct cursor text, const char *start, struct buffer *path)
{
    struct cursor name = text;
    bool is_folder = cursor_skip_suffix(&name, "/**") || cursor_skip_suffix(&name, "/");

    if (name.length > 0 && !cursor_contains(name, '/') && name.data[0] != '!' &&
        !importer_is_among(name, ".|..|~|**")) {
        buffer_printf(path, "**/%.*s%s", CURSOR_PRINT(name), is_folder ? "/" : "");
        return;
    }
    /* One slash begins at `start`, and two at the root. */
    name = text;
    if (cursor_skip_prefix(&name, "/") && !cursor_skip_prefix(&name, "/"))
        buffer_append_string(path, start);
    buffer_append_cursor(path, text);
}

static void read_permission(struct importer *importer, enum import_list list, struct cursor text)
{
    struct cursor rest = cursor_trim(text), tool = rest;
    bool has_argument = cursor_take_until(&rest, '(', &tool) && cursor_skip_suffix(&rest, ")");

    if (has_argument && cursor_equals(tool, "WebFetch") && cursor_skip_prefix(&rest, "domain:")) {
        importer_add_host(importer, list, rest, 0);
        importer->line = 0;
        if (list == IMPORT_ALLOW)
            importer_note(importer, "hosts that WebFetch could reach are open to every program");
    } else if (has_argument && list == IMPORT_DENY && importer_is_among(tool, "Read|Edit|Write")) {
        AUTO_BUFFER struct buffer path = buffer_make(text.length + sizeof("~/.claude"));

        spell_permission_path(rest, importer->import->is_users ? "~/.claude" : ".", &path);
        read_path(importer, cursor_equals(tool, "Read") ? IMPORT_HIDE : IMPORT_PROTECT,
                  buffer_view(&path));
    } else {
        importer->line = 0;
        importer_note(importer,
                      "not carried: permissions that %s %s, which stay Claude Code's to "
                      "apply",
                      list == IMPORT_ALLOW ? "allow" : "deny", quote(tool).text);
    }
}

static const struct setting sandbox_network[] = {
    {"allowedDomains", read_host, .list = IMPORT_ALLOW},
    {"deniedDomains", read_host, .list = IMPORT_DENY},
    {"allowUnixSockets", read_path, .list = IMPORT_SOCKETS},
    {0},
};

static const struct setting sandbox_filesystem[] = {
    {"allowRead", read_path, .list = IMPORT_READ},
    {"allowWrite", read_path, .list = IMPORT_WRITE},
    {"denyRead", read_path, .list = IMPORT_HIDE},
    {"denyWrite", read_path, .list = IMPORT_PROTECT},
    {0},
};

static const struct setting sandbox[] = {
    {"network", .members = sandbox_network},
    {"filesystem", .members = sandbox_filesystem},
    {.names = "$schema|enabled|autoAllowBashIfSandboxed|failIfUnavailable"},
    {0},
};

static const struct setting permissions[] = {
    {"allow", read_permission, .list = IMPORT_ALLOW},
    {"deny", read_permission, .list = IMPORT_DENY},
    {"additionalDirectories", read_path, .list = IMPORT_WRITE},
    {0},
};

static const struct setting claude_code[] = {
    {"sandbox", .members = sandbox},
    {"permissions", .members = permissions},
    {0},
};

/* JSON is YAML once its comments and tabs are spaces. Lines and columns stay as they were. */
static void blank_comments(struct cursor text, struct buffer *json)
{
    enum {
        CODE,
        STRING,
        LINE,
        BLOCK
    } state = CODE;
    uint8_t byte;

    while (!cursor_at_end(&text)) {
        if (state == CODE && cursor_skip_prefix(&text, "//"))
            state = LINE;
        else if (state == CODE && cursor_skip_prefix(&text, "/*"))
            state = BLOCK;
        else if (state == BLOCK && cursor_skip_prefix(&text, "*/"))
            state = CODE;
        else if (cursor_take_u8(&text, &byte)) {
            if (state == LINE && byte == '\n')
                state = CODE;
            buffer_append_u8(json, byte == '\t' || (state >= LINE && byte != '\n') ? ' ' : byte);
            if (state == STRING && byte == '\\')
                buffer_append_cursor(json, cursor_take_up_to(&text, 1));
            else if (state <= STRING && byte == '"')
                state = state == CODE ? STRING : CODE;
            continue;
        }
        buffer_append_string(json, "  ");
    }
}

static bool read_json(struct importer *importer, struct cursor text, const struct setting *table)
{
    AUTO_BUFFER struct buffer json = buffer_make(text.length);
    const struct strings *lists = importer->import->lists;
    AUTO_NODE struct node root = {0};

    blank_comments(text, &json);
    if (json.failed)
        return error_no_memory(importer->error);
    if (!parse(importer, buffer_view(&json), &root))
        return false;
    /* Unlike Claude Code, sandbox-runtime lets a command write only where the file says. */
    importer->import->is_read_only |= table == sandbox && node_member(&root, "filesystem");
    read_settings(importer, &root, table, table == sandbox);
    importer->line = 0;
    if (lists[IMPORT_SOCKETS].count > 0)
        importer_note(importer, "wider on Linux, where the tool ignores allowUnixSockets: those "
                                "sockets are granted");
    if (lists[IMPORT_HIDE].count + lists[IMPORT_READ].count > 0)
        importer_note(importer, "narrower: the rest of your home is hidden too; grant what is "
                                "needed with filesystem.read");
    return true;
}

bool import_sandbox_runtime(struct importer *importer, struct cursor text)
{
    return read_json(importer, text, sandbox);
}

bool import_claude_code(struct importer *importer, struct cursor text)
{
    return read_json(importer, text, claude_code);
}

/* gh-aw */

static void read_ecosystem(struct importer *importer, enum import_list list, struct cursor text)
{
    static const char *const ecosystems[][3] = {
        {"containers", "docker-hub", "ghcr"},
        {"dotnet", "dotnet", "nuget"},
        {"github", "github"},
        {"go", "go"},
        {"java", "maven", "gradle"},
        {"python", "pypi"},
        {"python-native", "pypi", "rust"},
        {"ruby", "rubygems"},
        {"rust", "rust"},
    };

    if (!list_entry_is_word(text)) {
        importer_add_host(importer, list, text, 0);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(ecosystems); i++) {
        if (!cursor_equals(text, ecosystems[i][0]))
            continue;
        for (size_t j = 1; j < 3 && ecosystems[i][j]; j++) {
            struct strings *used = &importer->import->lists[IMPORT_USE];

            for (size_t k = used->count; list == IMPORT_DENY && k-- > 0;)
                if (strcmp(used->items[k], ecosystems[i][j]) == 0)
                    strings_remove(used, k);
            if (list == IMPORT_DENY)
                continue;
            importer_add(importer, IMPORT_USE, ecosystems[i][j]);
            importer_note(importer,
                          "the preset %s stands in for the ecosystem %s, with hosts of "
                          "its own; see `fwctl presets %s`",
                          ecosystems[i][j], ecosystems[i][0], ecosystems[i][j]);
        }
        if (list == IMPORT_ALLOW)
            return;
    }
    importer_skip(importer, list, text,
                  list == IMPORT_DENY           ? "is an ecosystem, whose hosts are not known here"
                  : cursor_equals(text, "node") ? "has no preset; run `fwctl allow --from npm`"
                                                : "has no preset; `fwctl learn` finds the hosts "
                                                  "that a job needs");
}

bool import_gh_aw(struct importer *importer, struct cursor text)
{
    static const struct setting keys[] = {
        {"allowed", read_ecosystem, .list = IMPORT_ALLOW}, {.names = "blocked"}, {0}};
    struct cursor rest = text, line;
    AUTO_NODE struct node root = {0};
    const struct node *network;
    bool has_keys = false;

    for (size_t start = 0; cursor_take_field(&rest, '\n', &line);
         start = text.length - rest.length) {
        if (has_keys && cursor_skip_prefix(&line, "---")) {
            text = cursor_take_up_to(&text, start);
            break;
        }
        line = cursor_trim(line);
        has_keys |= line.length > 0 && line.data[0] != '#' &&
                    (importer_mentions(line, ": ") || cursor_skip_suffix(&line, ":"));
    }
    if (!has_keys)
        return import_list(importer, text);
    if (!parse(importer, text, &root))
        return false;
    network = node_member(&root, "network");
    if (node_member(network, "allow") || node_member(network, "deny"))
        return error_set(importer->error, "this is a policy already; load it with --policy");
    if (!network)
        read_ecosystem(importer, IMPORT_ALLOW, cursor_from_string("defaults"));
    else if (network->kind != NODE_MAP)
        read_items(importer, network, read_ecosystem, IMPORT_ALLOW);
    read_settings(importer, network, keys, true);
    read_items(importer, node_member(network, "blocked"), read_ecosystem, IMPORT_DENY);
    importer->line = 0;
    importer_note(importer, "not carried: the hosts that gh-aw adds for its engine; use that "
                            "agent's preset");
    return true;
}

/* harden-runner */

static void read_endpoints(struct importer *importer, enum import_list list, struct cursor text)
{
    struct cursor line, word;

    while (cursor_take_field(&text, '\n', &line)) {
        while (cursor_take_word(&line, &word)) {
            struct cursor start = word;

            cursor_skip_suffix(&word, ",");
            if (cursor_skip_prefix(&start, "${{")) {
                while (!importer_mentions(word, "}}") && cursor_take_word(&line, &word))
                    continue;
                importer_skip(importer, list, cursor_from_string("${{ }}"),
                              "has a value only when the workflow runs");
            } else if (list_entry_is_word(word)) {
                importer_skip(importer, list, word, "is not HOST:PORT");
            } else if (!cursor_equals(word, "#")) {
                importer_add_host(importer, list, word, 0);
            }
        }
    }
}

static size_t read_steps(struct importer *importer, const struct node *node)
{
    const struct node *endpoints = node_member(node, "allowed-endpoints"),
                      *mode = node_member(node, "egress-policy"),
                      *stored = node_member(node, "policy");
    size_t count = endpoints != NULL;

    importer->line = node->position.line;
    if (mode && !cursor_equals(node_text(mode), "block"))
        importer_note(importer, "narrower: this step's egress-policy is not block; to only log, "
                                "run with --mode observe");
    if (stored && (mode || endpoints))
        importer_skip(importer, IMPORT_ALLOW, node_text(stored), "is kept in the policy store");
    read_items(importer, endpoints, read_endpoints, IMPORT_ALLOW);
    for (size_t i = 0; i < node->count; i++)
        count += read_steps(importer, &node->children[i]);
    return count;
}

bool import_harden_runner(struct importer *importer, struct cursor text)
{
    AUTO_NODE struct node root = {0};
    size_t count;

    if (!importer_mentions(text, "allowed-endpoints:|uses:"))
        return import_list(importer, text);
    if (!parse(importer, text, &root))
        return false;
    count = read_steps(importer, &root);
    importer->line = 0;
    if (count > 1)
        importer_note(importer, "wider: the endpoints of %zu steps are joined in one policy",
                      count);
    return true;
}

/* Smokescreen */

static void read_action(struct importer *importer, enum import_list list, struct cursor text)
{
    if (importer_is_among(text, "open|report")) {
        importer_add_host(importer, list, cursor_from_string("**"), 0);
        importer_note(importer, "the action %s lets any host through, and so becomes \"**\"",
                      quote(text).text);
    } else if (!cursor_equals(text, "enforce")) {
        importer_skip(importer, list, text, "is no action, and is taken as enforce");
    }
}

static void read_service(struct importer *importer, const struct node *map, const char *name)
{
    static const struct setting service[] = {
        {"allowed_domains", read_host, .list = IMPORT_ALLOW},
        {"action", read_action, .list = IMPORT_ALLOW},
        {.names = "name|project"},
        {0},
    };
    struct imported *import = importer->import;
    bool is_free = name && client_name_is_valid(cursor_from_string(name)) &&
                   import->role_count < POLICY_ROLES_MAX;

    for (size_t i = 0; is_free && i < import->role_count; i++)
        is_free = strcmp(import->roles[i].name, name) != 0;
    importer->line = map->position.line;
    if (name && !is_free) {
        importer_skip(importer, IMPORT_ALLOW, cursor_from_string(name),
                      "cannot name a role, is taken, or is one too many");
        return;
    }
    if (name && (!(importer->role = ARRAY_PUSH(import->roles, import->role_count)) ||
                 !(importer->role->name = strdup(name)))) {
        import->role_count -= importer->role != NULL;
        importer->failed = true;
    } else {
        read_settings(importer, map, service, true);
    }
    importer->role = NULL;
}

bool import_smokescreen(struct importer *importer, struct cursor text)
{
    static const struct setting acl[] = {
        {"global_allow_list", read_host, .list = IMPORT_ALLOW},
        {"global_deny_list", read_host, .list = IMPORT_DENY},
        {.names = "version|services|default"},
        {0},
    };
    AUTO_NODE struct node root = {0};
    const struct node *services, *fallback;
    size_t count;

    if (!parse(importer, text, &root))
        return false;
    services = node_member(&root, "services");
    fallback = node_member(&root, "default");
    count = services && services->kind == NODE_LIST ? services->count : 0;
    read_settings(importer, &root, acl, true);
    for (size_t i = 0; i < count; i++) {
        const struct node *name = node_member(&services->children[i], "name");

        read_service(importer, &services->children[i], name && name->text ? name->text : "");
    }
    /* Shared rules would reach the services too, which the default's do not. */
    if (fallback)
        read_service(importer, fallback, count > 0 ? "default" : NULL);
    importer->line = 0;
    if (count > 0)
        importer_note(importer,
                      "services are roles of `fwctl serve`; give each client its own "
                      "with `fwctl token --role`%s",
                      fallback ? ", and the role default to those that are no service" : "");
    if (!fallback && importer->import->lists[IMPORT_ALLOW].count > 0)
        importer_note(importer, "wider: global_allow_list also holds for a client with no role");
    if (importer->import->lists[IMPORT_DENY].count > 0)
        importer_note(importer, "narrower: global_deny_list now wins over allowed_domains too");
    return true;
}
