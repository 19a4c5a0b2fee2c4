#include "fwctl/supervisor/status_fd.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "fwctl/backlog.h"
#include "fwctl/say.h"
#include "launcher/init.h"

enum {
    LINE_MAX_BYTES = 64 << 10,
    BACKLOG_MAX = 1 << 20,
    PATIENCE_MS = 5000,
};

static struct backlog backlog = {.fd = -1};
static bool has_exited;

bool status_fd_open(int fd, struct error *error)
{
    int flags = fcntl(fd, F_GETFL);

    if (fd == 0)
        return true;
    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
        return error_set(error, "--status-fd %d: that descriptor is not open for writing", fd);
    backlog.lines = buffer_make(BACKLOG_MAX);
    backlog.fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (fd > STDERR_FILENO)
        close(fd);
    return backlog.fd >= 0 || error_errno(error, "cannot take --status-fd %d", fd);
}

bool status_fd_is_open(void)
{
    return backlog.fd >= 0;
}

static void write_line(const char *event, struct cursor members)
{
    AUTO_BUFFER struct buffer line = buffer_make(LINE_MAX_BYTES);

    if (backlog.fd < 0)
        return;
    json_open_object(&line, NULL);
    json_add_string(&line, "event", event);
    json_add_members(&line, members);
    json_close_object(&line);
    buffer_append_u8(&line, '\n');
    if (!line.failed)
        backlog_add(&backlog, buffer_view(&line));
}

bool status_fd_ready(struct cursor members)
{
    write_line("ready", members);
    return !backlog.error;
}

void status_fd_denial(const struct denial_event *event)
{
    AUTO_BUFFER struct buffer members = buffer_make(LINE_MAX_BYTES);

    if (buffer_length(&backlog.lines) > BACKLOG_MAX - 2 * LINE_MAX_BYTES)
        return;
    if (event->host[0])
        json_add_string(&members, "host", event->host);
    if (event->port)
        json_add_number(&members, "port", event->port);
    json_add_string(&members, "reason", event->reason);
    json_add_string(&members, "message", event->line);
    if (event->pid) {
        json_add_string(&members, "program", event->program);
        json_add_number(&members, "pid", event->pid);
    }
    if (event->exec)
        json_add_number(&members, "exec", event->exec);
    write_line("denial", buffer_view(&members));
}

void status_fd_retry(void)
{
    backlog_write(&backlog, 0);
}

void status_fd_exit(int exit_code, bool timed_out, uint64_t denials)
{
    AUTO_BUFFER struct buffer members = buffer_make(LINE_MAX_BYTES);

    json_add_number(&members, "exit_code", (uint64_t)exit_code);
    json_add_bool(&members, "timed_out", timed_out);
    json_add_number(&members, "denials", denials);
    write_line("exit", buffer_view(&members));
    has_exited = true;
}

int status_fd_close(int exit_code)
{
    AUTO_BUFFER struct buffer members = buffer_make(LINE_MAX_BYTES);

    json_add_number(&members, "exit_code", (uint64_t)exit_code);
    json_add_string(&members, "message", say_last());
    if (!has_exited)
        write_line("error", buffer_view(&members));
    backlog_write(&backlog, clock_now() + PATIENCE_MS);
    status_fd_abandon();
    if (!backlog.error)
        return exit_code;
    say("cannot write to --status-fd: %s", strerror(backlog.error));
    return exit_code ?: EXIT_LAUNCHER_FAILED;
}

void status_fd_abandon(void)
{
    fd_close(&backlog.fd);
    buffer_free(&backlog.lines);
}
