/* No error here quotes any of a URL: in a malformed one, any part may be the password. */
#include "policies/parent.h"

enum {
    PORT_HTTP = 80,
    PORT_HTTPS = 443,
    URL_MAX = 4096,
};

static bool is_in_url(uint8_t byte)
{
    return byte > ' ' && byte != 0x7f;
}

static bool is_in_authority(uint8_t byte)
{
    return byte != '/' && byte != '?' && byte != '#';
}

static bool is_in_scheme(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte);
}

bool parent_has_scheme(struct cursor url)
{
    cursor_take_while(&url, is_in_scheme);
    return cursor_skip_prefix(&url, "://");
}

/* Up to the last "@", since people leave those in a user or password unencoded. */
static struct cursor take_userinfo(struct cursor *authority)
{
    struct cursor whole = *authority, part;

    if (!cursor_contains(whole, '@'))
        return cursor_from_string("");
    while (cursor_take_until(authority, '@', &part))
        continue;
    return cursor_take_up_to(&whole, whole.length - authority->length - 1);
}

bool parent_parse(struct cursor url, struct parent *parent, struct error *error)
{
    struct cursor authority, host;
    struct parent found = {0};

    *parent = found;
    url = cursor_trim(url);
    if (url.length > URL_MAX)
        return error_set(error, "the proxy's URL passes the limit of %d bytes; shorten it",
                         URL_MAX);
    if (!cursor_all(url, is_in_url))
        return error_set(error, "the proxy's URL holds a blank or a control character; remove it, "
                                "or percent-encode it");
    found.is_tls = cursor_skip_prefix_caseless(&url, "https://");
    if (!found.is_tls && !cursor_skip_prefix_caseless(&url, "http://") && parent_has_scheme(url))
        return error_set(error, "a parent proxy must speak HTTP; start its URL with http:// or "
                                "https://");
    authority = cursor_take_while(&url, is_in_authority);
    if (!cursor_at_end(&url) && !cursor_equals(url, "/"))
        return error_set(error, "the proxy's URL goes on after its host; remove the path, or in a "
                                "password write / ? # as %%2F %%3F %%23");
    found.userinfo = take_userinfo(&authority);
    found.port = found.is_tls ? PORT_HTTPS : PORT_HTTP;
    if (!host_port_split(authority, &host, &found.port) || !host_parse(host, &found.host))
        return error_set(error, "the proxy's URL has no valid host and port; write one such as "
                                "http://proxy.corp.example:3128");
    *parent = found;
    return true;
}

void parent_append_credentials(const struct parent *parent, struct buffer *pair)
{
    struct cursor text = parent->userinfo;
    uint8_t byte;

    while (cursor_take_unescaped(&text, &byte))
        buffer_append_u8(pair, byte);
    if (parent->userinfo.length > 0 && !cursor_contains(parent->userinfo, ':'))
        buffer_append_u8(pair, ':');
}

static bool name_covers(struct cursor pattern, const struct hostname *name)
{
    struct cursor rest = hostname_view(name);
    struct hostname domain;

    if (!cursor_skip_prefix(&pattern, "*."))
        cursor_skip_prefix(&pattern, ".");
    return hostname_parse(pattern, &domain) && cursor_skip_suffix(&rest, domain.text) &&
           (cursor_at_end(&rest) || cursor_skip_suffix(&rest, "."));
}

static bool entry_covers(struct cursor entry, const struct host *host, uint16_t port)
{
    uint16_t only_port = 0;
    struct cursor pattern;
    struct prefix range;

    if (!host_port_split(entry, &pattern, &only_port) || (only_port && only_port != port))
        return false;
    if (cursor_equals(pattern, "*"))
        return true;
    if (prefix_parse(pattern, &range))
        return host->is_address && prefix_contains(&range, &host->address);
    return !host->is_address && name_covers(pattern, &host->name);
}

bool parent_is_bypassed(struct cursor list, const struct host *host, uint16_t port)
{
    struct cursor field, entry;

    while (cursor_take_field(&list, ',', &field))
        while (cursor_take_word(&field, &entry))
            if (entry_covers(entry, host, port))
                return true;
    return false;
}
