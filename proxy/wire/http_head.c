#include "proxy/wire/http_head.h"

enum {
    METHOD_MAX = 32
};

static bool is_method_byte(uint8_t byte)
{
    return byte_is_letter(byte) || byte == '-' || byte == '_';
}

static bool is_target_byte(uint8_t byte)
{
    return byte > ' ' && byte != 0x7f;
}

static bool is_authority_byte(uint8_t byte)
{
    return byte != '/' && byte != '?';
}

enum parse http_sniff(struct cursor input)
{
    struct cursor method = cursor_take_while(&input, is_method_byte);

    if (method.length > METHOD_MAX)
        return PARSE_INVALID;
    if (cursor_at_end(&input))
        return PARSE_MORE;
    return method.length > 0 && cursor_skip_prefix(&input, " ") ? PARSE_DONE : PARSE_INVALID;
}

/* One empty line before a head is not its end (RFC 9112 §2.2). */
enum parse http_scan_head(struct cursor input, size_t *length)
{
    struct cursor window = cursor_take_up_to(&input, HTTP_HEAD_MAX), rest = window, line;

    cursor_skip(&rest, *length);
    while (cursor_take_until(&rest, '\n', &line)) {
        struct cursor seen = cursor_make(window.data, window.length - rest.length);

        *length = seen.length;
        if (cursor_skip_suffix(&seen, "\n\r\n") || cursor_skip_suffix(&seen, "\n\n"))
            return PARSE_DONE;
    }
    *length = window.length;
    return window.length == HTTP_HEAD_MAX ? PARSE_INVALID : PARSE_MORE;
}

static bool read_authority(struct cursor text, struct http_authority *authority)
{
    struct cursor host;

    if (authority->is_given || !host_port_split(text, &host, &authority->port) ||
        !host_parse(host, &authority->host))
        return false;
    authority->is_given = true;
    authority->text = text;
    /* Without brackets, part of an IPv6 address could be a port. */
    return !cursor_contains(host, ':') || cursor_skip_prefix(&text, "[");
}

static bool read_target(struct cursor target, struct http_request *request)
{
    struct cursor rest = target;

    if (cursor_equals(request->method, "CONNECT")) {
        request->form = FORM_AUTHORITY;
        return read_authority(target, &request->target) && request->target.port != 0;
    }
    if (cursor_skip_prefix(&rest, "/") ||
        (cursor_equals(target, "*") && cursor_equals(request->method, "OPTIONS"))) {
        request->path = target;
        return true;
    }
    request->form = FORM_ABSOLUTE;
    request->scheme = cursor_take_while(&rest, byte_is_letter);
    if (cursor_at_end(&request->scheme) || !cursor_skip_prefix(&rest, "://") ||
        !read_authority(cursor_take_while(&rest, is_authority_byte), &request->target))
        return false;
    /* RFC 9112 §3.2.4: this is how a whole URL spells "*". */
    request->path = cursor_at_end(&rest) && cursor_equals(request->method, "OPTIONS")
                        ? cursor_from_string("*")
                        : rest;
    return true;
}

static bool read_request_line(struct cursor line, struct http_request *request)
{
    struct cursor method = cursor_take_while(&line, is_method_byte), target;

    if (cursor_at_end(&method) || method.length > METHOD_MAX || !cursor_skip_prefix(&line, " "))
        return false;
    target = cursor_take_while(&line, is_target_byte);
    if (!cursor_skip_prefix(&line, " ") || !http_take_version(&line, &request->minor_version) ||
        !cursor_at_end(&line))
        return false;
    request->method = method;
    /* Some servers would take "connect" for CONNECT, and open a tunnel that nobody checked. */
    return (cursor_equals(method, "CONNECT") || !cursor_equals_caseless(method, "CONNECT")) &&
           read_target(target, request);
}

static bool read_host(struct cursor value, struct http_request *request)
{
    return read_authority(value, &request->host);
}

static bool is_framed(const struct http_request *request)
{
    return request->has_length || http_body_is_chunked(&request->body);
}

/* RFC 9112 §6.3: a body has one framing, stated once. */
static bool read_length(struct cursor value, struct http_request *request)
{
    uint64_t length;

    if (is_framed(request) || !cursor_to_number(value, 10, INT64_MAX, &length))
        return false;
    request->has_length = true;
    request->body = http_body_counted(length);
    return true;
}

