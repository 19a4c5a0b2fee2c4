/* The response comes back as it is; we only follow it to its end. */
#include "proxy/response.h"

#include "proxy/h2/origin.h"
#include "proxy/request.h"

enum {
    REPLAYS_MAX = 3,
};

void response_expect(struct request *request, UNUSED struct http_rewrite *rewrite)
{
    request->may_replay =
        upstream_hides_h2(request->upstream) && request->client->replays < REPLAYS_MAX;
    request->reply.is_reused = request->upstream->stream->sent > 0;
    request->reply.received_before = request->upstream->stream->received;
}

void response_free(UNUSED struct response *response)
{
}

/* Queues what has come of the response's body, as it is. */
static enum progress queue_response(struct request *request)
{
    struct http_body *body = &request->reply.head.body;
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
    if (request->has_secret)
        append_without_cookies(&request->client->stream.out, head);
    else
        buffer_append_cursor(&request->client->stream.out, head);
    stream_consume(origin, head.length);
    request->reply.scanned = 0;
    request->reply.was_continued |= request->reply.head.status == 100;
    request->has_response = request->reply.head.status >= 200 || request->reply.head.status == 101;
    request->may_replay = false;
    request->client->replays = 0;
    /* What came with a head leaves with it, in one packet. */
    if (request->has_response && queue_response(request) == PROGRESS_INVALID)
        return PROGRESS_INVALID;
    return PROGRESS_MOVED;
}

static enum progress pass_body(struct request *request)
{
    struct stream *client = &request->client->stream, *origin = request->upstream->stream;
    enum progress progress;

    if (!stream_flush(client))
        return PROGRESS_BLOCKED;
    if (request->reply.head.body.state == BODY_DONE)
        return PROGRESS_DONE;
    if (!http_body_is_chunked(&request->reply.head.body))
        return progress_pass_directly(origin, client, request->pipes, &request->reply.head.body);
    progress = queue_response(request);
    return progress == PROGRESS_BLOCKED ? from_io(stream_fill(origin)) : progress;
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
