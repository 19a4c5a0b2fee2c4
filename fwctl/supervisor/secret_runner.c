#include "fwctl/supervisor/secret_runner.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "fwctl/supervisor/secret_vetting.h"
#include "launcher/signals.h"

enum {
    TIMEOUT_S = 30,
    PROMPT_TIMEOUT_S = 120,
    OUTPUT_MAX = VAULT_SECRET_MAX + sizeof("\r\n"),
};

struct job {
    char *const *arguments;
    const char *name;
    char program[PATH_MAX];
    struct strings environment;
    int channel;
    int terminal; /* or -1 */
    struct termios modes;
    pid_t pid; /* and its process group */
    bool was_interrupted;
    size_t length;
    uint8_t output[OUTPUT_MAX];
};

/* Without a terminal, what it says is dropped: that may hold the value, and would reach a log. */
static _Noreturn void execute(const struct job *job, int output)
{
    struct error error;

    if ((job->terminal < 0 ? setsid() >= 0
                           : setpgid(0, 0) == 0 && dup2(job->terminal, STDIN_FILENO) >= 0 &&
                                 dup2(job->terminal, STDERR_FILENO) >= 0) &&
        dup2(output, STDOUT_FILENO) >= 0) {
        signals_restore();
        execve(job->program, job->arguments, job->environment.items);
    }
    error_errno(&error, "its command, %s, cannot be run", job->name);
    channel_send_text(job->channel, RUNNER_FAILED, error.message);
    _exit(EXIT_FAILURE);
}

/* False once no more can come, or fit. */
static bool read_output(struct job *job, int output)
{
    while (job->length < OUTPUT_MAX) {
        ssize_t count = read(output, job->output + job->length, OUTPUT_MAX - job->length);

        if (count <= 0)
            return count < 0 && errno == EAGAIN;
        job->length += (size_t)count;
    }
    return false;
}

/*
 * The command gets the terminal only once it is stopped for want of it, since the rest of our
 * pipeline loses it meanwhile. It is left unreaped, so that its group's id stays its own.
 */
static bool has_exited(struct job *job, siginfo_t *end)
{
    *end = (siginfo_t){0};
    waitid(P_PID, (id_t)job->pid, end, WEXITED | WSTOPPED | WNOHANG | WNOWAIT);
    if (end->si_code != CLD_STOPPED)
        return end->si_pid != 0;
    if (job->terminal >= 0 && tcsetpgrp(job->terminal, job->pid) == 0)
        kill(-job->pid, SIGCONT);
    return false;
}

/* Its exit ends the wait, and not the end of its output, which a daemon may have inherited. */
static bool await_exit(struct job *job, int output, int children, struct error *error)
{
    unsigned seconds = job->terminal < 0 ? TIMEOUT_S : PROMPT_TIMEOUT_S;
    uint64_t deadline = clock_now() + seconds * UINT64_C(1000);
    struct pollfd fds[] = {{job->channel, POLLIN, 0}, {children, POLLIN, 0}, {output, POLLIN, 0}};
    struct signalfd_siginfo ignored;
    siginfo_t end;

    for (;;) {
        bool is_over = has_exited(job, &end);
        uint64_t now = clock_now();

        if (!read_output(job, output))
            fds[2].fd = -1;
        if (job->length == OUTPUT_MAX)
            return error_set(error, "its command, %s, printed more than 16 KiB", job->name);
        if (is_over)
            break;
        if (now >= deadline)
            return error_set(error, "its command, %s, did not finish in %u s", job->name, seconds);
        if (poll(fds, ARRAY_SIZE(fds), (int)(deadline - now)) < 0 || fds[0].revents ||
            (fds[1].revents && read(children, &ignored, sizeof(ignored)) < 0))
            return error_set(error, "its command, %s, was cancelled", job->name);
    }
    if (end.si_code == CLD_EXITED)
        return end.si_status == 0 ||
               error_set(error, "its command, %s, exited with status %d", job->name, end.si_status);
    job->was_interrupted = job->terminal >= 0 && end.si_status == SIGINT;
    return error_set(error, "its command, %s, was killed by signal %d", job->name, end.si_status);
}

