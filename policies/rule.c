#include "policies/rule.h"

#include <stdio.h>

#include "base/quote.h"
#include "policies/address_class.h"

enum {
    PORT_HTTP = 80,
    PORT_HTTPS = 443,
    PORT_HTTP_OTHER = 8080,
    PORT_HTTPS_OTHER = 8443,
};

const char *protocol_name(enum protocol protocol)
{
    static const char *const names[] = {
        [PROTOCOL_TCP] = "tcp", [PROTOCOL_TLS] = "tls", [PROTOCOL_HTTP] = "http"};

    return names[protocol];
}

enum protocol protocol_default(uint16_t port)
{
    if (port == PORT_HTTPS || port == PORT_HTTPS_OTHER)
        return PROTOCOL_TLS;
    return port == PORT_HTTP || port == PORT_HTTP_OTHER ? PROTOCOL_HTTP : PROTOCOL_TCP;
}

const char *const record_kind_names[] = {
    [RECORD_MX] = "MX", [RECORD_SRV] = "SRV", [RECORD_TXT] = "TXT"};

void records_format(unsigned records, struct buffer *text)
{
    for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++)
        if (records & 1U << kind)
            buffer_printf(text, "%s%s", record_kind_names[kind], records >> kind > 1 ? ", " : "");
}

bool rule_is_for_names(const struct rule *rule)
{
    return rule->kind != RULE_ADDRESS && rule->kind != RULE_LOCALHOST;
}

bool rule_is_private_by_default(const struct rule *rule)
{
    struct cursor name;

    if (rule->kind != RULE_EXACT)
        return false;
    name = cursor_from_string(rule->name);
    return !cursor_contains(name, '.') || cursor_skip_suffix(&name, ".internal") ||
           cursor_skip_suffix(&name, ".local") || cursor_skip_suffix(&name, ".home.arpa");
}

bool rule_holds_name(const struct rule *rule, const struct hostname *name)
{
    struct cursor parent = hostname_view(name), label;

    switch (rule->kind) {
    case RULE_EXACT:
        return strcmp(name->text, rule->name) == 0;
    case RULE_ONE_LABEL:
        return cursor_take_until(&parent, '.', &label) && cursor_equals(parent, rule->name);
    case RULE_ANY_LABELS:
        return hostname_is_under(name, rule->name);
    default:
        return rule->kind == RULE_ANY_HOST;
    }
}

bool rule_sample(const struct rule *rule, struct host *host)
{
    char name[2 * HOSTNAME_MAX];

    if (rule->kind == RULE_ADDRESS) {
        *host = host_from_address(&rule->prefix.address);
        return true;
    }
    if (rule->kind == RULE_LOCALHOST)
        return host_parse(cursor_from_string("localhost"), host);
    snprintf(name, sizeof(name), "%s%s", rule->kind == RULE_EXACT ? "" : "_.",
             rule->name ? rule->name : "invalid");
    return host_parse(cursor_from_string(name), host);
}

bool rule_holds_pattern(const struct rule *rule, const struct rule *inner)
{
    struct host host;

    if (rule->kind == RULE_ADDRESS)
        return inner->kind == RULE_ADDRESS && rule->prefix.length <= inner->prefix.length &&
               prefix_contains(&rule->prefix, &inner->prefix.address);
    if (!rule_is_for_names(rule) || !rule_is_for_names(inner))
        return rule->kind == inner->kind;
    /* The kinds for names are in order of width. */
    return inner->kind <= rule->kind && rule_sample(inner, &host) &&
           rule_holds_name(rule, &host.name);
}

struct port_list rule_ports(const struct rule *rule)
{
    static const uint16_t web[] = {PORT_HTTPS, PORT_HTTP};

    if (rule->port_count == 0)
        return (struct port_list){web, ARRAY_SIZE(web)};
    return (struct port_list){rule->ports, rule->port_count};
}

bool rule_add_port(struct rule *rule, uint16_t port, struct error *error)
{
    uint16_t *slot = ARRAY_PUSH(rule->ports, rule->port_count);

    if (!slot)
        return error_no_memory(error);
    *slot = port;
    return true;
}

static bool is_ascii(uint8_t byte)
{
    return byte < 0x80;
}

