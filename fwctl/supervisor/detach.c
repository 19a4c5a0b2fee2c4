#include "fwctl/supervisor/detach.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/privilege.h"
#include "fwctl/say.h"

enum {
    INHERITED_MAX = 1024
};

static int await_child(pid_t child, int ready)
{
    struct error ignored;
    int status = 0;
    char byte;

    privilege_drop(&ignored); /* or the child would list us as a hazard */

    if (TEMP_FAILURE_RETRY(read(ready, &byte, 1)) == 1)
        return EXIT_SUCCESS;
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    if (WIFSIGNALED(status))
        say("the supervisor was killed by signal %d", WTERMSIG(status));
    return WIFEXITED(status) && WEXITSTATUS(status) != 0 ? WEXITSTATUS(status) : EXIT_FAILURE;
}

int detach_begin(int *status)
{
    int ends[2] = {-1, -1};
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;

    if (child == 0) {
        close(ends[0]);
        setsid();
        return ends[1];
    }
    fd_close(&ends[1]);
    if (child < 0)
        say("cannot go into the background: %s", strerror(errno));
    *status = child < 0 ? EXIT_FAILURE : await_child(child, ends[0]);
    fd_close(&ends[0]);
    return -1;
}

/* Whoever started us may be waiting for a pipe to close. All of our own are close-on-exec. */
void detach_finish(int ready)
{
    fd_drop_standard();
    for (int fd = STDERR_FILENO + 1; fd < INHERITED_MAX; fd++)
        if (fcntl(fd, F_GETFD) == 0)
            close(fd);
    fd_write_all(ready, cursor_from_string("\n"));
    close(ready);
}
