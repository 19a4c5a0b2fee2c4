/*
 * The request goes out rebuilt, and its body framed by us, so the origin cannot find a request in
 * it that we did not. It and its response (response.c) move at the same time, since a server may
 * answer before it has read everything.
 */
#include "proxy/request.h"

#include "policies/git.h"
#include "policies/path.h"
#include "proxy/auth/credentials.h"
#include "proxy/h2/origin.h"
#include "proxy/push.h"

enum {
    COPY_MAX = 128 * 1024,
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
    push_release(request);
    response_free(&request->reply);
    free(request);
}

struct credentials request_credentials(const struct request *request)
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

/* The origin gets no field that `Connection` names. */
static bool has_type(const struct http_request *head, const char *type)
{
    struct cursor fields = head->fields, name, value;
    bool is_found = false;

    while (http_take_field(&fields, &name, &value)) {
        if ((http_name_is(name, "connection") && http_list_has(value, "content-type")) ||
            (http_name_is(name, "content-type") && !cursor_equals(value, type)))
            return false;
        is_found |= cursor_equals_caseless(name, "content-type");
    }
    return is_found;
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
    struct credentials credentials = request_credentials(request);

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
    if (has_secret) {
        struct credentials credentials = request_credentials(request);

        facts->credential_parameter = credentials_find_parameter(head);
        facts->secret_fault = credentials_find_fault(&credentials, head);
    }
    facts->method = head->method;
    facts->path = http_request_bare_path(head);
    facts->query = http_request_query(head);
    facts->push = push_facts(request);
    facts->is_git_fetch = decision->has_methods && has_type(head, GIT_FETCH_TYPE);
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

static enum progress pass_body(struct request *request)
{
    struct stream *client = &request->client->stream, *origin = request->upstream->stream;
    enum progress progress;

    if (!stream_flush(origin))
        return PROGRESS_BLOCKED;
    if (request->head.body.state == BODY_DONE)
        return PROGRESS_DONE;
    if (!http_body_is_chunked(&request->head.body) && !request->is_chunked && !request->may_replay)
        return progress_pass_directly(client, origin, request->pipes, &request->head.body);
    progress = queue_request(request);
    return progress == PROGRESS_BLOCKED ? from_io(stream_fill(client)) : progress;
}

/* After the request, a FIN is passed on, and anything else that the client sends must wait. */
static enum progress pass_request(struct request *request)
{
    struct stream *client = &request->client->stream, *origin = request->upstream->stream;
    enum progress progress = pass_body(request);

    if (progress != PROGRESS_DONE)
        return progress;
    if (buffer_length(&client->in) == 0 && stream_fill(client) == IO_ENDED)
        stream_shut(origin);
    return stream_has_failed(client) ? PROGRESS_CUT : PROGRESS_DONE;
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
    struct credentials credentials = request_credentials(request);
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
    response_expect(request, &rewrite);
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

    for (int turn = 0; turn < STREAM_TURN && sending == PROGRESS_MOVED; turn++)
        sending = pass_request(request);
    if (sending == PROGRESS_CUT)
        return end_with(REQUEST_BROKEN, error, "the client left in mid-request");
    if (sending == PROGRESS_INVALID)
        return REQUEST_DENIED;
    return response_step(request, sending, error);
}