static bool read_coding(struct cursor value, struct http_request *request)
{
    if (is_framed(request) || request->minor_version == 0 ||
        !cursor_equals_caseless(value, "chunked"))
        return false;
    request->body.state = BODY_CHUNK_SIZE;
    return true;
}

static bool read_options(struct cursor value, struct http_request *request)
{
    struct cursor option;

    while (http_take_list_item(&value, &option)) {
        if (request->option_count == HTTP_OPTIONS_MAX)
            return false;
        request->options[request->option_count++] = option;
    }
    return true;
}

static bool read_upgrade(struct cursor value, struct http_request *request)
{
    request->wants_websocket |= http_list_has(value, "websocket");
    return true;
}

static bool read_wishes(struct cursor value, struct http_request *request)
{
    request->takes_trailers |= http_list_has(value, "trailers");
    return true;
}

static bool read_announcement(UNUSED struct cursor value, struct http_request *request)
{
    request->announces_trailers = true;
    return true;
}

static bool read_proxy_authorization(struct cursor value, struct http_request *request)
{
    request->proxy_authorization = value;
    return true;
}

static bool read_expectation(struct cursor value, struct http_request *request)
{
    request->expects_continue |= http_list_has(value, "100-continue");
    return true;
}

static const struct known_field {
    const char *name;
    bool (*read)(struct cursor value, struct http_request *request);
    bool is_forwarded;
} known_fields[] = {
    {"close", NULL, false}, /* RFC 9112 §9.6: reserved, since Connection may name it */
    {"connection", read_options, false},
    {"content-length", read_length, false},
    {"content_length", NULL, false}, /* servers in the CGI tradition read _ as - */
    {"expect", read_expectation, true},
    {"host", read_host, false},
    {"http2-settings", NULL, false},
    {"keep-alive", NULL, false},
    {"proxy-authorization", read_proxy_authorization, false},
    {"proxy-connection", read_options, false},
    {"te", read_wishes, false},
    {"trailer", read_announcement, true},
    {"transfer-encoding", read_coding, false},
    {"transfer_encoding", NULL, false},
    {"upgrade", read_upgrade, false},
};

static const struct known_field *find_known(struct cursor name)
{
    for (size_t i = 0; i < ARRAY_SIZE(known_fields); i++)
        if (cursor_equals_caseless(name, known_fields[i].name))
            return &known_fields[i];
    return NULL;
}

static bool has_option(const struct http_request *request, struct cursor wanted)
{
    for (size_t i = 0; i < request->option_count; i++)
        if (request->options[i].length == wanted.length &&
            strncasecmp((const char *)request->options[i].data, (const char *)wanted.data,
                        wanted.length) == 0)
            return true;
    return false;
}

static bool read_fields(struct cursor fields, struct http_request *request)
{
    struct cursor line, name, value;

    for (size_t count = 0; http_take_line(&fields, &line); count++) {
        const struct known_field *known;

        if (cursor_at_end(&line))
            return cursor_at_end(&fields);
        if (count == HTTP_FIELDS_MAX || !http_split_field(line, &name, &value))
            return false;
        known = find_known(name);
        if (known && known->read && !known->read(value, request))
            return false;
    }
    return false;
}

bool http_request_is_fetch(const struct http_request *request)
{
    return cursor_equals_caseless(request->method, "GET") ||
           cursor_equals_caseless(request->method, "HEAD");
}

/* A server that ignores the body of a GET would read it as a next request, which we never saw. */
static bool keeps_alive(const struct http_request *request)
{
    return !has_option(request, cursor_from_string("close")) &&
           !(http_request_is_fetch(request) && request->body.state != BODY_DONE) &&
           (request->minor_version == 1 || has_option(request, cursor_from_string("keep-alive")));
}

void http_request_drop_body(struct http_request *request)
{
    request->body = http_body_counted(0);
    request->keeps_alive = keeps_alive(request);
}

