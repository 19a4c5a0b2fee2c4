#include "launcher/exec_leader.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "base/proc.h"
#include "launcher/apparmor.h"
#include "launcher/prepare.h"
#include "launcher/trace.h"
#include "launcher/workload/environment.h"
#include "launcher/workload/exec_request.h"

/* Init may have closed its own streams, so what it received can have their numbers. */
static bool take_descriptors(int fds[EXEC_FDS], struct error *error)
{
    for (int i = 0; i < EXEC_FDS; i++) {
        int moved =
            fds[i] > STDERR_FILENO ? fds[i] : fcntl(fds[i], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

        if (moved < 0)
            return error_errno(error, "cannot take the command's streams");
        fds[i] = moved;
    }
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(fds[EXEC_FD_STREAMS + fd], fd) < 0)
            return error_errno(error, "cannot take the command's streams");
    return fd_close_others((int[]){fds[EXEC_FD_REQUEST], fds[EXEC_FD_REPORTS], trace_channel()},
                           3) ||
           error_errno(error, "cannot close descriptors");
}

static bool prepare(struct workload *workload, const struct exec_setup *setup, int file,
                    struct command *command, struct error *error)
{
    CLEANUP(exec_request_free) struct exec_request request = {0};

    if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || !proc_rename("fwctl-exec") ||
        (setup->has_terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0))
        return error_errno(error, "cannot start a session for the command");
    if (!exec_request_unpack(file, &request) ||
        !environment_put_all(&workload->environment, &request.environment))
        return error_errno(error, "cannot read the command");
    if (chdir(request.cwd) < 0)
        return error_errno(error, "cannot enter %s in the sandbox", request.cwd);
    umask(setup->umask);
    caller_signals = setup->signals;
    return apparmor_confirm(workload->apparmor, error) &&
           command_find(command, request.command.items,
                        environment_get(&workload->environment, "PATH"), error);
}

/* Every signal is blocked, as in init. Those that init queues are for the command; one that it
 * sends to all has reached the command already. */
static _Noreturn void reap_loop(pid_t command, bool has_terminal, int reports)
{
    sigset_t all;

    sigfillset(&all);
    for (;;) {
        siginfo_t info;
        int number = sigwaitinfo(&all, &info), status;
        pid_t child;

        if (command && number > 0 && info.si_pid == 1 && info.si_code == SI_QUEUE)
            signals_deliver(command, number);
        while ((child = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0) {
            if (child == command && !WIFSTOPPED(status)) {
                channel_send(reports, EXEC_EXITED, cursor_make(&status, sizeof(status)), NULL, 0);
                command = 0;
            } else if (child == command && has_terminal && WSTOPSIG(status) != SIGSTOP) {
                channel_send_text(reports, EXEC_STOPPED, "");
            }
        }
        if (child < 0)
            _exit(EXIT_SUCCESS);
    }
}

void exec_leader_main(struct workload *workload, const struct exec_setup *setup,
                      const int given[EXEC_FDS])
{
    struct command command = {0};
    struct error error = {0};
    int fds[EXEC_FDS], status;
    pid_t pid = -1;

    memcpy(fds, given, sizeof(fds));
    if (take_descriptors(fds, &error) &&
        prepare(workload, setup, fds[EXEC_FD_REQUEST], &command, &error) && (pid = fork()) < 0) {
        error_errno(&error, "cannot start the command");
        if (error.code == EAGAIN)
            error_advise(&error, "the sandbox is at limits.pids");
    }
    if (pid < 0) {
        channel_send_text(fds[EXEC_FD_REPORTS], EXEC_REFUSED, error.message);
        _exit(EXIT_FAILURE);
    }
    if (pid == 0) {
        signals_begin_job(setup->has_terminal);
        trace_own_command(&command);
        status = command_execute(&command, workload->environment.items, &error);
        channel_send_text(fds[EXEC_FD_REPORTS], EXEC_FAILED, error.message);
        _exit(status);
    }
    fd_close(&fds[EXEC_FD_REQUEST]);
    close_range(STDIN_FILENO, STDERR_FILENO, 0);
    reap_loop(pid, setup->has_terminal, fds[EXEC_FD_REPORTS]);
}
