/* Two values and a text, which is masked in pieces, and screened as a stored block of zlib. */
#define ZLIB_CONST
#include <zlib.h>

#include "proxy/auth/screen.h"
#include "tests/fuzz/support/fuzz.h"

enum {
    TEXT_MAX = 4096
};

static bool is_printable(uint8_t byte)
{
    return byte >= ' ' && byte <= '~';
}

static enum redactor_hold next_hold(const struct cursor *rest)
{
    if (cursor_at_end(rest))
        return HOLD_NOTHING;
    return piece_size() % 2 ? HOLD_WORD : HOLD_PREFIX;
}

static void check_masked(struct redactor *redactor, struct cursor text, struct cursor wanted)
{
    SCRATCH(out);

    while (!cursor_at_end(&text)) {
        redactor_feed(redactor, cursor_take_up_to(&text, piece_size()));
        redactor_release(redactor, redactor_ready(redactor, next_hold(&text)), &out);
        assert(buffer_length(&redactor->pending) < redactor->longest);
    }
    assert(same(buffer_view(&out), wanted));
}

/* `clean` is how much of the text comes before the first value. */
static void check_screened(struct redactor *redactor, struct cursor text, size_t clean)
{
    static uint8_t packed[2 * TEXT_MAX];
    struct screen *screen = screen_new(redactor);
    uLongf length = sizeof(packed);
    struct cursor rest;
    SCRATCH(out);

    assert(screen && compress2(packed, &length, text.data, text.length, 0) == Z_OK);
    for (rest = cursor_make(packed, length); !cursor_at_end(&rest);) {
        screen_feed(screen, cursor_take_up_to(&rest, piece_size()));
        screen_release(screen, screen_ready(screen, next_hold(&rest)), &out);
    }
    if (clean == text.length)
        assert(!screen_fault(screen) && same(buffer_view(&out), cursor_make(packed, length)));
    else /* after a header of 2 bytes, and a block's of 5 */
        assert(screen_fault(screen) && buffer_length(&out) <= 7 + clean);
    screen_free(screen);
}

void fuzz(struct cursor input)
{
    CLEANUP(redactor_free) struct redactor redactor = {0};
    struct cursor values[2], text;
    uint8_t wanted[TEXT_MAX];
    size_t clean;

    values[0] = take_part(&input);
    values[1] = take_part(&input);
    text = cursor_take_up_to(&input, TEXT_MAX);
    clean = text.length;
    for (size_t i = 0; i < text.length; i++)
        wanted[i] = text.data[i];
    for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
        struct cursor value = cursor_take_while(&values[i], is_printable);

        redactor_add(&redactor, value);
        for (size_t at = 0; value.length >= REDACTOR_VALUE_MIN && at + value.length <= text.length;
             at++) {
            if (memcmp(text.data + at, value.data, value.length) == 0) {
                memset(wanted + at, '*', value.length);
                clean = MIN(clean, at);
            }
        }
    }
    if (!redactor_is_active(&redactor))
        return;
    check_masked(&redactor, text, cursor_make(wanted, text.length));
    check_screened(&redactor, text, clean);
}