bool http_parse_request(struct cursor head, struct http_request *request)
{
    struct cursor line;
    bool has_body;

    *request = (struct http_request){0};
    cursor_skip_prefix(&head, "\r\n");
    if (!http_take_line(&head, &line) || !read_request_line(line, request) ||
        !read_fields(head, request))
        return false;
    request->fields = head;
    has_body = request->body.state != BODY_DONE;
    request->wants_websocket &= has_option(request, cursor_from_string("upgrade")) && !has_body &&
                                cursor_equals(request->method, "GET") &&
                                request->minor_version == 1;
    request->keeps_alive = keeps_alive(request);
    return request->form != FORM_AUTHORITY || !has_body;
}

const struct http_authority *http_request_authority(const struct http_request *request)
{
    if (request->target.is_given)
        return &request->target;
    return request->host.is_given ? &request->host : NULL;
}

static void append_authority(struct buffer *head, const struct host *host, uint16_t port)
{
    struct host_text text = host_format(host, port);
    bool needs_brackets = port == 0 && strchr(text.text, ':');

    buffer_append_string(head, needs_brackets ? "[" : "");
    buffer_append_string(head, text.text);
    buffer_append_string(head, needs_brackets ? "]" : "");
}

static void append_start(const struct http_request *request, uint16_t url_port, struct buffer *head)
{
    const struct http_authority *authority = http_request_authority(request);

    struct cursor path = request->path;
    bool needs_slash = request->form == FORM_ABSOLUTE && !cursor_equals(path, "*") &&
                       !cursor_skip_prefix(&path, "/");

    buffer_append_cursor(head, request->method);
    buffer_append_u8(head, ' ');
    if (url_port) {
        buffer_append_string(head, "http://");
        append_authority(head, &authority->host, url_port == 80 ? 0 : url_port);
    }
    if (needs_slash)
        buffer_append_u8(head, '/');
    if (!url_port || !cursor_equals(request->path, "*"))
        buffer_append_cursor(head, request->path);
    buffer_append_string(head,
                         request->minor_version ? " HTTP/1.1\r\nHost: " : " HTTP/1.0\r\nHost: ");
    append_authority(head, &authority->host, authority->port);
    buffer_append_string(head, "\r\n");
}

void http_rebuild_request(const struct http_request *request, const struct http_rewrite *rewrite,
                          struct buffer *head)
{
    struct cursor fields = request->fields, name, value;

    rewrite = rewrite ?: &(const struct http_rewrite){0};
    append_start(request, rewrite->url_port, head);
    buffer_append_cursor(head, rewrite->lines);
    while (http_take_field(&fields, &name, &value)) {
        const struct known_field *known = find_known(name);

        if ((known && !known->is_forwarded) || has_option(request, name))
            continue;
        buffer_append_cursor(head, name);
        buffer_append_string(head, ": ");
        if (rewrite->wants_identity && (cursor_equals_caseless(name, "accept-encoding") ||
                                        cursor_equals_caseless(name, "grpc-accept-encoding")))
            buffer_append_string(head, "identity");
        else if (rewrite->write_value)
            rewrite->write_value(rewrite->context, name, value, head);
        else
            buffer_append_cursor(head, value);
        buffer_append_string(head, "\r\n");
    }
    if (request->takes_trailers && rewrite->keeps_te)
        buffer_append_string(head, "TE: trailers\r\n");
    if (rewrite->is_chunked || http_body_is_chunked(&request->body))
        buffer_append_string(head, "Transfer-Encoding: chunked\r\n");
    else if (request->has_length)
        buffer_printf(head, "Content-Length: %ju\r\n", (uintmax_t)request->body.remaining);
    if (request->wants_websocket)
        buffer_append_string(head, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    else if (!request->keeps_alive)
        buffer_append_string(head, "Connection: close\r\n");
    else if (request->minor_version == 0)
        buffer_append_string(head, "Connection: keep-alive\r\n");
    buffer_append_string(head, "\r\n");
}

/* RFC 9110 §6.5.1: what frames, routes or authenticates a request cannot come after its content. */
bool http_rebuild_trailers(struct cursor fields, struct buffer *out)
{
    struct cursor name, value;

    while (!cursor_at_end(&fields)) {
        if (!http_take_field(&fields, &name, &value))
            return false;
        if (!find_known(name) && !http_name_is(name, "authorization") &&
            !http_name_is(name, "cookie"))
            http_append_field(out, name, value);
    }
    return true;
}

static bool is_path_byte(uint8_t byte)
{
    return byte != '?' && byte != '#';
}

struct cursor http_request_bare_path(const struct http_request *request)
{
    struct cursor path = request->path, bare = cursor_take_while(&path, is_path_byte);

