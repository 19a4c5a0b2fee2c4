/*
 * The supervisor's side of a sandbox. Everything that can be decided is decided here first: the
 * view, the environment and the command. Init then only carries it out (see init.c).
 */
#include "launcher/launcher.h"

#include <errno.h>
#include <event2/event.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "base/json.h"
#include "launcher/environment.h"
#include "launcher/init.h"
#include "launcher/notice.h"
#include "launcher/signals.h"

enum {
    DESCRIPTION_MAX = 16 << 20,
    RUSAGE_BLOCK = 512
};

struct launcher {
    struct launch launch;
    struct view view;
    struct strings environment;
    struct command command;

    pid_t pid;
    int pidfd;
    int channel;
    int fds[INIT_FDS];
    struct event *exit_event;
    struct signal_relay relay;

    bool ended;
    struct buffer last_description;
    struct launch_result result;
    bool has_usage;
    struct rusage usage;
};

/* Through ".." in a folder that was opened outside, the host's whole tree can be reached. */
static bool check_standard_descriptors(struct error *error)
{
    struct stat status;

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fstat(fd, &status) == 0 && S_ISDIR(status.st_mode))
            return error_set(error,
                             "descriptor %d is a folder, which would lead out of the "
                             "sandbox; redirect it from a file",
                             fd);
    return true;
}

static bool prepare(struct launcher *launcher, struct error *error)
{
    const struct launch *launch = &launcher->launch;
    char *shell[] = {NULL, NULL};
    const char *search_path;

    if (!check_standard_descriptors(error) || !view_begin(&launcher->view, launch, error))
        return false;
    if (!environment_build(&launcher->environment, environ, launcher->view.home,
                           &launch->policy->process))
        return error_no_memory(error);
    search_path = environment_get(&launcher->environment, "PATH");
    shell[0] = (char *)environment_get(&launcher->environment, "SHELL");
    return command_find(&launcher->command,
                        launch->command && launch->command[0] ? launch->command : shell,
                        search_path, error) &&
           view_finish(&launcher->view, &launcher->command, search_path, error);
}

static bool spawn_init(struct launcher *launcher, struct error *error)
{
    struct init init = {.launch = &launcher->launch,
                        .view = &launcher->view,
                        .command = &launcher->command,
                        .environment = &launcher->environment,
                        .uid = geteuid(),
                        .gid = getegid()};
    int ends[2];
    sigset_t all;

    if (!channel_open(ends))
        return error_errno(error, "cannot open a channel to the sandbox");
    launcher->channel = ends[0];
    init.channel = ends[1];
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &init.signal_mask);
    launcher->pid = namespaces_fork(&launcher->pidfd, error);
    if (launcher->pid == 0) {
        close(launcher->channel);
        init_main(&init);
    }
    sigprocmask(SIG_SETMASK, &init.signal_mask, NULL);
    close(init.channel);
    if (launcher->pid < 0)
        launcher->pidfd = -1;
    return launcher->pid > 0;
}

static bool read_failure(const struct message *message, struct error *error)
{
    if (message->type != INIT_FAILED || message->length != sizeof(*error))
        return false;
    memcpy(error, message->data, sizeof(*error));
    error->message[sizeof(error->message) - 1] = '\0';
    return true;
}

static bool await_ready(struct launcher *launcher, struct error *error)
{
    CLEANUP(message_close) struct message message = {0};

    if (!channel_receive(launcher->channel, &message))
        return error_errno(error, "the sandbox's init ended during set-up");
    if (read_failure(&message, error)) {
        namespaces_advise(error);
        return false;
    }
    if (message.type != INIT_READY || message.fd_count != INIT_FDS)
        return error_set(error, "the sandbox's init sent an unexpected message");
    for (size_t i = 0; i < INIT_FDS; i++)
        launcher->fds[i] = fd_steal(&message.fds[i]);
    return true;
}

struct launcher *launcher_create(const struct launch *launch, struct error *error)
{
    struct launcher *launcher = malloc(sizeof(*launcher));

    if (!launcher) {
        error_no_memory(error);
        return NULL;
    }
    *launcher = (struct launcher){.launch = *launch,
                                  .pidfd = -1,
                                  .channel = -1,
                                  .last_description = buffer_make(DESCRIPTION_MAX),
                                  .result.exit_code = EXIT_LAUNCHER_FAILED};
    for (size_t i = 0; i < INIT_FDS; i++)
        launcher->fds[i] = -1;
    if (prepare(launcher, error) && spawn_init(launcher, error) && await_ready(launcher, error))
        return launcher;
    launcher_free(launcher);
    return NULL;
}

