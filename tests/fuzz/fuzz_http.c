/* An HTTP/1.1 request or response, with its body. */
#include "base/base64.h"
#include "proxy/auth/credentials.h"
#include "tests/fuzz/support/fuzz.h"

/* No mutation can make these, so they are in a head only if we put them there. */
#define TOKEN_VALUE "\x01token\x01"
#define KEY_VALUE   "\x01key\x01"
#define FAR_VALUE   "\x01other\x01"

static enum parse scan_head(struct cursor input, size_t *length)
{
    enum parse whole = http_scan_head(input, length), result = PARSE_MORE;
    size_t scanned = 0;

    for (size_t seen = 0; result == PARSE_MORE && seen < input.length;) {
        seen += piece_size();
        result = http_scan_head(cursor_make(input.data, MIN(seen, input.length)), &scanned);
    }
    assert(result == whole && scanned == *length);
    return whole;
}

/* A body has the same content and the same end however it arrives, and once chunked anew. */
static void check_body(struct http_body start, struct cursor input)
{
    struct http_body body = start;
    struct cursor rest = input, window = cursor_make(input.data, 0);
    SCRATCH(content);
    SCRATCH(again);
    SCRATCH(chunks);
    enum parse whole = take_body(&body, &rest, &content), result;

    body = start;
    while ((result = take_body(&body, &window, &again)) == PARSE_MORE && !cursor_at_end(&input))
        window.length += cursor_take_up_to(&input, piece_size()).length;
    assert(result == whole && same(buffer_view(&content), buffer_view(&again)));
    assert(whole != PARSE_DONE || window.length + input.length == rest.length);

    http_append_chunk(&chunks, buffer_view(&content));
    buffer_append_string(&chunks, "0\r\n\r\n");
    buffer_truncate(&again, 0);
    rest = buffer_view(&chunks);
    assert(take_body(&(struct http_body){.state = BODY_CHUNK_SIZE}, &rest, &again) == PARSE_DONE);
    assert(cursor_at_end(&rest) && same(buffer_view(&content), buffer_view(&again)));
}

/* Trailers that pass are fields, and none of them frames or routes a request. */
static void check_trailers(struct cursor input)
{
    struct cursor rest, name, value;
    SCRATCH(fields);

    if (!http_rebuild_trailers(input, &fields))
        return;
    for (rest = buffer_view(&fields); !cursor_at_end(&rest);) {
        assert(http_take_field(&rest, &name, &value));
        assert(!cursor_equals_caseless(name, "content-length") &&
               !cursor_equals_caseless(name, "host") &&
               !cursor_equals_caseless(name, "transfer-encoding") &&
               !http_name_is(name, "authorization"));
    }
}

/* What we add may take a head past our own limits, which are not the origin's. */
static bool is_near_a_limit(struct cursor head)
{
    struct cursor rest = head, line;
    size_t lines = 0;

    while (cursor_take_until(&rest, '\n', &line))
        lines++;
    return lines > HTTP_FIELDS_MAX || head.length > HTTP_HEAD_MAX;
}

static void check_rebuilt(const struct http_request *request, uint16_t url_port)
{
    const struct http_authority *authority = http_request_authority(request);
    struct http_rewrite rewrite = {.url_port = url_port};
    struct http_request again;
    size_t length = 0;
    SCRATCH(head);
    SCRATCH(second);

    http_rebuild_request(request, &rewrite, &head);
    if (is_near_a_limit(buffer_view(&head)))
        return;
    assert(http_scan_head(buffer_view(&head), &length) == PARSE_DONE);
    assert(length == buffer_length(&head) && http_parse_request(buffer_view(&head), &again));
    assert(again.form == (url_port ? FORM_ABSOLUTE : FORM_ORIGIN));
    assert(same(again.method, request->method) && again.minor_version == request->minor_version);
    assert(host_equal(&again.host.host, &authority->host) && again.host.port == authority->port);
    assert(again.body.state == request->body.state);
    assert(again.body.remaining == request->body.remaining);
    assert(again.wants_websocket == request->wants_websocket);
    assert(again.wants_websocket || again.keeps_alive == request->keeps_alive);
    assert(cursor_at_end(&again.proxy_authorization));
    assert(same(http_request_query(&again), http_request_query(request)));
    if (url_port) {
        assert(host_equal(&again.target.host, &authority->host) && again.target.port == url_port);
        return;
    }
    assert(same(http_request_bare_path(&again), http_request_bare_path(request)));
    http_rebuild_request(&again, NULL, &second);
    assert(same(buffer_view(&head), buffer_view(&second)));
}