    return cursor_at_end(&bare) && request->form == FORM_ABSOLUTE ? cursor_from_string("/") : bare;
}

struct cursor http_request_query(const struct http_request *request)
{
    struct cursor rest = request->path;

    cursor_take_while(&rest, is_path_byte);
    return rest;
}

static bool is_parameter_byte(uint8_t byte)
{
    return byte != '&' && byte != ';' && byte != '?';
}

/* Decodes as much of a name as fits. What follows a bracket only makes its value a list. */
static struct cursor decode_name(struct cursor text, uint8_t *name, size_t size)
{
    size_t length = 0;
    uint8_t byte;

    while (length < size && cursor_take_unescaped(&text, &byte) && byte != '[')
        name[length++] = byte;
    return cursor_make(name, length);
}

bool http_request_has_parameter(const struct http_request *request, const char *name)
{
    struct cursor query = request->path, key;
    uint8_t decoded[64];

    cursor_take_while(&query, is_parameter_byte);

    while (cursor_skip(&query, 1)) {
        struct cursor value = cursor_take_while(&query, is_parameter_byte);

        if (cursor_take_until(&value, '=', &key) && !cursor_at_end(&value) &&
            http_name_is(decode_name(key, decoded, sizeof(decoded)), name))
            return true;
    }
    return false;
}

static bool read_status_line(struct cursor line, struct http_response *response)
{
    struct cursor digits;
    uint64_t status;
    unsigned minor;

    if (!http_take_version(&line, &minor) || !cursor_take_word(&line, &digits) ||
        !cursor_to_number(digits, 10, 999, &status) || status < 100)
        return false;
    response->status = (unsigned)status;
    response->keeps_alive = minor == 1;
    return true;
}

/* What a response's fields say of its end. */
struct framing {
    bool is_chunked;
    bool has_length;
    uint64_t length;
};

/* RFC 9112 §6.3: a length may be repeated, if it is the same. False for what has no one meaning. */
static bool read_field(struct cursor name, struct cursor value, struct framing *framing)
{
    struct framing before = *framing;

    if (cursor_equals_caseless(name, "transfer-encoding")) {
        framing->is_chunked = cursor_equals_caseless(value, "chunked");
        return framing->is_chunked || cursor_equals_caseless(value, "identity");
    }
    if (cursor_equals_caseless(name, "content-length")) {
        framing->has_length = cursor_to_number(value, 10, INT64_MAX, &framing->length);
        return framing->has_length && (!before.has_length || before.length == framing->length);
    }
    return true;
}

static struct http_body body_of(const struct framing *framing)
{
    if (framing->is_chunked)
        return (struct http_body){.state = BODY_CHUNK_SIZE};
    return framing->has_length ? http_body_counted(framing->length)
                               : (struct http_body){.state = BODY_UNTIL_CLOSE};
}

/* Whatever is unclear about a response's length, the end of the connection settles. */
bool http_parse_response(struct cursor head, bool answers_head, struct http_response *response)
{
    struct framing framing = {0};
    struct cursor line, name;
    bool is_clear = true, closes = false;

    cursor_take_while(&head, byte_is_blank);
    if (!cursor_take_until(&head, '\n', &line) || !read_status_line(line, response))
        return false;
    response->fields = head;
    while (cursor_take_until(&head, '\n', &line)) {
        if (!cursor_take_until(&line, ':', &name))
            continue;
        line = cursor_trim(line);
        is_clear &= read_field(name, line, &framing);
        if (cursor_equals_caseless(name, "connection")) {
            closes |= http_list_has(line, "close");
            response->keeps_alive |= http_list_has(line, "keep-alive");
        }
    }
    response->is_unclear = !is_clear;
    if (answers_head || response->status < 200 || response->status == 204 ||
        response->status == 304)
        response->body = http_body_counted(0);
    else
        response->body = body_of(is_clear ? &framing : &(struct framing){0});
    response->keeps_alive &= !closes && response->body.state != BODY_UNTIL_CLOSE &&
                             !(framing.is_chunked && framing.has_length);
    return true;
}
