/* From a URL in somebody's file to a rule. */
#include "fwctl/editing/registries.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/path.h"
#include "base/quote.h"
#include "fwctl/say.h"
#include "policies/address_class.h"
#include "policies/tools/editor.h"

enum {
    FILE_MAX = 64 << 20,
    PORT_SSH = 22,
};

static const struct scheme {
    const char *name;
    uint16_t port;
} schemes[] = {{"https://", 443}, {"http://", 80}, {"ssh://", PORT_SSH}};

static bool is_in_authority(uint8_t byte)
{
    return byte > ' ' && !strchr("/?#\\", byte);
}

/*
 * A password with a bare / or # in it ends the authority early, and what came before would pass for
 * the host. So a later @ spoils the URL, unless it starts a segment, as an npm scope does.
 */
static bool has_stray_at(struct cursor path)
{
    struct cursor before;

    while (cursor_take_until(&path, '@', &before))
        if (!cursor_skip_suffix(&before, "/"))
            return true;
    return false;
}

static bool read_authority(struct cursor url, struct host *host, uint16_t *port)
{
    struct cursor authority = cursor_take_while(&url, is_in_authority), part;
    bool has_user = false;

    while (cursor_take_until(&authority, '@', &part))
        has_user = true;
    return (has_user || !has_stray_at(cursor_take_while(&url, byte_is_not_blank))) &&
           host_port_split(authority, &part, port) && host_parse(part, host);
}

static bool read_url(struct cursor url, struct rule *rule, struct tokens_registry *place,
                     bool *has_usual_port)
{
    for (size_t i = 0; i < ARRAY_SIZE(schemes); i++) {
        uint16_t port = schemes[i].port;
        char text[2 * HOSTNAME_MAX];
        struct error error;
        struct host host;

        if (!cursor_skip_prefix_caseless(&url, schemes[i].name))
            continue;
        if (!read_authority(url, &host, &port))
            return false;
        if (host.is_address && address_classify(&host.address) == ADDRESS_LOOPBACK)
            host_parse(cursor_from_string("localhost"), &host);
        snprintf(text, sizeof(text), "%s%s", schemes[i].port == PORT_SSH ? "" : schemes[i].name,
                 host_format(&host, port).text);
        place->host = host;
        place->port = port;
        place->is_tls = i == 0;
        *has_usual_port = port == schemes[i].port;
        return editor_read_rule(text, EDITOR_ALLOW, rule, &error);
    }
    return false;
}

static void add(struct registries *found, const char *rule, const char *source, bool is_doubtful,
                const struct tokens_registry *place)
{
    struct registry *registry = NULL;

    for (size_t i = 0; i < found->count; i++)
        if (strcmp(found->items[i].rule, rule) == 0)
            registry = &found->items[i];
    if (registry && (is_doubtful || !registry->is_doubtful))
        return;
    if (!registry && found->count >= REGISTRIES_MAX) {
        if (!found->is_full)
            say("leaving out %s and any later host: at most %d are taken", rule, REGISTRIES_MAX);
        found->is_full = true;
        return;
    }
    if (!registry)
        registry = ARRAY_PUSH(found->items, found->count);
    if (!registry) {
        found->failed = true;
        return;
    }
    free(registry->rule);
    free(registry->source);
    *registry = (struct registry){strdup(rule), strdup(printable(cursor_from_string(source)).text),
                                  is_doubtful, *place};
    found->failed |= !registry->rule || !registry->source;
}

bool registries_add_url(struct registries *found, struct cursor url,
                        struct registries_source source)
{
    CLEANUP(strings_free) struct strings spelt = {0};
    AUTO_RULE struct rule rule = {0};
    struct tokens_registry place = {.is_project = source.is_project};
    bool has_usual_port;

    if (!read_url(url, &rule, &place, &has_usual_port))
        return false;
    if (found->failed || !editor_spell_rule(&rule, &spelt))
        found->failed = true;
    else
        add(found, spelt.items[0], source.name,
            source.is_project && (rule.kind != RULE_EXACT || rule.is_private || !has_usual_port),
            &place);
    return true;
}

bool registries_knows(const char *client)
{
    for (const struct tool *tool = tools; tool->name; tool++)
        if (tool->has_registries && tool->programs && strcmp(tool->name, client) == 0)
            return true;
    return registries_client(client);
}

void registries_add_found(struct registries *found, const struct tokens *tokens, const char *client)
{
    for (size_t i = 0; i < tokens->registry_count; i++) {
        const struct tokens_registry *registry = &tokens->registries[i];
        bool is_own = tokens_find_tie(tokens, registry) == TIE_OWN;
        const char *name = registry->tool->name;
        char url[2 * HOSTNAME_MAX];

        if (registry->has_variable)
            continue;
        if (client ? strcmp(name, client) != 0 : registries_client(name) && !is_own)
            continue;
        snprintf(url, sizeof(url), "%s://%s", registry->is_tls ? "https" : "http",
                 host_format(&registry->host, registry->port).text);
        /* That the user has a token for it vouches for it. */
        registries_add_url(
            found, cursor_from_string(url),
            (struct registries_source){registry->source, registry->is_project && !is_own});
    }
}

bool registries_read_file(const char *path, struct buffer *content)
{
    struct error cause;

    *content = buffer_make(FILE_MAX);
    if (path_read(path, content, &cause))
        return true;
    content->failed = !path_is_absent(cause.code) && cause.code != EISDIR;
    if (content->failed)
        say("cannot read %s: %s; the hosts that it names are left out", path, cause.message);
    return false;
}

char *registries_find_program(const char *name)
{
    const char *variable = getenv("PATH");
    struct cursor folders = cursor_from_string(variable ? variable : ""), folder;

    while (cursor_take_field(&folders, ':', &folder)) {
        char path[PATH_MAX];

        if (!cursor_skip_prefix(&folder, "/"))
            continue;
        snprintf(path, sizeof(path), "/%.*s/%s", CURSOR_PRINT(folder), name);
        if (access(path, X_OK) == 0)
            return realpath(path, NULL);
    }
    return NULL;
}

void registries_free(struct registries *found)
{
    for (size_t i = 0; i < found->count; i++) {
        free(found->items[i].rule);
        free(found->items[i].source);
    }
    free(found->items);
    *found = (struct registries){0};
}
