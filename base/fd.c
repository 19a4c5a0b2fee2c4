#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/yield.h"

void fd_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(fd_steal(fd));
    errno = saved;
}

int fd_steal(int *fd)
{
    int stolen = *fd;

    *fd = -1;
    return stolen;
}

bool fd_write_all(int fd, struct cursor bytes)
{
    while (!cursor_at_end(&bytes)) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data, bytes.length));

        if (count < 0)
            return false;
        cursor_skip(&bytes, (size_t)count);
    }
    return true;
}

bool fd_read_all(int fd, struct buffer *content)
{
    uint8_t block[16384];

    for (;;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, block, sizeof(block)));

        if (count <= 0)
            return count == 0;
        buffer_append(content, block, (size_t)count);
        if (content->failed) {
            errno = (size_t)count > content->limit - buffer_length(content) ? EFBIG : ENOMEM;
            return false;
        }
        yield_step();
    }
}

bool fd_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);

    return flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0;
}

bool fd_close_others(const int *keep, size_t count)
{
    for (int first = STDERR_FILENO + 1;;) {
        int kept = INT_MAX;

        for (size_t i = 0; i < count; i++)
            if (keep[i] >= first)
                kept = MIN(kept, keep[i]);
        if (kept > first && syscall(SYS_close_range, first, kept - 1, 0) < 0)
            return false;
        if (kept == INT_MAX)
            return true;
        first = kept + 1;
    }
}

bool fd_drop_standard(void)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    return null >= 0 && dup2(null, STDIN_FILENO) >= 0 && dup2(null, STDOUT_FILENO) >= 0 &&
           dup2(null, STDERR_FILENO) >= 0;
}

int fd_from_bytes(const char *name, struct cursor bytes)
{
    AUTO_CLOSE int fd = memfd_create(name, MFD_CLOEXEC);

    if (fd < 0 || !fd_write_all(fd, bytes) || lseek(fd, 0, SEEK_SET) < 0)
        return -1;
    return fd_steal(&fd);
}

bool file_read(int directory, const char *path, struct buffer *content, struct error *error)
{
    AUTO_CLOSE int fd = openat(directory, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    return (fd >= 0 && fd_read_all(fd, content)) || error_errno(error, "cannot read %s", path);
}

bool file_write(int directory, const char *path, const char *text, struct error *error)
{
    AUTO_CLOSE int fd = openat(directory, path, O_WRONLY | O_CLOEXEC | O_NOCTTY);

    return (fd >= 0 && fd_write_all(fd, cursor_from_string(text))) ||
           error_errno(error, "cannot write %s", path);
}

bool file_replace(const char *path, struct cursor content, mode_t mode, struct error *error)
{
    AUTO_CLOSE int fd = -1;
    char draft[PATH_MAX];

    snprintf(draft, sizeof(draft), "%s.XXXXXX", path);
    fd = mkostemp(draft, O_CLOEXEC);
    if (fd >= 0 && fchmod(fd, mode) == 0 && fd_write_all(fd, content) && fsync(fd) == 0 &&
        rename(draft, path) == 0)
        return true;
    error_errno(error, "cannot write %s", path);
    if (fd >= 0)
        unlink(draft);
    return false;
}

bool file_make_folders(const char *path, mode_t mode, struct error *error)
{
    AUTO_FREE char *parent = NULL;
    const char *slash = strrchr(path, '/');

    if (mkdir(path, mode) == 0 || errno == EEXIST)
        return true;
    if (errno != ENOENT || !slash || slash == path)
        return error_errno(error, "cannot make the folder %s", path);
    parent = strndup(path, (size_t)(slash - path));
    if (!parent)
        return error_no_memory(error);
    return file_make_folders(parent, mode, error) &&
           (mkdir(path, mode) == 0 || errno == EEXIST ||
            error_errno(error, "cannot make the folder %s", path));
}
