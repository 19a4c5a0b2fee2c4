/*
 * A response comes back as it is, and we only follow it to its end; unless its host has a secret.
 * Then the values are masked, and a 401 waits while the secret that earned it is renewed.
 */
#include "proxy/response.h"

#include "base/clock.h"
#include "proxy/h2/origin.h"
#include "proxy/request.h"

enum {
    REPLAYS_MAX = 3,
    RENEWAL_MS = 15000,
    DOUBTFUL_RENEWAL_MS = 3000, /* after one in vain, when the supervisor is slow to try again */
    PAUSE_MS = 100,          /* of silence, after which the origin may be waiting for the client */
    COUNTED_PAUSE_MS = 1000, /* the same, when it has said how much more will come */
};

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct request *request = context;

    request->reply.has_expired = true;
    request->client->stream.wake(request->client->stream.owner);
}

static void set_timer(struct request *request, uint64_t milliseconds)
{
    struct timeval interval = clock_interval(milliseconds);

    evtimer_assign(&request->reply.timer, request->client->stream.poller->base, on_timer, request);
    evtimer_add(&request->reply.timer, &interval);
    request->reply.has_timer = true;
}

static void clear_timer(struct response *reply)
{
    if (reply->has_timer)
        evtimer_del(&reply->timer);
    reply->has_timer = reply->has_expired = false;
}

static void note_secrets(struct request *request)
{
    struct credentials credentials = request_credentials(request);
    struct buffer *renewable = &request->reply.renewable;
    const struct secret *secret;
    struct cursor value;

    credentials_list_values(&credentials, &request->head, &request->reply.redactor);
    *renewable = buffer_make(2 * (size_t)HTTP_HEAD_MAX);
    for (size_t i = 0; (secret = credentials_next_carried(&credentials, &request->head, &i));)
        if (secret->command.count > 0 && request->client->is_inspected &&
            keyring_find(credentials.keyring, KEY_SECRET, secret->env, &value))
            buffer_printf(renewable, "%s%c%.*s%c", secret->env, 0, CURSOR_PRINT(value), 0);
}

static bool is_renewable(const struct response *reply)
{
    return buffer_length(&reply->renewable) > 0;
}

void response_expect(struct request *request, struct http_rewrite *rewrite)
{
    if (request->has_secret)
        note_secrets(request);
    rewrite->wants_identity = redactor_is_active(&request->reply.redactor);
    request->may_replay =
        (upstream_hides_h2(request->upstream) || upstream_is_shared(request->upstream) ||
         is_renewable(&request->reply)) &&
        request->client->replays < REPLAYS_MAX;
    request->reply.is_reused =
        request->upstream->stream->sent > 0 || upstream_is_shared(request->upstream);
    request->reply.received_before = request->upstream->stream->received;
}

void response_free(struct response *response)
{
    clear_timer(response);
    waiter_cancel(&response->waiter);
    screen_free(response->screen);
    redactor_free(&response->redactor);
    buffer_free(&response->renewable);
}

/* Renewal. */

/* Whether a secret is no longer what was sent. If not, and it `may_ask`, awaits their renewal. */
static bool check_renewed(struct request *request, bool may_ask)
{
    struct cursor sent = buffer_view(&request->reply.renewable), name, old, value;
    struct tls_keys *keys = request->client->keys;

    while (cursor_take_until(&sent, 0, &name) && cursor_take_until(&sent, 0, &old))
        if (!keyring_find(buffer_view(&keys->items), KEY_SECRET, (const char *)name.data, &value) ||
            !cursor_same(old, value))
            return true;
    sent = buffer_view(&request->reply.renewable);
    while (may_ask && cursor_take_until(&sent, 0, &name) && cursor_take_until(&sent, 0, &old))
        renewal_queue_ask(&keys->renewals, (const char *)name.data, &request->reply.waiter);
    return false;
}

/* A keyring whose news is all of other secrets was not the answer. */
static void on_keyring(struct waiter *waiter)
{
    struct request *request = CONTAINER_OF(waiter, struct request, reply.waiter);

    if (!request->client->keys->renewals.has_news || check_renewed(request, true))
        event_active(&request->reply.timer, EV_TIMEOUT, 0);
}

