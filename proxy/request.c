/*
 * The request goes out rebuilt, and its body framed by us, so the origin cannot find a request in
 * it that we did not. The response comes back as it is; we only follow it to its end. The two move
 * at the same time, since a server may answer before it has read everything.
 */
#include "proxy/request.h"

#include "policies/path.h"
#include "proxy/auth/credentials.h"
#include "proxy/h2/origin.h"

enum {
    COPY_MAX = 128 * 1024,
    REPLAYS_MAX = 3,
};

enum progress {
    PROGRESS_MOVED,
    PROGRESS_BLOCKED,
    PROGRESS_DONE,
    PROGRESS_CUT, /* the sender left or failed first */
    PROGRESS_INVALID,
    PROGRESS_WITHHELD, /* the response is the parent proxy's, and not for the client */
};

struct request *request_new(const struct ingress_head *head, struct upstream_conn *upstream,
                            struct pipes *pipes)
{
    struct request *request = malloc(sizeof(*request));

    if (request)
        *request = (struct request){
            .client = upstream->client,
            .upstream = upstream,
            .pipes = pipes,
            .head = head->request,
            .head_length = head->length,
            .trailers = buffer_make(HTTP_HEAD_MAX),
            .copy = buffer_make(COPY_MAX),
            .is_head = cursor_equals_caseless(head->request.method, "HEAD"),
        };
    return request;
}

void request_free(struct request *request)
{
    if (!request)
        return;
    buffer_free(&request->target);
    buffer_free(&request->trailers);
    buffer_free(&request->copy);
    free(request);
}

static struct credentials credentials_of(const struct request *request)
{
    const struct downstream *client = request->client;

    return (struct credentials){&client->enforcer->policy->secrets, &client->host, client->port,
                                buffer_view(&client->keys->items)};
}

/* Frameworks let these stand in for the method, path and host that we checked. */
static const char *const method_overrides[] = {"x-http-method", "x-http-method-override",
                                               "x-method-override", NULL};
static const char *const path_overrides[] = {"x-original-url", "x-rewrite-url", NULL};
static const char *const host_overrides[] = {"forwarded", "x-forwarded-host", "x-host", NULL};

static const char *find_field(const struct http_request *head, const char *const *wanted)
{
    struct cursor fields = head->fields, name, value;

    while (http_take_field(&fields, &name, &value))
        for (size_t i = 0; wanted[i]; i++)
            if (http_name_is(name, wanted[i]))
                return wanted[i];
    return NULL;
}

static bool normalise(struct request *request)
{
    AUTO_BUFFER struct buffer target = buffer_make(3 * (size_t)HTTP_HEAD_MAX);
    struct cursor query = http_request_query(&request->head);
    struct buffer old = request->target;

    if (cursor_equals(request->head.path, "*"))
        return true;
    if (cursor_contains(request->head.path, '#') ||
        !path_normalise(http_request_bare_path(&request->head), &target))
        return false;
    buffer_append_cursor(&target, query);
    if (target.failed)
        return false;
    request->head.path = buffer_view(&target);
    request->target = target;
    target = old;
    return true;
}

static void read_fields(const struct request *request, const struct http_request *head,
                        const struct decision *decision, bool has_secret,
                        struct request_facts *facts)
{
    struct credentials credentials = credentials_of(request);

    if (decision->has_paths)
        facts->path_override = find_field(head, path_overrides);
    if (decision->has_methods)
        facts->method_override = find_field(head, method_overrides);
    if (has_secret) {
        facts->host_override = find_field(head, host_overrides);
        facts->credential_field = credentials_find_foreign_field(&credentials, head);
    }
}

/* Where rules list paths, the origin gets the path in the form that was checked. */
static void read_head(void *context, const struct decision *decision, bool has_secret,
                      struct request_facts *facts)
{
    struct request *request = context;
    const struct http_request *head = &request->head;

    request->has_secret = has_secret;
    read_fields(request, head, decision, has_secret, facts);
    facts->is_path_ambiguous = decision->has_paths && !facts->path_override && !normalise(request);
    if (decision->has_methods && http_request_has_parameter(head, "_method"))
        facts->method_override = "_method";
    if (has_secret)
        facts->credential_parameter = credentials_find_parameter(head);
    facts->method = head->method;
    facts->path = http_request_bare_path(head);
    facts->has_body = head->body.state != BODY_DONE;
}

static void read_trailers(void *context, const struct decision *decision, bool has_secret,
                          struct request_facts *facts)
{
    struct request *request = context;
    struct http_request trailers = {.fields = buffer_view(&request->trailers)};

    facts->is_trailers = true;
    read_fields(request, &trailers, decision, has_secret, facts);
}

