/*
 * nghttp2's callbacks only fill a slot's buffer and have its owner woken later, so no slot is freed
 * while nghttp2 runs. A connection with several slots is always read, and each stream's window
 * holds the origin back, so a stalled stream holds up no other. A sole slot leaves that to TCP.
 */
#include "proxy/h2/origin.h"

#include <errno.h>
#include <sys/queue.h>

#include "proxy/h2/h2.h"

enum {
    BLOCK_SIZE = 64 * 1024,
    READS_A_TURN = 4,
    CONNECTION_WINDOW = 16 << 20,
    FIRST_WINDOW = 256 * 1024,
    LENT_MAX = 16 << 20,
    QUEUED_MAX = 2000, /* frames that wait for an origin which sends, and does not read */
    TEXT_A_BYTE = 8,   /* room for heads, and for one-byte frames that are each made into a chunk */
};

/* What is known of the response in hand. */
struct answer_state {
    bool is_to_head;
    bool may_have_trailers;
    bool has_head;
    bool is_chunked;
    bool is_complete;
    uint64_t status;
    bool has_length;
    uint64_t length;
};

struct h2_origin {
    struct stream *socket;
    nghttp2_session *h2;
    struct h2_sharing *sharing; /* or NULL */
    struct event nudge;
    LIST_HEAD(, h2_slot) slots;
    size_t slot_count, slots_max;
    size_t stream_count;
    bool has_ended;
    int error;
};

struct h2_slot {
    struct layer layer;
    struct h2_origin *origin;
    LIST_ENTRY(h2_slot) link;
    struct event wake; /* wakes its owner, later in this turn of the loop */
    int32_t id;        /* of the stream, or 0 between requests */
    struct h2_sender request;
    struct answer_state answer;
    struct buffer fields; /* of the block that is arriving */
    struct buffer response;
    size_t unacknowledged; /* of the stream's window */
    size_t taken;          /* by its owner, since the window last grew */
    size_t borrowed;       /* what the window has beyond FIRST_WINDOW */
    bool expects_trailers;
    bool owes_answer; /* it was sent a request, and has neither answered nor refused it */
    bool has_ended;
    int error;
};

static struct h2_slot *slot_of(const struct layer *layer)
{
    return CONTAINER_OF(layer, struct h2_slot, layer);
}

static void nudge(struct h2_origin *origin)
{
    if (!evtimer_pending(&origin->nudge, NULL))
        evtimer_add(&origin->nudge, &(struct timeval){0});
}

static void wake(struct h2_slot *slot)
{
    event_active(&slot->wake, 0, 0);
}

static void wake_all(struct h2_origin *origin)
{
    struct h2_slot *slot;

    LIST_FOREACH(slot, &origin->slots, link)
        wake(slot);
}

/* Nothing more is read or sent. `error` is 0 for a plain end. */
static void end_connection(struct h2_origin *origin, int error)
{
    origin->error = origin->error ?: error;
    origin->has_ended = true;
    wake_all(origin);
}

static bool takes_requests(const struct h2_origin *origin)
{
    return !origin->has_ended && !origin->socket->is_broken &&
           nghttp2_session_check_request_allowed(origin->h2);
}

/* From frames to text. */

