/*
 * The request goes out rebuilt, and its body framed by us, so the origin cannot find a request in
 * it that we did not. The response comes back as it is; we only follow it to its end. The two move
 * at the same time, since a server may answer before it has read everything.
 */
#include "proxy/exchange.h"

#include "proxy/admission.h"
#include "proxy/h2/origin.h"
#include "proxy/parent.h"
#include "proxy/records.h"
#include "proxy/attempt.h"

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
    PROGRESS_DENIED,   /* for its trailers */
    PROGRESS_WITHHELD, /* the response is the parent proxy's, and not for the client */
};

struct exchange *exchange_new(void)
{
    struct exchange *exchange = calloc(1, sizeof(*exchange));

    if (!exchange)
        return NULL;
    exchange->trailers = buffer_make(HTTP_HEAD_MAX);
    exchange->copy = buffer_make(COPY_MAX);
    return exchange;
}

void exchange_free(struct exchange *exchange)
{
    if (!exchange)
        return;
    buffer_free(&exchange->target);
    buffer_free(&exchange->trailers);
    buffer_free(&exchange->copy);
    free(exchange);
}

static enum progress from_io(enum io result)
{
    if (result == IO_MOVED)
        return PROGRESS_MOVED;
    return result == IO_BLOCKED ? PROGRESS_BLOCKED : PROGRESS_CUT;
}

static void consume_request(struct session *session, size_t count)
{
    struct exchange *exchange = session->exchange;
    struct cursor input = buffer_view(&session->client.in);

    if (exchange->may_replay)
        buffer_append_cursor(&exchange->copy, cursor_take_up_to(&input, count));
    if (exchange->copy.failed) {
        exchange->may_replay = false;
        buffer_free(&exchange->copy);
    }
    stream_consume(&session->client, count);
}

struct credentials exchange_credentials(const struct session *session)
{
    return (struct credentials){&session->proxy->enforcer->policy->secrets, &session->host,
                                session->port, buffer_view(&session->proxy->keys.items)};
}

/* The last chunk waits for the trailers, so a request that is denied for them is never whole. */
static enum progress end_request(struct session *session)
{
    AUTO_BUFFER struct buffer fields = buffer_make(2 * (size_t)HTTP_HEAD_MAX);
    struct exchange *exchange = session->exchange;
    struct buffer *out = &session->origin->out;

    if (!exchange->is_chunked && !(session->expects_trailers && session->origin_speaks_h2))
        return PROGRESS_MOVED;
    if (exchange->trailers.failed ||
        !http_rebuild_trailers(buffer_view(&exchange->trailers), &fields))
        return PROGRESS_INVALID;
    if (buffer_length(&exchange->trailers) > 0) {
        struct findings found;
        struct verdict verdict = attempt_judge_trailers(session, &found);

        if (verdict.action != ACTION_ALLOW)
            return PROGRESS_DENIED;
        /* Any other reason is in the head's record. */
        if (verdict.would_deny == REASON_METHOD || verdict.would_deny == REASON_PATH)
            record_second_thought(session, &verdict);
    }
    if (exchange->is_chunked)
        buffer_append_string(out, "0\r\n");
    buffer_append_cursor(out, buffer_view(&fields));
    buffer_append_string(out, "\r\n");
    out->failed |= fields.failed;
    return PROGRESS_MOVED;
}

/* Queues what has come of the request's body, in framing of our own. Chunk extensions are dropped.
 */
static enum progress queue_request(struct session *session)
{
    struct exchange *exchange = session->exchange;
    struct http_body *body = &exchange->request.body;
    struct cursor whole = buffer_view(&session->client.in), rest = whole, data;

    while (body->state != BODY_DONE) {
        enum parse result = http_body_take_with_trailers(body, &rest, &data, &exchange->trailers);

        if (result == PARSE_INVALID)
            return PROGRESS_INVALID;
        if (result == PARSE_MORE)
            break;
        if (exchange->is_chunked)
            http_append_chunk(&session->origin->out, data);
        else
            buffer_append_cursor(&session->origin->out, data);
    }
    if (rest.length == whole.length)
        return PROGRESS_BLOCKED;
    consume_request(session, whole.length - rest.length);
    return body->state == BODY_DONE ? end_request(session) : PROGRESS_MOVED;
}

/* Queues what has come of the response's body, as it is. */
static enum progress queue_response(struct session *session)
{
    struct http_body *body = &session->exchange->response.body;
    struct cursor whole = buffer_view(&session->origin->in), rest = whole, data;
    enum parse result = PARSE_DONE;

    while (body->state != BODY_DONE && result == PARSE_DONE)
        result = http_body_take(body, &rest, &data);
    if (result == PARSE_INVALID)
        return PROGRESS_INVALID;
    if (rest.length == whole.length)
        return PROGRESS_BLOCKED;
    whole.length -= rest.length;
    buffer_append_cursor(&session->client.out, whole);
    stream_consume(session->origin, whole.length);
    return PROGRESS_MOVED;
}

