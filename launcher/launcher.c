/*
 * The supervisor's side of a sandbox. Everything that can be decided is decided here first: the
 * view, the environment and the command. Init then only carries it out (see init.c).
 */
#include "launcher/launcher.h"

#include <errno.h>
#include <event2/event.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/syscalls.h"
#include "launcher/fs/scratch.h"
#include "launcher/git/git.h"
#include "launcher/init.h"
#include "launcher/janitor.h"
#include "launcher/limits.h"
#include "launcher/rlimit.h"
#include "launcher/signals.h"

enum {
    DESCRIPTION_MAX = 16 << 20,
};

struct launcher {
    struct launch launch;
    struct workload workload;
    struct limits *limits;
    struct janitor janitor;

    pid_t pid;
    int pidfd;
    int channel;
    int fds[INIT_FDS];
    int master; /* of its terminal, until that is started; or -1 */
    int landlock_abi;
    struct event *exit_event, *channel_event;
    struct terminal terminal;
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

static bool prepare_limits(struct launcher *launcher, struct error *error)
{
    CLEANUP(strings_free) struct strings leftovers = {0};

    for (size_t i = 0; i < ARRAY_SIZE(launcher->launch.leftovers); i++)
        if (launcher->launch.leftovers[i] &&
            !strings_add(&leftovers, launcher->launch.leftovers[i]))
            return error_no_memory(error);
    launcher->limits = limits_create(&launcher->launch, &leftovers, error);
    return launcher->limits &&
           (leftovers.count == 0 || janitor_start(&launcher->janitor, &leftovers, error));
}

static bool spawn_init(struct launcher *launcher, struct error *error)
{
    struct init init = {.launch = &launcher->launch,
                        .workload = &launcher->workload,
                        .has_terminal = terminal_is_interactive(),
                        .uid = geteuid(),
                        .gid = getegid()};
    int ends[2];
    sigset_t all, before;

    if (!channel_open(ends))
        return error_errno(error, "cannot open a channel to the sandbox");
    launcher->channel = ends[0];
    init.channel = ends[1];
    sigfillset(&all); /* init keeps them blocked */
    sigprocmask(SIG_SETMASK, &all, &before);
    launcher->pid = namespaces_fork(&launcher->pidfd, error);
    if (launcher->pid == 0) {
        close(launcher->channel);
        init_main(&init);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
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

    if (!limits_admit(launcher->limits, launcher->pid, error))
        return false;
    /* If init has failed by now, its message says why, after one ECONNRESET for ours. */
    channel_send_text(launcher->channel, INIT_ADMITTED, "");
    if (!channel_receive(launcher->channel, &message) &&
        (errno != ECONNRESET || !channel_receive(launcher->channel, &message)))
        return error_errno(error, "the sandbox's init ended during set-up");
    if (read_failure(&message, error)) {
        namespaces_advise(error);
        return false;
    }
    if (message.type != INIT_READY || message.fd_count < INIT_FDS)
        return error_set(error, "the sandbox's init sent an unexpected message");
    for (size_t i = 0; i < INIT_FDS; i++)
        launcher->fds[i] = fd_steal(&message.fds[i]);
    if (message.fd_count > INIT_FDS)
        launcher->master = fd_steal(&message.fds[INIT_FDS]);
    memcpy(&launcher->landlock_abi, message.data, sizeof(launcher->landlock_abi));
    /* Only now, since a low limit on files would have kept init from sending these. */
    return rlimit_apply(launcher->pid, &launcher->launch.policy->limits, error);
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
                                  .master = -1,
                                  .last_description = buffer_make(DESCRIPTION_MAX),
                                  .result.exit_code = EXIT_LAUNCHER_FAILED};
    for (size_t i = 0; i < INIT_FDS; i++)
        launcher->fds[i] = -1;
    if (check_standard_descriptors(error) &&
        prepare_workload(&launcher->workload, &launcher->launch, error) &&
        prepare_limits(launcher, error) && spawn_init(launcher, error) &&
        await_ready(launcher, error))
        return launcher;
    launcher_free(launcher);
    return NULL;
}

int launcher_denials_file(const struct launcher *launcher)
{
    return launcher->fds[INIT_FD_DENIALS];
}

const char *launcher_workspace(const struct launcher *launcher)
{
    return launcher->workload.view.workspace;
}

char *const *launcher_command(const struct launcher *launcher)
{
    return launcher->workload.command.arguments.items;
}

const char *launcher_command_path(const struct launcher *launcher)
{
    return launcher->workload.command.real_path;
}

bool launcher_can_write(const struct launcher *launcher, const char *path)
{
    return view_can_write(&launcher->workload.view, launcher->fds[INIT_FD_ROOT], path);
}

void launcher_describe(const struct launcher *launcher, struct buffer *json)
{
    const int *fds = &launcher->fds[INIT_FD_READBACK];
    AUTO_BUFFER struct buffer text = {0};

    if (launcher->ended) {
        if (!launcher->last_description.failed)
            json_add_members(json, buffer_view(&launcher->last_description));
        return;
    }
    readback_describe(fds, readback_read(fds, READBACK_STATUS, &text),
                      &launcher->launch.policy->process, json);
    json_open_object(json, "files");
    readback_writable_mounts(readback_read(fds, READBACK_MOUNTS, &text), json);
    json_add_number(json, "landlock_abi", (uint64_t)launcher->landlock_abi);
    json_add_string(json, "home", launcher->launch.policy->filesystem.home ?: "ephemeral");
    scratch_describe(launcher->fds[INIT_FD_SCRATCH], json);
    json_close_object(json);
    limits_describe(launcher->limits, readback_read(fds, READBACK_LIMITS, &text), json);
}

/* Kills init if it still runs. It can be reaped only when the rest of its namespace is gone. */
static void reap(struct launcher *launcher)
{
    siginfo_t info = {0};

    launcher_signal(launcher, SIGKILL);
    launcher->ended = true;
    /* The C library's waitid has no place for the usage. */
    if (TEMP_FAILURE_RETRY(
            sys_pidfd_wait(launcher->pidfd, &info, WEXITED | __WALL, &launcher->usage)) < 0)
        return;
    /* An init that was killed did not collect its children's usage. */
    launcher->has_usage = info.si_code == CLD_EXITED;
    launcher->result.exit_code = info.si_status + (info.si_code == CLD_EXITED ? 0 : EXIT_SIGNALLED);
}

/* False once there is nothing more to hear for now. */
static bool hear_init(struct launcher *launcher)
{
    CLEANUP(message_close) struct message message = {0};
    struct error error;

    if (!channel_receive(launcher->channel, &message)) {
        if (errno != EAGAIN && launcher->channel_event)
            event_del(launcher->channel_event);
        return false;
    }
    if (read_failure(&message, &error))
        notice_printf(&launcher->launch, "%s", error.message);
    else if (message.type == INIT_TIMED_OUT)
        launcher->result.timed_out = true;
    else if (message.type == INIT_STOPPED && !launcher->ended)
        signals_suspend(&launcher->relay);
    return true;
}

static void on_channel(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    hear_init(context);
}

static void end(struct launcher *launcher)
{
    if (launcher->ended)
        return;
    launcher_describe(launcher, &launcher->last_description);
    reap(launcher);
    terminal_stop(&launcher->terminal);
    while (hear_init(launcher))
        continue;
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
    launcher->channel_event =
        event_new(base, launcher->channel, EV_READ | EV_PERSIST, on_channel, launcher);
    if (!launcher->exit_event || !launcher->channel_event ||
        !fd_set_nonblocking(launcher->channel) || event_add(launcher->exit_event, NULL) < 0 ||
        event_add(launcher->channel_event, NULL) < 0)
        return error_set(error, "cannot watch the sandbox's init");
    launcher->relay = (struct signal_relay){
        .pidfd = launcher->pidfd, .terminal = &launcher->terminal, .launch = &launcher->launch};
    return signals_start_relay(&launcher->relay, base, error) &&
           (launcher->master < 0 ||
            terminal_start(&launcher->terminal, base, fd_steal(&launcher->master),
                           launcher->launch.policy->limits.timeout_ms, error)) &&
           (channel_send_text(launcher->channel, INIT_START, "") ||
            error_errno(error, "cannot start the workload"));
}

void launcher_signal(struct launcher *launcher, int signal_number)
{
    sys_pidfd_send_signal(launcher->pidfd, signal_number, NULL, 0);
}

bool launcher_has_timed_out(const struct launcher *launcher)
{
    return launcher->result.timed_out;
}

struct launch_result launcher_finish(struct launcher *launcher, struct buffer *json)
{
    end(launcher);
    if (launcher->result.timed_out) {
        launcher->result.exit_code = EXIT_TIMED_OUT;
        notice_printf(&launcher->launch, "the command was ended by limits.timeout, after %g s",
                      (double)launcher->launch.policy->limits.timeout_ms / 1000);
    }
    limits_finish(launcher->limits, launcher->result.exit_code,
                  launcher->has_usage ? &launcher->usage : NULL, json);
    protect_report(&launcher->workload.view, json);
    git_report_damage(&launcher->workload.view);
    scratch_report(launcher->fds[INIT_FD_SCRATCH], &launcher->launch, json);
    if (launcher->workload.view.workspace_kind == MOUNT_OVERLAY)
        scratch_list_changes(launcher->fds[INIT_FD_SCRATCH], &launcher->workload.view.plan,
                             &launcher->launch, json);
    return launcher->result;
}

static void free_events(struct launcher *launcher)
{
    struct event *events[] = {launcher->exit_event, launcher->channel_event};

    for (size_t i = 0; i < ARRAY_SIZE(events); i++)
        if (events[i])
            event_free(events[i]);
}

void launcher_free(struct launcher *launcher)
{
    if (!launcher)
        return;
    if (launcher->pidfd >= 0 && !launcher->ended)
        reap(launcher);
    terminal_stop(&launcher->terminal);
    signals_stop_relay(&launcher->relay);
    free_events(launcher);
    if (launcher->limits)
        limits_free(launcher->limits);
    janitor_dismiss(&launcher->janitor);
    fd_close(&launcher->master);
    for (size_t i = 0; i < INIT_FDS; i++)
        fd_close(&launcher->fds[i]);
    fd_close(&launcher->channel);
    fd_close(&launcher->pidfd);
    buffer_free(&launcher->last_description);
    command_free(&launcher->workload.command);
    strings_free(&launcher->workload.environment);
    view_free(&launcher->workload.view);
    free(launcher);
}