/* nghttp2 has checked the bytes of each name and value, and that lengths agree with the data. */
static int on_field(nghttp2_session *h2, const nghttp2_frame *frame, const uint8_t *name_bytes,
                    size_t name_length, const uint8_t *value_bytes, size_t value_length,
                    UNUSED uint8_t flags, UNUSED void *context)
{
    struct h2_slot *slot = nghttp2_session_get_stream_user_data(h2, frame->hd.stream_id);
    struct cursor name = cursor_make(name_bytes, name_length);
    struct cursor value = cursor_make(value_bytes, value_length);

    if (!slot)
        return 0;
    slot->answer.may_have_trailers |= cursor_equals(name, "trailer");
    if (cursor_equals(name, ":status"))
        cursor_to_number(value, 10, 999, &slot->answer.status);
    else if (cursor_equals(name, "content-length"))
        slot->answer.has_length = cursor_to_number(value, 10, INT64_MAX, &slot->answer.length);
    else
        http_append_field(&slot->fields, name, value);
    if (!slot->fields.failed)
        return 0;
    slot->error = EPROTO;
    wake(slot);
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

/* Only chunks can be followed by trailers. */
static void append_framing(struct h2_slot *slot, bool ends_stream)
{
    struct answer_state *answer = &slot->answer;
    bool is_bodiless = answer->is_to_head || answer->status == 204 || answer->status == 304;

    answer->has_head = true;
    answer->is_chunked =
        !is_bodiless && (!answer->has_length || (answer->may_have_trailers && !ends_stream));
    if (answer->is_chunked)
        buffer_append_string(&slot->response, "transfer-encoding: chunked\r\n");
    else if (answer->has_length)
        buffer_printf(&slot->response, "content-length: %ju\r\n", (uintmax_t)answer->length);
    if (!nghttp2_session_check_request_allowed(slot->origin->h2))
        buffer_append_string(&slot->response, "connection: close\r\n");
}

static void append_head(struct h2_slot *slot, bool ends_stream)
{
    buffer_printf(&slot->response, "HTTP/1.1 %u %s\r\n", (unsigned)slot->answer.status,
                  slot->answer.status == 200 ? "OK" : "");
    buffer_append_cursor(&slot->response, buffer_view(&slot->fields));
    if (slot->answer.status >= 200)
        append_framing(slot, ends_stream);
    buffer_append_string(&slot->response, "\r\n");
    buffer_free(&slot->fields);
}

static int on_frame(nghttp2_session *h2, const nghttp2_frame *frame, void *context)
{
    struct h2_slot *slot = nghttp2_session_get_stream_user_data(h2, frame->hd.stream_id);
    struct h2_origin *origin = context;

    if (frame->hd.type == NGHTTP2_GOAWAY)
        wake_all(origin);
    if (frame->hd.type == NGHTTP2_SETTINGS && origin->sharing)
        origin->slots_max = origin->sharing->slots_max = MAX(
            nghttp2_session_get_remote_settings(h2, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS), 1U);
    if (!slot || slot->error)
        return 0;
    wake(slot);
    if (frame->hd.type == NGHTTP2_HEADERS && !slot->answer.has_head)
        append_head(slot, h2_ends_stream(frame));
    if (!h2_ends_stream(frame))
        return 0;
    if (slot->answer.is_chunked) {
        buffer_append_string(&slot->response, "0\r\n");
        buffer_append_cursor(&slot->response, buffer_view(&slot->fields));
        buffer_append_string(&slot->response, "\r\n");
    }
    buffer_free(&slot->fields);
    slot->answer.is_complete = true;
    slot->owes_answer = false;
    return 0;
}

static int on_data(nghttp2_session *h2, UNUSED uint8_t flags, int32_t id, const uint8_t *data,
                   size_t length, UNUSED void *context)
{
    struct h2_slot *slot = nghttp2_session_get_stream_user_data(h2, id);

    if (slot) {
        if (slot->answer.is_chunked)
            http_append_chunk(&slot->response, cursor_make(data, length));
        else
            buffer_append(&slot->response, data, length);
        slot->unacknowledged += length;
        wake(slot);
    }
    return nghttp2_session_consume_connection(h2, length) == 0 ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

/* nghttp2 gives REFUSED_STREAM also for a stream past the last one that a GOAWAY names. */
static int on_close(nghttp2_session *h2, int32_t id, uint32_t code, UNUSED void *context)
{
    struct h2_slot *slot = nghttp2_session_get_stream_user_data(h2, id);

    if (!slot)
        return 0;
    if (code == NGHTTP2_REFUSED_STREAM && !slot->answer.has_head) {
        slot->owes_answer = false;
        slot->has_ended = true;
    } else if (!slot->answer.is_complete) {
        slot->error = slot->error ?: ECONNRESET;
    }
    slot->has_ended |= slot->request.body.state != BODY_DONE;
    slot->request.has_head = false;
    slot->id = 0;
    slot->origin->stream_count--;
    wake(slot);
    return 0;
}

/* From text to frames. */

/* A GOAWAY, or a reset of a stream that has a slot, is nghttp2's answer to a malformed frame. */
static int on_sent(nghttp2_session *h2, const nghttp2_frame *frame, void *context)
{
    struct h2_slot *slot = nghttp2_session_get_stream_user_data(h2, frame->hd.stream_id);
    struct h2_origin *origin = context;

    if (frame->hd.type == NGHTTP2_GOAWAY)
        origin->error = EPROTO;
    if (slot && frame->hd.type == NGHTTP2_RST_STREAM)
        slot->error = EPROTO;
    if (slot && h2_sender_take_room(&slot->request))
        wake(slot);
    return 0;
}

/* The head is our own rebuilding, so it parses. */
static bool submit(struct h2_slot *slot, struct cursor head)
{
    nghttp2_data_provider provider = h2_sender_provider(&slot->request);
    struct http_request request;
    struct h2_fields fields;
    int32_t id;

    if (!http_parse_request(head, &request))
        return false;
    fields.count = 0;
    h2_add_field(&fields, ":method", request.method);
    h2_add_field(&fields, ":scheme", cursor_from_string("https"));
    h2_add_field(&fields, ":authority", request.host.text);
    h2_add_field(&fields, ":path", request.path);
    if (!h2_add_lines(&fields, request.fields, true))
        return false;
    if (slot->expects_trailers)
        http_body_expect_trailers(&request.body);
    id = nghttp2_submit_request(slot->origin->h2, NULL, fields.items, fields.count,
                                request.body.state == BODY_DONE ? NULL : &provider, slot);
    if (id < 0)
        return false;
    slot->id = id;
    slot->origin->stream_count++;
    slot->answer = (struct answer_state){.is_to_head = cursor_equals(request.method, "HEAD"),
                                         .may_have_trailers = request.takes_trailers};
    slot->unacknowledged = slot->taken = 0;
    slot->expects_trailers = false;
    slot->owes_answer = true;
    slot->request.body = request.body;
    slot->request.has_head = true;
    h2_sender_drop_head(&slot->request);
    return true;
}

/* Past the origin's limit a request is refused here, since in a queue it would wait on others. */
static void advance(struct h2_slot *slot)
{
    const struct h2_origin *origin = slot->origin;
    struct cursor head;
    enum parse found;

    if (slot->id || buffer_length(&slot->request.text) == 0 || slot->has_ended || slot->error ||
        (found = h2_sender_find_head(&slot->request, &head)) == PARSE_MORE)
        return;
    if (!takes_requests(origin) || origin->stream_count >= origin->slots_max)
        slot->has_ended = true;
    else if (found != PARSE_DONE || !submit(slot, head))
        slot->error = EPROTO;
    if (!slot->id)
        wake(slot);
}

/* While the socket is full, requests stay in their slots, and so nghttp2's queue is bounded. */
static void send_frames(struct h2_origin *origin)
{
    struct stream *socket = origin->socket;
    struct h2_slot *slot;

    while (!origin->has_ended && stream_flush(socket) && !socket->is_broken) {
        LIST_FOREACH(slot, &origin->slots, link)
            advance(slot);
        if (!h2_make_frames(origin->h2, &socket->out))
            end_connection(origin, EPROTO);
        if (buffer_length(&socket->out) == 0)
            break;
    }
}

/* The connection. */

/* False once there is nothing to read. */
static bool receive(struct h2_origin *origin)
{
    static uint8_t block[BLOCK_SIZE];
    ssize_t count = layer_read(origin->socket, origin->socket->layer, block, sizeof(block));

    if (count < 0 && errno == EAGAIN)
        return false;
    if (count <= 0)
        end_connection(origin, count < 0 ? errno : 0);
    else if (nghttp2_session_mem_recv(origin->h2, block, (size_t)count) < 0 ||
             nghttp2_session_get_outbound_queue_size(origin->h2) > QUEUED_MAX)
        end_connection(origin, EPROTO);
    return true;
}

/* An upload needs the origin's WINDOW_UPDATEs, even while nobody takes the response. */
static bool holds_reading_up(const struct h2_slot *sole)
{
    return buffer_length(&sole->response) > 0 &&
           (!sole->origin->sharing || sole->request.body.state == BODY_DONE);
}

static void run(void *context)
{
    struct h2_origin *origin = context;
    struct h2_slot *sole = origin->slot_count == 1 ? LIST_FIRST(&origin->slots) : NULL;
    bool may_read = !sole || !holds_reading_up(sole);

    for (int turn = 0; turn < READS_A_TURN && may_read && !origin->has_ended; turn++)
        may_read = receive(origin);
    send_frames(origin);
    if (origin->has_ended)
        return;
    if (!nghttp2_session_want_read(origin->h2))
        end_connection(origin, 0);
    else if (may_read)
        nudge(origin);
    if (sole && !origin->sharing)
        wake(sole); /* it may be waiting to shut */
}

static bool start(struct h2_origin *origin)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, origin->sharing ? FIRST_WINDOW : CONNECTION_WINDOW},
    };
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = h2_options_new();
    bool ok = options && nghttp2_session_callbacks_new(&callbacks) == 0;

    if (ok) {
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
        nghttp2_option_set_no_auto_window_update(options, 1);
        ok = nghttp2_session_client_new2(&origin->h2, callbacks, origin, options) == 0;
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    return ok && nghttp2_submit_settings(origin->h2, 0, settings, ARRAY_SIZE(settings)) == 0 &&
           nghttp2_session_set_local_window_size(origin->h2, 0, 0, CONNECTION_WINDOW) == 0;
}