/* Content that needs no reading, framing or copying goes straight across. */
static enum progress pass_body(struct session *session, struct stream *from, struct stream *to,
                               struct http_body *body)
{
    const struct exchange *exchange = session->exchange;
    bool is_request = to == session->origin;
    uint64_t unlimited = UINT64_MAX;
    enum io result;

    if (!stream_flush(to))
        return PROGRESS_BLOCKED;
    if (body->state == BODY_DONE)
        return PROGRESS_DONE;
    if (http_body_is_chunked(body) ||
        (is_request && (exchange->is_chunked || exchange->may_replay))) {
        enum progress progress = is_request ? queue_request(session) : queue_response(session);

        return progress == PROGRESS_BLOCKED ? from_io(stream_fill(from)) : progress;
    }
    result = stream_pass(from, to, &session->proxy->pipes,
                         body->state == BODY_COUNTED ? &body->remaining : &unlimited);
    if (body->state == BODY_COUNTED ? body->remaining == 0 : result == IO_ENDED) {
        http_body_end_count(body);
        return PROGRESS_MOVED;
    }
    return from_io(result);
}

/* After the request, a client's FIN is passed on, and anything else that it sends waits its turn.
 */
static enum progress pass_request(struct session *session)
{
    struct stream *client = &session->client, *origin = session->origin;
    enum progress progress = pass_body(session, client, origin, &session->exchange->request.body);

    if (progress != PROGRESS_DONE)
        return progress;
    if (buffer_length(&client->in) == 0 && stream_fill(client) == IO_ENDED)
        stream_shut(origin);
    return stream_has_failed(client) ? PROGRESS_CUT : PROGRESS_DONE;
}

/* A cookie that a secret earned is as good as the secret, and would be foreign when it came back.
 */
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

static enum progress pass_response_head(struct session *session)
{
    struct exchange *exchange = session->exchange;
    struct stream *origin = session->origin;
    struct cursor input = buffer_view(&origin->in), head;
    enum parse scanned = http_scan_head(input, &exchange->response_scanned);

    if (scanned == PARSE_MORE)
        return from_io(stream_fill(origin));
    head = cursor_take_up_to(&input, exchange->response_scanned);
    if (scanned == PARSE_INVALID ||
        !http_parse_response(head, exchange->is_head, &exchange->response) ||
        (exchange->response.status == 101 && !exchange->request.wants_websocket))
        return PROGRESS_INVALID;
    if (session->is_forwarded && parent_answers_us(session, &exchange->response))
        return PROGRESS_WITHHELD;
    if (exchange->has_secret)
        append_without_cookies(&session->client.out, head);
    else
        buffer_append_cursor(&session->client.out, head);
    stream_consume(origin, head.length);
    exchange->response_scanned = 0;
    exchange->was_continued |= exchange->response.status == 100;
    exchange->has_response = exchange->response.status >= 200 || exchange->response.status == 101;
    exchange->may_replay = false;
    session->replays = 0;
    /* What came with a head leaves with it, in one packet. */
    if (exchange->has_response && queue_response(session) == PROGRESS_INVALID)
        return PROGRESS_INVALID;
    return PROGRESS_MOVED;
}

static enum progress pass_response(struct session *session)
{
    struct exchange *exchange = session->exchange;

    if (exchange->has_response)
        return pass_body(session, session->origin, &session->client, &exchange->response.body);
    return stream_flush(&session->client) ? pass_response_head(session) : PROGRESS_BLOCKED;
}

static enum progress take_turn(struct session *session, enum progress (*pass)(struct session *))
{
    enum progress progress = PROGRESS_MOVED;

    for (int turn = 0; turn < SESSION_TURN && progress == PROGRESS_MOVED; turn++)
        progress = pass(session);
    return progress;
}

static enum step hang_up(struct session *session, const char *error)
{
    upstream_close(session, error);
    return session_enter(session, SESSION_LINGER);
}

static enum step end_on_bad_request(struct session *session, enum progress progress)
{
    struct verdict verdict = {
        .decision.reason = REASON_MALFORMED,
        .host = &session->host,
        .port = session->port,
        .why = "the chunks or trailers of its HTTP request are malformed",
    };
    struct findings found;

    if (progress == PROGRESS_CUT)
        return session_abort(session, "the client left in mid-request");
    if (progress == PROGRESS_DENIED)
        verdict = attempt_judge_trailers(session, &found);
    stream_abort(session->origin);
    return session_deny(session, &verdict);
}

/* The request goes back in front of the client's input, to be checked, logged and sent anew. */
static enum step replay(struct session *session, const char *error)
{
    AUTO_BUFFER struct buffer later = session->client.in;
    struct buffer *input = &session->client.in;

    *input = buffer_make(later.limit);
    buffer_append_cursor(input, buffer_view(&session->exchange->copy));
    buffer_append_cursor(input, buffer_view(&later));
    if (input->failed)
        return session_fail(session, "out of memory");
    session->replays++;
    upstream_close(session, error);
    exchange_free(STEAL(session->exchange));
    return session_enter(session, SESSION_REQUEST);
}