void request_describe(struct request *request, struct attempt *attempt)
{
    attempt->read_request = read_head;
    attempt->context = request;
    attempt->upload_length = request->head.has_length ? request->head.body.remaining : 0;
}

static struct verdict judge_trailers(struct request *request, struct findings *found)
{
    struct attempt attempt = downstream_attempt(request->client, ATTEMPT_PREVIEW, false);

    attempt.read_request = read_trailers;
    attempt.has_sent_secret = request->has_secret;
    attempt.context = request;
    return enforcer_decide(request->client->enforcer, &attempt, found);
}

struct verdict request_denial(struct request *request, struct findings *found)
{
    if (request->has_denied_trailers)
        return judge_trailers(request, found);
    return (struct verdict){
        .decision.reason = REASON_MALFORMED,
        .host = &request->client->host,
        .port = request->client->port,
        .why = "the chunks or trailers of its HTTP request are malformed",
    };
}

static enum progress from_io(enum io result)
{
    if (result == IO_MOVED)
        return PROGRESS_MOVED;
    return result == IO_BLOCKED ? PROGRESS_BLOCKED : PROGRESS_CUT;
}

static void consume_request(struct request *request, size_t count)
{
    struct cursor input = buffer_view(&request->client->stream.in);

    if (request->may_replay)
        buffer_append_cursor(&request->copy, cursor_take_up_to(&input, count));
    if (request->copy.failed) {
        request->may_replay = false;
        buffer_free(&request->copy);
    }
    stream_consume(&request->client->stream, count);
}

/* The last chunk waits for the trailers, so a request that is denied for them is never whole. */
static enum progress end_request(struct request *request)
{
    AUTO_BUFFER struct buffer fields = buffer_make(2 * (size_t)HTTP_HEAD_MAX);
    struct buffer *out = &request->upstream->stream->out;

    if (!request->is_chunked &&
        !(request->client->expects_trailers && request->upstream->speaks_h2))
        return PROGRESS_MOVED;
    if (request->trailers.failed ||
        !http_rebuild_trailers(buffer_view(&request->trailers), &fields))
        return PROGRESS_INVALID;
    if (buffer_length(&request->trailers) > 0) {
        struct findings found;
        struct verdict verdict = judge_trailers(request, &found);

        request->has_denied_trailers = verdict.action != ACTION_ALLOW;
        if (request->has_denied_trailers)
            return PROGRESS_INVALID;
        /* Any other reason is in the head's record. */
        if (verdict.would_deny == REASON_METHOD || verdict.would_deny == REASON_PATH)
            upstream_log_verdict(request->upstream, &verdict);
    }
    if (request->is_chunked)
        buffer_append_string(out, "0\r\n");
    buffer_append_cursor(out, buffer_view(&fields));
    buffer_append_string(out, "\r\n");
    out->failed |= fields.failed;
    return PROGRESS_MOVED;
}

/* Queues what has come of the body, in framing of our own. Chunk extensions are dropped. */
static enum progress queue_request(struct request *request)
{
    struct http_body *body = &request->head.body;
    struct cursor whole = buffer_view(&request->client->stream.in), rest = whole, data;

    while (body->state != BODY_DONE) {
        enum parse result = http_body_take_with_trailers(body, &rest, &data, &request->trailers);

        if (result == PARSE_INVALID)
            return PROGRESS_INVALID;
        if (result == PARSE_MORE)
            break;
        if (request->is_chunked)
            http_append_chunk(&request->upstream->stream->out, data);
        else
            buffer_append_cursor(&request->upstream->stream->out, data);
    }
    if (rest.length == whole.length)
        return PROGRESS_BLOCKED;
    consume_request(request, whole.length - rest.length);
    return body->state == BODY_DONE ? end_request(request) : PROGRESS_MOVED;
}

/* Queues what has come of the response's body, as it is. */
static enum progress queue_response(struct request *request)
{
    struct http_body *body = &request->response.body;
    struct cursor whole = buffer_view(&request->upstream->stream->in), rest = whole, data;
    enum parse result = PARSE_DONE;

    while (body->state != BODY_DONE && result == PARSE_DONE)
        result = http_body_take(body, &rest, &data);
    if (result == PARSE_INVALID)
        return PROGRESS_INVALID;
    if (rest.length >= whole.length)
        return PROGRESS_BLOCKED;
    whole.length -= rest.length;
    buffer_append_cursor(&request->client->stream.out, whole);
    stream_consume(request->upstream->stream, whole.length);
    return PROGRESS_MOVED;
}

/* Content that needs no reading, framing or copying goes straight across. */
static enum progress pass_body(struct request *request, struct stream *from, struct stream *to,
                               struct http_body *body)
{
    bool is_request = to == request->upstream->stream;
    uint64_t unlimited = UINT64_MAX;
    enum io result;

