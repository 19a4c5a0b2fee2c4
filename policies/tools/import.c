/* The table of formats, how one is recognised, and the policy that comes of it. */
#include <regex.h>
#include <stdio.h>

#include "base/path.h"
#include "base/quote.h"
#include "policies/load/keys.h"
#include "policies/load/set.h"
#include "policies/tools/editor.h"
#include "policies/tools/import_private.h"

enum {
    NOTE_MAX = 4096,
    NOTES_MAX = 10000,
    SAMPLE_MAX = 256 << 10, /* of a file, to recognise it by */
};

#define LINE "^[ \t]*"
#define CODE "^[^#\n]*"

static const struct format {
    const char *name;
    bool (*read)(struct importer *importer, struct cursor text);
    unsigned dialect;
} formats[] = {
    {"claude-code", import_claude_code, IMPORT_DEEP_STAR | IMPORT_ANY_PORT},
    {"gh-aw", import_gh_aw, IMPORT_DEEP_STAR | IMPORT_DOT | IMPORT_SUBDOMAINS},
    {"harden-runner", import_harden_runner, IMPORT_DEEP_STAR | IMPORT_HTTPS},
    {"hosts", import_hosts, 0},
    {"init-firewall", import_shell, IMPORT_ANY_PORT},
    {"list", import_list, 0},
    {"sandbox-runtime", import_sandbox_runtime, IMPORT_DEEP_STAR | IMPORT_ANY_PORT},
    {"smokescreen", import_smokescreen, IMPORT_DEEP_STAR | IMPORT_ANY_PORT},
    {"squid", import_squid, IMPORT_DOT | IMPORT_ANY_PORT},
    {"tinyproxy", import_tinyproxy, IMPORT_DEEP_STAR | IMPORT_DOT | IMPORT_ANY_PORT},
};

/* The first that fits decides. A bare list could be any tool's, so its row says what is assumed. */
static const struct sign {
    const char *format;
    const char *content; /* an extended regular expression, for any line */
    const char *path;    /* or else words in the file's path */
    const char *assumed;
} signs[] = {
    {"init-firewall", .content = "^#! ?/"},
    {"claude-code", .content = "(^|[{,])[ \t]*\"(sandbox|permissions)\"[ \t]*:"},
    {"sandbox-runtime", .content = "(^|[{,])[ \t]*\"(network|filesystem)\"[ \t]*:"},
    {"harden-runner", .content = CODE "(allowed-endpoints:|step-security/harden-runner)"},
    {"smokescreen", .content = CODE "(allowed_domains|global_(allow|deny)_list)\"?:"},
    {"smokescreen", .content = LINE "action: *(open|report|enforce)"},
    {"gh-aw", .content = LINE "(network|engine|safe-outputs):"},
    {"tinyproxy", .content = LINE "Filter[a-z]*[ \t]+(\"|yes|on|ere)"},
    {"squid", .content = LINE "(acl|http_access)[ \t]"},
    {"init-firewall", .content = CODE "(iptables|ipset) "},
    {"hosts", .content = LINE "\"?(0|0\\.0\\.0\\.0|127\\.0\\.0\\.1|::1?)[ \t]+[^ \t\n#]"},
    {"tinyproxy", .content = LINE "[^ #\n]*(\\\\\\.|\\^[a-z(]|[a-z]\\$)",
     .assumed = "an unanchored name is that name and all below it"},
    {"tinyproxy", .path = "tinyproxy", .assumed = "a bare name is that name and all below it"},
    {"gh-aw", .path = "gh-aw", .assumed = "a bare name is that name and all below it"},
    {"squid", .content = LINE "[\"']?\\.[a-z0-9]",
     .assumed = "a leading dot is that name and all below it, and a bare name is itself alone"},
    {"list", .content = "^([^#\n]*[ \t,;])?([^ \t\n#:,;]*\\.[^ \t\n#:,;]*([ \t,;#]|$)|\\*\\*|http)",
     .assumed = "a bare name is itself alone, and *. is one label; to tinyproxy and gh-aw, both "
                "take in all that is below"},
    {"harden-runner", .content = CODE "[a-z]:[0-9]",
     .assumed = "*. has any depth, and no port means 443"},
    {"list", .content = "", .assumed = "a bare name is itself alone, and *. is one label"},
};

