#include "proxy/h2/history.h"

#include "base/macros.h"

enum {
    STREAM_SKIPPED,
    STREAM_OPEN,
    STREAM_ENDED, /* or reset */
};

bool h2_take_frame_header(struct cursor *input, nghttp2_frame_hd *header)
{
    struct cursor rest = *input;
    uint32_t length, id;

    if (!cursor_take_u24(&rest, &length) || !cursor_take_u8(&rest, &header->type) ||
        !cursor_take_u8(&rest, &header->flags) || !cursor_take_u32(&rest, &id))
        return false;
    header->length = length;
    header->stream_id = (int32_t)(id & INT32_MAX);
    *input = rest;
    return true;
}

static void open_stream(struct h2_history *history, uint32_t place)
{
    for (uint32_t i = 0; i < MIN(place - history->count, H2_HISTORY_MAX); i++)
        history->states[(history->count + i) % H2_HISTORY_MAX] = STREAM_SKIPPED;
    history->states[place % H2_HISTORY_MAX] = STREAM_OPEN;
    history->count = place + 1;
}

uint32_t h2_history_add(struct h2_history *history, const nghttp2_frame_hd *header)
{
    uint32_t place = (uint32_t)header->stream_id / 2;
    uint8_t *state = &history->states[place % H2_HISTORY_MAX];
    bool is_headers = header->type == NGHTTP2_HEADERS;

    if (header->stream_id % 2 == 0)
        return NGHTTP2_NO_ERROR;
    if (is_headers && place >= history->count)
        open_stream(history, place);
    if (place >= history->count || history->count - place > H2_HISTORY_MAX)
        return NGHTTP2_NO_ERROR;
    if (header->type == NGHTTP2_RST_STREAM)
        *state = STREAM_ENDED;
    if (!is_headers && header->type != NGHTTP2_DATA)
        return NGHTTP2_NO_ERROR;
    if (*state != STREAM_OPEN)
        return is_headers && *state == STREAM_SKIPPED ? NGHTTP2_PROTOCOL_ERROR
                                                      : NGHTTP2_STREAM_CLOSED;
    if (header->flags & NGHTTP2_FLAG_END_STREAM)
        *state = STREAM_ENDED;
    return NGHTTP2_NO_ERROR;
}