static bool is_not_control(uint8_t byte)
{
    return byte_is_blank(byte) || (byte >= ' ' && byte != 0x7f);
}

static bool is_not_separator(uint8_t byte)
{
    return !byte_is_blank(byte) && byte != ',' && byte != ';';
}

static bool is_in_authority(uint8_t byte)
{
    return byte != '/' && byte != '?' && byte != '#';
}

static bool is_in_ipv4(uint8_t byte)
{
    return byte_is_digit(byte) || byte == '.' || byte == '/';
}

static bool is_star_or_dot(uint8_t byte)
{
    return byte == '*' || byte == '.';
}

bool range_parse(struct cursor text, struct prefix *prefix, struct error *error)
{
    struct cursor rest = text, first;
    struct address address;

    if (!prefix_parse(text, prefix))
        return error_set(error,
                         "%s is not an address or a range; write one such as 192.0.2.1, "
                         "192.0.2.0/24 or 2001:db8::/32",
                         quote(text).text);
    if (cursor_take_until(&rest, '/', &first) && address_parse(first, &address) &&
        !address_equal(&address, &prefix->address))
        return error_set(error, "%s is ambiguous; write %s for the range, or %s for one address",
                         quote(text).text, prefix_format(prefix).text,
                         address_format(&address).text);
    return true;
}

/* Says why `host`, a part of `text`, is not a pattern. */
static bool explain_name(struct cursor text, struct cursor host, struct error *error)
{
    struct cursor rest = host;
    struct cursor lead = cursor_take_while(&rest, is_star_or_dot);
    struct hostname name;

    if (cursor_equals(host, "*"))
        return error_set(error,
                         "%s is ambiguous; write \"**\" for every public host, or "
                         "\"*.example.com\" for the hosts of one domain",
                         quote(text).text);
    if (lead.length == 1 && hostname_parse(rest, &name))
        return error_set(error,
                         "%s is ambiguous; write %s for that name, \"*.%s\" for one more label, "
                         "or \"**.%s\" for any number",
                         quote(text).text, name.text, name.text, name.text);
    if (cursor_contains(rest, '*') ||
        (cursor_contains(lead, '*') && !cursor_equals(lead, "*.") && !cursor_equals(lead, "**.")))
        return error_set(error,
                         "%s has a star that is not the whole first label; write "
                         "\"*.example.com\" for one more label, or \"**.example.com\" for any "
                         "number",
                         quote(text).text);
    if (cursor_take_until(&rest, '/', &host) && hostname_parse(host, &name))
        return error_set(error, "%s has a path, and a rule covers a whole host; write %.*s%s",
                         quote(text).text, CURSOR_PRINT(lead), name.text);
    return error_set(error,
                     "%s is not a host name; write labels of 1 to 63 letters, digits, - and _, "
                     "joined by dots",
                     quote(text).text);
}

static bool parse_name(struct cursor text, struct cursor host, struct rule *rule,
                       struct error *error)
{
    struct cursor rest = host;
    struct hostname name;

    if (cursor_skip_prefix(&rest, "**."))
        rule->kind = RULE_ANY_LABELS;
    else if (cursor_skip_prefix(&rest, "*."))
        rule->kind = RULE_ONE_LABEL;
    if (!hostname_parse(rest, &name))
        return explain_name(text, host, error);
    if (rule->kind == RULE_EXACT && strcmp(name.text, "localhost") == 0) {
        rule->kind = RULE_LOCALHOST;
        return true;
    }
    rule->name = strdup(name.text);
    return rule->name || error_no_memory(error);
}

static bool check_address(struct cursor text, enum rule_list list, const struct rule *rule,
                          struct error *error)
{
    enum address_class class = prefix_classify(&rule->prefix);

    if (class == ADDRESS_LOOPBACK && rule->port_count > 0)
        return error_set(error, "%s is a loopback address; write localhost:%u", quote(text).text,
                         rule->ports[0]);
    if (class == ADDRESS_LOOPBACK)
        return error_set(error, "%s is a loopback address; write localhost:PORT", quote(text).text);
    if (class == ADDRESS_UNUSABLE && list == RULE_ALLOWS)
        return error_set(error,
                         "%s is an unspecified, multicast or broadcast address, which no rule can "
                         "allow; write 0.0.0.0/0 for any IPv4 host, or localhost:PORT for this one",
                         quote(text).text);
    return true;
}

