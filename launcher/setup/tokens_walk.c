/* From the settings of package clients to their registries, tokens and placeholders. */
#include "launcher/setup/tokens.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/credential.h"
#include "base/hash.h"
#include "base/path.h"

/* RFC 6761 §6.4. */
#define NOWHERE "left-out-by-fwctl.invalid"

enum {
    PORT_HTTP = 80,
    PORT_HTTPS = 443,
    SWITCH_DIGITS_MAX = 7,
    REGISTRIES_MAX = 256, /* past this, a project's are passed over */
};

/* One walk serves to find tokens, when it has `found`, and to carry a setting, when it has not. */
struct walk {
    struct filter filter; /* first, since a judge gets only this */
    struct tokens *found;
    const struct tokens *known;
    const struct secrets *secrets;
    const struct tool *tool;
    const struct tool_key *keys;
    const char *source;
    bool is_project;
    bool is_workloads;            /* the file is the user's, but a workload may have written it */
    size_t table, first_in_table; /* the filter's table in hand, and its first registry */
    char table_id[TOKENS_ID_MAX];
};

static void wipe(struct buffer *buffer)
{
    if (buffer->storage)
        explicit_bzero(buffer->storage, buffer->capacity);
    buffer_free(buffer);
}

/* It never grows, and so leaves no copy behind. */
static struct buffer make_private(size_t size)
{
    struct buffer buffer = buffer_make(size);

    buffer_reserve(&buffer, size);
    return buffer;
}

#define PRIVATE_BUFFER(name) CLEANUP(wipe) struct buffer name = make_private(PATH_MAX - 1)

static bool contains(struct cursor text, const char *part)
{
    return text.length > 0 && memmem(text.data, text.length, part, strlen(part));
}

/* "corp", in "registries.corp.token" and in CARGO_REGISTRIES_CORP_TOKEN. */
static void read_id(const char *name, char id[TOKENS_ID_MAX])
{
    char sign = strchr(name, '.') ? '.' : '_';
    const char *first = strchr(name, sign), *last = strrchr(name, sign);

    last = strstr(name, ".configuration.") ?: last; /* a header of Maven's */
    if (first && sign == '_')
        first = strchr(first + 1, sign);
    if (!first || first == last ||
        !cursor_to_string(cursor_make(first + 1, (size_t)(last - first - 1)), id, TOKENS_ID_MAX))
        id[0] = '\0';
}

/* `site` and `half` tell this token from any other. True if its placeholder was written. */
static bool swap(struct walk *walk, struct token token, const char *site, uint8_t half,
                 struct cursor value, struct buffer *out)
{
    const uint8_t key[HASH_KEY_SIZE] = {half};
    const struct token *known;

    if (value.length == 0)
        return false;
    token.tool = walk->tool;
    snprintf(token.placeholder, sizeof(token.placeholder), "fwctl-placeholder-%016" PRIx64,
             hash_keyed(key, cursor_from_string(site)));
    if (walk->found) {
        if (!walk->is_project)
            tokens_add(walk->found, token, value);
        return false;
    }
    known = tokens_get(walk->known, token.placeholder);
    for (size_t i = 0; known && i < walk->secrets->count; i++) {
        if (tokens_belong_to(walk->known, known, &walk->secrets->items[i])) {
            buffer_append_string(out, token.placeholder);
            return true;
        }
    }
    return false;
}

/* "USER:PASSWORD", or a token alone. */
static bool swap_login(struct walk *walk, struct token token, const char *site, struct cursor login,
                       bool is_in_url, struct buffer *out)
{
    struct cursor halves[2] = {login, login};
    size_t count = cursor_take_until(&halves[1], ':', &halves[0]) ? 2 : 1;
    size_t before = buffer_length(out);
    bool is_swapped = false;

    for (size_t i = 0; i < count; i++) {
        PRIVATE_BUFFER(value);

        for (uint8_t byte; (is_in_url ? cursor_take_unescaped : cursor_take_u8)(&halves[i], &byte);)
            buffer_append_u8(&value, byte);
        buffer_append_string(out, i ? ":" : "");
        is_swapped |= swap(walk, token, site, (uint8_t)i, buffer_view(&value), out);
    }
    if (!is_swapped && !out->failed)
        buffer_truncate(out, before);
    return is_swapped;
}