static bool is_new(struct importer *importer, const char *group, const char *text)
{
    AUTO_BUFFER struct buffer key = buffer_make(POLICY_BYTES_MAX);
    bool is_added = false;

    buffer_printf(&key, "%s\n%s", group, text);
    importer->failed |=
        key.failed || !set_add(&importer->import->seen, buffer_view(&key), &is_added);
    return is_added;
}

void importer_note(struct importer *importer, const char *format, ...)
{
    AUTO_BUFFER struct buffer raw = buffer_make(NOTE_MAX), note = buffer_make((size_t)5 * NOTE_MAX);
    struct strings *notes = &importer->import->notes;
    va_list arguments;
    uint8_t byte;

    if (notes->count > NOTES_MAX)
        return;
    va_start(arguments, format);
    buffer_vprintf(&raw, format, arguments);
    va_end(arguments);
    if (importer->line)
        buffer_printf(&note, "line %u: ", importer->line);
    /* quote() spells a backslash so, which would make a regular expression unreadable. */
    for (struct cursor rest = buffer_view(&raw); cursor_take_u8(&rest, &byte);) {
        if (byte == '\\')
            cursor_skip_prefix(&rest, "x5c");
        buffer_append_u8(&note, byte >= ' ' && byte <= '~' ? byte : '?');
    }
    importer->failed |= raw.failed || note.failed;
    if (is_new(importer, importer->path, buffer_string(&note)))
        importer->failed |= !strings_add(notes, buffer_string(&note));
}

void importer_skip(struct importer *importer, enum import_list list, struct cursor text,
                   const char *reason)
{
    bool restricts = list == IMPORT_DENY || list == IMPORT_HIDE || list == IMPORT_PROTECT;

    importer_note(importer, "not carried%s: %s%s%s",
                  restricts ? ", so the policy may allow more than the file did" : "",
                  text.length ? quote(text).text : "", text.length ? " " : "", reason);
}

void importer_add(struct importer *importer, enum import_list list, const char *item)
{
    struct import_role *role = list == IMPORT_ALLOW ? importer->role : NULL;
    char group[sizeof("role ") + CLIENT_NAME_MAX];

    snprintf(group, sizeof(group), "%s %s", role ? "role" : "key",
             role ? role->name : import_key(list));
    if (importer->count++ <= POLICY_RULES_MAX * 4UL && is_new(importer, group, item))
        importer->failed |=
            !strings_add(role ? &role->allow : &importer->import->lists[list], item);
}

static bool add_rule(struct importer *importer, enum import_list list, const char *text,
                     uint16_t port, enum rule_kind *kind, struct error *error)
{
    enum rule_list side = list == IMPORT_ALLOW ? RULE_ALLOWS : RULE_DENIES;
    CLEANUP(strings_free) struct strings spelt = {0};
    AUTO_RULE struct rule rule = {0};

    if (!rule_parse(cursor_from_string(text), side, &rule, error) ||
        (port && rule.port_count == 0 && !rule_add_port(&rule, port, error)) ||
        !rule_finish(&rule, side, error))
        return false;
    *kind = rule.kind;
    importer->has_default_ports |= list == IMPORT_ALLOW && rule.port_count == 0;
    if (!editor_spell_rule(&rule, &spelt))
        return error_no_memory(error);
    importer_add(importer, list, spelt.items[0]);
    return true;
}

void importer_add_host(struct importer *importer, enum import_list list, struct cursor text,
                       uint16_t port)
{
    unsigned dialect = importer->dialect;
    struct cursor rest = cursor_trim(text);
    const char *scheme = cursor_skip_prefix_caseless(&rest, "https://")  ? "https://"
                         : cursor_skip_prefix_caseless(&rest, "http://") ? "http://"
                                                                         : "";
    bool has_star = (dialect & IMPORT_DEEP_STAR) && cursor_skip_prefix(&rest, "*.");
    bool has_dot = !has_star && (dialect & IMPORT_DOT) && cursor_skip_prefix(&rest, ".");
    bool has_below = has_star || has_dot || (dialect & IMPORT_SUBDOMAINS);
    bool is_any = (dialect & IMPORT_DEEP_STAR) && !has_star && rest.length > 0 &&
                  rest.data[0] == '*' && (rest.length == 1 || rest.data[1] == ':');
    char rule[2 * HOSTNAME_MAX];
    enum rule_kind kind = RULE_EXACT;
    struct error error;
    bool is_added = true;

    if (rest.length > HOSTNAME_MAX + sizeof(":65535") || cursor_contains(rest, '\0')) {
        importer_skip(importer, list, text, "is not a host name");
        return;
    }
    if (!port && (dialect & IMPORT_HTTPS))
        port = 443;
    snprintf(rule, sizeof(rule), "%s%s%.*s", scheme, is_any ? "*" : "", CURSOR_PRINT(rest));
    if (!has_star || (dialect & IMPORT_SUBDOMAINS))
        is_added = add_rule(importer, list, rule, port, &kind, &error);
    snprintf(rule, sizeof(rule), "%s**.%.*s", scheme, CURSOR_PRINT(rest));
    if (is_added && has_below && kind == RULE_EXACT)
        is_added = add_rule(importer, list, rule, port, &kind, &error);
    if (!is_added)
        importer_skip(importer, list, cursor_make(NULL, 0), error.message);
}

