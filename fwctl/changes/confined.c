/*
 * A child of ours launches a shell, whose standard input is a socket. For each call we send it a
 * command line, and it sends back the exit status. Git's output comes by two pipes.
 */
#include "fwctl/changes/confined.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/quote.h"
#include "launcher/changes/compare.h"
#include "launcher/launcher.h"
#include "policies/load/load.h"

#define POLICY "filesystem: {workspace: review}\nlimits: {timeout: 2h}\n"

enum {
    ANSWER_SECONDS = 30,
    STREAM_SECONDS = 3600, /* for output to a descriptor, which is a pack */
    SAID_MAX = 1 << 16,
};

static bool wire_nothing(UNUSED void *context, UNUSED struct strings *environment,
                         UNUSED struct error *error)
{
    return true;
}

static void on_notice(UNUSED void *context, const char *text)
{
    dprintf(STDERR_FILENO, "%s\n", text);
}

static void on_shell_exit(void *base)
{
    event_base_loopbreak(base);
}

/* The real repositories may borrow objects from others. */
static bool show_alternates(const struct kept *kept, struct policy *policy)
{
    for (size_t i = 0; i < kept->repositories.count; i++) {
        AUTO_BUFFER struct buffer text = buffer_make(SAID_MAX);
        struct cursor rest, line;
        char path[PATH_MAX];

        if (!path_join(kept->repositories.items[i], "objects/info/alternates", path) ||
            !tree_read(AT_FDCWD, path, &text))
            continue;
        for (rest = buffer_view(&text); cursor_take_field(&rest, '\n', &line);)
            if (cursor_to_string(line, path, sizeof(path)) && path[0] == '/' &&
                access(path, F_OK) == 0 && !paths_find(&kept->trees, path) &&
                !strings_add(&policy->filesystem.read, path))
                return false;
    }
    return true;
}

static bool launch_shell(struct kept *kept, const struct git *git, struct error *error)
{
    struct policy *policy = policy_parse(cursor_from_string(POLICY), error);
    struct event_base *base = event_base_new();
    struct launcher *launcher;
    char id[32], folder[PATH_MAX];
    struct launch launch = {.policy = policy,
                            .id = id,
                            .command = (char *[]){(char[]){"/bin/sh"}, NULL},
                            .kept = kept,
                            .only_reads_kept = true,
                            .wire = wire_nothing,
                            .notice = on_notice,
                            .on_exit = on_shell_exit,
                            .context = base};
    bool is_done;

    snprintf(id, sizeof(id), "git-%d", getpid());
    path_parent(git->program, folder); /* what is on PATH is shown */
    if (!policy || !base || !show_alternates(kept, policy) || setenv("PATH", folder, true) < 0)
        return error_no_memory(error);
    if (chdir(kept->workspace) < 0)
        return error_errno(error, "cannot enter %s", kept->workspace);
    launcher = launcher_create(&launch, error);
    is_done = launcher && launcher_start(launcher, base, error) && event_base_dispatch(base) >= 0;
    launcher_free(launcher);
    return is_done;
}

static _Noreturn void run_child(struct kept *kept, const struct git *git, const int streams[3])
{
    struct error error = {0};

    /* The caller's handlers would wake the caller's event loop. */
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setsid();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(streams[fd], fd);
    if (!fd_close_others((int[]){kept->folder, kept->tree}, 2))
        error_errno(&error, "cannot close descriptors");
    else if (launch_shell(kept, git, &error))
        _exit(0);
    dprintf(STDERR_FILENO, "%s\n", error.message);
    _exit(1);
}

static bool start(struct confined *confined, const struct git *git, struct error *error)
{
    int shell[2] = {-1, -1}, output[2] = {-1, -1}, errors[2] = {-1, -1};
    pid_t pid = -1;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, shell) == 0 &&
        pipe2(output, O_CLOEXEC) == 0 && pipe2(errors, O_CLOEXEC) == 0)
        pid = fork();
    if (pid == 0)
        run_child(confined->kept, git, (int[]){shell[1], output[1], errors[1]});
    fd_close(&shell[1]);
    fd_close(&output[1]);
    fd_close(&errors[1]);
    confined->pid = pid;
    confined->shell = shell[0];
    confined->output = output[0];
    confined->errors = errors[0];
    return pid > 0 || error_errno(error, "cannot start a sandbox for git");
}

