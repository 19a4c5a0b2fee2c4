/*
 * squid.conf, or a list that it includes. Squid takes the first http_access line whose ACLs all
 * match, so an `acl` line by itself grants nothing.
 */
#include "policies/tools/import_private.h"

#define NAME_TYPES  "dstdomain|dst|ssl::server_name"
#define REGEX_TYPES "dstdom_regex|ssl::server_name_regex"
/* Only a localhost:PORT rule opens these, so they need no denial. */
#define LOOPBACK "127.0.0.0/8|127.0.0.1|127.0.0.1/32|::1|::1/128"

enum {
    PORTS_MAX = 32,
    STEPS_MAX = 20000000, /* each use of an ACL searches them all */
};

struct directive {
    unsigned line;
    struct cursor name, type, values; /* for http_access: no name, allow or deny, and the ACLs */
};

struct squid {
    struct importer *importer;
    struct directive *items;
    size_t count, steps;
    struct cursor bound; /* the ACL of a `deny !NAME`, outside which nothing later can allow */
    struct cursor port_bound, connect_bound; /* the same for ports, and for those of CONNECT */
    bool has_allowed;
};

/* What the ACLs of one http_access line come to. */
struct access {
    struct cursor hosts, other_hosts, ports, other_ports; /* names of ACLs; "other" is negated */
    bool has_clients, has_connect, has_more;
};

static void squid_free(struct squid *squid)
{
    free(squid->items);
}

static bool take_value(struct cursor *values, struct cursor *value)
{
    while (cursor_take_word(values, value) && value->data[0] != '#')
        if (!importer_is_among(*value, "\\|-i|+i|-n|--"))
            return true;
    return false;
}

static const struct directive *next_acl(struct squid *squid, struct cursor name,
                                        const struct directive *after)
{
    for (size_t i = after ? (size_t)(after - squid->items) + 1 : 0; i < squid->count; i++)
        if (++squid->steps < STEPS_MAX && name.length && cursor_same(squid->items[i].name, name))
            return &squid->items[i];
    return NULL;
}

static void add_values(struct squid *squid, const struct directive *acl, enum import_list list,
                       uint16_t port)
{
    struct importer *importer = squid->importer;

    importer->line = acl->line;
    for (struct cursor rest = acl->values, value;
         ++squid->steps < STEPS_MAX && take_value(&rest, &value);) {
        if (cursor_skip_prefix(&value, "\"") && cursor_skip_suffix(&value, "\""))
            importer_skip(importer, list, value,
                          list == IMPORT_ALLOW ? "is another file; import it with --as allow"
                                               : "is another file; import it with --as deny");
        else if (importer_is_among(acl->type, REGEX_TYPES))
            import_regex(importer, list, value, port);
        else if (list == IMPORT_DENY && importer_is_among(value, LOOPBACK))
            continue;
        else if (list == IMPORT_ALLOW && cursor_contains(value, '*'))
            importer_skip(importer, list, value,
                          "matches nothing in Squid, which has no star; a rule can have one");
        else
            importer_add_host(importer, list, value, port);
    }
}

static size_t read_ports(struct squid *squid, struct cursor name, uint16_t *ports)
{
    size_t count = 0;

    for (const struct directive *acl = NULL; (acl = next_acl(squid, name, acl));)
        for (struct cursor rest = acl->values, value; take_value(&rest, &value);)
            if (count < PORTS_MAX && port_parse(value, &ports[count]))
                count++;
            else
                importer_skip(squid->importer, IMPORT_ALLOW, value,
                              "is not one port; add HOST:PORT for those that are needed");
    return count;
}

/* True too if there is no such bound. */
static bool is_within(struct squid *squid, struct cursor bound, uint16_t port)
{
    for (const struct directive *acl = NULL; (acl = next_acl(squid, bound, acl));)
        for (struct cursor rest = acl->values, value;
             ++squid->steps < STEPS_MAX && take_value(&rest, &value);) {
            struct cursor first = value;
            uint16_t low, high;

            cursor_take_until(&value, '-', &first);
            if (port_parse(first, &low) && port_parse(value, &high) && low <= port && port <= high)
                return true;
        }
    return bound.length == 0;
}

