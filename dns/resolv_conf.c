#include "dns/resolv_conf.h"

/* The C library reads no further than a NUL. */
static bool is_not_comment(uint8_t byte)
{
    return byte != '#' && byte != ';' && byte != '\0';
}

static bool take_setting(struct cursor *text, struct cursor *keyword, struct cursor *values)
{
    struct cursor line;

    while (cursor_take_field(text, '\n', &line)) {
        *values = cursor_take_while(&line, is_not_comment);
        if (cursor_take_word(values, keyword))
            return true;
    }
    return false;
}

static bool is_search(struct cursor keyword)
{
    return cursor_equals(keyword, "search") || cursor_equals(keyword, "domain");
}

static void read_server(struct cursor values, struct resolv_conf *conf)
{
    size_t next = conf->server_count;
    struct cursor word, address;

    if (next < RESOLV_SERVERS_MAX && cursor_take_word(&values, &word) &&
        cursor_take_field(&word, '%', &address) &&
        endpoint_parse(address, 53, &conf->servers[next]) &&
        cursor_to_string(word, conf->zones[next], sizeof(conf->zones[next])))
        conf->server_count++;
}

/* The last search or domain line wins. */
static void read_search(struct cursor values, struct resolv_conf *conf)
{
    struct cursor word;

    conf->search_count = 0;
    while (conf->search_count < RESOLV_SEARCH_MAX && cursor_take_word(&values, &word))
        if (hostname_parse(word, &conf->search[conf->search_count]))
            conf->search_count++;
}

/* As in the C library, a number out of range counts as the nearest one within it. */
static void read_number(struct cursor word, const char *name, unsigned minimum, unsigned maximum,
                        unsigned *option)
{
    uint64_t value;

    if (cursor_skip_prefix(&word, name) && cursor_to_number(word, 10, UINT32_MAX, &value))
        *option = (unsigned)MAX(minimum, MIN(value, maximum));
}

static void read_options(struct cursor values, struct resolv_conf *conf)
{
    struct cursor word;

    while (cursor_take_word(&values, &word)) {
        read_number(word, "ndots:", 0, 15, &conf->ndots);
        read_number(word, "timeout:", 1, 30, &conf->timeout);
        read_number(word, "attempts:", 1, 5, &conf->attempts);
        conf->use_vc |= cursor_equals(word, "use-vc");
        conf->no_aaaa |= cursor_equals(word, "no-aaaa");
    }
}

void resolv_conf_parse(struct cursor text, struct resolv_conf *conf)
{
    struct cursor keyword, values;

    *conf =
        (struct resolv_conf){.ndots = 1, .timeout = RESOLV_TIMEOUT, .attempts = RESOLV_ATTEMPTS};
    while (take_setting(&text, &keyword, &values)) {
        if (cursor_equals(keyword, "nameserver"))
            read_server(values, conf);
        else if (is_search(keyword))
            read_search(values, conf);
        else if (cursor_equals(keyword, "options"))
            read_options(values, conf);
    }
    /* With none listed, the C library asks this machine. */
    if (conf->server_count == 0)
        conf->servers[conf->server_count++] = (struct endpoint){ADDRESS_LOOPBACK_V4, 53};
}

void resolv_conf_set_servers(struct resolv_conf *conf, const struct endpoint *servers, size_t count)
{
    conf->server_count = MIN(count, RESOLV_SERVERS_MAX);
    memcpy(conf->servers, servers, conf->server_count * sizeof(*servers));
    memset(conf->zones, 0, sizeof(conf->zones));
}

bool resolv_conf_equal(const struct resolv_conf *a, const struct resolv_conf *b)
{
    if (a->server_count != b->server_count || a->search_count != b->search_count ||
        a->ndots != b->ndots || a->timeout != b->timeout || a->attempts != b->attempts ||
        a->use_vc != b->use_vc || a->no_aaaa != b->no_aaaa)
        return false;
    for (size_t i = 0; i < a->server_count; i++)
        if (!endpoint_equal(&a->servers[i], &b->servers[i]) ||
            strcmp(a->zones[i], b->zones[i]) != 0)
            return false;
    for (size_t i = 0; i < a->search_count; i++)
        if (!hostname_equal(&a->search[i], &b->search[i]))
            return false;
    return true;
}

void resolv_conf_for_sandbox(struct cursor host_text, const char *server, struct buffer *text)
{
    struct cursor keyword, values;

    buffer_printf(text, "nameserver %s\n", server);
    while (take_setting(&host_text, &keyword, &values))
        if (is_search(keyword) || cursor_equals(keyword, "options"))
            buffer_printf(text, "%.*s %.*s\n", CURSOR_PRINT(keyword),
                          CURSOR_PRINT(cursor_trim(values)));
}

/* Search lists nest (Kubernetes has three such domains), so the longest one is what was added. */
bool resolv_conf_strip_search(const struct resolv_conf *conf, const struct hostname *name,
                              struct hostname *stem)
{
    size_t longest = 0;

    for (size_t i = 0; i < conf->search_count; i++)
        if (hostname_is_under(name, conf->search[i].text))
            longest = MAX(longest, conf->search[i].length);
    return longest > 0 && hostname_parse(cursor_make(name->text, name->length - longest), stem);
}