static enum step end_on_bad_response(struct session *session, enum progress progress)
{
    struct exchange *exchange = session->exchange;
    const struct stream *origin = session->origin;
    bool is_silent = origin->received == exchange->received_before;
    const char *error = progress == PROGRESS_INVALID ? "its response is malformed"
                        : origin->error              ? strerror(origin->error)
                                                     : "it closed the connection early";

    exchange->was_refused = is_silent && session->origin_speaks_h2 && h2_origin_has_refused(origin);
    if (exchange->was_refused) {
        error = "it refused the request, and did not process it";
        if (exchange->may_replay)
            return replay(session, error);
        if (!session_hides_h2(session))
            return hang_up(session, error);
    }
    /* When a server drops a kept-alive connection, clients know to try again; a 502 they show. */
    if (!exchange->has_response && !(exchange->is_reused && is_silent))
        return session_fail(session, error);
    return origin->error || progress == PROGRESS_INVALID ? session_abort(session, error)
                                                         : hang_up(session, error);
}

/* The response is through. */
static enum step finish(struct session *session, enum progress request)
{
    struct exchange *exchange = session->exchange;
    /* A client that got no 100 may or may not send the body, and we could not tell which. */
    bool is_unclear =
        request != PROGRESS_DONE && exchange->request.expects_continue && !exchange->was_continued;

    if (exchange->response.status == 101) {
        exchange_free(STEAL(session->exchange));
        return session_enter(session, SESSION_RELAY);
    }
    if (!exchange->request.keeps_alive || !exchange->response.keeps_alive || is_unclear ||
        session->origin->is_broken || session->origin->is_shut ||
        (!session_hides_h2(session) && !stream_is_quiet(session->origin)))
        return hang_up(session, NULL);
    if (request != PROGRESS_DONE)
        return request == PROGRESS_MOVED ? STEP_YIELD : STEP_WAIT;
    exchange_free(STEAL(session->exchange));
    return session_enter(session, SESSION_REQUEST);
}

/*
 * HTTP/1.1 has a place for trailers only after chunks, so an origin's head must foresee them. A GET
 * that was checked as having no body gains none: a server might read that as a next request.
 */
static bool needs_chunks(const struct session *session)
{
    const struct http_request *request = &session->exchange->request;

    if (http_request_is_fetch(request) && request->body.state == BODY_DONE)
        return false;
    return http_body_is_chunked(&request->body) ||
           (session->expects_trailers && request->announces_trailers && !session->origin_speaks_h2);
}

static enum progress begin(struct session *session)
{
    AUTO_BUFFER struct buffer lines = buffer_make(HTTP_HEAD_MAX);
    struct exchange *exchange = session->exchange;
    struct credentials credentials = exchange_credentials(session);
    struct http_rewrite rewrite = {.context = &credentials, .keeps_te = session->is_inspected};

    if (exchange->has_secret && session->is_inspected)
        rewrite.write_value = credentials_write_value;
    if (session->is_forwarded) {
        parent_append_authorization(session, &lines);
        rewrite.url_port = session->port;
        rewrite.lines = buffer_view(&lines);
    }
    exchange->is_under_way = true;
    exchange->is_chunked = rewrite.is_chunked = needs_chunks(session);
    exchange->may_replay = session_hides_h2(session) && session->replays < REPLAYS_MAX;
    exchange->is_reused = session->origin->sent > 0;
    exchange->received_before = session->origin->received;
    http_rebuild_request(&exchange->request, &rewrite, &session->origin->out);
    session->origin->out.failed |= lines.failed;
    if (session->expects_trailers) {
        http_body_expect_trailers(&exchange->request.body);
        if (session->origin_speaks_h2)
            h2_origin_expect_trailers(session->origin);
    }
    consume_request(session, exchange->head_length);
    return queue_request(session);
}

enum step exchange_step(struct session *session)
{
    enum progress request = session->exchange->is_under_way ? PROGRESS_MOVED : begin(session);
    enum progress response;

    if (request == PROGRESS_MOVED || request == PROGRESS_BLOCKED)
        request = take_turn(session, pass_request);
    if (request == PROGRESS_CUT || request == PROGRESS_INVALID || request == PROGRESS_DENIED)
        return end_on_bad_request(session, request);
    response = take_turn(session, pass_response);
    if (session->client.is_broken)
        return session_abort(session, "the client left before the response ended");
    if (response == PROGRESS_WITHHELD)
        return parent_fail(session, &session->exchange->response);
    if (response == PROGRESS_CUT || response == PROGRESS_INVALID)
        return end_on_bad_response(session, response);
    if (response == PROGRESS_DONE)
        return finish(session, request);
    return request == PROGRESS_MOVED || response == PROGRESS_MOVED ? STEP_YIELD : STEP_WAIT;
}