/* Also a request that cannot be replayed waits, so that the client's next try has the new value. */
static enum progress hold_unauthorized(struct request *request)
{
    struct response *reply = &request->reply;
    bool may_wait = !reply->has_expired && request->client->replays < REPLAYS_MAX;

    reply->waiter.wake = on_keyring;
    if (check_renewed(request, !reply->has_timer)) {
        if (request->may_replay)
            return PROGRESS_RENEWED;
    } else if (may_wait) {
        if (!reply->has_timer)
            set_timer(request, request->client->keys->renewals.was_in_vain ? DOUBTFUL_RENEWAL_MS
                                                                           : RENEWAL_MS);
        return PROGRESS_BLOCKED;
    }
    waiter_cancel(&reply->waiter);
    clear_timer(reply);
    return PROGRESS_DONE;
}

/* The body. */

static void release(struct request *request, enum redactor_hold hold, bool is_chunked)
{
    struct buffer *out = &request->client->stream.out;
    struct response *reply = &request->reply;
    size_t count =
        reply->screen ? screen_ready(reply->screen, hold) : redactor_ready(&reply->redactor, hold);

    if (is_chunked && count > 0)
        buffer_printf(out, "%zx\r\n", count);
    if (reply->screen)
        screen_release(reply->screen, count, out);
    else
        redactor_release(&reply->redactor, count, out);
    if (is_chunked && count > 0)
        buffer_append_string(out, "\r\n");
}

/* A value may span chunks, so they are framed anew, and lose their extensions. */
static enum parse mask_piece(struct request *request, struct cursor *input)
{
    struct http_body *body = &request->reply.head.body;
    struct buffer *out = &request->client->stream.out;
    bool was_in_trailers = body->state == BODY_TRAILER;
    struct cursor line = *input, data;
    enum parse result = http_body_take(body, input, &data);

    if (request->reply.screen)
        screen_feed(request->reply.screen, data);
    else
        redactor_feed(&request->reply.redactor, data);
    if (was_in_trailers) {
        line.length -= input->length;
        redactor_append(&request->reply.redactor, line, out);
    } else if (body->state == BODY_TRAILER) {
        release(request, HOLD_NOTHING, true);
        buffer_append_string(out, "0\r\n");
    } else if (body->state == BODY_DONE) {
        release(request, HOLD_NOTHING, false);
    }
    return result;
}

/* Queues what has come of the body. */
static enum progress queue_response(struct request *request)
{
    struct http_body *body = &request->reply.head.body;
    struct cursor whole = buffer_view(&request->upstream->stream->in), rest = whole, data;
    bool is_masked = redactor_is_active(&request->reply.redactor);
    enum parse result = PARSE_DONE;

    if (request->reply.screen) /* a little may inflate to much, and others are waiting */
        whole.length = rest.length = MIN(whole.length, HTTP_CHUNK_LINE_MAX);
    while (body->state != BODY_DONE && result == PARSE_DONE)
        result = is_masked ? mask_piece(request, &rest) : http_body_take(body, &rest, &data);
    if (result == PARSE_INVALID)
        return PROGRESS_INVALID;
    if (rest.length >= whole.length)
        return PROGRESS_BLOCKED;
    whole.length -= rest.length;
    if (is_masked)
        release(request, HOLD_WORD, http_body_is_chunked(body));
    else
        buffer_append_cursor(&request->client->stream.out, whole);
    clear_timer(&request->reply);
    stream_consume(request->upstream->stream, whole.length);
    return PROGRESS_MOVED;
}

/*
 * To hold only what begins a value tells the client, a byte at a time, whether text of its choice
 * does. So that is done only once the origin has paused, and not wherever a read happens to end.
 */
static enum progress read_body(struct request *request)
{
    struct response *reply = &request->reply;
    struct http_body *body = &reply->head.body;
    enum io result = stream_fill(request->upstream->stream);