struct h2_origin *h2_origin_new(struct stream *socket, struct h2_sharing *sharing)
{
    AUTO_FREE struct h2_origin *origin = malloc(sizeof(*origin));

    if (!origin)
        return NULL;
    *origin = (struct h2_origin){
        .socket = socket, .sharing = sharing, .slots_max = sharing ? sharing->slots_max : 1};
    if (!start(origin)) {
        nghttp2_session_del(origin->h2);
        return NULL;
    }
    socket->wake = run;
    socket->owner = origin;
    socket->meter = (struct meter){0};
    socket_keep_alive(socket->fd);
    evtimer_assign(&origin->nudge, socket->poller->base, stream_on_event, socket);
    nudge(origin);
    return STEAL(origin);
}

void h2_origin_free(struct h2_origin *origin, bool aborts)
{
    if (aborts)
        stream_abort(origin->socket);
    stream_close(origin->socket);
    free(origin->socket);
    nghttp2_session_del(origin->h2);
    event_del(&origin->nudge);
    free(origin);
}

bool h2_origin_has_slots(const struct h2_origin *origin)
{
    return origin->slot_count > 0;
}

bool h2_origin_has_room(const struct h2_origin *origin)
{
    return origin->slot_count < origin->slots_max && takes_requests(origin);
}