bool importer_mentions(struct cursor text, const char *words)
{
    for (struct cursor rest = cursor_from_string(words), word;
         cursor_take_field(&rest, '|', &word);)
        for (struct cursor at = text; at.length >= word.length; cursor_skip(&at, 1))
            if (byte_to_lower(at.data[0]) == byte_to_lower(word.data[0]) &&
                strncasecmp((const char *)at.data, (const char *)word.data, word.length) == 0)
                return true;
    return false;
}

bool importer_is_among(struct cursor text, const char *words)
{
    for (struct cursor rest = cursor_from_string(words), word;
         cursor_take_field(&rest, '|', &word);)
        if (cursor_same(text, word))
            return true;
    return false;
}

enum import_list importer_sense(struct importer *importer)
{
    struct cursor name = cursor_from_string(path_name(importer->path));
    bool allows = importer_mentions(name, "allow|white|unblock");
    bool denies = importer_mentions(name, "block|black|deny|denied|disallow|banned");

    if (importer->import->sense != IMPORT_UNSAID)
        return importer->import->sense == IMPORT_ALLOWS ? IMPORT_ALLOW : IMPORT_DENY;
    if (denies || !allows)
        importer_note(importer, "assumed that it lists hosts to %s; if not, give --as %s",
                      denies ? "deny, by its name" : "allow", denies ? "allow" : "deny");
    return denies ? IMPORT_DENY : IMPORT_ALLOW;
}

static const struct sign *recognise(const char *path, struct cursor text)
{
    AUTO_BUFFER struct buffer sample = buffer_make(SAMPLE_MAX);

    buffer_append_cursor(&sample, cursor_take_up_to(&text, SAMPLE_MAX));
    for (const struct sign *sign = signs; !sample.failed; sign++) {
        regex_t pattern;
        bool fits;

        if (sign->path) {
            fits = importer_mentions(cursor_from_string(path), sign->path);
        } else {
            if (regcomp(&pattern, sign->content,
                        REG_EXTENDED | REG_ICASE | REG_NEWLINE | REG_NOSUB))
                break;
            fits = regexec(&pattern, buffer_string(&sample), 0, NULL, 0) == 0;
            regfree(&pattern);
        }
        if (fits)
            return sign;
        if (sign == &signs[ARRAY_SIZE(signs) - 1])
            break;
    }
    return NULL;
}

static const struct format *find_format(const char *name, struct error *error)
{
    AUTO_BUFFER struct buffer names = buffer_make(NOTE_MAX);

    for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
        if (strcmp(formats[i].name, name) == 0)
            return &formats[i];
        buffer_printf(&names, "%s%s", i ? ", " : "", formats[i].name);
    }
    error_set(error, "there is no format %s; give one of %s", quote(cursor_from_string(name)).text,
              buffer_string(&names));
    return NULL;
}