    if (!stream_flush(to))
        return PROGRESS_BLOCKED;
    if (body->state == BODY_DONE)
        return PROGRESS_DONE;
    if (http_body_is_chunked(body) ||
        (is_request && (request->is_chunked || request->may_replay))) {
        enum progress progress = is_request ? queue_request(request) : queue_response(request);

        return progress == PROGRESS_BLOCKED ? from_io(stream_fill(from)) : progress;
    }
    result = stream_pass(from, to, request->pipes,
                         body->state == BODY_COUNTED ? &body->remaining : &unlimited);
    if (body->state == BODY_COUNTED ? body->remaining == 0 : result == IO_ENDED) {
        http_body_end_count(body);
        return PROGRESS_MOVED;
    }
    return from_io(result);
}

/* After the request, a FIN is passed on, and anything else that the client sends must wait. */
static enum progress pass_request(struct request *request)
{
    struct stream *client = &request->client->stream, *origin = request->upstream->stream;
    enum progress progress = pass_body(request, client, origin, &request->head.body);

    if (progress != PROGRESS_DONE)
        return progress;
    if (buffer_length(&client->in) == 0 && stream_fill(client) == IO_ENDED)
        stream_shut(origin);
    return stream_has_failed(client) ? PROGRESS_CUT : PROGRESS_DONE;
}

/* A cookie that a secret earned is as good as the secret, and would come back as foreign. */
static void append_without_cookies(struct buffer *out, struct cursor head)
{
    struct cursor line;

    while (cursor_take_until(&head, '\n', &line)) {
        if (!cursor_skip_prefix_caseless(&line, "set-cookie:")) {
            buffer_append_cursor(out, line);
            buffer_append_u8(out, '\n');
        }
    }
}

static enum progress pass_response_head(struct request *request, struct error *error)
{
    struct stream *origin = request->upstream->stream;
    struct cursor input = buffer_view(&origin->in), head;
    enum parse scanned = http_scan_head(input, &request->response_scanned);

    if (scanned == PARSE_MORE)
        return from_io(stream_fill(origin));
    head = cursor_take_up_to(&input, request->response_scanned);
    if (scanned == PARSE_INVALID ||
        !http_parse_response(head, request->is_head, &request->response) ||
        (request->response.status == 101 && !request->head.wants_websocket))
        return PROGRESS_INVALID;
    if (upstream_withholds(request->upstream, &request->response, error))
        return PROGRESS_WITHHELD;
    if (request->has_secret)
        append_without_cookies(&request->client->stream.out, head);
    else
        buffer_append_cursor(&request->client->stream.out, head);
    stream_consume(origin, head.length);
    request->response_scanned = 0;
    request->was_continued |= request->response.status == 100;
    request->has_response = request->response.status >= 200 || request->response.status == 101;
    request->may_replay = false;
    request->client->replays = 0;
    /* What came with a head leaves with it, in one packet. */
    if (request->has_response && queue_response(request) == PROGRESS_INVALID)
        return PROGRESS_INVALID;
    return PROGRESS_MOVED;
}

static enum progress pass_response(struct request *request, struct error *error)
{
    if (request->has_response)
        return pass_body(request, request->upstream->stream, &request->client->stream,
                         &request->response.body);
    return stream_flush(&request->client->stream) ? pass_response_head(request, error)
                                                  : PROGRESS_BLOCKED;
}

static enum request_result hang_up(struct request *request, const char *why)
{
    upstream_close(request->upstream, why);
    return REQUEST_LAST;
}

static enum request_result end_with(enum request_result result, struct error *error,
                                    const char *why)
{
    error_set(error, "%s", why);
    return result;
}

/* The request goes back in front of the client's input, to be checked, logged and sent anew. */
static enum request_result replay(struct request *request, const char *why, struct error *error)
{
    AUTO_BUFFER struct buffer later = request->client->stream.in;
    struct buffer *input = &request->client->stream.in;

    *input = buffer_make(later.limit);
    buffer_append_cursor(input, buffer_view(&request->copy));
    buffer_append_cursor(input, buffer_view(&later));
    if (input->failed)
        return end_with(REQUEST_FAILED, error, "out of memory");
    request->client->replays++;
    upstream_close(request->upstream, why);
    return REQUEST_NEXT;
}

static enum request_result end_on_bad_response(struct request *request, enum progress progress,
                                               struct error *error)
{
    const struct stream *origin = request->upstream->stream;
    bool is_silent = origin->received == request->received_before;
    const char *why = progress == PROGRESS_INVALID ? "its response is malformed"
                      : origin->error              ? strerror(origin->error)
                                                   : "it closed the connection early";