/* A slot, as a layer. */

static void set_borrowed(struct h2_slot *slot, size_t borrowed)
{
    if (borrowed != slot->borrowed)
        *slot->origin->sharing->lent += borrowed - slot->borrowed;
    slot->borrowed = borrowed;
    slot->response.limit = TEXT_A_BYTE * (FIRST_WINDOW + borrowed);
}

/*
 * An owner that has taken a whole window, and waits for more, may be held back by its size. It may
 * borrow three quarters of what the others have left, so that there is some for the next.
 */
static void grow_window(struct h2_slot *slot)
{
    struct h2_origin *origin = slot->origin;
    size_t window = FIRST_WINDOW + slot->borrowed, share, more;

    if (!origin->sharing || slot->taken < window)
        return;
    share = (LENT_MAX - *origin->sharing->lent + slot->borrowed) / 4 * 3;
    more = MIN(3 * window, share - MIN(share, slot->borrowed));
    slot->taken = 0;
    set_borrowed(slot, slot->borrowed + more);
    if (nghttp2_session_set_local_window_size(origin->h2, 0, slot->id, (int32_t)(window + more)))
        end_connection(origin, ENOMEM);
    nudge(origin);
}

/* The text that is left may all be content, so only what is beyond its length is surely taken. */
static void acknowledge(struct h2_slot *slot)
{
    struct h2_origin *origin = slot->origin;
    size_t left = buffer_length(&slot->response);
    size_t taken = slot->unacknowledged - MIN(slot->unacknowledged, left);

    slot->unacknowledged -= taken;
    slot->taken += taken;
    if (slot->id && nghttp2_session_consume_stream(origin->h2, slot->id, taken) != 0)
        end_connection(origin, ENOMEM);
    if (!slot->id && left == 0)
        set_borrowed(slot, 0);
    if ((origin->slot_count == 1 && left == 0) ||
        (origin->sharing && nghttp2_session_want_write(origin->h2)))
        nudge(origin);
}

static bool is_over(const struct h2_slot *slot)
{
    return slot->error || slot->has_ended ||
           (slot->id ? slot->origin->has_ended : !takes_requests(slot->origin));
}

