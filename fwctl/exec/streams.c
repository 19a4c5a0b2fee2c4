#include "fwctl/exec/streams.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "launcher/terminal.h"

enum {
    BLOCK_SIZE = 65536,
    LINGER_MS = 200, /* for the last words of a helper, such as the tee in `cmd > >(tee log)` */
    PATIENCE_SECONDS = 2,
};

bool streams_need_terminal(void)
{
    return isatty(STDIN_FILENO) || isatty(STDOUT_FILENO) || isatty(STDERR_FILENO);
}

static bool is_same_file(int a, int b)
{
    struct stat first, second;

    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* The caller's terminal edits and echoes the lines, and starts new ones; this one only carries. */
static bool make_passive(int slave)
{
    struct termios modes;

    if (tcgetattr(slave, &modes) < 0)
        return false;
    cfmakeraw(&modes);
    modes.c_lflag |= ICANON;
    modes.c_cc[VEOF] = CEOF;
    return tcsetattr(slave, TCSANOW, &modes) == 0;
}

static bool open_terminal(struct streams *streams, int master)
{
    int shown = isatty(STDOUT_FILENO) ? STDOUT_FILENO : STDERR_FILENO;
    int model = isatty(STDIN_FILENO) ? STDIN_FILENO : shown;
    AUTO_CLOSE int slave = terminal_open_slave(master, model);

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (isatty(fd) && (streams->command[fd] = fcntl(slave, F_DUPFD_CLOEXEC, 0)) < 0)
            return false;
    if (terminal_is_interactive())
        return true;
    if (isatty(shown))
        streams->outputs[shown - 1].inner = fcntl(master, F_DUPFD_CLOEXEC, 0);
    if (isatty(STDIN_FILENO))
        streams->input.inner = fcntl(master, F_DUPFD_CLOEXEC, 0);
    return make_passive(slave);
}

static bool open_pipe(struct streams *streams, struct relay *relay)
{
    bool is_input = relay == &streams->input;
    int ends[2];

    if (streams->command[relay->outer] >= 0)
        return true;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    relay->inner = ends[is_input];
    streams->command[relay->outer] = ends[!is_input];
    return fd_set_nonblocking(relay->inner);
}

/* Output and errors that go to one place share a pipe, which keeps their order. */
bool streams_open(struct streams *streams, int master, struct error *error)
{
    int *command = streams->command;

    *streams = (struct streams){
        {.outer = STDIN_FILENO, .inner = -1},
        {{.outer = STDOUT_FILENO, .inner = -1}, {.outer = STDERR_FILENO, .inner = -1}},
        {-1, -1, -1},
        {-1, -1}};
    if ((master >= 0 && !open_terminal(streams, master)) || !open_pipe(streams, &streams->input) ||
        !open_pipe(streams, &streams->outputs[0]))
        return error_errno(error, "cannot make the command's streams");
    if (command[STDERR_FILENO] < 0 && is_same_file(STDOUT_FILENO, STDERR_FILENO))
        command[STDERR_FILENO] = fcntl(command[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0);
    return (open_pipe(streams, &streams->outputs[1]) && pipe2(streams->done, O_CLOEXEC) == 0) ||
           error_errno(error, "cannot make the command's streams");
}

bool streams_replace_input(struct streams *streams, struct error *error)
{
    AUTO_CLOSE int slave = -1;

    *streams = (struct streams){{.outer = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0),
                                 .inner = open("/dev/ptmx", TERMINAL_MASTER_FLAGS)},
                                {{.inner = -1}, {.inner = -1}},
                                {-1, -1, -1},
                                {-1, -1}};
    return (streams->input.inner >= 0 &&
            (slave = terminal_open_slave(streams->input.inner, streams->input.outer)) >= 0 &&
            make_passive(slave) && dup2(slave, STDIN_FILENO) >= 0) ||
           error_errno(error, "cannot make a terminal for the guest's input");
}

/* The caller's descriptor may or may not block. */
static bool write_out(struct relay *relay, struct cursor bytes)
{
    while (!cursor_at_end(&bytes)) {
        ssize_t count = write(relay->outer, bytes.data, bytes.length);

        if (count >= 0) {
            cursor_skip(&bytes, (size_t)count);
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = relay->outer, .events = POLLOUT}, 1, -1);
        } else {
            relay->error = errno == EPIPE ? 0 : errno;
            return false;
        }
    }
    return true;
}

