/*
 * Where each client keeps its settings, and which of them name registries. Places are listed from
 * the strongest down, since the first setting of the main registry hides the others.
 */
#include <glob.h>
#include <libgen.h>
#include <stdio.h>

#include "base/folders.h"
#include "fwctl/editing/registries.h"

enum registry_role {
    ROLE_NONE,
    ROLE_MAIN,    /* takes the place of the default */
    ROLE_EXTRA,   /* is used beside it */
    ROLE_CHANNEL, /* a URL, or a name that the main registry serves */
};

struct named_role {
    const char *name; /* a leading * stands for any text */
    enum registry_role role;
};

/* An installed file that states the default: the first URL after `marker`. */
struct statement {
    const char *place;
    const char *marker;
};

struct search {
    const struct registries_client *client;
    struct registries *found;
    struct registries_source source;
    char *prefix; /* the folder above the one that holds the program */
    bool has_main, has_channel, has_named_channel;
    bool has_unread; /* a file that may replace the default could not be read */
    const char *marker;
    struct strings mirror_files; /* named by the file in hand */
    struct registries main;      /* held back until it is known to be used */
};

/*
 * A place is a glob. It may start with ~ for the home, $NAME for a variable, or ^ for the client's
 * prefix. A relative one is the project's.
 */
struct registries_client {
    const char *name;
    const char *programs[4];
    void (*read)(struct search *search, struct cursor text);
    struct named_role variables[6];
    struct named_role keys[10];
    const char *places[18];
    struct statement defaults[6];
};

static bool is_in_value(uint8_t byte)
{
    return !byte_is_blank(byte) && !strchr("\"',", byte);
}

static bool is_between_values(uint8_t byte)
{
    return !is_in_value(byte) || byte == '[' || byte == '{';
}

static bool take_value(struct cursor *text, struct cursor *value)
{
    cursor_take_while(text, is_between_values);
    *value = cursor_take_while(text, is_in_value);
    cursor_skip_suffix(value, "}");
    if (!cursor_contains(*value, '['))
        cursor_skip_suffix(value, "]");
    return (value->length > 0 && value->data[0] != '#') || (value->length == 0 && text->length > 0);
}

/* npm and conda replace ${NAME} with a variable. */
static void expand(struct cursor text, struct buffer *out)
{
    struct cursor before, name;
    char variable[128];

    while (cursor_take_until(&text, '$', &before)) {
        const char *value = NULL;

        buffer_append_cursor(out, before);
        if (cursor_skip_prefix(&text, "{") && cursor_take_until(&text, '}', &name) &&
            cursor_to_string(name, variable, sizeof(variable)))
            value = getenv(variable);
        buffer_append_string(out, value ? value : "$");
    }
    buffer_append_cursor(out, text);
}

static void read_values(struct search *search, enum registry_role role, struct cursor text)
{
    AUTO_BUFFER struct buffer expanded = buffer_make(INT32_MAX);
    struct cursor value;

    /* A project's file could otherwise spell a secret of the user's as a host. */
    if (role != ROLE_NONE && !search->source.is_project) {
        expand(text, &expanded);
        text = buffer_view(&expanded);
        search->found->failed |= expanded.failed;
    }
    while (role != ROLE_NONE && take_value(&text, &value)) {
        bool is_url;

        if (role == ROLE_MAIN) {
            if (!search->has_main)
                search->has_main = registries_add_url(&search->main, value, search->source);
            continue;
        }
        is_url = registries_add_url(search->found, value, search->source);
        if (role == ROLE_CHANNEL && value.length > 1 && !cursor_equals(value, "nodefaults")) {
            search->has_channel = true;
            search->has_named_channel |= !is_url && !cursor_contains(value, ':');
        }
    }
}

static enum registry_role role_of(const struct search *search, struct cursor key)
{
    key = cursor_trim(key);
    for (const struct named_role *setting = search->client->keys; setting->name; setting++) {
        struct cursor rest = key;

        if (setting->name[0] == '*' ? cursor_skip_suffix(&rest, setting->name + 1)
                                    : cursor_equals_caseless(key, setting->name))
            return setting->role;
    }
    return ROLE_NONE;
}