    if (result == IO_ENDED && body->state == BODY_UNTIL_CLOSE) {
        release(request, HOLD_NOTHING, false);
        http_body_end_count(body);
        return PROGRESS_MOVED;
    }
    if (result != IO_BLOCKED || buffer_length(&reply->redactor.pending) == 0)
        return from_io(result);
    if (!reply->has_timer)
        set_timer(request, body->remaining > 0 ? COUNTED_PAUSE_MS : PAUSE_MS);
    if (!reply->has_expired)
        return PROGRESS_BLOCKED;
    reply->has_expired = false;
    release(request, HOLD_PREFIX, http_body_is_chunked(body));
    return PROGRESS_MOVED;
}

static enum progress pass_body(struct request *request)
{
    struct stream *client = &request->client->stream, *origin = request->upstream->stream;
    struct http_body *body = &request->reply.head.body;
    enum progress progress;

    if (!stream_flush(client))
        return PROGRESS_BLOCKED;
    if (body->state == BODY_DONE)
        return PROGRESS_DONE;
    if (!http_body_is_chunked(body) && !redactor_is_active(&request->reply.redactor))
        return progress_pass_directly(origin, client, request->pipes, body);
    progress = queue_response(request);
    return progress == PROGRESS_BLOCKED ? read_body(request) : progress;
}

/* The head. */

/* A cookie that a secret earned is as good as the secret, and would come back as foreign. */
static void append_masked_head(struct request *request, struct cursor head)
{
    struct cursor line;

    while (cursor_take_until(&head, '\n', &line)) {
        if (!cursor_skip_prefix_caseless(&line, "set-cookie:")) {
            redactor_append(&request->reply.redactor, line, &request->client->stream.out);
            buffer_append_u8(&request->client->stream.out, '\n');
        }
    }
}

static bool is_among(struct cursor word, const char *words)
{
    char text[16];

    return cursor_to_string(word, text, sizeof(text)) &&
           http_list_has(cursor_from_string(words), text);
}

/* An origin may compress though it was asked not to, as it does for a file that is stored so. */
static bool prepare_masking(struct response *reply, struct error *error)
{
    struct cursor lines = reply->head.fields, line, name, coding;
    bool is_known = true, has_start = true;
    size_t codings = 0;

    if (!redactor_is_active(&reply->redactor) || reply->head.body.state == BODY_DONE)
        return true;
    if (reply->head.is_unclear)
        return error_set(error, "its response's framing is unclear, so secrets cannot be masked");
    while (cursor_take_until(&lines, '\n', &line)) {
        if (!cursor_take_until(&line, ':', &name))
            continue;
        line = cursor_trim(line);
        if (cursor_equals_caseless(name, "content-range") && reply->head.status == 206)
            has_start = cursor_skip_prefix_caseless(&line, "bytes 0-");
        while (cursor_equals_caseless(name, "content-encoding") &&
               http_take_list_item(&line, &coding)) {
            codings += is_among(coding, "gzip, x-gzip, deflate");
            is_known &= !is_among(coding, "br, zstd, compress, x-compress, dcb, dcz");
        }
    }
    if (!is_known || codings > 1)
        return error_set(error, "it compressed its response unasked, and not just with gzip, so "
                                "secrets cannot be masked");
    if (codings == 0 || !has_start)
        return true;
    reply->screen = screen_new(&reply->redactor);
    return reply->screen || error_no_memory(error);
}

static enum progress pass_response_head(struct request *request, struct error *error)
{
    struct stream *origin = request->upstream->stream;
    struct cursor input = buffer_view(&origin->in), head;
    enum parse scanned = http_scan_head(input, &request->reply.scanned);

