#include "proxy/auth/redactor.h"

enum {
    BUFFER_MAX = 1 << 20
};

/* RFC 9110 §11.2's token68. */
static bool is_token_byte(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || (byte && strchr("-._~+/=", byte));
}

void redactor_add(struct redactor *redactor, struct cursor value)
{
    struct cursor values = buffer_view(&redactor->values), known;

    if (value.length < REDACTOR_VALUE_MIN)
        return;
    while (cursor_take_until(&values, 0, &known))
        if (cursor_same(known, value))
            return;
    if (!redactor_is_active(redactor))
        redactor->values = redactor->pending = buffer_make(BUFFER_MAX);
    buffer_append_cursor(&redactor->values, value);
    buffer_append_u8(&redactor->values, 0);
    redactor->longest = MAX(redactor->longest, value.length);
    redactor->has_punctuation |= !cursor_all(value, is_token_byte);
}

void redactor_free(struct redactor *redactor)
{
    buffer_free(&redactor->values);
    buffer_free(&redactor->pending);
}

static bool is_word_byte(const struct redactor *redactor, uint8_t byte)
{
    return redactor->has_punctuation ? byte >= ' ' : is_token_byte(byte);
}

static bool begins_value(const struct redactor *redactor, struct cursor tail)
{
    struct cursor values = buffer_view(&redactor->values), value;

    while (cursor_take_until(&values, 0, &value))
        if (value.length > tail.length && cursor_same(cursor_take_up_to(&value, tail.length), tail))
            return true;
    return false;
}

size_t redactor_ready(const struct redactor *redactor, enum redactor_hold hold)
{
    struct cursor text = buffer_view(&redactor->pending), tail = text;
    size_t ready = text.length;

    while (hold != HOLD_NOTHING && ready > 0 && text.length - ready + 1 < redactor->longest &&
           is_word_byte(redactor, text.data[ready - 1]))
        ready--;
    cursor_skip(&tail, ready);
    while (hold == HOLD_PREFIX && !cursor_at_end(&tail) && !begins_value(redactor, tail))
        cursor_skip(&tail, 1);
    return text.length - tail.length;
}

/* Values may overlap, so they are sought in the text as it came, and masked in the copy. */
static bool mask_value(struct redactor *redactor, struct cursor value, uint8_t *copy, size_t count)
{
    struct cursor text = buffer_view(&redactor->pending);
    bool has_value = false;

    for (size_t at = 0; at < count; at++) {
        const uint8_t *found = memmem(text.data + at, text.length - at, value.data, value.length);

        at = found ? (size_t)(found - text.data) : count;
        if (at >= count)
            break;
        has_value = true;
        memset(copy + at, '*', MIN(value.length, count - at));
        redactor->covered = MAX(redactor->covered, at + value.length);
    }
    return has_value;
}

bool redactor_release(struct redactor *redactor, size_t count, struct buffer *out)
{
    struct cursor values = buffer_view(&redactor->values), value;
    struct cursor text = buffer_view(&redactor->pending);
    uint8_t *copy;
    bool has_value = false;

    out->failed |= redactor->values.failed || redactor->pending.failed;
    if (count == 0 || cursor_at_end(&text) || out->failed || !(copy = buffer_reserve(out, count)))
        return false;
    memcpy(copy, text.data, count);
    memset(copy, '*', MIN(redactor->covered, count));
    while (cursor_take_until(&values, 0, &value))
        has_value |= mask_value(redactor, value, copy, count);
    buffer_commit(out, count);
    buffer_consume(&redactor->pending, count);
    redactor->covered -= MIN(redactor->covered, count);
    if (buffer_length(&redactor->pending) == 0)
        buffer_free(&redactor->pending);
    return has_value;
}

void redactor_append(struct redactor *redactor, struct cursor text, struct buffer *out)
{
    if (!redactor_is_active(redactor)) {
        buffer_append_cursor(out, text);
        return;
    }
    redactor_feed(redactor, text);
    redactor_release(redactor, text.length, out);
}