static bool take_line(struct cursor *text, struct cursor *line)
{
    while (cursor_take_field(text, '\n', line)) {
        struct cursor rest = cursor_trim(*line);

        if (!cursor_skip_prefix(&rest, "#") && !cursor_skip_prefix(&rest, ";"))
            return true;
    }
    return false;
}

/* "KEY = VALUE", where a line that has no key goes on with the value before it. */
static void read_ini(struct search *search, struct cursor text)
{
    enum registry_role role = ROLE_NONE;
    struct cursor line, key;

    while (take_line(&text, &line)) {
        struct cursor rest = line;

        if (cursor_take_until(&rest, '=', &key) && !cursor_contains(key, '/')) {
            role = role_of(search, key);
            line = rest;
        } else if (line.length > 0 && !byte_is_blank(line.data[0])) {
            rest = line;
            role = cursor_take_until(&rest, ':', &key) ? role_of(search, key) : ROLE_NONE;
            line = rest;
        }
        read_values(search, role, line);
    }
}

/* YAML, as far as knowing which key at the margin a value stands under. */
static void read_condarc(struct search *search, struct cursor text)
{
    enum registry_role role = ROLE_NONE;
    struct cursor line, key;

    while (take_line(&text, &line)) {
        if (line.length > 0 && byte_is_letter(line.data[0]))
            role = cursor_take_until(&line, ':', &key) ? role_of(search, key) : ROLE_NONE;
        read_values(search, role, line);
    }
}

static bool is_disabled(struct cursor stanza)
{
    struct cursor line;

    while (take_line(&stanza, &line))
        if (cursor_skip_prefix_caseless(&line, "Enabled:"))
            return cursor_equals_caseless(cursor_trim(line), "no");
    return false;
}

static struct cursor take_stanza(struct cursor *text)
{
    struct cursor whole = *text, line;

    while (cursor_take_field(text, '\n', &line) && cursor_trim(line).length > 0)
        continue;
    return cursor_take_up_to(&whole, whole.length - text->length);
}

/* A mirror+file: URL names a file that has a mirror on each line. */
static void read_apt_urls(struct search *search, struct cursor text)
{
    struct cursor word;

    while (cursor_take_word(&text, &word) && word.data[0] != '#')
        if (cursor_skip_prefix(&word, "mirror+file:"))
            search->found->failed |= !strings_add_text(&search->mirror_files, word);
        else
            registries_add_url(search->found, word, search->source);
}

static void read_mirror_files(struct search *search)
{
    for (size_t i = 0; i < search->mirror_files.count; i++) {
        AUTO_BUFFER struct buffer mirrors = {0};
        struct cursor line;

        if (registries_read_file(search->mirror_files.items[i], &mirrors))
            for (struct cursor rest = buffer_view(&mirrors); take_line(&rest, &line);)
                registries_add_url(search->found, cursor_trim(line), search->source);
    }
    strings_free(&search->mirror_files);
}

/* Both formats of sources.list(5). */
static void read_sources(struct search *search, struct cursor text)
{
    while (!cursor_at_end(&text)) {
        struct cursor stanza = take_stanza(&text), line, word;
        bool is_in_urls = false;

        if (is_disabled(stanza))
            continue;
        while (take_line(&stanza, &line)) {
            struct cursor rest = line;

            if (line.length > 0 && !byte_is_blank(line.data[0]))
                is_in_urls = cursor_skip_prefix_caseless(&line, "URIs:");
            if (is_in_urls || (cursor_take_word(&rest, &word) &&
                               (cursor_equals(word, "deb") || cursor_equals(word, "deb-src"))))
                read_apt_urls(search, line);
        }
    }
}

static void read_default(struct search *search, struct cursor text)
{
    const uint8_t *marker =
        text.data ? memmem(text.data, text.length, search->marker, strlen(search->marker)) : NULL;
    struct cursor value;

    if (!marker)
        return;
    cursor_skip(&text, (size_t)(marker - text.data));
    text = cursor_take_up_to(&text, 256);
    while (!search->has_main && take_value(&text, &value))
        search->has_main = registries_add_url(&search->main, value, search->source);
}

