#include "fwctl/supervisor/browser_relay.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "gate/confine.h"

enum {
    CLIENT_PATIENCE_MS = 5000
};

static bool is_readable(int fd, int timeout_ms)
{
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms)) >
           0;
}

/* False once the supervisor has gone. */
static bool serve(int listener, int channel)
{
    AUTO_CLOSE int client = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    struct message message;

    if (client < 0)
        return errno == EAGAIN || errno == ECONNABORTED;
    if (!is_readable(client, CLIENT_PATIENCE_MS) || !channel_receive(client, &message))
        return true;
    message_close(&message);
    if (!channel_send(channel, 0, cursor_make(message.data, message.length), NULL, 0) ||
        !channel_receive(channel, &message))
        return false;
    channel_send_text(client, message.type, (const char *)message.data);
    return true;
}

static int relay_main(int listener, int channel)
{
    const int keep[] = {listener, channel};
    const struct confinement confinement = {.name = "fwctl-browser",
                                            .uid = GATE_SAME_UID,
                                            .keep = keep,
                                            .keep_count = ARRAY_SIZE(keep),
                                            .drops_stderr = true};
    struct error error;
    int landlock;

    if (!confine_detach(&confinement, &error) || !confine_files(&landlock, &error) ||
        !confine_network(&error) || !confine_system_calls(&error))
        channel_send_text(channel, GATE_FAILED, error.message);
    else if (channel_send_text(channel, GATE_CONFINED, ""))
        while (is_readable(listener, -1) && serve(listener, channel))
            continue;
    return EXIT_FAILURE;
}

pid_t browser_relay_start(int listener, int *channel, struct error *error)
{
    struct message message;
    sigset_t all, before;
    bool has_answered;
    int ends[2];
    pid_t pid;

    if (!channel_open(ends)) {
        error_errno(error, "cannot make a socket pair");
        return -1;
    }
    sigfillset(&all); /* or a signal to the child would wake our loop */
    sigprocmask(SIG_SETMASK, &all, &before);
    pid = fork();
    if (pid == 0)
        _exit(relay_main(listener, ends[1]));
    sigprocmask(SIG_SETMASK, &before, NULL);
    fd_close(&ends[1]);
    has_answered = pid > 0 && channel_receive(ends[0], &message) && fd_set_nonblocking(ends[0]);
    if (has_answered && message.type == GATE_CONFINED) {
        *channel = ends[0];
        return pid;
    }
    error_set(error, "cannot apply the key browser: %s",
              has_answered ? (const char *)message.data : strerror(errno));
    close(ends[0]);
    browser_relay_stop(pid);
    return -1;
}

void browser_relay_stop(pid_t pid)
{
    if (pid > 0 && kill(pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}