static ssize_t slot_read(struct layer *layer, uint8_t *block, size_t size)
{
    struct h2_slot *slot = slot_of(layer);
    int error = slot->error ?: slot->has_ended ? 0 : slot->origin->error;
    ssize_t count;

    if (slot->response.failed)
        return layer_fail(slot->error = EPROTO);
    if (buffer_length(&slot->response) > 0) {
        count = layer_give(&slot->response, block, size);
        acknowledge(slot);
        return count;
    }
    if (is_over(slot))
        return error ? layer_fail(error) : 0;
    if (slot->id)
        grow_window(slot);
    else
        set_borrowed(slot, 0);
    return layer_fail(EAGAIN);
}

static ssize_t slot_write(struct layer *layer, struct cursor bytes)
{
    struct h2_slot *slot = slot_of(layer);
    struct h2_origin *origin = slot->origin;
    ssize_t count;

    if (is_over(slot) || origin->socket->is_broken)
        return layer_fail(EPIPE);
    count = h2_sender_write(&slot->request, bytes);
    if (count < 0)
        return count;
    if (slot->id)
        nghttp2_session_resume_data(origin->h2, slot->id);
    send_frames(origin);
    if (origin->socket->is_broken)
        nudge(origin);
    return count;
}

static int slot_flush(UNUSED struct layer *layer)
{
    return 0;
}

static size_t count_unsent(const struct h2_slot *slot)
{
    return is_over(slot) ? 0 : buffer_length(&slot->request.text);
}

static size_t slot_backlog(const struct layer *layer)
{
    return count_unsent(slot_of(layer)) + stream_backlog(slot_of(layer)->origin->socket);
}

/* HTTP/2 has no FIN for one stream, so only a connection that is not shared passes it on. */
static int slot_shut(struct layer *layer)
{
    struct h2_origin *origin = slot_of(layer)->origin;

    if (origin->sharing || origin->socket->is_broken)
        return EPIPE;
    return count_unsent(slot_of(layer)) == 0 && stream_shut(origin->socket) ? 0 : EAGAIN;
}

/* A reset goes ahead of any data, so nghttp2 will not ask the freed sender for more. */
static void slot_free(struct layer *layer)
{
    struct h2_slot *slot = slot_of(layer);
    struct h2_origin *origin = slot->origin;

    LIST_REMOVE(slot, link);
    origin->slot_count--;
    if (slot->id) {
        origin->stream_count--;
        if (nghttp2_session_set_stream_user_data(origin->h2, slot->id, NULL) != 0 ||
            nghttp2_submit_rst_stream(origin->h2, 0, slot->id, NGHTTP2_CANCEL) != 0)
            end_connection(origin, ENOMEM);
        nudge(origin);
    }
    set_borrowed(slot, 0);
    event_del(&slot->wake);
    h2_sender_free(&slot->request);
    buffer_free(&slot->fields);
    buffer_free(&slot->response);
    free(slot);
}

struct stream *h2_origin_add_slot(struct h2_origin *origin, void (*wake_owner)(void *), void *owner)
{
    static const struct layer_type type = {slot_read, slot_write,   slot_flush,
                                           slot_shut, slot_backlog, slot_free};
    AUTO_FREE struct stream *stream = malloc(sizeof(*stream));
    struct h2_slot *slot = stream ? calloc(1, sizeof(*slot)) : NULL;

    if (!slot)
        return NULL;
    stream_open(stream, origin->socket->poller, -1, wake_owner, owner);
    slot->origin = origin;
    slot->request = h2_sender_make();
    slot->fields = buffer_make(HTTP_HEAD_MAX);
    slot->response = buffer_make(TEXT_A_BYTE * (size_t)FIRST_WINDOW);
    event_assign(&slot->wake, stream->poller->base, -1, 0, stream_on_event, stream);
    layer_push(stream, &slot->layer, &type);
    LIST_INSERT_HEAD(&origin->slots, slot, link);
    if (++origin->slot_count == 2) /* the first may have held the reading up */
        nudge(origin);
    return STEAL(stream);
}

void h2_origin_expect_trailers(struct stream *stream)
{
    slot_of(stream->layer)->expects_trailers = true;
}

bool h2_origin_is_busy(const struct stream *stream)
{
    return slot_of(stream->layer)->id != 0;
}

/* After EPROTO, a response may have been lost here. */
bool h2_origin_has_refused(const struct stream *stream)
{
    const struct h2_slot *slot = slot_of(stream->layer);

    return !slot->owes_answer && slot->error != EPROTO;
}
