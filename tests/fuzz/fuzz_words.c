/* The parsers of one short text: paths, names, addresses, a parent's URL and NO_PROXY. */
#include <jansson.h>

#include "base/json.h"
#include "policies/parent.h"
#include "policies/path.h"
#include "tests/fuzz/support/fuzz.h"

enum {
    PATTERN_MAX = 64
};

/* The plain way to match, with a row for each tail of the pattern. */
static bool matches_slowly(const char *pattern, struct cursor path)
{
    bool tail[PATTERN_MAX + 2][PATTERN_MAX + 2] = {{false}};
    size_t length = strlen(pattern);

    tail[length][path.length] = true;
    for (size_t i = length; i-- > 0;) {
        for (size_t j = path.length + 1; j-- > 0;) {
            bool has_byte = j < path.length;

            if (pattern[i] != '*')
                tail[i][j] = has_byte && path.data[j] == (uint8_t)pattern[i] && tail[i + 1][j + 1];
            else
                tail[i][j] = tail[i + 1][j] || (has_byte && tail[i][j + 1] &&
                                                (path.data[j] != '/' || pattern[i + 1] == '*'));
        }
    }
    return tail[0][0];
}

static void check_path(struct cursor path, struct cursor pattern_text)
{
    static const char *const forbidden[] = {"//",  "/./", "/../", "\\",     ";",      "?",
                                            "%2E", "%5C", "%00",  "/..%2f", "%2f../", "%2F..%2F"};
    char pattern[PATTERN_MAX];
    SCRATCH(normal);
    SCRATCH(again);

    if (path.length <= PATTERN_MAX && !cursor_contains(path, '%') &&
        !cursor_contains(pattern_text, '%') &&
        cursor_to_string(pattern_text, pattern, sizeof(pattern)))
        assert(path_matches(pattern, path) == matches_slowly(pattern, path));
    if (!path_normalise(path, &normal))
        return;
    assert(path_normalise(buffer_view(&normal), &again));
    assert(same(buffer_view(&normal), buffer_view(&again)));
    for (size_t i = 0; i < ARRAY_SIZE(forbidden); i++)
        assert(!holds(buffer_view(&normal), forbidden[i]));
    path = buffer_view(&normal);
    assert(!cursor_skip_suffix(&path, "/..") && !cursor_skip_suffix(&path, "/."));
}

static void check_host(struct cursor text, struct cursor bypass)
{
    struct host host, again;
    struct cursor bare;
    uint16_t port = 443, port_again = 0;
    struct host_text written;

    if (!host_port_split(text, &bare, &port) || !host_parse(bare, &host))
        return;
    written = host_format(&host, port);
    assert(host_port_split(cursor_from_string(written.text), &bare, &port_again));
    assert(host_parse(bare, &again) && host_equal(&host, &again) && port == port_again);
    assert(parent_is_bypassed(cursor_from_string(written.text), &host, port));
    assert(!parent_is_bypassed(cursor_from_string(written.text), &host, port ^ 1));
    assert(!parent_is_bypassed(bypass, &host, 0) || parent_is_bypassed(bypass, &host, port));
}

static void check_prefix(struct cursor text)
{
    struct prefix prefix, again;

    if (!prefix_parse(text, &prefix))
        return;
    assert(prefix_parse(cursor_from_string(prefix_format(&prefix).text), &again));
    assert(address_equal(&prefix.address, &again.address) && prefix.length == again.length);
    assert(prefix_contains(&prefix, &prefix.address));
}

static void check_parent(struct cursor url)
{
    struct parent parent, again;
    struct error error;
    SCRATCH(written);
    SCRATCH(pair);

    if (!parent_parse(url, &parent, &error)) {
        assert(parent.port == 0 && !strstr(error.message, "hunter2"));
        return;
    }
    buffer_printf(&written, "%s://%.*s@%s", parent.is_tls ? "https" : "http",
                  CURSOR_PRINT(parent.userinfo), host_format(&parent.host, parent.port).text);
    if (buffer_length(&written) > 4096)
        return;
    assert(parent_parse(buffer_view(&written), &again, &error) && again.is_tls == parent.is_tls);
    assert(host_equal(&parent.host, &again.host) && parent.port == again.port);
    assert(same(parent.userinfo, again.userinfo));
    parent_append_credentials(&parent, &pair);
    assert(cursor_contains(buffer_view(&pair), ':') == (parent.userinfo.length > 0));
}

/* Any bytes make a JSON string on one line, and UTF-8 comes back as it was. */
static void check_json(struct cursor text)
{
    SCRATCH(written);
    json_t *value;

    json_add_text(&written, NULL, text);
    assert(!cursor_contains(buffer_view(&written), '\n'));
    value = json_loads(buffer_string(&written), JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    assert(json_is_string(value));
    assert(!is_utf8(text) ||
           same(text, cursor_make(json_string_value(value), json_string_length(value))));
    json_decref(value);
}

/* The second part is a pattern for the path, and a NO_PROXY list for the host. */
void fuzz(struct cursor input)
{
    struct cursor text = take_part(&input);

    check_path(text, input);
    check_host(text, input);
    check_prefix(text);
    check_parent(text);
    check_json(text);
}
