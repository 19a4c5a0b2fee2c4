#include "launcher/terminal.h"

#include <errno.h>
#include <event2/event.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"

/* A shell's `fg` sends no signal to a job that is running, so one in the background keeps looking.
 */
enum {
    FOREGROUND_POLL_MS = 100,
    PATIENCE_MS = 1000,
    WRITE_MAX = 1024, /* a pseudo-terminal with any room takes this much without blocking */
    BLOCK_SIZE = 16384,
    LAST_BLOCKS = 64
};

bool terminal_is_interactive(void)
{
    return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
}

void terminal_copy_size(int from, int to)
{
    struct winsize size;

    if (ioctl(from, TIOCGWINSZ, &size) == 0)
        ioctl(to, TIOCSWINSZ, &size);
}

int terminal_open_slave(int master, int model)
{
    AUTO_CLOSE int slave =
        unlockpt(master) < 0 ? -1 : ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;

    if (slave < 0 || tcgetattr(model, &modes) < 0 || tcsetattr(slave, TCSANOW, &modes) < 0)
        return -1;
    terminal_copy_size(model, slave);
    return fd_steal(&slave);
}

bool terminal_create(int *master, struct error *error)
{
    AUTO_CLOSE int slave = -1;

    *master = open("/dev/ptmx", TERMINAL_MASTER_FLAGS);
    if (*master < 0 || (slave = terminal_open_slave(*master, STDIN_FILENO)) < 0 ||
        ioctl(slave, TIOCSCTTY, 0) < 0)
        return error_errno(error, "cannot make the sandbox's terminal");
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (isatty(fd) && dup2(slave, fd) < 0)
            return error_errno(error, "cannot hand over the sandbox's terminal");
    return true;
}

void terminal_resize(const struct terminal *terminal)
{
    if (terminal->output)
        terminal_copy_size(STDIN_FILENO, terminal->master);
}

/* The workload waits for a terminal that takes nothing, as over a stalled ssh, but not for ever. */
static bool await_room(struct terminal *terminal)
{
    while (!terminal->is_abandoned &&
           TEMP_FAILURE_RETRY(
               poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, PATIENCE_MS)) == 0)
        terminal->is_abandoned = terminal->deadline && clock_now() > terminal->deadline;
    return !terminal->is_abandoned;
}

/* The user's terminal is shared, so its descriptor is left as it is, blocking or not. */
static void show(struct terminal *terminal, struct cursor bytes)
{
    while (!cursor_at_end(&bytes) && await_room(terminal)) {
        ssize_t count = write(STDOUT_FILENO, bytes.data, MIN(bytes.length, WRITE_MAX));

        if (count >= 0)
            cursor_skip(&bytes, (size_t)count);
        else if (errno != EAGAIN && errno != EINTR)
            return;
    }
}

static void show_notification(struct terminal *terminal)
{
    if (buffer_length(&terminal->notification) == 0 || !escapes_at_rest(&terminal->shown))
        return;
    show(terminal, buffer_view(&terminal->notification));
    buffer_truncate(&terminal->notification, 0);
}

static void show_output(struct terminal *terminal, struct cursor bytes)
{
    while (!cursor_at_end(&bytes)) {
        bool is_due = buffer_length(&terminal->notification) > 0;
        size_t length = 0;

        do
            escapes_feed(&terminal->shown, bytes.data[length++]);
        while (length < bytes.length && !(is_due && escapes_at_rest(&terminal->shown)));
        show(terminal, cursor_take_up_to(&bytes, length));
        show_notification(terminal);
    }
}

bool terminal_notify(struct terminal *terminal, struct cursor sequence)
{
    if (!terminal->output)
        return false;
    buffer_truncate(&terminal->notification, 0);
    buffer_append_cursor(&terminal->notification, sequence);
    if (poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, 0) > 0)
        show_notification(terminal);
    return true;
}