/* Outside a login, a variable might bring in a token that nothing would know for one. */
static bool may_expand(struct cursor before, const char *name, struct cursor value)
{
    while (before.length > 0 && before.data[before.length - 1] != '/')
        before.length--;
    return cursor_skip_suffix(&before, "://") || cursor_skip_prefix(&value, "https://") ||
           cursor_skip_prefix(&value, "http://") || strcmp(name, "HOME") == 0 ||
           (value.length <= 10 && cursor_all(value, byte_is_digit) &&
            !credential_is_key(cursor_from_string(name)));
}

/* ${NAME}, with npm's ${NAME?}, Yarn's ${NAME:-TEXT} and Maven's ${env.NAME}; and Bun's $NAME. */
static void expand(const char *written, bool is_token, struct buffer *out)
{
    struct cursor text = cursor_from_string(written), before;
    const char *value = is_token && written[0] == '$' ? getenv(written + 1) : NULL;
    char name[256];

    if (value)
        text.length = 0;
    buffer_append_string(out, value ?: "");
    while (cursor_take_until(&text, '$', &before)) {
        struct cursor rest = text, inner;
        char *fallback;

        buffer_append_cursor(out, before);
        value = NULL;
        if (cursor_skip_prefix(&rest, "{") && cursor_take_until(&rest, '}', &inner)) {
            cursor_skip_prefix(&inner, "env.");
            cursor_skip_suffix(&inner, "?");
            if (cursor_to_string(inner, name, sizeof(name))) {
                if ((fallback = strstr(name, ":-")))
                    *fallback = '\0';
                value = getenv(name) ?: fallback ? fallback + strlen(":-") : is_token ? "" : NULL;
            }
        }
        if (value && (is_token || may_expand(buffer_view(out), name, cursor_from_string(value))))
            text = rest;
        else
            value = "$";
        buffer_append_string(out, value);
    }
    buffer_append_cursor(out, text);
}

static bool is_in_authority(uint8_t byte)
{
    return !byte_is_blank(byte) && byte != '/';
}

/* A name with "//HOST[:PORT]/" in it says where the token goes. False if that is no host. */
static bool read_destination(const char *name, struct token *token)
{
    struct cursor rest, authority, host;

    if (!strstr(name, "//")) {
        read_id(name, token->id);
        return true;
    }
    rest = cursor_from_string(strstr(name, "//") + strlen("//"));
    authority = cursor_take_while(&rest, is_in_authority);
    token->port = cursor_skip_suffix(&authority, ":*") ? 0 : PORT_HTTPS;
    if (cursor_at_end(&rest))
        cursor_skip_suffix(&authority, strrchr(name, '.') ?: ""); /* Yarn's key needs no slash */
    return host_port_split(authority, &host, &token->port) && hostname_parse(host, &token->host);
}

static void add_registry(struct walk *walk, struct tokens_registry registry)
{
    registry.tool = walk->tool;
    registry.is_project = walk->is_project;
    registry.source = (char *)walk->source;
    if (!walk->is_project || walk->found->registry_count < REGISTRIES_MAX)
        tokens_add_registry(walk->found, registry);
}

static void add_variable(struct walk *walk, const struct token *token, struct cursor value)
{
    struct tokens_registry registry = {.host = host_from_name(&token->host),
                                       .port = token->port,
                                       .is_tls = true,
                                       .has_variable = true};

    if (token->host.length > 0 && cursor_skip_prefix(&value, "${") &&
        cursor_skip_suffix(&value, "}") && cursor_to_string(value, registry.id, TOKENS_ID_MAX) &&
        getenv(registry.id))
        add_registry(walk, registry);
}