/* Only port 80 is taken to be of use without CONNECT. */
static bool is_open(struct squid *squid, uint16_t port)
{
    return is_within(squid, squid->port_bound, port) &&
           (port == 80 || is_within(squid, squid->connect_bound, port));
}

/* Leaves the ports that earlier lines did not deny. Port 0 stands for 443 and 80. */
static size_t keep_open_ports(struct squid *squid, uint16_t *ports, size_t count)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        uint16_t port = ports[i];

        if (port == 0 && !(is_open(squid, 443) && is_open(squid, 80)))
            port = is_open(squid, 80) ? 80 : 443;
        if (port == 0 || is_open(squid, port))
            ports[kept++] = port;
        else
            importer_note(squid->importer,
                          "not carried: port %u, which an earlier line denies; add HOST:PORT for "
                          "those that are needed",
                          port);
    }
    return kept;
}

static void add_hosts(struct squid *squid, struct cursor name, enum import_list list,
                      const struct access *access)
{
    uint16_t ports[PORTS_MAX] = {access->has_connect && list == IMPORT_ALLOW ? 443 : 0};
    size_t count =
        list == IMPORT_ALLOW && access->ports.length ? read_ports(squid, access->ports, ports) : 1;

    if (list == IMPORT_ALLOW)
        count = keep_open_ports(squid, ports, count);
    for (const struct directive *acl = NULL; (acl = next_acl(squid, name, acl));)
        for (size_t i = 0; i < count; i++)
            add_values(squid, acl, list, ports[i]);
}

static struct access read_access(struct squid *squid, struct cursor terms)
{
    struct access access = {0};

    for (struct cursor name; take_value(&terms, &name);) {
        bool is_negated = cursor_skip_prefix(&name, "!");
        const struct directive *acl = next_acl(squid, name, NULL);
        struct cursor type = acl ? acl->type : name, *slot = NULL;

        if (importer_is_among(type, NAME_TYPES "|" REGEX_TYPES))
            slot = is_negated ? &access.other_hosts : &access.hosts;
        else if (cursor_equals(type, "port"))
            slot = is_negated ? &access.other_ports : &access.ports;
        if (slot && slot->length == 0)
            *slot = name;
        else if (!is_negated && cursor_equals(name, "all"))
            continue;
        else if (!is_negated && cursor_equals(name, "CONNECT"))
            access.has_connect = true;
        else if (!is_negated && importer_is_among(type, "src|localhost|localnet|proxy_auth"))
            access.has_clients = true;
        else
            access.has_more = true;
    }
    return access;
}

static void allow(struct squid *squid, struct cursor terms, const struct access *access)
{
    struct importer *importer = squid->importer;
    struct cursor hosts = access->hosts.length ? access->hosts : squid->bound;

    if (access->has_more || access->other_hosts.length || access->other_ports.length ||
        (squid->bound.length && !cursor_same(hosts, squid->bound))) {
        importer_skip(importer, IMPORT_ALLOW, terms,
                      "allows on a condition that no rule can state");
    } else if (hosts.length == 0) {
        importer_skip(importer, IMPORT_ALLOW, terms, "allows any host; for that, allow \"**\"");
    } else {
        if (access->has_clients)
            importer_note(importer, "wider: this was for some clients, and its rules are for all");
        add_hosts(squid, hosts, IMPORT_ALLOW, access);
        squid->has_allowed = true;
    }
}

/* False once nothing can get further. */
static bool deny(struct squid *squid, struct cursor terms, const struct access *access,
                 bool allows_later)
{
    bool is_for_all = !access->has_more && !access->has_clients && access->ports.length == 0;
    bool is_plain = is_for_all && !access->has_connect && access->other_ports.length == 0;
    struct cursor *port_bound = access->has_connect ? &squid->connect_bound : &squid->port_bound;

    if (access->hosts.length) {
        if (squid->has_allowed && !allows_later)
            return true;
        if (squid->has_allowed || !is_plain || access->other_hosts.length)
            importer_note(squid->importer, "narrower: these hosts are now always denied, whatever "
                                           "other ACLs and earlier lines say");
        add_hosts(squid, access->hosts, IMPORT_DENY, access);
    } else if (is_plain && access->other_hosts.length == 0) {
        return false;
    } else if (is_plain && squid->bound.length == 0) {
        squid->bound = access->other_hosts;
    } else if (is_for_all && access->other_ports.length && access->other_hosts.length == 0 &&
               port_bound->length == 0) {
        *port_bound = access->other_ports;
    } else if (allows_later) {
        importer_skip(squid->importer, IMPORT_DENY, terms, "denies by something other than a host");
    }
    return true;
}

