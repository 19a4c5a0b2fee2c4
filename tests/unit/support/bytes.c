#include "tests/unit/support/bytes.h"

static const uint8_t telling_bytes[] = {0,   1,   2,   '\t', '\n', '\r', ' ',  ',',  '.',
                                        '0', ':', ';', '?',  '@',  0x7f, 0x80, 0xc0, 0xff};

bool bytes_match(struct cursor actual, struct cursor expected)
{
    SCRATCH(report);

    if (actual.length == expected.length &&
        (actual.length == 0 || memcmp(actual.data, expected.data, actual.length) == 0))
        return true;
    buffer_append_string(&report, "got      ");
    buffer_append_printable(&report, actual);
    buffer_append_string(&report, "\nexpected ");
    buffer_append_printable(&report, expected);
    print_error("%s\n", buffer_string(&report));
    return false;
}

void *bytes_copy(struct cursor bytes)
{
    void *copy;

    if (bytes.length == 0)
        return NULL;
    copy = malloc(bytes.length);
    if (!copy)
        abort();
    return memcpy(copy, bytes.data, bytes.length);
}

void bytes_repeat(struct buffer *out, uint8_t byte, size_t count)
{
    while (count-- > 0)
        buffer_append_u8(out, byte);
}

void bytes_random(struct buffer *out, struct random *random, size_t count)
{
    while (count-- > 0)
        buffer_append_u8(out, (uint8_t)random_next(random));
}

void bytes_random_name(struct buffer *out, struct random *random)
{
    static const char alphabet[] = "abcxyzABCXYZ0189-_";

    for (size_t labels = random_below(random, 4); labels > 0; labels--) {
        size_t longest = random_below(random, 8) == 0 ? 63 : 8;

        for (size_t left = 1 + random_below(random, longest); left > 0; left--)
            buffer_append(out, &alphabet[random_below(random, strlen(alphabet))], 1);
        buffer_append_u8(out, '.');
    }
    buffer_append_string(out, "Example");
}

void bytes_damage(struct buffer *bytes, struct random *random)
{
    for (size_t left = 1 + random_below(random, 3); left > 0 && buffer_length(bytes) > 0; left--) {
        uint8_t *byte = &bytes->storage[bytes->start + random_below(random, buffer_length(bytes))];

        switch (random_below(random, 4)) {
        case 0:
            *byte ^= 1U << random_below(random, 8);
            break;
        case 1:
            *byte += random_below(random, 2) ? 1 : -1;
            break;
        case 2:
            *byte = RANDOM_ITEM(random, telling_bytes);
            break;
        default:
            *byte = (uint8_t)random_next(random);
        }
    }
}

void bytes_mutate(struct buffer *bytes, struct random *random)
{
    struct cursor rest = buffer_view(bytes), source = rest;
    struct buffer result = buffer_make(bytes->limit);

    buffer_append_cursor(&result, cursor_take_up_to(&rest, random_below(random, rest.length + 1)));
    switch (random_below(random, 4)) {
    case 0:
        cursor_take_up_to(&rest, 1 + random_below(random, 8));
        break;
    case 1:
        buffer_append_u8(&result, RANDOM_ITEM(random, telling_bytes));
        break;
    case 2:
        cursor_skip(&source, random_below(random, source.length + 1));
        buffer_append_cursor(&result, cursor_take_up_to(&source, random_below(random, 40)));
        break;
    default:
        buffer_free(&result);
        bytes_damage(bytes, random);
        return;
    }
    buffer_append_cursor(&result, rest);
    buffer_free(bytes);
    *bytes = result;
}