static bool swap_token(struct walk *walk, enum key_use use, const char *name, struct cursor value,
                       struct buffer *out)
{
    PRIVATE_BUFFER(decoded);
    PRIVATE_BUFFER(swapped);
    struct token token = {0};

    if (!read_destination(name, &token))
        return false;
    if (walk->is_project)
        add_variable(walk, &token, value);
    if (use == KEY_TOKEN)
        return swap(walk, token, name, 0, value, out);
    if (!base64_decode(value, BASE64_STANDARD, &decoded) ||
        !(use == KEY_LOGIN_BASE64
              ? swap_login(walk, token, name, buffer_view(&decoded), false, &swapped)
              : swap(walk, token, name, 0, buffer_view(&decoded), &swapped)))
        return false;
    base64_encode(buffer_view(&swapped), BASE64_STANDARD, out);
    return true;
}

static bool is_in_list_item(uint8_t byte)
{
    return !byte_is_blank(byte) && byte != ',' && byte != '|';
}

static bool is_in_path(uint8_t byte)
{
    return byte != '?' && byte != '#';
}

/* Less its query, conda's /t/TOKEN, and all of it if that may still hold a token. */
static void copy_path(struct cursor path, struct buffer *out)
{
    path = cursor_take_while(&path, is_in_path);
    if (cursor_skip_prefix(&path, "/t/"))
        cursor_take_while(&path, is_in_authority);
    if (!contains(path, "${") && !credential_in_text(path, true))
        buffer_append_cursor(out, path);
}

static bool is_in_scheme(uint8_t byte)
{
    return byte_is_letter(byte) || byte == '+';
}

/* Takes all that comes before the next URL's scheme. */
static struct cursor take_before_url(struct cursor *text)
{
    const uint8_t *mark = text->length ? memmem(text->data, text->length, "://", 3) : NULL;
    size_t length = mark ? (size_t)(mark - text->data) : text->length;

    while (mark && length > 0 && is_in_scheme(text->data[length - 1]))
        length--;
    return cursor_take_up_to(text, length);
}

/*
 * `url` is from the authority on, and may have more items of a list after it. A password with a
 * bare / or # in it ends the authority early, so a later @ spoils the URL, unless it starts a
 * segment.
 */
static bool read_url(struct cursor *url, struct cursor *login, struct cursor *authority,
                     struct tokens_registry *registry)
{
    struct cursor rest = *url, part, host;

    *login = *authority = cursor_take_while(&rest, is_in_authority);
    while (cursor_take_until(authority, '@', &part))
        continue;
    login->length -= authority->length;
    cursor_skip(url, login->length);
    cursor_skip_suffix(login, "@");
    *authority = cursor_take_while(authority, is_in_list_item);
    cursor_skip(url, authority->length);
    for (rest = *url; cursor_take_until(&rest, '@', &part);)
        if (!cursor_skip_suffix(&part, "/"))
            return false;
    return host_port_split(*authority, &host, &registry->port) && host_parse(host, &registry->host);
}

static void swap_urls(struct walk *walk, enum key_use use, const char *name, struct cursor text,
                      struct buffer *out)
{
    struct cursor before = take_before_url(&text), scheme;