static bool parse_host(struct cursor text, struct cursor host, enum rule_list list,
                       struct rule *rule, struct error *error)
{
    if (cursor_equals(host, "**")) {
        rule->kind = RULE_ANY_HOST;
        return true;
    }
    if (cursor_at_end(&host) || (!cursor_contains(host, ':') && !cursor_all(host, is_in_ipv4)))
        return parse_name(text, host, rule, error);
    rule->kind = RULE_ADDRESS;
    if (range_parse(host, &rule->prefix, error))
        return check_address(text, list, rule, error);
    if (cursor_contains(host, ':') && !prefix_parse(host, &rule->prefix))
        return error_set(error,
                         "%s is neither HOST:PORT nor an IPv6 address; write one such as "
                         "example.com:22 or \"[2001:db8::/32]:22\"",
                         quote(text).text);
    return false;
}

/* Leaves "HOST[:PORT]" in `*authority`, and the scheme's port in `*port`. */
static bool parse_url(struct cursor text, struct cursor *authority, uint16_t *port,
                      struct error *error)
{
    struct cursor rest = text;

    if (cursor_skip_prefix_caseless(&rest, "https://"))
        *port = PORT_HTTPS;
    else if (cursor_skip_prefix_caseless(&rest, "http://"))
        *port = PORT_HTTP;
    else
        return error_set(error, "%s is not an https or http URL; write HOST:PORT",
                         quote(text).text);
    *authority = cursor_take_while(&rest, is_in_authority);
    cursor_skip_prefix(&rest, "/");
    if (cursor_at_end(&rest))
        return true;
    return error_set(
        error, "%s has a path, and a rule covers a whole host; write %s to cover all of it",
        quote(text).text, printable(cursor_make(text.data, text.length - rest.length)).text);
}

/* Mistakes that the parts of a rule, taken one at a time, would explain badly. */
static bool check_characters(struct cursor text, struct error *error)
{
    struct cursor rest = text;
    struct cursor first = cursor_take_while(&rest, is_not_separator);
    uint16_t port;

    if (cursor_at_end(&text))
        return error_set(error, "\"\" is not a rule; write a host, such as example.com");
    if (!cursor_all(text, is_ascii))
        return error_set(error,
                         "%s is not ASCII; write an international name in its xn-- form, and "
                         "remove curly quotes and invisible characters",
                         quote(text).text);
    if (!cursor_all(text, is_not_control))
        return error_set(error, "%s holds a control character; remove it", quote(text).text);
    if (cursor_skip_suffix(&first, ":") && port_parse(cursor_trim(rest), &port))
        return error_set(error, "%s has a space before its port; write %s:%u", quote(text).text,
                         printable(first).text, port);
    if (!cursor_at_end(&rest))
        return error_set(error, "%s holds a space, comma or semicolon; give each rule by itself",
                         quote(text).text);
    if (cursor_contains(text, '@'))
        return error_set(error, "%s has a user name; write only the host and the port",
                         quote(text).text);
    return true;
}

