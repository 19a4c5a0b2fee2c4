#include "fwctl/vault/secure_buffer.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

bool shelves_map(struct shelf *shelves, size_t count, struct error *error)
{
    size_t size = count * SHELF_SIZE;
    uint8_t *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (bytes == MAP_FAILED)
        return error_no_memory(error);
    for (size_t i = 0; i < count; i++)
        shelves[i] = (struct shelf){.bytes = bytes + i * SHELF_SIZE};
    return (madvise(bytes, size, MADV_DONTDUMP) == 0 && shelves_bequeath(shelves, count, false)) ||
           error_errno(error, "cannot set memory aside for secrets");
}

void shelves_unmap(struct shelf *shelves, size_t count)
{
    if (shelves[0].bytes)
        munmap(shelves[0].bytes, count * SHELF_SIZE);
    memset(shelves, 0, count * sizeof(*shelves));
}

/* The lock keeps them out of swap where RLIMIT_MEMLOCK allows. No child inherits it. */
bool shelves_bequeath(struct shelf *shelves, size_t count, bool inherits)
{
    if (!shelves[0].bytes)
        return true;
    mlock2(shelves[0].bytes, count * SHELF_SIZE, MLOCK_ONFAULT);
    return madvise(shelves[0].bytes, count * SHELF_SIZE,
                   inherits ? MADV_KEEPONFORK : MADV_WIPEONFORK) == 0;
}

/* A byte at a time: memcpy would leave the value in vector registers, which a child inherits. */
static bool append(struct shelf *shelf, struct cursor bytes)
{
    volatile uint8_t *room = shelf->bytes;

    errno = EFBIG;
    if (bytes.length > SHELF_SIZE - shelf->length)
        return false;
    for (size_t i = 0; i < bytes.length; i++)
        room[shelf->length++] = bytes.data[i];
    return true;
}

void shelf_format_head(struct buffer *head, enum key_kind kind, const char *name, size_t length)
{
    buffer_append_u8(head, (uint8_t)kind);
    buffer_append_u16(head, (uint16_t)strlen(name));
    buffer_append_string(head, name);
    buffer_append_u32(head, (uint32_t)length);
}

static bool append_head(struct shelf *shelf, enum key_kind kind, const char *name, size_t length)
{
    AUTO_BUFFER struct buffer head = buffer_make(UINT16_MAX);

    shelf_format_head(&head, kind, name, length);
    errno = ENOMEM;
    return !head.failed && append(shelf, buffer_view(&head));
}

static bool cut_back(struct shelf *shelf, size_t length)
{
    explicit_bzero(shelf->bytes + length, shelf->length - length);
    shelf->length = length;
    return false;
}

bool shelf_add(struct shelf *shelf, enum key_kind kind, const char *name, struct cursor value)
{
    size_t start = shelf->length;

    return (append_head(shelf, kind, name, value.length) && append(shelf, value)) ||
           cut_back(shelf, start);
}

static bool append_file(struct shelf *shelf, int fd)
{
    while (shelf->length < SHELF_SIZE) {
        ssize_t count =
            TEMP_FAILURE_RETRY(read(fd, shelf->bytes + shelf->length, SHELF_SIZE - shelf->length));

        if (count <= 0)
            return count == 0;
        shelf->length += (size_t)count;
    }
    errno = EFBIG;
    return false;
}

bool shelf_read(struct shelf *shelf, enum key_kind kind, const char *name, int fd, bool trims)
{
    struct shelf before = *shelf;
    size_t start = shelf->length, value;

    if (!append_head(shelf, kind, name, 0))
        return false;
    value = shelf->length;
    if (!append_file(shelf, fd))
        return cut_back(shelf, start);
    while (trims && shelf->length > value &&
           (shelf->bytes[shelf->length - 1] == '\n' || shelf->bytes[shelf->length - 1] == '\r'))
        shelf->length--;
    return append_head(&before, kind, name, shelf->length - value) || cut_back(shelf, start);
}

void shelf_clear(struct shelf *shelf)
{
    if (shelf->bytes)
        cut_back(shelf, 0);
}