    for (buffer_append_cursor(out, before); cursor_take_until(&text, ':', &scheme);
         buffer_append_cursor(out, before)) {
        struct tokens_registry registry = {.is_tls = contains(scheme, "https")};
        struct cursor lead = before, url, login, authority, path, word;
        char site[2 * PATH_MAX];

        cursor_skip(&text, strlen("//"));
        before = url = take_before_url(&text);
        buffer_printf(out, "%.*s://", CURSOR_PRINT(scheme));
        if (cursor_equals(scheme, "file") && !cursor_contains(url, '@'))
            continue;
        registry.port = registry.is_tls ? PORT_HTTPS : PORT_HTTP;
        if (!read_url(&url, &login, &authority, &registry)) {
            buffer_append_string(out, NOWHERE);
            return;
        }
        path = cursor_take_while(&url, is_in_list_item);
        before = url;
        registry.has_login = login.length > 0;
        snprintf(site, sizeof(site), "%s %.*s%.*s", name, CURSOR_PRINT(authority),
                 CURSOR_PRINT(path));
        if (registry.has_login && registry.is_tls && !registry.host.is_address &&
            swap_login(walk, (struct token){.host = registry.host.name, .port = registry.port},
                       site, login, true, out))
            buffer_append_u8(out, '@');
        buffer_append_cursor(out, authority);
        copy_path(path, out);

        /* uv's variables have "ID=URL". */
        read_id(name, registry.id);
        while (cursor_take_word(&lead, &word))
            if (cursor_skip_suffix(&word, "="))
                cursor_to_string(word, registry.id, sizeof(registry.id));
        registry.has_id = registry.id[0] || use == KEY_REGISTRY;
        if (walk->found && use != KEY_KEEP && contains(scheme, "http"))
            add_registry(walk, registry);
    }
}

static bool is_switch(struct cursor value)
{
    return cursor_equals_caseless(value, "true") || cursor_equals_caseless(value, "false") ||
           (value.length <= SWITCH_DIGITS_MAX && cursor_all(value, byte_is_digit));
}

static bool is_for_token(enum key_use use)
{
    return use == KEY_TOKEN || use == KEY_TOKEN_BASE64 || use == KEY_LOGIN_BASE64;
}

bool tokens_may_be_in(enum key_use use, const struct setting *setting)
{
    return is_for_token(use) || strpbrk(setting->value, "@$");
}

static bool judge_setting(struct walk *walk, enum key_use use, struct setting *setting)
{
    bool is_token = is_for_token(use);
    bool is_registry = use == KEY_REGISTRY || use == KEY_EXTRA_REGISTRY;
    PRIVATE_BUFFER(value);
    PRIVATE_BUFFER(out);
    struct cursor text;

    if (use == KEY_DROP || use == KEY_SWITCH)
        return use == KEY_SWITCH && is_switch(cursor_from_string(setting->value)) &&
               !credential_is_key(cursor_from_string(setting->name));
    /* A project's file could otherwise spell a secret of the user's as a host. */
    if (walk->is_project || (walk->is_workloads && !is_token))
        buffer_append_string(&value, setting->value);
    else
        expand(setting->value, is_token, &value);
    text = buffer_view(&value);
    if (is_token)
        out.failed |= value.failed || !swap_token(walk, use, setting->name, text, &out);
    else
        swap_urls(walk, is_registry ? use : KEY_KEEP, setting->name, text, &out);
    if (!is_token && !contains(text, "://"))
        out.failed |= contains(text, "${") || credential_in_text(text, true) ||
                      credential_is_key(cursor_from_string(setting->name));
    if (!out.failed && !value.failed)
        return cursor_to_string(buffer_view(&out), setting->value, sizeof(setting->value));
    snprintf(setting->value, sizeof(setting->value), "https://" NOWHERE "/");
    return is_registry;
}

bool tokens_carry(const struct tokens *tokens, const struct secrets *secrets, enum key_use use,
                  bool is_trusted, struct setting *setting)
{
    struct walk walk = {.known = tokens, .secrets = secrets, .is_workloads = !is_trusted};

    return judge_setting(&walk, use, setting);
}

/* Go's lists of patterns for modules that come straight from their hosts. */
static void add_module_hosts(struct walk *walk, struct cursor patterns)
{
    struct tokens_registry registry = {.port = PORT_HTTPS, .is_tls = true, .is_forge = true};

    for (struct cursor pattern; cursor_take_field(&patterns, ',', &pattern);)
        if (cursor_contains(pattern, '.') &&
            host_parse(cursor_take_while(&pattern, is_in_authority), &registry.host))
            add_registry(walk, registry);
}