/* Returns how much it copied. At the end of either side it closes ours, as a reader would. */
static size_t copy_block(struct relay *relay)
{
    uint8_t block[BLOCK_SIZE];
    ssize_t count = read(relay->inner, block, sizeof(block));

    if (count > 0 ? !write_out(relay, cursor_make(block, (size_t)count))
                  : count == 0 || errno != EAGAIN)
        fd_close(&relay->inner);
    return (size_t)MAX(count, 0);
}

/* So that its reader sees the end, though the command goes on. Our own messages need the other. */
static void end_standard_output(void)
{
    AUTO_CLOSE int null = open("/dev/null", O_WRONLY | O_CLOEXEC);

    dup2(null, STDOUT_FILENO);
}

static void *copy_output(void *context)
{
    struct relay *relay = context;
    struct pollfd fds[] = {
        {.fd = relay->inner, .events = POLLIN}, {.fd = relay->done}, {.fd = relay->outer}};
    uint64_t deadline;
    int waiting = 0;

    while (relay->inner >= 0 && (poll(fds, ARRAY_SIZE(fds), -1) < 0 || !fds[1].revents)) {
        if (fds[2].revents && !fds[0].revents)
            fd_close(&relay->inner); /* a writer such as `tail -f` watches for its reader's end */
        else
            copy_block(relay);
    }
    /* All that the command itself wrote, however slow our reader is. */
    if (relay->inner >= 0)
        ioctl(relay->inner, FIONREAD, &waiting);
    for (size_t count = 1; relay->inner >= 0 && waiting > 0 && count > 0; waiting -= (int)count)
        count = copy_block(relay);
    deadline = clock_now() + LINGER_MS;
    for (uint64_t now; relay->inner >= 0 && (now = clock_now()) < deadline;)
        if (poll(fds, 1, (int)(deadline - now)) > 0)
            copy_block(relay);
    /* With no writer left the rest is finite, and a terminal holds more than FIONREAD tells. */
    while (relay->inner >= 0 && poll(fds, 1, 0) > 0 && fds[0].revents & POLLHUP)
        copy_block(relay);
    if (relay->inner < 0 && relay->outer == STDOUT_FILENO && !isatty(STDOUT_FILENO))
        end_standard_output();
    return NULL;
}

/* Signals are the first thread's. With SIGTTIN blocked, a read in the background only fails. */
bool streams_start(struct streams *streams, struct error *error)
{
    struct relay *relays[] = {&streams->input, &streams->outputs[0], &streams->outputs[1]};
    sigset_t all, before;
    int result = 0;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (size_t i = 0; i < ARRAY_SIZE(relays); i++) {
        fd_close(&streams->command[i]);
        relays[i]->done = streams->done[0];
        if (result == 0 && relays[i]->inner >= 0) {
            result =
                pthread_create(&relays[i]->thread, NULL, i ? copy_output : input_copy, relays[i]);
            relays[i]->is_running = result == 0;
        }
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = result;
    return result == 0 || error_errno(error, "cannot start a thread for the command's streams");
}

/* If its thread closes `inner` just now, the call only fails. */
void streams_resize(const struct streams *streams)
{
    const struct relay *relays[] = {&streams->input, &streams->outputs[0], &streams->outputs[1]};

    for (size_t i = 0; i < ARRAY_SIZE(relays); i++)
        terminal_copy_size(relays[i]->outer, relays[i]->inner);
}

/* With no deadline, it waits for as long as it takes. */
static void join(struct relay *relay, const struct timespec *deadline)
{
    if (relay->is_running)
        relay->is_running = (deadline ? pthread_timedjoin_np(relay->thread, NULL, deadline)
                                      : pthread_join(relay->thread, NULL)) != 0;
}

void streams_finish(struct streams *streams, bool is_hurried)
{
    struct timespec soon;

    fd_close(&streams->done[1]);
    clock_gettime(CLOCK_REALTIME, &soon);
    soon.tv_sec += PATIENCE_SECONDS;
    for (size_t i = 0; i < ARRAY_SIZE(streams->outputs); i++)
        join(&streams->outputs[i], is_hurried ? &soon : NULL);
    /* Another reader of the caller's input may have taken what this one was about to read. */
    join(&streams->input, &soon);
}