static const struct registries_client clients[] = {
    {"npm",
     {"npm"},
     read_ini,
     {{"npm_config_registry", ROLE_MAIN}, {"NPM_CONFIG_REGISTRY", ROLE_MAIN}},
     {{"registry", ROLE_MAIN}, {"*:registry", ROLE_EXTRA}},
     {".npmrc", "$npm_config_userconfig", "$NPM_CONFIG_USERCONFIG", "~/.npmrc",
      "$npm_config_globalconfig", "$NPM_CONFIG_GLOBALCONFIG", "$NPM_CONFIG_PREFIX/etc/npmrc",
      "^/../../../etc/npmrc", "/etc/npmrc", "^/npmrc"},
     {{"^/node_modules/@npmcli/config/lib/definitions/definitions.js", "('registry', {"},
      {"^/../@npmcli/config/lib/definitions/definitions.js", "('registry', {"},
      {"^/lib/utils/config/definitions.js", "('registry', {"}}},
    {"apt",
     {NULL},
     read_sources,
     {{0}},
     {{0}},
     {"/etc/apt/sources.list", "/etc/apt/sources.list.d/*.list",
      "/etc/apt/sources.list.d/*.sources"},
     {{0}}},
    {"conda",
     {"conda", "mamba", "micromamba"},
     read_condarc,
     {{"CONDA_CHANNEL_ALIAS", ROLE_MAIN},
      {"CONDA_CHANNELS", ROLE_CHANNEL},
      {"CONDA_DEFAULT_CHANNELS", ROLE_EXTRA}},
     {{"channel_alias", ROLE_MAIN},
      {"channels", ROLE_CHANNEL},
      {"default_channels", ROLE_EXTRA},
      {"custom_channels", ROLE_EXTRA},
      {"custom_multichannels", ROLE_EXTRA},
      {"mirrored_channels", ROLE_EXTRA}},
     {"$CONDARC", "$MAMBARC", "$CONDA_PREFIX/.condarc", "~/.mambarc", "~/.condarc",
      "~/.conda/{.condarc,condarc,condarc.d/*.y*ml}", "$XDG_CONFIG_HOME/conda/{.condarc,condarc}",
      "~/.config/conda/{.condarc,condarc}", "^/{.condarc,condarc,condarc.d/*.y*ml}",
      "/etc/conda/{.condarc,condarc,condarc.d/*.y*ml}"},
     {{"^/lib/python3*/site-packages/conda/base/constants.py", "\nDEFAULT_CHANNEL_ALIAS"}}},
    {"pip",
     {"pip", "pip3"},
     read_ini,
     {{"PIP_INDEX_URL", ROLE_MAIN},
      {"PIP_EXTRA_INDEX_URL", ROLE_EXTRA},
      {"PIP_FIND_LINKS", ROLE_EXTRA}},
     {{"index-url", ROLE_MAIN},
      {"index_url", ROLE_MAIN},
      {"extra-index-url", ROLE_EXTRA},
      {"extra_index_url", ROLE_EXTRA},
      {"find-links", ROLE_EXTRA},
      {"find_links", ROLE_EXTRA}},
     {"$PIP_CONFIG_FILE", "$VIRTUAL_ENV/pip.conf", "$XDG_CONFIG_HOME/pip/pip.conf",
      "~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf", "/etc/xdg/pip/pip.conf"},
     {{"^/lib/python3*/*-packages/pip/_internal/models/index.py", "\nPyPI = "}}},
};

const struct registries_client *registries_client(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
        if (strcmp(name, clients[i].name) == 0)
            return &clients[i];
    return NULL;
}

