#include "proxy/auth/screen.h"

#define ZLIB_CONST
#include <zlib.h>

enum {
    EITHER_HEADER = 32, /* gzip's or zlib's */
    BLOCK_SIZE = 32 * 1024,
    HELD_MAX = 128 * 1024,
};

struct screen {
    z_stream zlib;
    struct redactor *redactor;
    struct buffer held;
    uint64_t inflated;
    size_t mark; /* this much of `held` inflates to nothing past `inflated_at_mark` */
    uint64_t inflated_at_mark;
    const char *fault;
};

struct screen *screen_new(struct redactor *redactor)
{
    AUTO_FREE struct screen *screen = calloc(1, sizeof(*screen));

    if (!screen || inflateInit2(&screen->zlib, MAX_WBITS + EITHER_HEADER) != Z_OK)
        return NULL;
    screen->redactor = redactor;
    screen->held = buffer_make(HELD_MAX);
    return STEAL(screen);
}

void screen_free(struct screen *screen)
{
    if (!screen)
        return;
    inflateEnd(&screen->zlib);
    buffer_free(&screen->held);
    free(screen);
}

static void search(struct screen *screen, enum redactor_hold hold)
{
    AUTO_BUFFER struct buffer dropped = buffer_make(INT32_MAX);

    if (redactor_release(screen->redactor, redactor_ready(screen->redactor, hold), &dropped))
        screen->fault = "its response has a secret's value, compressed, which cannot be masked";
    if (dropped.failed || screen->held.failed)
        screen->fault = "too much of its compressed response had to be held";
}

void screen_feed(struct screen *screen, struct cursor bytes)
{
    static uint8_t block[BLOCK_SIZE];
    z_stream *zlib = &screen->zlib;
    bool has_more = bytes.length > 0;

    buffer_append_cursor(&screen->held, bytes);
    zlib->next_in = bytes.data;
    zlib->avail_in = (uInt)bytes.length;
    while (has_more && !screen->fault) {
        int result;

        zlib->next_out = block;
        zlib->avail_out = sizeof(block);
        result = inflate(zlib, Z_SYNC_FLUSH);
        if (result == Z_STREAM_END) /* RFC 1952 §2.2: another member may follow */
            result = inflateReset(zlib);
        if (result != Z_OK && result != Z_BUF_ERROR)
            screen->fault = "its compressed response is malformed";
        has_more = zlib->avail_in > 0 || zlib->avail_out == 0;
        screen->inflated += sizeof(block) - zlib->avail_out;
        redactor_feed(screen->redactor, cursor_make(block, sizeof(block) - zlib->avail_out));
        search(screen, HOLD_WORD);
    }
}

size_t screen_ready(struct screen *screen, enum redactor_hold hold)
{
    size_t unsure;

    search(screen, hold);
    unsure = buffer_length(&screen->redactor->pending);
    if (screen->fault || screen->inflated - unsure < screen->inflated_at_mark)
        return 0;
    return unsure > 0 ? screen->mark : buffer_length(&screen->held);
}

void screen_release(struct screen *screen, size_t count, struct buffer *out)
{
    struct cursor held = buffer_view(&screen->held);

    buffer_append_cursor(out, cursor_take_up_to(&held, count));
    buffer_consume(&screen->held, count);
    if (count >= screen->mark) {
        screen->mark = held.length;
        screen->inflated_at_mark = screen->inflated;
    }
}

const char *screen_fault(const struct screen *screen)
{
    return screen->fault;
}
