/*
 * A strand's session only ever submits frames, and the parent sends them. So nghttp2 calls back
 * only while the parent runs, and is then free to end a strand's session on the spot.
 */
#include "proxy/h2/stream.h"

#include <errno.h>
#include <stdio.h>

#include "proxy/admission.h"
#include "proxy/exchange.h"

enum {
    /* A window's worth of one-byte frames, each made into a chunk, between head and trailers. */
    REQUEST_MAX = 2 * HTTP_HEAD_MAX + 8 * H2_STREAM_WINDOW,
    SPARE_MS = 2000,
};

struct strand {
    struct layer layer;
    struct strands *strands;
    LIST_ENTRY(strand) link;
    struct event wake; /* runs its session, later in this turn of the loop */
    int32_t id;        /* 0 while it is idle */
    struct buffer request;
    size_t unacknowledged; /* of the stream's window */
    struct h2_sender response;
    enum strand_body body;
    bool is_head;
    bool is_repeatable;
    bool has_whole_request;
    bool has_answered;
};

static struct strand *strand_of(const struct layer *layer)
{
    return CONTAINER_OF(layer, struct strand, layer);
}

static struct session *session_of(const struct strand *strand)
{
    return strand->layer.stream->owner;
}

static void wake_parent(const struct strand *strand)
{
    if (!evtimer_pending(strand->strands->has_frames, NULL))
        evtimer_add(strand->strands->has_frames, &(struct timeval){0});
}

static void reset(const struct strand *strand, uint32_t code)
{
    if (nghttp2_submit_rst_stream(strand->strands->h2, 0, strand->id, code) != 0)
        strand->strands->has_failed = true;
    wake_parent(strand);
}

static ssize_t strand_read(struct layer *layer, uint8_t *block, size_t size)
{
    struct strand *strand = strand_of(layer);

    if (strand->request.failed)
        return layer_fail(ENOMEM);
    if (buffer_length(&strand->request) <= size && strand->unacknowledged > 0 && strand->id) {
        nghttp2_session_consume_stream(strand->strands->h2, strand->id, strand->unacknowledged);
        strand->unacknowledged = 0;
        wake_parent(strand);
    }
    return layer_give(&strand->request, block, size);
}

/* The head's framing fields are dropped, so what they leave unclear the client could not judge. */
static bool submit_head(struct strand *strand, struct cursor head)
{
    nghttp2_data_provider provider = h2_sender_provider(&strand->response);
    nghttp2_session *h2 = strand->strands->h2;
    struct http_response response;
    struct h2_fields fields;
    char status[8];

    if (!http_parse_response(head, strand->is_head, &response) || response.is_unclear)
        return false;
    snprintf(status, sizeof(status), "%u", response.status);
    fields.count = 0;
    h2_add_field(&fields, ":status", cursor_from_string(status));
    if (!h2_add_lines(
            &fields, response.fields,
            response.status >= 200 && response.status != 204 &&
                (response.body.state == BODY_COUNTED || response.body.state == BODY_DONE)))
        return false;
    if (response.status < 200)
        return nghttp2_submit_headers(h2, 0, strand->id, NULL, fields.items, fields.count, NULL) ==
               0;
    /* gRPC takes a status from the head only if that ends the stream. */
    if (http_body_is_chunked(&response.body) && h2_sender_skip_no_chunks(&strand->response))
        response.body = http_body_counted(0);
    strand->response.has_head = true;
    strand->response.body = response.body;
    return nghttp2_submit_response(h2, strand->id, fields.items, fields.count,
                                   response.body.state == BODY_DONE ? NULL : &provider) == 0;
}

static ssize_t strand_write(struct layer *layer, struct cursor bytes)
{
    struct strand *strand = strand_of(layer);
    ssize_t count = strand->id ? h2_sender_write(&strand->response, bytes) : layer_fail(EPIPE);
    enum parse found;
    struct cursor head;

    if (count < 0)
        return count;
    if (strand->response.has_head)
        nghttp2_session_resume_data(strand->strands->h2, strand->id);
    while (!strand->response.has_head &&
           (found = h2_sender_find_head(&strand->response, &head)) != PARSE_MORE) {
        if (found == PARSE_INVALID || !submit_head(strand, head))
            return layer_fail(EPROTO);
        h2_sender_drop_head(&strand->response);
    }
    wake_parent(strand);
    return count;
}

static int strand_flush(UNUSED struct layer *layer)
{
    return 0;
}

/*
 * With no response at all, the origin has refused the request, or a kept-alive one has hung up and
 * may have acted on it. Then only a GET or HEAD is safe for the client to send again.
 */
static int strand_shut(struct layer *layer)
{
    struct strand *strand = strand_of(layer);
    const struct exchange *exchange = session_of(strand)->exchange;
    bool may_retry = strand->is_repeatable || (exchange && exchange->was_refused);

    strand->response.has_ended = true;
    if (!strand->id)
        return EPIPE;
    if (!strand->response.has_head)
        reset(strand, may_retry ? NGHTTP2_REFUSED_STREAM : NGHTTP2_INTERNAL_ERROR);
    nghttp2_session_resume_data(strand->strands->h2, strand->id);

    wake_parent(strand);
    return 0;
}

static size_t strand_backlog(const struct layer *layer)
{
    const struct strand *strand = strand_of(layer);

    return buffer_length(&strand->response.text) + (strand->id && !strand->has_answered);
}