static bool read_directives(struct squid *squid, struct cursor text)
{
    struct cursor line, word;

    for (unsigned number = 1; !cursor_at_end(&text); number++) {
        struct directive directive = {.line = number}, *slot;
        struct cursor start = text;

        while (cursor_take_field(&text, '\n', &line) && cursor_skip_suffix(&line, "\\"))
            number++;
        line = cursor_take_up_to(&start, start.length - text.length);
        squid->importer->line = directive.line;
        if (!cursor_take_word(&line, &word))
            continue;
        if (importer_is_among(word, "include|cache_peer|ssl_bump|url_rewrite_program"))
            importer_skip(squid->importer, IMPORT_DENY, word, "is not followed");
        if (!(cursor_equals(word, "http_access") ||
              (cursor_equals(word, "acl") && cursor_take_word(&line, &directive.name))) ||
            !cursor_take_word(&line, &directive.type))
            continue;
        directive.values = cursor_trim(line);
        if (!(slot = ARRAY_PUSH(squid->items, squid->count)))
            return error_no_memory(squid->importer->error);
        *slot = directive;
    }
    squid->importer->line = 0;
    return true;
}

/* With no http_access line, an ACL's name is all that tells what it is for. */
static void read_fragment(struct squid *squid)
{
    enum import_list list = importer_sense(squid->importer);
    bool is_unsaid = squid->importer->import->sense == IMPORT_UNSAID;

    for (const struct directive *acl = squid->items; acl < squid->items + squid->count; acl++) {
        bool denies = is_unsaid && importer_mentions(acl->name, "block|black|deny|denied|bad|ban");

        squid->importer->line = acl->line;
        if (!importer_is_among(acl->type, NAME_TYPES "|" REGEX_TYPES)) {
            importer_skip(squid->importer, list, acl->name, "is not an ACL of hosts");
            continue;
        }
        if (denies)
            importer_note(squid->importer, "assumed, by its name, that this ACL denies");
        add_values(squid, acl, denies ? IMPORT_DENY : list, 0);
    }
}

bool import_squid(struct importer *importer, struct cursor text)
{
    CLEANUP(squid_free) struct squid squid = {.importer = importer};
    size_t last_allow = 0;
    struct directive last = {0};
    struct cursor word;

    if (!read_directives(&squid, text))
        return false;
    if (squid.count == 0)
        return import_list(importer, text);
    for (size_t i = 0; i < squid.count; i++)
        if (squid.items[i].name.length == 0)
            last = squid.items[i];
    if (!last.line)
        read_fragment(&squid);
    /* What no line matches gets the opposite of the last one. */
    if (cursor_equals(last.type, "deny") && take_value(&last.values, &word) &&
        (!cursor_equals(word, "all") || take_value(&last.values, &word))) {
        struct directive *rest = ARRAY_PUSH(squid.items, squid.count);

        if (!rest)
            return error_no_memory(importer->error);
        *rest = (struct directive){last.line, .type = cursor_from_string("allow"),
                                   .values = cursor_from_string("all")};
    }
    for (size_t i = 0; i < squid.count; i++)
        if (squid.items[i].name.length == 0 && cursor_equals(squid.items[i].type, "allow"))
            last_allow = i;
    for (size_t i = 0; i < squid.count && squid.steps < STEPS_MAX; i++) {
        const struct directive *line = &squid.items[i];
        struct access access;

        if (line->name.length)
            continue;
        importer->line = line->line;
        access = read_access(&squid, line->values);
        if (cursor_equals(line->type, "allow"))
            allow(&squid, line->values, &access);
        else if (!deny(&squid, line->values, &access, i < last_allow))
            break;
    }
    return squid.steps < STEPS_MAX ||
           error_set(importer->error,
                     "this has too many ACLs and uses of them; import it in parts");
}
