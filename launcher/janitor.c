#include "launcher/janitor.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"

/* A cgroup is busy until the kernel has finished killing what was in it. */
enum {
    RETRIES = 3000,
    RETRY_MICROSECONDS = 10000
};

static _Noreturn void wait_and_sweep(int lifeline, const struct janitor_duties *duties)
{
    const struct strings *leftovers = &duties->leftovers;
    struct pollfd init = {.fd = -1, .events = POLLIN};
    struct message message;
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "fwctl-janitor");
    fd_drop_standard();
    if (chdir("/") < 0 || !fd_close_others((int[]){lifeline, duties->lock}, 2))
        _exit(EXIT_FAILURE);
    while (channel_receive(lifeline, &message))
        init.fd = message.fds[0];
    if (init.fd >= 0)
        poll(&init, 1, -1);
    for (size_t i = leftovers->count; i-- > 0;)
        for (int tries = 0; remove(leftovers->items[i]) < 0 && errno == EBUSY && tries < RETRIES;
             tries++)
            usleep(RETRY_MICROSECONDS);
    close(duties->lock);
    if (duties->then)
        duties->then(duties->context);
    _exit(EXIT_SUCCESS);
}

bool janitor_start(struct janitor *janitor, const struct janitor_duties *duties,
                   struct error *error)
{
    int ends[2] = {-1, -1};
    pid_t pid = channel_open(ends) ? fork() : -1;

    if (pid == 0)
        wait_and_sweep(ends[0], duties);
    fd_close(&ends[0]);
    if (pid < 0) {
        fd_close(&ends[1]);
        return error_errno(error, "cannot start the janitor");
    }
    *janitor = (struct janitor){pid, ends[1]};
    return true;
}

void janitor_follow(const struct janitor *janitor, int pidfd)
{
    if (janitor->pid)
        channel_send(janitor->lifeline, 0, cursor_make(NULL, 0), &pidfd, 1);
}

void janitor_dismiss(struct janitor *janitor)
{
    if (!janitor->pid)
        return;
    kill(janitor->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(janitor->pid, NULL, 0));
    close(janitor->lifeline);
    janitor->pid = 0;
}