static void append_word(struct buffer *line, struct cursor word)
{
    struct cursor part;

    buffer_append_string(line, " '");
    while (cursor_take_until(&word, '\'', &part))
        buffer_printf(line, "%.*s'\\''", CURSOR_PRINT(part));
    buffer_append_cursor(line, word);
    buffer_append_u8(line, '\'');
}

static void append_words(struct buffer *line, const char *const *words)
{
    for (; words && *words; words++)
        append_word(line, cursor_from_string(*words));
}

static void format_command(const struct git *git, const struct git_call *call, struct buffer *line)
{
    buffer_append_string(line, "printf %s");
    append_word(line, call->input);
    buffer_append_string(line, " | (cd / && export");
    append_words(line, git_variables);
    append_words(line, call->environment);
    buffer_append_string(line, " && exec");
    append_word(line, cursor_from_string(git->program));
    append_words(line, git_options);
    append_words(line, call->arguments);
    buffer_append_string(line, "); echo $? >&0\n");
}

static bool take_output(const struct git_call *call, struct cursor bytes, struct error *error)
{
    if (call->output_fd)
        return fd_write_all(call->output_fd, bytes) || error_errno(error, "cannot save a pack");
    if (call->output)
        buffer_append_cursor(call->output, bytes);
    return !call->output || !call->output->failed || error_set(error, "git printed too much");
}

/* The status is read last, when the pipes are empty, so all that git wrote has been read. */
static bool exchange(const struct confined *confined, struct cursor line, struct git_call *call,
                     struct buffer *said, struct error *error)
{
    int seconds = call->output_fd ? STREAM_SECONDS : ANSWER_SECONDS;
    uint64_t deadline = clock_now() + (uint64_t)seconds * 1000, status;
    struct pollfd fds[] = {{.fd = confined->shell},
                           {.fd = confined->output, .events = POLLIN},
                           {.fd = confined->errors, .events = POLLIN}};
    uint8_t block[1 << 16];

    for (uint64_t now; (now = clock_now()) < deadline;) {
        struct pollfd *ready = NULL;
        struct cursor bytes;
        ssize_t count;

        fds[0].events = cursor_at_end(&line) ? POLLIN : POLLOUT;
        if (poll(fds, ARRAY_SIZE(fds), (int)(deadline - now)) <= 0)
            continue;
        for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
            ready = fds[i].revents ? &fds[i] : ready;
        if (ready == &fds[0] && ready->revents == POLLOUT) {
            count = send(ready->fd, line.data, line.length, MSG_NOSIGNAL | MSG_DONTWAIT);
            cursor_skip(&line, (size_t)MAX(count, 0));
            continue;
        }
        count = ready ? read(ready->fd, block, sizeof(block)) : 0;
        bytes = cursor_make(block, (size_t)MAX(count, 0));
        if (ready == &fds[0]) {
            if (!cursor_to_number(cursor_trim(bytes), 10, UINT8_MAX, &status))
                return error_set(error, "git's sandbox ended: %s",
                                 printable(cursor_trim(buffer_view(said))).text);
            call->status = (int)status;
            return true;
        }
        if (ready && count <= 0)
            ready->fd = -1;
        else if (ready == &fds[2])
            buffer_append_cursor(said, bytes);
        else if (!take_output(call, bytes, error))
            return false;
    }
    return error_set(error, "git gave no answer in %d s", seconds);
}

bool confined_run(struct confined *confined, const struct git *git, struct git_call *call,
                  struct error *error)
{
    AUTO_BUFFER struct buffer line = buffer_make(INT32_MAX), said = buffer_make(SAID_MAX);
    struct error *failure = &confined->failure;

    format_command(git, call, &line);
    if (line.failed)
        return error_no_memory(error);
    if (!failure->message[0] && (confined->pid || start(confined, git, failure)) &&
        exchange(confined, buffer_view(&line), call, &said, failure))
        return git_check_status(call, buffer_view(&said), error);
    *error = *failure;
    return false;
}

/* What git ran may have stopped the shell, so it is not asked to end. */
void confined_close(struct confined *confined)
{
    if (!confined->pid)
        return;
    fd_close(&confined->shell);
    fd_close(&confined->output);
    fd_close(&confined->errors);
    if (confined->pid > 0 && kill(confined->pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(confined->pid, NULL, 0));
    confined->pid = 0;
}
