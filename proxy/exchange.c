/*
 * The request goes out rebuilt, and its body framed by us, so the origin cannot find a request in
 * it that we did not. The response comes back as it is; we only follow it to its end. The two move
 * at the same time, since a server may answer before it has read everything.
 */
#include "proxy/exchange.h"

#include "proxy/parent.h"
#include "proxy/passage.h"
#include "proxy/request_check.h"

enum progress {
    PROGRESS_MOVED,
    PROGRESS_BLOCKED,
    PROGRESS_DONE,
    PROGRESS_CUT, /* the sender left or failed first */
    PROGRESS_INVALID,
    PROGRESS_WITHHELD, /* the response is the parent proxy's, and not for the client */
};

struct exchange *exchange_new(void)
{
    struct exchange *exchange = calloc(1, sizeof(*exchange));

    if (exchange)
        exchange->why = buffer_make(DENIAL_TEXT_MAX);
    return exchange;
}

void exchange_free(struct exchange *exchange)
{
    if (!exchange)
        return;
    buffer_free(&exchange->target);
    buffer_free(&exchange->why);
    free(exchange);
}

static enum progress from_io(enum io result)
{
    if (result == IO_MOVED)
        return PROGRESS_MOVED;
    return result == IO_BLOCKED ? PROGRESS_BLOCKED : PROGRESS_CUT;
}

/* Chunk extensions and trailers are dropped. */
static void append_reframed(struct buffer *out, struct cursor data, const struct http_body *body)
{
    http_append_chunk(out, data);
    if (body->state == BODY_DONE)
        buffer_append_string(out, "0\r\n\r\n");
}

static enum progress pass_chunks(struct stream *from, struct stream *to, struct http_body *body,
                                 bool reframe)
{
    struct cursor whole = buffer_view(&from->in), rest = whole, data;
    enum parse result = PARSE_MORE;

    while (body->state != BODY_DONE && (result = http_body_take(body, &rest, &data)) == PARSE_DONE)
        if (reframe)
            append_reframed(&to->out, data, body);
    if (result == PARSE_INVALID)
        return PROGRESS_INVALID;
    if (rest.length == whole.length)
        return from_io(stream_fill(from));
    whole.length -= rest.length;
    if (!reframe)
        buffer_append_cursor(&to->out, whole);
    stream_consume(from, whole.length);
    return PROGRESS_MOVED;
}

/* What came with a head leaves with it, in one packet. False if that is malformed. */
static bool add_to_head(struct stream *from, struct stream *to, struct http_body *body,
                        bool reframe)
{
    struct cursor input = buffer_view(&from->in), data;

    if (cursor_at_end(&input) || body->state == BODY_DONE)
        return true;
    if (http_body_is_chunked(body))
        return pass_chunks(from, to, body, reframe) != PROGRESS_INVALID;
    http_body_take(body, &input, &data);
    buffer_append_cursor(&to->out, data);
    stream_consume(from, data.length);
    return true;
}

static enum progress pass_body(struct session *session, struct stream *from, struct stream *to,
                               struct http_body *body)
{
    uint64_t unlimited = UINT64_MAX;
    enum io result;

    if (!stream_flush(to))
        return PROGRESS_BLOCKED;
    if (body->state == BODY_DONE)
        return PROGRESS_DONE;
    if (http_body_is_chunked(body))
        return pass_chunks(from, to, body, to == session->origin);
    result = stream_pass(from, to, &session->proxy->pipes,
                         body->state == BODY_COUNTED ? &body->remaining : &unlimited);
    if (body->state == BODY_COUNTED ? body->remaining == 0 : result == IO_ENDED) {
        body->state = BODY_DONE;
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
    if (exchange->has_response &&
        !add_to_head(origin, &session->client, &exchange->response.body, false))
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
    passage_close(session, error);
    return session_enter(session, SESSION_FAREWELL);
}

static enum step end_on_bad_request(struct session *session, enum progress progress)
{
    struct denial denial = {
        .decision.reason = REASON_MALFORMED,
        .host = &session->host,
        .port = session->port,
        .why = "the chunks of its HTTP request are malformed",
    };

    if (progress == PROGRESS_CUT)
        return session_abort(session, "the client left in mid-request");
    stream_abort(session->origin);

    return session_deny(session, &denial);
}

static enum step end_on_bad_response(struct session *session, enum progress progress)
{
    const struct exchange *exchange = session->exchange;
    const struct stream *origin = session->origin;
    const char *error = progress == PROGRESS_INVALID ? "its response is malformed"
                        : origin->error              ? strerror(origin->error)
                                                     : "it closed the connection early";

    /* When a server drops a kept-alive connection, clients know to try again; a 502 they show. */
    if (!exchange->has_response &&
        !(exchange->is_reused && origin->received == exchange->received_before))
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
        buffer_length(&session->origin->in) > 0 || stream_fill(session->origin) != IO_BLOCKED)
        return hang_up(session, NULL);
    if (request != PROGRESS_DONE)
        return request == PROGRESS_MOVED ? STEP_YIELD : STEP_WAIT;
    exchange_free(STEAL(session->exchange));
    return session_enter(session, SESSION_REQUEST);
}

static bool begin(struct session *session)
{
    AUTO_BUFFER struct buffer lines = buffer_make(HTTP_HEAD_MAX);
    struct exchange *exchange = session->exchange;
    struct credentials credentials = request_credentials(session);
    struct http_rewrite rewrite = {.context = &credentials, .keeps_te = session->is_inspected};

    if (exchange->has_secret && session->is_inspected)
        rewrite.write_value = credentials_write_value;
    if (session->is_forwarded) {
        parent_append_authorization(session, &lines);
        rewrite.url_port = session->port;
        rewrite.lines = buffer_view(&lines);
    }
    exchange->is_under_way = true;
    exchange->is_reused = session->origin->sent > 0;
    exchange->received_before = session->origin->received;
    http_rebuild_request(&exchange->request, &rewrite, &session->origin->out);
    stream_consume(&session->client, exchange->head_length);
    return add_to_head(&session->client, session->origin, &exchange->request.body, true);
}

enum step exchange_step(struct session *session)
{
    enum progress request, response;

    if (!session->exchange->is_under_way && !begin(session))
        return end_on_bad_request(session, PROGRESS_INVALID);
    request = take_turn(session, pass_request);
    if (request == PROGRESS_CUT || request == PROGRESS_INVALID)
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