static bool run(struct job *job, struct error *error)
{
    int output[2], children;
    sigset_t child;
    bool ok;

    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    if ((children = signalfd(-1, &child, SFD_CLOEXEC)) < 0 || pipe2(output, O_CLOEXEC) < 0 ||
        !fd_set_nonblocking(output[0]) || (job->pid = fork()) < 0)
        return error_errno(error, "its command, %s, cannot be run", job->name);
    if (job->pid == 0)
        execute(job, output[1]);
    close(output[1]);
    ok = await_exit(job, output[0], children, error);
    kill(job->pid, SIGKILL); /* first, as it may not have made its group yet */
    kill(-job->pid, SIGKILL);
    if (job->terminal >= 0 && tcgetpgrp(job->terminal) == job->pid) {
        tcsetattr(job->terminal, TCSANOW, &job->modes);
        tcsetpgrp(job->terminal, getpgrp());
    }
    waitpid(job->pid, NULL, ok ? 0 : WNOHANG);
    return ok;
}

static bool prepare(struct job *job, const struct strings *command,
                    const struct placement *placement, const struct vault *vault,
                    struct error *error)
{
    if (!secret_vet_command(placement, command, job->program, error))
        return false;
    if (!job->program[0])
        return error_set(error, "its command, %s, is not on the PATH", job->name);
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || !vault_restore_variables(vault) || unsetenv("PWD") < 0 ||
        !secret_vet_environment(placement, &job->environment) ||
        !strings_add(&job->environment, "PWD=/") || chdir("/") < 0 || !fd_drop_standard() ||
        !fd_close_others(&job->channel, 1))
        return error_errno(error, "its command, %s, cannot be run", job->name);
    return true;
}

static void open_terminal(struct job *job)
{
    job->terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    if (job->terminal >= 0 &&
        (tcgetpgrp(job->terminal) != getpgrp() || tcgetattr(job->terminal, &job->modes) < 0))
        fd_close(&job->terminal);
}

static bool send_value(const struct job *job, struct error *error)
{
    struct cursor value = cursor_make(job->output, job->length);
    AUTO_CLOSE int file = -1;
    const char *flaw;

    while (cursor_skip_suffix(&value, "\n") || cursor_skip_suffix(&value, "\r"))
        continue;
    if ((flaw = vault_find_flaw(value)))
        return error_set(error, "the output of its command, %s, %s", job->name, flaw);
    return ((file = fd_from_bytes("fwctl-secret", value)) >= 0 &&
            channel_send(job->channel, RUNNER_VALUE, cursor_make(NULL, 0), &file, 1)) ||
           error_errno(error, "its value cannot be handed over");
}

static _Noreturn void runner_main(int channel, const struct strings *command,
                                  const struct placement *placement, const struct vault *vault,
                                  bool may_prompt)
{
    struct job job = {.arguments = command->items,
                      .name = path_name(command->items[0]),
                      .channel = channel,
                      .terminal = -1};
    struct error error;
    bool ok = prepare(&job, command, placement, vault, &error);

    if (ok && may_prompt)
        open_terminal(&job);
    if (!ok || !run(&job, &error) || !send_value(&job, &error))
        channel_send_text(channel, job.was_interrupted ? RUNNER_INTERRUPTED : RUNNER_FAILED,
                          error.message);
    _exit(EXIT_SUCCESS);
}

bool secret_runner_start(struct secret_runner *runner, const struct strings *command,
                         const struct placement *placement, struct vault *vault, bool may_prompt,
                         struct error *error)
{
    int ends[2] = {-1, -1};
    sigset_t all, before;
    pid_t pid;

    sigfillset(&all); /* the runner keeps them blocked, so that it lives to kill the group */
    sigprocmask(SIG_SETMASK, &all, &before);
    pid = channel_open(ends) && vault_keep_on_fork(vault, true, error) ? fork() : -1;
    if (pid == 0)
        runner_main(ends[1], command, placement, vault, may_prompt);
    error_errno(error, "its command cannot be started");
    if (!vault_keep_on_fork(vault, false, error))
        abort(); /* it worked on this mapping before, and no other child may have the keys */
    sigprocmask(SIG_SETMASK, &before, NULL);
    fd_close(&ends[1]);
    if (pid < 0)
        fd_close(&ends[0]);
    else
        *runner = (struct secret_runner){pid, ends[0]};
    return pid > 0;
}

void secret_runner_stop(struct secret_runner *runner)
{
    if (!runner->pid)
        return;
    shutdown(runner->channel, SHUT_RDWR); /* a younger runner may still have a copy */
    close(runner->channel);
    kill(runner->pid, SIGCONT);
    TEMP_FAILURE_RETRY(waitpid(runner->pid, NULL, 0));
    *runner = (struct secret_runner){0};
}
