#include "fwctl/vault/secure_buffer.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

bool secure_buffers_map(struct secure_buffer *buffers, size_t count, struct error *error)
{
    size_t size = count * SECURE_BUFFER_SIZE;
    uint8_t *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (bytes == MAP_FAILED)
        return error_no_memory(error);
    for (size_t i = 0; i < count; i++)
        buffers[i] = (struct secure_buffer){.bytes = bytes + i * SECURE_BUFFER_SIZE};
    return (madvise(bytes, size, MADV_DONTDUMP) == 0 &&
            secure_buffers_keep_on_fork(buffers, count, false)) ||
           error_errno(error, "cannot set memory aside for secrets");
}

void secure_buffers_unmap(struct secure_buffer *buffers, size_t count)
{
    if (buffers[0].bytes)
        munmap(buffers[0].bytes, count * SECURE_BUFFER_SIZE);
    memset(buffers, 0, count * sizeof(*buffers));
}

/* The lock keeps them out of swap where RLIMIT_MEMLOCK allows. No child inherits it. */
bool secure_buffers_keep_on_fork(struct secure_buffer *buffers, size_t count, bool inherits)
{
    if (!buffers[0].bytes)
        return true;
    mlock2(buffers[0].bytes, count * SECURE_BUFFER_SIZE, MLOCK_ONFAULT);
    return madvise(buffers[0].bytes, count * SECURE_BUFFER_SIZE,
                   inherits ? MADV_KEEPONFORK : MADV_WIPEONFORK) == 0;
}

/* A byte at a time: memcpy would leave the value in vector registers, which a child inherits. */
bool secure_buffer_append(struct secure_buffer *secure, struct cursor bytes)
{
    volatile uint8_t *room = secure->bytes;

    errno = EFBIG;
    if (bytes.length > SECURE_BUFFER_SIZE - secure->length)
        return false;
    for (size_t i = 0; i < bytes.length; i++)
        room[secure->length++] = bytes.data[i];
    return true;
}

void secure_buffer_format_head(struct buffer *head, enum key_kind kind, const char *name,
                               size_t length)
{
    buffer_append_u8(head, (uint8_t)kind);
    buffer_append_u16(head, (uint16_t)strlen(name));
    buffer_append_string(head, name);
    buffer_append_u32(head, (uint32_t)length);
}

static bool append_head(struct secure_buffer *secure, enum key_kind kind, const char *name,
                        size_t length)
{
    AUTO_BUFFER struct buffer head = buffer_make(UINT16_MAX);

    secure_buffer_format_head(&head, kind, name, length);
    errno = ENOMEM;
    return !head.failed && secure_buffer_append(secure, buffer_view(&head));
}

static bool cut_back(struct secure_buffer *secure, size_t length)
{
    explicit_bzero(secure->bytes + length, secure->length - length);
    secure->length = length;
    return false;
}

bool secure_buffer_add(struct secure_buffer *secure, enum key_kind kind, const char *name,
                       struct cursor value)
{
    size_t start = secure->length;

    return (append_head(secure, kind, name, value.length) && secure_buffer_append(secure, value)) ||
           cut_back(secure, start);
}

static bool append_file(struct secure_buffer *secure, int fd)
{
    while (secure->length < SECURE_BUFFER_SIZE) {
        ssize_t count = TEMP_FAILURE_RETRY(
            read(fd, secure->bytes + secure->length, SECURE_BUFFER_SIZE - secure->length));

        if (count <= 0)
            return count == 0;
        secure->length += (size_t)count;
    }
    errno = EFBIG;
    return false;
}

bool secure_buffer_read(struct secure_buffer *secure, enum key_kind kind, const char *name, int fd,
                        bool trims)
{
    struct secure_buffer before = *secure;
    size_t start = secure->length, value;

    if (!append_head(secure, kind, name, 0))
        return false;
    value = secure->length;
    if (!append_file(secure, fd))
        return cut_back(secure, start);
    while (trims && secure->length > value &&
           (secure->bytes[secure->length - 1] == '\n' || secure->bytes[secure->length - 1] == '\r'))
        secure->length--;
    return append_head(&before, kind, name, secure->length - value) || cut_back(secure, start);
}

void secure_buffer_clear(struct secure_buffer *secure)
{
    if (secure->bytes)
        cut_back(secure, 0);
}