int launcher_denials_file(const struct launcher *launcher)
{
    return launcher->fds[INIT_FD_DENIALS];
}

pid_t launcher_pid(const struct launcher *launcher)
{
    return launcher->pid;
}

const char *launcher_workspace(const struct launcher *launcher)
{
    return launcher->view.workspace;
}

char *const *launcher_command(const struct launcher *launcher)
{
    return launcher->command.arguments.items;
}

const char *launcher_command_path(const struct launcher *launcher)
{
    return launcher->command.real_path;
}

bool launcher_can_write(const struct launcher *launcher, const char *path)
{
    return view_can_write(&launcher->view, launcher->fds[INIT_FD_ROOT], path);
}

void launcher_describe(const struct launcher *launcher, struct buffer *json)
{
    if (!launcher->ended)
        readback_describe(&launcher->fds[INIT_FD_READBACK], json);
    else if (!launcher->last_description.failed)
        json_add_raw(json, NULL, buffer_view(&launcher->last_description));
}

/* Kills init if it still runs. It can be reaped only when the rest of its namespace is gone. */
static void reap(struct launcher *launcher)
{
    siginfo_t info = {0};

    launcher_signal(launcher, SIGKILL);
    launcher->ended = true;
    /* The C library's waitid has no place for the usage. */
    if (TEMP_FAILURE_RETRY(syscall(SYS_waitid, P_PIDFD, launcher->pidfd, &info, WEXITED | __WALL,
                                   &launcher->usage)) < 0)
        return;
    /* An init that was killed did not collect its children's usage. */
    launcher->has_usage = info.si_code == CLD_EXITED;
    launcher->result.exit_code = info.si_status + (info.si_code == CLD_EXITED ? 0 : EXIT_SIGNALLED);
}

static void end(struct launcher *launcher)
{
    CLEANUP(message_close) struct message message = {0};
    struct error error;

    if (launcher->ended)
        return;
    launcher_describe(launcher, &launcher->last_description);
    reap(launcher);
    if (fd_set_nonblocking(launcher->channel) && channel_receive(launcher->channel, &message) &&
        read_failure(&message, &error))
        notice_printf(&launcher->launch, "%s", error.message);
}

static void on_init_exit(UNUSED evutil_socket_t pidfd, UNUSED short what, void *context)
{
    struct launcher *launcher = context;

    end(launcher);
    launcher->launch.on_exit(launcher->launch.context);
}

bool launcher_start(struct launcher *launcher, struct event_base *base, struct error *error)
{
    launcher->exit_event = event_new(base, launcher->pidfd, EV_READ, on_init_exit, launcher);
    if (!launcher->exit_event || event_add(launcher->exit_event, NULL) < 0)
        return error_set(error, "cannot watch the sandbox's init");
    return signals_start_relay(&launcher->relay, base, launcher->pidfd, error) &&
           (channel_send_text(launcher->channel, INIT_START, "") ||
            error_errno(error, "cannot start the workload"));
}

void launcher_signal(struct launcher *launcher, int signal_number)
{
    pidfd_send_signal(launcher->pidfd, signal_number, NULL, 0);
}

static uint64_t milliseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_usec / 1000;
}

struct launch_result launcher_finish(struct launcher *launcher, struct buffer *json)
{
    const struct rusage *usage = &launcher->usage;

    end(launcher);
    if (launcher->has_usage) {
        json_add_number(json, "cpu_ms",
                        milliseconds(usage->ru_utime) + milliseconds(usage->ru_stime));
        json_add_number(json, "peak_memory_bytes", (uint64_t)usage->ru_maxrss * 1024);
        json_add_number(json, "bytes_written", (uint64_t)usage->ru_oublock * RUSAGE_BLOCK);
    }
    protect_report(&launcher->view, &launcher->launch, json);
    return launcher->result;
}

void launcher_free(struct launcher *launcher)
{
    if (!launcher)
        return;
    if (launcher->pidfd >= 0 && !launcher->ended)
        reap(launcher);
    signals_stop_relay(&launcher->relay);
    if (launcher->exit_event)
        event_free(launcher->exit_event);
    for (size_t i = 0; i < INIT_FDS; i++)
        fd_close(&launcher->fds[i]);
    fd_close(&launcher->channel);
    fd_close(&launcher->pidfd);
    buffer_free(&launcher->last_description);
    command_free(&launcher->command);
    strings_free(&launcher->environment);
    view_free(&launcher->view);
    free(launcher);
}