static bool copy_output(struct terminal *terminal)
{
    uint8_t block[BLOCK_SIZE];
    ssize_t count = read(terminal->master, block, sizeof(block));

    if (count > 0)
        show_output(terminal, cursor_make(block, (size_t)count));
    else if (count == 0 || errno != EAGAIN)
        event_del(terminal->output);
    return count > 0;
}

static void on_output(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    copy_output(context);
}

/* No more keys are read while the inner terminal has yet to take the last ones. */
static void on_room(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct terminal *terminal = context;
    struct cursor typed = buffer_view(&terminal->typed);
    ssize_t count = write(terminal->master, typed.data, typed.length);

    buffer_consume(&terminal->typed, count >= 0        ? (size_t)count
                                     : errno == EAGAIN ? 0
                                                       : typed.length);
    if (buffer_length(&terminal->typed) > 0)
        event_add(terminal->room, NULL);
    else if (terminal->is_raw)
        event_add(terminal->keys, NULL);
}

static void on_keys(evutil_socket_t fd, short events, void *context)
{
    struct terminal *terminal = context;
    uint8_t block[BLOCK_SIZE];
    ssize_t count = read(fd, block, sizeof(block));

    /* The user's terminal has hung up. If it was not our controlling one, no signal says so. */
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) {
        raise(SIGHUP);
        return;
    }
    buffer_append(&terminal->typed, block, (size_t)MAX(count, 0));
    on_room(fd, events, terminal);
}

static bool is_in_background(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);

    return foreground > 0 && foreground != getpgrp();
}

void terminal_acquire(struct terminal *terminal)
{
    struct timeval interval = clock_interval(FOREGROUND_POLL_MS);
    struct termios raw;

    if (!terminal->output || terminal->is_raw)
        return;
    if (is_in_background()) {
        evtimer_add(terminal->foreground, &interval);
        return;
    }
    if (tcgetattr(STDIN_FILENO, &terminal->saved) < 0)
        return;
    raw = terminal->saved;
    cfmakeraw(&raw);
    terminal->is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
    terminal_resize(terminal);
    on_room(-1, 0, terminal);
}

static void on_foreground_poll(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    terminal_acquire(context);
}

void terminal_release(struct terminal *terminal)
{
    if (!terminal->output)
        return;
    for (int i = 0; i < LAST_BLOCKS && copy_output(terminal); i++)
        continue;
    event_del(terminal->keys);
    event_del(terminal->foreground);
    if (terminal->is_raw && !is_in_background())
        tcsetattr(STDIN_FILENO, TCSADRAIN, &terminal->saved);
    terminal->is_raw = false;
}

static void free_events(struct terminal *terminal)
{
    struct event *events[] = {terminal->keys, terminal->output, terminal->room,
                              terminal->foreground};

    for (size_t i = 0; i < ARRAY_SIZE(events); i++)
        if (events[i])
            event_free(events[i]);
    close(terminal->master);
    buffer_free(&terminal->typed);
    buffer_free(&terminal->notification);
    *terminal = (struct terminal){0};
}

bool terminal_start(struct terminal *terminal, struct event_base *base, int master,
                    uint64_t timeout_ms, struct error *error)
{
    *terminal = (struct terminal){
        .master = master,
        .deadline = timeout_ms ? clock_now() + timeout_ms : 0,
        .keys = event_new(base, STDIN_FILENO, EV_READ, on_keys, terminal),
        .output = event_new(base, master, EV_READ | EV_PERSIST, on_output, terminal),
        .room = event_new(base, master, EV_WRITE, on_room, terminal),
        .foreground = evtimer_new(base, on_foreground_poll, terminal),
        .typed = buffer_make(BLOCK_SIZE),
        .notification = buffer_make(WRITE_MAX),
    };
    if (!terminal->keys || !terminal->output || !terminal->room || !terminal->foreground ||
        event_add(terminal->output, NULL) < 0) {
        free_events(terminal);
        return error_set(error, "cannot watch the terminal");
    }
    terminal_acquire(terminal);
    return true;
}

void terminal_stop(struct terminal *terminal)
{
    if (!terminal->output)
        return;
    terminal_release(terminal);
    free_events(terminal);
}
