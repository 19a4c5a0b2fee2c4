/*
 * The caller's input is often shared, as in `while read line; do fwctl exec ...; done <list`, so a
 * command that does not read it must not use it up. What was read ahead of a file is given back. Of
 * a pipe, the first page is only looked at, until the command has taken it.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/exec/streams.h"

enum {
    BLOCK_SIZE = 65536,
    TERMINAL_POLL_MS = 100,
};

/* False once the command has exited. */
static bool await(const struct relay *relay, int fd, short events, int timeout_ms)
{
    struct pollfd fds[] = {{.fd = fd, .events = events}, {.fd = relay->done}};

    return TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), timeout_ms)) >= 0 && !fds[1].revents;
}

static int count_unread(int fd)
{
    int count = 0;

    ioctl(fd, FIONREAD, &count);
    return count;
}

/* A pipe of one page has room only once it is empty. False if the command did not get that far. */
static bool offer_first_page(struct relay *relay, uint8_t *block)
{
    ssize_t offered;
    int unread;

    if (fcntl(relay->outer, F_GETPIPE_SZ) < 0 || fcntl(relay->inner, F_SETPIPE_SZ, 1) < 0)
        return true;
    if (!await(relay, relay->outer, POLLIN, -1))
        return false;
    offered = tee(relay->outer, relay->inner, PIPE_BUF, SPLICE_F_NONBLOCK);
    if (offered < 0 && errno == EPIPE)
        return false;
    if (offered > 0)
        await(relay, relay->inner, POLLOUT, -1);
    unread = count_unread(relay->inner);
    if (offered > unread && read(relay->outer, block, (size_t)(offered - unread)) < 0)
        return false;
    fcntl(relay->inner, F_SETPIPE_SZ, BLOCK_SIZE);
    return unread == 0;
}

/* Not while we are in the background, nor while a program such as a pager takes single keys. */
static bool has_lines_for_us(int terminal)
{
    pid_t foreground = tcgetpgrp(terminal);
    struct termios modes;

    return (foreground <= 0 || foreground == getpgrp()) &&
           (tcgetattr(terminal, &modes) < 0 || modes.c_lflag & ICANON);
}

/* Leaves in `bytes` what the command will not take. */
static bool write_in(const struct relay *relay, struct cursor *bytes)
{
    while (!cursor_at_end(bytes)) {
        ssize_t count = write(relay->inner, bytes->data, bytes->length);

        if (count >= 0)
            cursor_skip(bytes, (size_t)count);
        else if (errno != EAGAIN || !await(relay, relay->inner, POLLOUT, -1))
            return false;
    }
    return true;
}

/* Ctrl-D ends a line that has no newline, and after nothing it ends the input, for one read. */
static void copy_lines(const struct relay *relay, uint8_t *block)
{
    while (await(relay, relay->outer, POLLIN, -1)) {
        ssize_t count;

        if (!has_lines_for_us(relay->outer)) {
            await(relay, -1, 0, TERMINAL_POLL_MS);
            continue;
        }
        count = read(relay->outer, block, BLOCK_SIZE - 1);
        if (count < 0 && errno == EAGAIN)
            continue;
        count = MAX(count, 0);
        if (count == 0 || block[count - 1] != '\n')
            block[count++] = CEOF;
        if (!write_in(relay, &(struct cursor){block, (size_t)count}) || !isatty(relay->outer))
            return;
    }
}

static void copy_bytes(struct relay *relay, uint8_t *block)
{
    AUTO_CLOSE int gauge = -1;
    struct cursor left = {0};
    char path[32];

    while (await(relay, relay->outer, POLLIN, -1)) {
        ssize_t count = read(relay->outer, block, BLOCK_SIZE);

        if (count < 0 && errno == EAGAIN)
            continue;
        if (count < 0 && errno != EBADF) /* nohup leaves an input that is open only for writing */
            relay->error = errno;
        left = cursor_make(block, (size_t)MAX(count, 0));
        if (count <= 0 || !write_in(relay, &left))
            break;
    }
    if (lseek(relay->outer, 0, SEEK_CUR) <= 0)
        return;
    /* The command is to see the end of the pipe, and we what it has left there. */
    snprintf(path, sizeof(path), "/proc/self/fd/%d", relay->inner);
    gauge = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    fd_close(&relay->inner);
    await(relay, -1, 0, -1);
    lseek(relay->outer, -(off_t)left.length - count_unread(gauge), SEEK_CUR);
}

void *input_copy(void *context)
{
    struct relay *relay = context;
    uint8_t block[BLOCK_SIZE];

    if (isatty(relay->outer))
        copy_lines(relay, block);
    else if (offer_first_page(relay, block))
        copy_bytes(relay, block);
    fd_close(&relay->inner);
    return NULL;
}