static bool replaces_default(enum key_use use, struct cursor value)
{
    if (use == KEY_MIRROR_OF)
        return !contains(value, "!central") && !contains(value, "http:*") &&
               (contains(value, "central") || contains(value, "*"));
    return use == KEY_REGISTRY || (use == KEY_REPLACES && !cursor_equals(value, "false"));
}

static void note(struct walk *walk, enum key_use use, struct setting *setting)
{
    struct tokens *found = walk->found;
    struct cursor value = cursor_from_string(setting->value);

    if (walk->table != walk->filter.tables) {
        walk->table = walk->filter.tables;
        walk->first_in_table = found->registry_count;
        walk->table_id[0] = '\0';
    }
    if (use == KEY_ID)
        cursor_to_string(value, walk->table_id, sizeof(walk->table_id));
    if (use == KEY_MODULE_HOSTS)
        add_module_hosts(walk, value);
    if (replaces_default(use, value) && !strings_contain(&found->replaced, walk->tool->name))
        found->failed |= !strings_add(&found->replaced, walk->tool->name);
    judge_setting(walk, use, setting);
    for (size_t i = walk->first_in_table; walk->table_id[0] && i < found->registry_count; i++) {
        memcpy(found->registries[i].id, walk->table_id, TOKENS_ID_MAX);
        found->registries[i].has_id = true;
    }
    explicit_bzero(setting->value, sizeof(setting->value));
}

static bool judge_found(struct filter *filter, struct setting *setting)
{
    struct walk *walk = (struct walk *)filter;

    note(walk, tools_key_use(walk->keys, setting->name, FNM_CASEFOLD), setting);
    return false;
}

static void parse(struct walk walk, const struct tool_file *file, struct cursor text)
{
    walk.filter = (struct filter){.judge = judge_found, .text = buffer_make(FILTER_TEXT_MAX)};
    walk.keys = file->keys;
    file->filter(&walk.filter, text);
    buffer_free(&walk.filter.text);
}

void tokens_parse(struct tokens *tokens, const struct tool *tool, const struct tool_file *file,
                  struct cursor text)
{
    parse((struct walk){.found = tokens, .tool = tool, .source = "a file"}, file, text);
}

static void read_places(struct walk *walk, const struct tool_file *file, const char *places,
                        const char *home)
{
    char place[PATH_MAX], path[PATH_MAX];

    FOR_EACH_WORD(place, places) {
        CLEANUP(wipe) struct buffer content = buffer_make(FILTER_TEXT_MAX);
        struct error ignored; /* the launcher tells of a file that it cannot carry */

        walk->source = path;
        if (tools_locate(place, home, path) && path_read(path, &content, &ignored))
            parse(*walk, file, buffer_view(&content));
    }
    walk->source = NULL;
}

static void read_variables(struct walk *walk)
{
    for (char **variable = environ; walk->tool->variables && *variable; variable++) {
        struct cursor value = cursor_from_string(*variable), name;
        struct setting setting;
        enum key_use use;

        if (!cursor_take_until(&value, '=', &name) ||
            !cursor_to_string(name, setting.name, sizeof(setting.name)))
            continue;
        use = tools_key_use(walk->tool->variables, setting.name, 0);
        walk->source = setting.name;
        if (use != KEY_DROP && value.length > 0 &&
            cursor_to_string(value, setting.value, sizeof(setting.value)))
            note(walk, use, &setting);
        walk->source = NULL;
    }
}

bool tokens_find(struct tokens *tokens, const char *home, bool reads_project)
{
    char word[PATH_MAX];

    for (const struct tool *tool = tools; tool->name; tool++) {
        struct walk walk = {.found = tokens, .tool = tool};

        if (!tool->has_registries)
            continue;
        read_variables(&walk);
        for (const struct tool_file *file = tool->files; file && file->inside; file++) {
            walk.is_project = false;
            read_places(&walk, file, tools_places(file, home, word), home);
            walk.is_project = true;
            read_places(&walk, file, reads_project ? file->project : NULL, home);
        }
    }
    return !tokens->failed;
}