bool rule_parse(struct cursor text, enum rule_list list, struct rule *rule, struct error *error)
{
    struct cursor authority, host;
    uint16_t scheme_port = 0, port;

    authority = text = cursor_trim(text);
    if (!check_characters(text, error))
        return false;
    if (memmem(text.data, text.length, "://", 3) &&
        !parse_url(text, &authority, &scheme_port, error))
        return false;
    port = scheme_port;
    if (!host_port_split(authority, &host, &port))
        return error_set(error,
                         "%s has a bad port or stray brackets; write one port from 1 to 65535, "
                         "as in example.com:22 or \"[2001:db8::1]:22\"",
                         quote(text).text);
    if ((port && !rule_add_port(rule, port, error)) || !parse_host(text, host, list, rule, error))
        return false;
    if (list == RULE_DENIES)
        return true;

    rule->is_private = rule_is_private_by_default(rule);
    if (!rule_is_for_names(rule)) {
        rule->has_protocol = true;
        rule->protocol = PROTOCOL_TCP;
    } else if (scheme_port && protocol_default(port) != protocol_default(scheme_port)) {
        rule->has_protocol = true;
        rule->protocol = protocol_default(scheme_port);
    }
    return true;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_ports(const void *a, const void *b)
{
    return compare_numbers(*(const uint16_t *)a, *(const uint16_t *)b);
}

static void sort_ports(struct rule *rule)
{
    size_t kept = 1;

    if (rule->port_count < 2)
        return;
    qsort(rule->ports, rule->port_count, sizeof(*rule->ports), compare_ports);
    for (size_t i = 1; i < rule->port_count; i++)
        if (rule->ports[i] != rule->ports[kept - 1])
            rule->ports[kept++] = rule->ports[i];
    rule->port_count = kept;
}

static char *make_text(const struct rule *rule)
{
    static const char *const leads[] = {
        [RULE_EXACT] = "",      [RULE_ONE_LABEL] = "*.", [RULE_ANY_LABELS] = "**.",
        [RULE_ANY_HOST] = "**", [RULE_ADDRESS] = "",     [RULE_LOCALHOST] = "localhost",
    };
    char text[sizeof("**.:65535") + HOSTNAME_MAX];
    bool has_port = rule->port_count == 1;
    char *end = stpcpy(text, leads[rule->kind]);

    if (rule->kind == RULE_ADDRESS) {
        bool bracketed = has_port && !address_is_v4(&rule->prefix.address);

        end = stpcpy(end, bracketed ? "[" : "");
        end = stpcpy(end, prefix_format(&rule->prefix).text);
        end = stpcpy(end, bracketed ? "]" : "");
    } else if (rule->name) {
        end = stpcpy(end, rule->name);
    }
    if (has_port)
        snprintf(end, sizeof(":65535"), ":%u", rule->ports[0]);
    return strdup(text);
}

bool rule_finish(struct rule *rule, enum rule_list list, struct error *error)
{
    sort_ports(rule);
    if (list == RULE_ALLOWS && rule->kind == RULE_LOCALHOST) {
        if (rule->port_count == 0)
            return error_set(error, "\"localhost\" needs a port; write localhost:PORT");
    } else if (list == RULE_ALLOWS && rule->port_count == 2 && rule->ports[0] == PORT_HTTP &&
               rule->ports[1] == PORT_HTTPS) {
        free(STEAL(rule->ports));
        rule->port_count = 0;
    }
    rule->text = make_text(rule);
    return rule->text || error_no_memory(error);
}

void rule_free(struct rule *rule)
{
    free(rule->text);
    free(rule->name);
    free(rule->ports);
    strings_free(&rule->methods);
    strings_free(&rule->paths);
    strings_free(&rule->git_repos);
    strings_free(&rule->git_push);
    *rule = (struct rule){0};
}

static int compare_lists(const struct strings *a, const struct strings *b)
{
    int order = compare_numbers(a->count, b->count);

    for (size_t i = 0; order == 0 && i < a->count; i++)
        order = strcmp(a->items[i], b->items[i]);
    return order;
}

int rule_compare(const struct rule *a, const struct rule *b)
{
    int order = strcmp(a->text, b->text);

    if (order == 0)
        order = compare_numbers(a->port_count, b->port_count);
    for (size_t i = 0; order == 0 && i < a->port_count; i++)
        order = compare_numbers(a->ports[i], b->ports[i]);
    return order ?: compare_numbers(a->has_protocol ? 1 + a->protocol : 0, b->has_protocol ? 1 + b->protocol : 0)
               ?: compare_numbers(a->is_private, b->is_private)
               ?: compare_numbers(a->records, b->records)
               ?: compare_numbers(a->inspect, b->inspect)
               ?: compare_lists(&a->methods, &b->methods)
               ?: compare_lists(&a->paths, &b->paths)
               ?: compare_lists(&a->git_repos, &b->git_repos)
               ?: compare_lists(&a->git_push, &b->git_push)
               ?: compare_numbers(a->is_fallback, b->is_fallback)
               ?: compare_numbers(a->has_upload, b->has_upload)
               ?: compare_numbers(a->upload, b->upload);
}