/*
 * A reset goes ahead of any data, so nghttp2 will not ask the freed sender for more. After a whole
 * response it says "stop sending" (RFC 9113 §8.1), and comes only once the session has lingered:
 * sooner, curl would report it in place of the response.
 */
static void strand_free(struct layer *layer)
{
    struct strand *strand = strand_of(layer);

    if (strand->id) {
        nghttp2_session_set_stream_user_data(strand->strands->h2, strand->id, NULL);
        nghttp2_session_consume_stream(strand->strands->h2, strand->id, strand->unacknowledged);
        reset(strand, strand->has_answered ? NGHTTP2_NO_ERROR : NGHTTP2_INTERNAL_ERROR);
    }
    LIST_REMOVE(strand, link);
    strand->strands->count--;
    event_del(&strand->wake);
    buffer_free(&strand->request);
    h2_sender_free(&strand->response);
    free(strand);
}

static struct strand *strand_new(struct strands *strands)
{
    static const struct layer_type type = {strand_read, strand_write,   strand_flush,
                                           strand_shut, strand_backlog, strand_free};
    AUTO_FREE struct strand *strand = calloc(1, sizeof(*strand));
    struct session *session = strand && strands->count < 2 * (size_t)H2_STREAMS_MAX
                                  ? session_spawn(strands->parent)
                                  : NULL;

    if (!session)
        return NULL;
    strand->strands = strands;
    event_assign(&strand->wake, session->proxy->base, -1, 0, session_on_event, session);
    strand->request = buffer_make(REQUEST_MAX);
    strand->response = h2_sender_make();
    layer_push(&session->client, &strand->layer, &type);
    LIST_INSERT_HEAD(&strands->idle, strand, link);
    strands->count++;
    return STEAL(strand);
}

/* Nothing of an earlier request may be left for the next to be read as part of. */
static bool is_ready(const struct strand *strand)
{
    return session_of(strand)->state == SESSION_REQUEST && buffer_length(&strand->request) == 0 &&
           buffer_length(&strand->layer.stream->in) == 0;
}

struct strand *strand_begin(struct strands *strands, int32_t id, struct cursor head,
                            enum strand_body body)
{
    struct strand *strand = LIST_FIRST(&strands->idle);

    while (strand && !is_ready(strand))
        strand = LIST_NEXT(strand, link);
    strand = strand ?: strand_new(strands);
    if (!strand)
        return NULL;
    LIST_REMOVE(strand, link);
    LIST_INSERT_HEAD(&strands->busy, strand, link);
    session_clear_timer(session_of(strand));
    buffer_append_cursor(&strand->request, head);
    strand->id = id;
    strand->unacknowledged = 0;
    strand->body = body;
    session_of(strand)->expects_trailers = body == STRAND_COUNTED;
    strand->is_head = cursor_skip_prefix_caseless(&head, "HEAD ");
    strand->is_repeatable = strand->is_head || cursor_skip_prefix(&head, "GET ");
    strand->has_whole_request = strand->has_answered = strand->response.has_head = false;
    nghttp2_session_set_stream_user_data(strands->h2, id, strand);
    event_active(&strand->wake, 0, 0);
    return strand;
}

void strand_add_data(struct strand *strand, struct cursor data)
{
    if (strand->body == STRAND_CHUNKED)
        http_append_chunk(&strand->request, data);
    else
        buffer_append_cursor(&strand->request, data);
    strand->unacknowledged += data.length;
    event_active(&strand->wake, 0, 0);
}

void strand_end_request(struct strand *strand, struct cursor trailers)
{
    if (strand->body == STRAND_CHUNKED)
        buffer_append_string(&strand->request, "0\r\n");
    if (strand->body != STRAND_NO_BODY) {
        buffer_append_cursor(&strand->request, trailers);
        buffer_append_string(&strand->request, "\r\n");
    }
    strand->has_whole_request = true;
    event_active(&strand->wake, 0, 0);
}

void strand_note_sent(struct strand *strand, const nghttp2_frame *frame)
{
    if (h2_sender_take_room(&strand->response))
        event_active(&strand->wake, 0, 0);
    strand->has_answered |= h2_ends_stream(frame);
}

bool strand_has_response(const struct strand *strand)
{
    return strand->response.has_head;
}

static void end_session(struct strand *strand, const char *error)
{
    struct session *session = session_of(strand);

    if (error)
        session_abort(session, error);
    else
        passage_close(session, NULL);
    session_free(session);
}

void strand_finish(struct strand *strand)
{
    struct strand *spare = LIST_FIRST(&strand->strands->idle);

    /* One origin is kept for as long as it stays. The rest of a burst's would only use up the
     * limit. */
    if (spare && is_ready(spare))
        session_set_timer(session_of(spare), SPARE_MS);
    strand->id = 0;
    LIST_REMOVE(strand, link);
    LIST_INSERT_HEAD(&strand->strands->idle, strand, link);
    if (!strand->has_answered)
        end_session(strand, "its HTTP/2 stream was reset");
    else if (!strand->has_whole_request || strand->response.has_ended)
        end_session(strand, NULL);
}

void strands_free(struct strands *strands)
{
    struct strand *strand, *next;

    for (strand = LIST_FIRST(&strands->busy); strand; strand = next) {
        next = LIST_NEXT(strand, link);
        end_session(strand, "the client left before the response ended");
    }
    for (strand = LIST_FIRST(&strands->idle); strand; strand = next) {
        next = LIST_NEXT(strand, link);
        end_session(strand, NULL);
    }
}
