#include "tests/fuzz/support/fuzz.h"

#include <stdio.h>
#include <sys/random.h>
#include <time.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int frozen_clock(clockid_t clock, struct timespec *time) __asm__("__wrap_clock_gettime");

static uint32_t dice;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    dice = (uint32_t)size;
    fuzz(cursor_make(data, size));
    return 0;
}

/* Hash tables are keyed from this, and a finding must come back when its input is run again. */
ssize_t getrandom(void *buffer, size_t length, UNUSED unsigned flags)
{
    memset(buffer, 0x5a, length);
    return (ssize_t)length;
}

/* For the same reason, time stands still for fwctl and libevent, though not for libFuzzer. */
int frozen_clock(UNUSED clockid_t clock, struct timespec *time)
{
    *time = (struct timespec){.tv_sec = 1000000};
    return 0;
}

bool same(struct cursor a, struct cursor b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

bool holds(struct cursor bytes, const char *text)
{
    return bytes.length > 0 && memmem(bytes.data, bytes.length, text, strlen(text));
}

bool is_utf8(struct cursor text)
{
    uint32_t character;

    while (cursor_take_utf8(&text, &character))
        continue;
    return cursor_at_end(&text);
}

size_t piece_size(void)
{
    static const size_t sizes[] = {1, 1, 2, 3, 7, 19, 64, 1000};

    dice = dice * 1664525 + 1013904223;
    return sizes[(dice >> 24) % ARRAY_SIZE(sizes)];
}

struct cursor take_part(struct cursor *input)
{
    static const char mark[] = "\n====\n";
    const uint8_t *found =
        input->length ? memmem(input->data, input->length, mark, strlen(mark)) : NULL;
    struct cursor part = cursor_take_up_to(input, found ? (size_t)(found - input->data) : SIZE_MAX);

    cursor_skip_prefix(input, mark);
    return part;
}

enum parse take_body(struct http_body *body, struct cursor *input, struct buffer *content)
{
    while (body->state != BODY_DONE) {
        size_t before = input->length;
        struct cursor data;
        enum parse result = http_body_take(body, input, &data);

        assert((result == PARSE_DONE) == (input->length < before));
        if (result != PARSE_DONE)
            return result;
        buffer_append_cursor(content, data);
    }
    return PARSE_DONE;
}

struct policy *must_parse_policy(const char *text)
{
    struct error error;
    struct policy *policy = policy_parse(cursor_from_string(text), &error);

    if (!policy)
        fprintf(stderr, "%s\nin:\n%s\n", error.message, text);
    assert(policy);
    return policy;
}

void add_key(struct buffer *keyring, enum key_kind kind, const char *name, struct cursor value)
{
    buffer_append_u8(keyring, kind);
    buffer_append_u16(keyring, (uint16_t)strlen(name));
    buffer_append_string(keyring, name);
    buffer_append_u32(keyring, (uint32_t)value.length);
    buffer_append_cursor(keyring, value);
}