/* False if the place starts with something that is not set. */
static bool make_pattern(const struct search *search, const char *place, struct buffer *pattern)
{
    size_t lead = strchr("~$^", place[0]) ? strcspn(place, "/") : 0;
    AUTO_FREE char *home = folder_home();
    const char *start = "";
    char name[64];

    snprintf(name, sizeof(name), "%.*s", (int)lead, place);
    if (place[0] == '$')
        start = getenv(name + 1);
    else if (lead > 0)
        start = place[0] == '~' ? home : search->prefix;
    if (!start || (lead > 0 && !start[0]))
        return false;
    for (; *start; start++)
        buffer_printf(pattern, "%s%c", strchr("*?[{\\", *start) ? "\\" : "", *start);
    buffer_append_string(pattern, place + lead);
    return !pattern->failed;
}

static void read_place(struct search *search, const char *place,
                       void (*read)(struct search *, struct cursor))
{
    AUTO_BUFFER struct buffer pattern = buffer_make(2 * PATH_MAX);
    glob_t paths = {0};

    if (!make_pattern(search, place, &pattern))
        return;
    search->found->failed |=
        glob(buffer_string(&pattern), GLOB_BRACE, NULL, &paths) == GLOB_NOSPACE;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        AUTO_BUFFER struct buffer content = {0};

        search->source = (struct registries_source){paths.gl_pathv[i], place[0] == '.'};
        if (registries_read_file(paths.gl_pathv[i], &content))
            read(search, buffer_view(&content));
        search->has_unread |= content.failed;
        read_mirror_files(search);
    }
    globfree(&paths);
}

static void keep_main(struct search *search)
{
    struct registries *found = search->found;
    struct registry *slot;

    found->failed |= search->main.failed;
    if (found->failed || search->main.count == 0 ||
        (search->has_channel && !search->has_named_channel))
        return;
    for (size_t i = 0; i < found->count; i++) {
        if (strcmp(found->items[i].rule, search->main.items[0].rule) == 0) {
            found->items[i].is_doubtful &= search->main.items[0].is_doubtful;
            return;
        }
    }
    slot = ARRAY_PUSH(found->items, found->count);
    if (slot)
        *slot = search->main.items[--search->main.count];
    found->failed = !slot;
}

bool registries_parse(const struct registries_client *client, struct cursor text,
                      struct registries_source source, struct registries *found)
{
    struct search search = {.client = client, .found = found, .source = source};

    client->read(&search, text);
    keep_main(&search);
    registries_free(&search.main);
    strings_free(&search.mirror_files);
    return !found->failed;
}

/* Returns the memory that the prefix is in. */
static char *find_prefix(struct search *search)
{
    char *program = NULL;

    for (const char *const *name = search->client->programs; *name && !program; name++)
        program = registries_find_program(*name);
    search->prefix = program ? dirname(dirname(program)) : NULL;
    return program;
}

static void read_defaults(struct search *search)
{
    for (const struct statement *stated = search->client->defaults;
         stated->place && !search->has_main && !search->has_unread; stated++) {
        search->marker = stated->marker;
        read_place(search, stated->place, read_default);
    }
}

bool registries_is_npm_default(const char *rule)
{
    CLEANUP(registries_free) struct registries found = {0};
    struct search search = {.client = registries_client("npm"), .found = &found};
    UNUSED AUTO_FREE char *program = find_prefix(&search);
    bool is_default;

    read_defaults(&search);
    is_default = search.main.count > 0 && strcmp(search.main.items[0].rule, rule) == 0;
    registries_free(&search.main);
    return is_default;
}

bool registries_read(const struct registries_client *client, bool with_default,
                     struct registries *found)
{
    struct search search = {.client = client, .found = found};
    UNUSED AUTO_FREE char *program = find_prefix(&search);

    for (const struct named_role *variable = client->variables; variable->name; variable++) {
        const char *value = getenv(variable->name);

        search.source = (struct registries_source){variable->name, false};
        if (value)
            read_values(&search, variable->role, cursor_from_string(value));
    }
    for (const char *const *place = client->places; *place; place++)
        read_place(&search, *place, client->read);
    if (with_default)
        read_defaults(&search);
    keep_main(&search);
    registries_free(&search.main);
    return !found->failed;
}