    request->was_refused =
        is_silent && request->upstream->speaks_h2 && h2_origin_has_refused(origin);
    if (request->was_refused) {
        why = "it refused the request, and did not process it";
        if (request->may_replay)
            return replay(request, why, error);
        if (!upstream_hides_h2(request->upstream))
            return hang_up(request, why);
    }
    /* When a server drops a kept-alive connection, clients know to try again; a 502 they show. */
    if (!request->has_response && !(request->is_reused && is_silent))
        return end_with(REQUEST_FAILED, error, why);
    return origin->error || progress == PROGRESS_INVALID ? end_with(REQUEST_BROKEN, error, why)
                                                         : hang_up(request, why);
}

/* The response is through. */
static enum request_result finish(struct request *request, enum progress sending)
{
    /* A client that got no 100 may or may not send the body, and we could not tell which. */
    bool is_unclear =
        sending != PROGRESS_DONE && request->head.expects_continue && !request->was_continued;

    if (request->response.status == 101)
        return REQUEST_UPGRADED;
    if (!request->head.keeps_alive || !request->response.keeps_alive || is_unclear ||
        request->upstream->stream->is_broken || request->upstream->stream->is_shut ||
        (!upstream_hides_h2(request->upstream) && !stream_is_quiet(request->upstream->stream)))
        return hang_up(request, NULL);
    if (sending != PROGRESS_DONE)
        return sending == PROGRESS_MOVED ? REQUEST_YIELD : REQUEST_WAIT;
    return REQUEST_NEXT;
}

/*
 * HTTP/1.1 has a place for trailers only after chunks, so an origin's head must foresee them. A GET
 * that was checked as having no body gains none: a server might read that as a next request.
 */
static bool needs_chunks(const struct request *request)
{
    const struct http_request *head = &request->head;

    if (http_request_is_fetch(head) && head->body.state == BODY_DONE)
        return false;
    return http_body_is_chunked(&head->body) ||
           (request->client->expects_trailers && head->announces_trailers &&
            !request->upstream->speaks_h2);
}

static enum progress begin(struct request *request)
{
    AUTO_BUFFER struct buffer lines = buffer_make(HTTP_HEAD_MAX);
    struct credentials credentials = credentials_of(request);
    struct http_rewrite rewrite = {.context = &credentials,
                                   .keeps_te = request->client->is_inspected};

    if (request->has_secret && request->client->is_inspected)
        rewrite.write_value = credentials_write_value;
    if (request->upstream->is_forwarded) {
        upstream_append_authorization(request->upstream, &lines);
        rewrite.url_port = request->client->port;
        rewrite.lines = buffer_view(&lines);
    }
    request->is_under_way = true;
    request->is_chunked = rewrite.is_chunked = needs_chunks(request);
    request->may_replay =
        upstream_hides_h2(request->upstream) && request->client->replays < REPLAYS_MAX;
    request->is_reused = request->upstream->stream->sent > 0;
    request->received_before = request->upstream->stream->received;
    http_rebuild_request(&request->head, &rewrite, &request->upstream->stream->out);
    request->upstream->stream->out.failed |= lines.failed;
    if (request->client->expects_trailers) {
        http_body_expect_trailers(&request->head.body);
        if (request->upstream->speaks_h2)
            h2_origin_expect_trailers(request->upstream->stream);
    }
    consume_request(request, request->head_length);
    return queue_request(request) == PROGRESS_INVALID ? PROGRESS_INVALID : PROGRESS_MOVED;
}

enum request_result request_step(struct request *request, struct error *error)
{
    enum progress sending = request->is_under_way ? PROGRESS_MOVED : begin(request);
    enum progress receiving = PROGRESS_MOVED;

    for (int turn = 0; turn < STREAM_TURN && sending == PROGRESS_MOVED; turn++)
        sending = pass_request(request);
    if (sending == PROGRESS_CUT)
        return end_with(REQUEST_BROKEN, error, "the client left in mid-request");
    if (sending == PROGRESS_INVALID)
        return REQUEST_DENIED;
    for (int turn = 0; turn < STREAM_TURN && receiving == PROGRESS_MOVED; turn++)
        receiving = pass_response(request, error);
    if (request->client->stream.is_broken)
        return end_with(REQUEST_BROKEN, error, "the client left before the response ended");
    if (receiving == PROGRESS_WITHHELD)
        return REQUEST_FAILED;
    if (receiving == PROGRESS_CUT || receiving == PROGRESS_INVALID)
        return end_on_bad_response(request, receiving, error);
    if (receiving == PROGRESS_DONE)
        return finish(request, sending);
    return sending == PROGRESS_MOVED || receiving == PROGRESS_MOVED ? REQUEST_YIELD : REQUEST_WAIT;
}
