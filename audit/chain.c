#include "audit/chain.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"

struct chain chain_first(void)
{
    struct chain chain = {0};

    memset(chain.prev.text, '0', DIGEST_LENGTH);
    return chain;
}

void chain_advance(struct chain *chain, struct cursor line)
{
    chain->seq++;
    chain->prev = digest_bytes(line);
}

static bool read_at(int fd, void *bytes, size_t count, off_t offset)
{
    errno = EIO; /* for a file that shrank */
    return pread(fd, bytes, count, offset) == (ssize_t)count;
}

struct cursor chain_trim_nuls(struct cursor bytes)
{
    while (bytes.length > 0 && bytes.data[bytes.length - 1] == '\0')
        bytes.length--;
    return bytes;
}

/* Moves `*end` back past the NUL bytes before it. */
static bool skip_nuls(int fd, off_t *end)
{
    for (size_t text = 0; *end > 0 && text == 0;) {
        char block[16384];
        size_t count = (size_t)MIN(*end, (off_t)sizeof(block));

        if (!read_at(fd, block, count, *end - (off_t)count))
            return false;
        text = chain_trim_nuls(cursor_make(block, count)).length;
        *end -= (off_t)(count - text);
    }
    return true;
}

/* Reads from just after the last newline before `end`, up to `end`. */
static bool read_line_before(int fd, off_t end, struct buffer *line)
{
    off_t start = end;
    uint8_t *room;

    while (start > 0 && end - start <= AUDIT_RECORD_MAX) {
        char block[4096];
        off_t count = MIN(start, (off_t)sizeof(block));
        const char *newline;

        if (!read_at(fd, block, (size_t)count, start - count))
            return false;
        newline = memrchr(block, '\n', (size_t)count);
        start -= count - (newline ? newline + 1 - block : 0);
        if (newline)
            break;
    }
    errno = EFBIG;
    room = buffer_reserve(line, (size_t)(end - start));
    if (!room || !read_at(fd, room, (size_t)(end - start), start))
        return false;
    buffer_commit(line, (size_t)(end - start));
    return true;
}

static bool continue_after(struct cursor line, struct chain *chain, struct error *error)
{
    struct cursor rest = line;
    uint64_t version;

    if (!cursor_skip_prefix(&rest, "{\"v\":") ||
        !cursor_to_number(cursor_take_while(&rest, byte_is_digit), 10, UINT32_MAX, &version) ||
        !cursor_skip_prefix(&rest, ",\"seq\":") ||
        !cursor_to_number(cursor_take_while(&rest, byte_is_digit), 10, INT64_MAX, &chain->seq) ||
        !cursor_skip_suffix(&rest, "\"}"))
        return error_set(error, "its last line is not a record of fwctl's");
    if (version != AUDIT_VERSION)
        return error_set(error, "it is a version %" PRIu64 " log", version);
    chain_advance(chain, line);
    return true;
}

static bool begins_next_record(struct cursor fragment, const struct chain *chain)
{
    char start[64];
    int length =
        snprintf(start, sizeof(start), "{\"v\":%d,\"seq\":%" PRIu64 ",", AUDIT_VERSION, chain->seq);

    start[MIN(fragment.length, (size_t)length)] = '\0';
    return cursor_skip_prefix(&fragment, start);
}

/* Only a record's last member holds the hash of the line before it. */
static bool ends_next_record(struct cursor fragment, const struct chain *chain)
{
    return cursor_skip_suffix(&fragment, "\"}") &&
           cursor_skip_suffix(&fragment, chain->prev.text) &&
           cursor_skip_suffix(&fragment, ",\"prev\":\"");
}

bool chain_recover(int fd, struct chain *chain, struct error *error)
{
    AUTO_BUFFER struct buffer fragment = buffer_make(AUDIT_RECORD_MAX);
    AUTO_BUFFER struct buffer line = buffer_make(AUDIT_RECORD_MAX);
    struct stat status;
    off_t end, whole;

    if (fstat(fd, &status) < 0)
        return error_errno(error, "cannot read its last line");
    end = status.st_size;
    if (!skip_nuls(fd, &end) || !read_line_before(fd, end, &fragment))
        return error_errno(error, "cannot read its last line");
    whole = end - (off_t)buffer_length(&fragment);
    if (whole > 0 && !read_line_before(fd, whole - 1, &line))
        return error_errno(error, "cannot read its last line");
    if (whole > 0 && !continue_after(buffer_view(&line), chain, error))
        return false;
    if (whole == status.st_size)
        return true;
    if (!begins_next_record(buffer_view(&fragment), chain))
        return error_set(error, "its last line is not a record of fwctl's");
    if (ends_next_record(buffer_view(&fragment), chain) && pwrite(fd, "\n", 1, end) == 1) {
        chain_advance(chain, buffer_view(&fragment));
        whole = end + 1;
    }
    return ftruncate(fd, whole) == 0 || error_errno(error, "cannot remove a half-written record");
}