    if (scanned == PARSE_MORE)
        return from_io(stream_fill(origin));
    head = cursor_take_up_to(&input, request->reply.scanned);
    if (scanned == PARSE_INVALID ||
        !http_parse_response(head, request->is_head, &request->reply.head) ||
        (request->reply.head.status == 101 && !request->head.wants_websocket))
        return PROGRESS_INVALID;
    if (upstream_withholds(request->upstream, &request->reply.head, error))
        return PROGRESS_WITHHELD;
    request->reply.scanned = 0;
    if (request->reply.head.status == 401 && is_renewable(&request->reply)) {
        enum progress held = hold_unauthorized(request);

        if (held != PROGRESS_DONE)
            return held;
    }
    if (!prepare_masking(&request->reply, error))
        return PROGRESS_WITHHELD;
    if (request->has_secret)
        append_masked_head(request, head);
    else
        buffer_append_cursor(&request->client->stream.out, head);
    stream_consume(origin, head.length);
    request->reply.was_continued |= request->reply.head.status == 100;
    request->has_response = request->reply.head.status >= 200 || request->reply.head.status == 101;
    if (!request->has_response)
        return PROGRESS_MOVED;
    request->may_replay = false;
    request->client->replays = 0;
    /* What came with a head leaves with it, in one packet. */
    return queue_response(request) == PROGRESS_INVALID ? PROGRESS_INVALID : PROGRESS_MOVED;
}

static enum progress pass_response(struct request *request, struct error *error)
{
    if (request->has_response)
        return pass_body(request);
    return stream_flush(&request->client->stream) ? pass_response_head(request, error)
                                                  : PROGRESS_BLOCKED;
}

static enum request_result hang_up(struct request *request, const char *why)
{
    upstream_close(request->upstream, why);
    return REQUEST_LAST;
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
    bool is_silent = origin->received == request->reply.received_before;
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
    if (!request->has_response && !(request->reply.is_reused && is_silent))
        return end_with(REQUEST_FAILED, error, why);
    return origin->error || progress == PROGRESS_INVALID ? end_with(REQUEST_BROKEN, error, why)
                                                         : hang_up(request, why);
}

/* If the head has not left yet, the client can have a 502 in its place. */
static enum request_result end_on_fault(struct request *request, bool has_begun,
                                        struct error *error)
{
    AUTO_BUFFER struct buffer words = buffer_make(DENIAL_TEXT_MAX);
    const char *why = screen_fault(request->reply.screen);
    struct downstream *client = request->client;

    buffer_truncate(&client->stream.out, 0);
    request->has_response = has_begun;
    if (has_begun)
        enforcer_explain_failure(client->enforcer, &client->host, client->port, why, &words);
    return end_with(has_begun ? REQUEST_BROKEN : REQUEST_FAILED, error, why);
}

/* The response is through. */
static enum request_result finish(struct request *request, enum progress sending)
{
    /* A client that got no 100 may or may not send the body, and we could not tell which. */
    bool is_unclear =
        sending != PROGRESS_DONE && request->head.expects_continue && !request->reply.was_continued;

    if (request->reply.head.status == 101)
        return REQUEST_UPGRADED;
    if (!request->head.keeps_alive || !request->reply.head.keeps_alive || is_unclear ||
        request->upstream->stream->is_broken || request->upstream->stream->is_shut ||
        (!upstream_hides_h2(request->upstream) && !stream_is_quiet(request->upstream->stream)))
        return hang_up(request, NULL);
    if (sending != PROGRESS_DONE)
        return sending == PROGRESS_MOVED ? REQUEST_YIELD : REQUEST_WAIT;
    return REQUEST_NEXT;
}

enum request_result response_step(struct request *request, enum progress sending,
                                  struct error *error)
{
    enum progress receiving = PROGRESS_MOVED;

    for (int turn = 0; turn < STREAM_TURN && receiving == PROGRESS_MOVED; turn++) {
        bool has_begun = request->has_response;

        receiving = pass_response(request, error);
        if (request->reply.screen && screen_fault(request->reply.screen))
            return end_on_fault(request, has_begun, error);
    }
    if (request->client->stream.is_broken)
        return end_with(REQUEST_BROKEN, error, "the client left before the response ended");
    if (receiving == PROGRESS_WITHHELD)
        return REQUEST_FAILED;
    if (receiving == PROGRESS_RENEWED) {
        request->client->replays = REPLAYS_MAX; /* so this one is the last */
        return replay(request, NULL, error);
    }
    if (receiving == PROGRESS_CUT || receiving == PROGRESS_INVALID)
        return end_on_bad_response(request, receiving, error);
    if (receiving == PROGRESS_DONE)
        return finish(request, sending);
    return sending == PROGRESS_MOVED || receiving == PROGRESS_MOVED ? REQUEST_YIELD : REQUEST_WAIT;
}