bool import_read(const char *path, struct cursor bytes, const char *format, struct imported *import,
                 struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(2 * bytes.length);
    struct importer importer = {import, error, .path = path};
    const struct sign *sign = NULL;
    const struct format *found;

    if (!source_decode(bytes, &text, error))
        return false;
    if (cursor_contains(buffer_view(&text), '\0'))
        return error_set(error, "this is not text; if it is compressed, unpack it first");
    if (!format && !(sign = recognise(path, buffer_view(&text))))
        return error_no_memory(error);
    found = find_format(format ?: sign->format, error);
    if (!found)
        return false;
    import->format = found->name;
    importer.dialect = found->dialect;
    if (sign && sign->assumed)
        importer_note(&importer, "assumed the format %s, where %s; --format chooses another",
                      found->name, sign->assumed);
    if (!found->read(&importer, buffer_view(&text)))
        return format ? false : error_wrap(error, "read as %s", found->name);
    importer.line = 0;
    import->had_items = importer.count > 0;
    if (importer.has_default_ports && (found->dialect & IMPORT_ANY_PORT))
        importer_note(&importer, "a host with no port gets ports 443 and 80, not every port; for "
                                 "another, add HOST:PORT");
    if (import->lists[IMPORT_DENY].count > 0 &&
        import->lists[IMPORT_DENY].count == import_count(import))
        importer_note(&importer, "this only denies; use it beside a policy that allows something");
    if (importer.count > POLICY_RULES_MAX * 4UL || import_count(import) > POLICY_RULES_MAX)
        return error_set(error, "this makes more than the %d,000 rules that a policy can hold",
                         POLICY_RULES_MAX / 1000);
    if (import->notes.count > NOTES_MAX)
        return error_set(error, "over %d entries make no sense as %s; choose with --format",
                         NOTES_MAX, found->name);
    return !importer.failed || error_no_memory(error);
}

const char *import_key(enum import_list list)
{
    static const char *const keys[IMPORT_LISTS] = {"use",
                                                   "network.allow",
                                                   "network.deny",
                                                   "filesystem.read",
                                                   "filesystem.write",
                                                   "filesystem.hide",
                                                   "filesystem.protect",
                                                   "filesystem.sockets"};

    return keys[list];
}

size_t import_count(const struct imported *import)
{
    size_t count = 0;

    for (size_t i = 0; i < IMPORT_LISTS; i++)
        count += import->lists[i].count;
    for (size_t i = 0; i < import->role_count; i++)
        count += import->roles[i].allow.count;
    return count;
}

static void write_items(const struct strings *items, const char *heading, int indent,
                        struct buffer *text)
{
    for (size_t i = 0; i < items->count; i++) {
        buffer_printf(text, "%s%*s", i ? "" : heading, indent, "");
        format_item(text, items->items[i]);
    }
}

void import_write_list(const struct imported *import, enum import_list list, const char *heading,
                       struct buffer *text)
{
    write_items(&import->lists[list], heading, list == IMPORT_USE ? 2 : 4, text);
}

void import_write_roles(const struct imported *import, struct buffer *text)
{
    for (size_t i = 0; i < import->role_count; i++) {
        const struct import_role *role = &import->roles[i];

        buffer_printf(text, "%s  \"%s\":\n    allow:%s\n", i ? "" : "roles:\n", role->name,
                      role->allow.count ? "" : " []");
        write_items(&role->allow, "", 6, text);
    }
}

void import_write(const struct imported *import, const char *path, struct buffer *text)
{
    struct cursor open = {0};

    buffer_printf(text, "# Imported from %s, as %s.\n", printable(cursor_from_string(path)).text,
                  import->format);
    for (size_t i = 0; i < import->notes.count; i++)
        buffer_printf(text, "# %s\n", import->notes.items[i]);
    buffer_append_string(text, "version: 1\n");
    import_write_list(import, IMPORT_USE, "use:\n", text);
    for (enum import_list list = IMPORT_ALLOW; list < IMPORT_LISTS; list++) {
        struct cursor key = cursor_from_string(import_key(list)), section = {0};
        bool has_mode = list == IMPORT_READ && import->is_read_only;

        cursor_take_until(&key, '.', &section);
        if ((import->lists[list].count > 0 || has_mode) && !cursor_same(section, open)) {
            buffer_printf(text, "%.*s:\n%s", CURSOR_PRINT(section),
                          has_mode ? "  workspace: read\n" : "");
            open = section;
        }
        if (import->lists[list].count > 0)
            buffer_printf(text, "  %.*s:\n", CURSOR_PRINT(key));
        import_write_list(import, list, "", text);
    }
    import_write_roles(import, text);
}

void imported_free(struct imported *import)
{
    for (size_t i = 0; i < IMPORT_LISTS; i++)
        strings_free(&import->lists[i]);
    for (size_t i = 0; i < import->role_count; i++) {
        free(import->roles[i].name);
        strings_free(&import->roles[i].allow);
    }
    free(import->roles);
    strings_free(&import->notes);
    set_free(&import->seen);
    *import = (struct imported){0};
}
