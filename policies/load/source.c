#include "policies/load/source.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>

#include "base/clock.h"
#include "base/fd.h"

enum {
    BYTE_ORDER_MARK = 0xfeff,
    HIGH_SURROGATE = 0xd800,
    LOW_SURROGATE = 0xdc00,
    SURROGATE_BITS = 0x3ff,
};

int source_open(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

/* It polls first, since a FIFO whose writer has yet to come would read as empty. */
bool source_read(int fd, unsigned patience, struct buffer *content)
{
    uint64_t deadline = clock_now() + patience;

    for (uint64_t now = clock_now(); now < deadline; now = clock_now()) {
        struct pollfd watched = {.fd = fd, .events = POLLIN};
        int ready = poll(&watched, 1, (int)(deadline - now));

        if (ready > 0 && fd_read_all(fd, content))
            return true;
        if (ready != 0 && errno != EAGAIN && errno != EINTR)
            return false;
    }
    errno = ETIMEDOUT;
    return false;
}

/* RFC 3629 §3. */
static void append_utf8(struct buffer *text, uint32_t character)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    unsigned more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);

    buffer_append_u8(text, leads[more] | character >> 6 * more);
    while (more-- > 0)
        buffer_append_u8(text, 0x80 | (character >> 6 * more & 0x3f));
}

static bool take_unit(struct cursor *bytes, bool little_endian, uint16_t *unit)
{
    if (!cursor_take_u16(bytes, unit))
        return false;
    if (little_endian)
        *unit = __builtin_bswap16(*unit);
    return true;
}

/* RFC 2781 §2.2. */
static bool decode_utf16(struct cursor bytes, bool little_endian, struct buffer *text)
{
    uint16_t unit, low;

    while (take_unit(&bytes, little_endian, &unit)) {
        uint32_t character = unit;

        if (unit == 0 || (unit & ~SURROGATE_BITS) == LOW_SURROGATE)
            return false;
        if ((unit & ~SURROGATE_BITS) == HIGH_SURROGATE) {
            if (!take_unit(&bytes, little_endian, &low) || (low & ~SURROGATE_BITS) != LOW_SURROGATE)
                return false;
            character = 0x10000 + ((unit & SURROGATE_BITS) << 10) + (low & SURROGATE_BITS);
        }
        append_utf8(text, character);
    }
    return cursor_at_end(&bytes);
}

static void append_lines(struct buffer *text, struct cursor lines)
{
    struct cursor line;

    while (cursor_skip_prefix(&lines, "\xef\xbb\xbf"))
        continue;
    while (cursor_take_until(&lines, '\r', &line)) {
        buffer_append_cursor(text, line);
        buffer_append_u8(text, '\n');
        cursor_skip_prefix(&lines, "\n");
    }
    buffer_append_cursor(text, lines);
}

/* With no mark, the first character is taken to be ASCII, as in YAML 1.2 §5.2. */
static bool starts_utf16(struct cursor bytes, bool little_endian)
{
    uint16_t unit;

    return take_unit(&bytes, little_endian, &unit) && (unit == BYTE_ORDER_MARK || unit < 0x80);
}

bool source_decode(struct cursor bytes, struct buffer *text, struct error *error)
{
    AUTO_BUFFER struct buffer converted = buffer_make(text->limit);
    bool little_endian = starts_utf16(bytes, true);
    bool valid = true;

    if (little_endian || starts_utf16(bytes, false)) {
        valid = decode_utf16(bytes, little_endian, &converted);
        bytes = buffer_view(&converted);
    }
    append_lines(text, bytes);
    if (converted.failed || text->failed)
        return error_no_memory(error);
    return valid || error_set(error, "this is neither UTF-8 nor UTF-16; save the file as UTF-8");
}

struct position source_position(struct cursor before)
{
    struct position position = {1, 1};
    uint8_t byte;

    while (cursor_take_u8(&before, &byte)) {
        if (byte == '\n')
            position = (struct position){position.line + 1, 1};
        else if ((byte & 0xc0) != 0x80)
            position.column++;
    }
    return position;
}