static const struct credentials *credentials(void)
{
    static struct credentials made;
    static struct buffer keyring;
    static struct policy *policy;
    static struct host host;

    if (policy)
        return &made;
    policy = must_parse_policy("secrets:\n"
                               "- {env: TOKEN, hosts: [a.example]}\n"
                               "- {env: KEY, hosts: [a.example], header: x-own}\n"
                               "- {env: FAR, hosts: [b.example]}\n");
    keyring = buffer_make(4096);
    add_key(&keyring, KEY_SECRET, "TOKEN", cursor_from_string(TOKEN_VALUE));
    add_key(&keyring, KEY_SECRET, "KEY", cursor_from_string(KEY_VALUE));
    add_key(&keyring, KEY_SECRET, "FAR", cursor_from_string(FAR_VALUE));
    assert(host_parse(cursor_from_string("a.example"), &host));
    made = (struct credentials){&policy->secrets, &host, 443, buffer_view(&keyring)};
    return &made;
}

static bool reveals(struct cursor line, const char *secret)
{
    struct cursor rest = line, word, last = {0};
    SCRATCH(decoded);

    while (cursor_take_word(&rest, &word))
        last = word;
    return holds(line, secret) ||
           (base64_decode(last, BASE64_STANDARD, &decoded) && holds(buffer_view(&decoded), secret));
}

/* Filling in changes a line only to put a secret of this host in that secret's own field. */
static void check_secrets(const struct http_request *request)
{
    struct http_rewrite rewrite = {.write_value = credentials_write_value,
                                   .context = credentials()};
    bool is_clean = !credentials_find_foreign_field(credentials(), request) &&
                    !credentials_find_parameter(request);
    struct cursor before, after, line, filled;
    SCRATCH(plain);
    SCRATCH(head);

    http_rebuild_request(request, NULL, &plain);
    http_rebuild_request(request, &rewrite, &head);
    before = buffer_view(&plain);
    after = buffer_view(&head);
    while (cursor_take_until(&before, '\n', &line)) {
        bool is_kept;

        assert(cursor_take_until(&after, '\n', &filled));
        is_kept = same(line, filled);
        if (cursor_skip_prefix_caseless(&filled, "authorization: ")) {
            assert(is_kept || reveals(filled, TOKEN_VALUE));
            /* What passes for no stranger's credential is empty, or the placeholder for KEY. */
            assert(!is_kept || !is_clean || cursor_equals(filled, "\r") ||
                   reveals(filled, "fwctl-placeholder-KEY"));
        } else {
            assert(is_kept ||
                   (cursor_skip_prefix_caseless(&filled, "x-own: ") && reveals(filled, KEY_VALUE)));
        }
    }
    assert(cursor_at_end(&after) && !holds(buffer_view(&head), FAR_VALUE));
}

void fuzz(struct cursor input)
{
    struct http_response response;
    struct http_request request;
    struct cursor head;
    size_t length = 0;

    check_trailers(input);
    if (scan_head(input, &length) != PARSE_DONE)
        return;
    head = cursor_take_up_to(&input, length);
    if (http_parse_response(head, false, &response)) {
        assert(!response.keeps_alive || response.body.state != BODY_UNTIL_CLOSE);
        check_body(response.body, input);
        assert(http_parse_response(head, true, &response) && response.body.state == BODY_DONE);
    }
    if (!http_parse_request(head, &request))
        return;
    cursor_skip_prefix(&head, "\r\n");
    assert(http_sniff(head) == PARSE_DONE);
    check_body(request.body, input);
    if (request.has_length) {
        struct http_body body = request.body;

        http_body_expect_trailers(&body);
        check_body(body, input);
    }
    if (request.form != FORM_AUTHORITY && http_request_authority(&request)) {
        check_rebuilt(&request, 0);
        check_rebuilt(&request, 8080);
        check_secrets(&request);
    }
}
