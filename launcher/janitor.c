#include "launcher/janitor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"

/* A cgroup is busy until the kernel has finished killing what was in it. */
enum {
    RETRIES = 3000,
    RETRY_MICROSECONDS = 10000
};

static _Noreturn void wait_and_sweep(int lifeline, const struct strings *leftovers)
{
    sigset_t all;
    char byte;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "fwctl-janitor");
    if (chdir("/") < 0 || dup2(lifeline, STDIN_FILENO) < 0 || close_range(1, ~0U, 0) < 0 ||
        read(STDIN_FILENO, &byte, 1) != 0)
        _exit(EXIT_FAILURE);
    for (size_t i = leftovers->count; i-- > 0;)
        for (int tries = 0; remove(leftovers->items[i]) < 0 && errno == EBUSY && tries < RETRIES;
             tries++)
            usleep(RETRY_MICROSECONDS);
    _exit(EXIT_SUCCESS);
}

bool janitor_start(struct janitor *janitor, const struct strings *leftovers, struct error *error)
{
    int ends[2] = {-1, -1};
    pid_t pid = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;

    if (pid == 0)
        wait_and_sweep(ends[0], leftovers);
    fd_close(&ends[0]);
    if (pid < 0) {
        fd_close(&ends[1]);
        return error_errno(error, "cannot start the janitor");
    }
    *janitor = (struct janitor){pid, ends[1]};
    return true;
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
