/*
 * The supervisor's side of a workload. Everything that can be decided is decided first (prepare.c),
 * and the child then only carries it out (init.c).
 */
#include "launcher/launcher.h"

#include <errno.h>
#include <event2/event.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/privilege.h"
#include "base/syscalls.h"
#include "launcher/apparmor.h"
#include "launcher/fs/scratch.h"
#include "launcher/fs/steps.h"
#include "launcher/hold/guard.h"
#include "launcher/hold/sweep.h"
#include "launcher/limits.h"
#include "launcher/private.h"
#include "launcher/workload/environment.h"
#include "launcher/workload/opener.h"

enum {
    DESCRIPTION_MAX = 16 << 20,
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

/* Whether changes are being kept for this sandbox. */
static bool is_keeping(const struct launcher *launcher)
{
    return launcher->workload.view.plan.kept && !launcher->launch.only_reads_kept;
}

static bool prepare_limits(struct launcher *launcher, struct error *error)
{
    const struct launch *launch = &launcher->launch;
    struct janitor_duties duties = {.lock = -1, .context = launch->context};
    bool ok = true;

    if (is_keeping(launcher)) {
        duties.lock = launch->kept->folder;
        duties.then = launch->on_orphaned;
    }
    for (size_t i = 0; ok && i < ARRAY_SIZE(launch->leftovers); i++)
        ok = !launch->leftovers[i] || strings_add(&duties.leftovers, launch->leftovers[i]) ||
             error_no_memory(error);
    ok = ok && (launcher->limits = limits_create(launch, &duties.leftovers, error)) &&
         (duties.leftovers.count == 0 || janitor_start(&launcher->janitor, &duties, error));
    strings_free(&duties.leftovers);
    return ok;
}

/* As a subreaper, we stay the parent or an ancestor of all that the workload starts. */
static pid_t fork_in_place(struct error *error)
{
    pid_t pid = prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 ? fork() : -1;

    if (pid < 0)
        error_errno(error, "cannot start the command");
    return pid;
}

static bool spawn(struct launcher *launcher, struct error *error)
{
    bool is_in_place = launcher->launch.user;
    struct init init = {.launch = &launcher->launch,
                        .workload = &launcher->workload,
                        .has_terminal = !is_in_place && !launcher->launch.is_detached &&
                                        terminal_is_interactive(),
                        .uid = geteuid(),
                        .gid = getegid()};
    int ends[2];
    sigset_t all, before;

    if (!channel_open(ends))
        return error_errno(error, "cannot %s",
                           is_in_place ? "start the command" : "open a channel to the sandbox");
    launcher->channel = ends[0];
    init.channel = ends[1];
    sigfillset(&all); /* a sandbox's init keeps them blocked */
    sigprocmask(SIG_SETMASK, is_in_place ? NULL : &all, &before);
    launcher->pid = is_in_place ? fork_in_place(error) : namespaces_fork(&launcher->pidfd, error);
    if (launcher->pid == 0) {
        close(launcher->channel);
        init_main(&init);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    close(init.channel);
    if (launcher->pid < 0)
        launcher->pidfd = -1;
    if (launcher->pidfd >= 0)
        janitor_follow(&launcher->janitor, launcher->pidfd);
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

static void say_last_word(struct launcher *launcher, const char *prefix, struct cursor line)
{
    notice_printf(&launcher->launch, "%s%.*s", prefix, CURSOR_PRINT(line));
    if (launcher->has_lost_guest)
        buffer_printf(&launcher->last_words, "%s%.*s\n", prefix, CURSOR_PRINT(line));
}

/* Passes on any notices that come first. */
static bool receive(struct launcher *launcher, struct message *message)
{
    while (channel_receive(launcher->channel, message)) {
        struct cursor lines = cursor_make(message->data, message->length), line;

        if (message->type == INIT_NOTICE) {
            notice_printf(&launcher->launch, "%s", (const char *)message->data);
        } else if (message->type == INIT_CONSOLE) {
            launcher->has_lost_guest = true;
            while (cursor_take_field(&lines, '\n', &line))
                say_last_word(launcher, "console: ", line);
        } else {
            return true;
        }
    }
    return false;
}

static bool await_ready(struct launcher *launcher, struct error *error)
{
    CLEANUP(message_close) struct message message = {0};
    const struct launch *launch = &launcher->launch;
    bool is_in_place = launch->user, is_wired = true;

    if (!is_in_place) {
        if (!limits_admit(launcher->limits, launcher->pid, error))
            return false;
        /* If init has failed by now, its message says why, after one ECONNRESET for ours. */
        channel_send_text(launcher->channel, INIT_ADMITTED, "");
        is_wired = !launch->finish_wiring || launch->finish_wiring(launch->context, error);
    }
    if (!receive(launcher, &message) && (errno != ECONNRESET || !receive(launcher, &message)))
        return error_errno(error, "%s",
                           is_in_place ? "cannot start the command"
                                       : "the sandbox's init ended during set-up");
    if (read_failure(&message, error)) {
        if (!is_in_place)
            namespaces_advise(error);
        return false;
    }
    if (!is_wired) /* only now, since a failure of init's would be the cause */
        return false;
    if (message.type != INIT_READY || (!is_in_place && message.fd_count < INIT_FDS))
        return error_set(error, "the sandbox's init sent an unexpected message");
    memcpy(&launcher->landlock_abi, message.data, sizeof(launcher->landlock_abi));
    if (is_in_place) {
        readback_open_in_place(launcher->pid, &launcher->fds[INIT_FD_READBACK]);
        return true;
    }
    for (size_t i = 0; i < INIT_FDS; i++)
        launcher->fds[i] = fd_steal(&message.fds[i]);
    if (message.fd_count > INIT_FDS)
        launcher->master = fd_steal(&message.fds[INIT_FDS]);
    /* Only now, since a low limit on files would have kept init from sending these. */
    return limits_apply_rlimits(
        launcher->pid, launcher->launch.guest ? NULL : &launcher->launch.policy->limits, error);
}

static bool prepare_opener(struct workload *workload, const struct policy *policy,
                           struct error *error)
{
    if (!plan_has(&workload->view.plan, MOUNT_PROGRAM))
        return true;
    if (!opener_offer(&workload->environment, &workload->command, &policy->process))
        return error_no_memory(error);
    workload->search_path = environment_get(&workload->environment, "PATH");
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
                                  .workload.apparmor = launch->policy->process.apparmor,
                                  .pidfd = -1,
                                  .channel = -1,
                                  .master = -1,
                                  .late_variables = buffer_make(MESSAGE_DATA_MAX),
                                  .last_description = buffer_make(DESCRIPTION_MAX),
                                  .last_words = buffer_make(MESSAGE_DATA_MAX),
                                  .result.exit_code = EXIT_LAUNCHER_FAILED};
    for (size_t i = 0; i < INIT_FDS; i++)
        launcher->fds[i] = -1;
    if ((launch->user || check_standard_descriptors(error)) &&
        apparmor_try(launcher->workload.apparmor, error) &&
        prepare_workload(&launcher->workload, &launcher->launch, error) &&
        prepare_opener(&launcher->workload, launch->policy, error) &&
        (launch->user || prepare_limits(launcher, error)) && spawn(launcher, error) &&
        await_ready(launcher, error))
        return launcher;
    launcher_free(launcher);
    return NULL;
}

int launcher_denials_file(const struct launcher *launcher)
{
    return launcher->fds[INIT_FD_DENIALS];
}

int launcher_owners_channel(const struct launcher *launcher)
{
    return launcher->fds[INIT_FD_OWNERS];
}

const char *launcher_workspace(const struct launcher *launcher)
{
    return launcher->workload.view.workspace;
}

char *const *launcher_command(const struct launcher *launcher)
{
    static char *const none[] = {NULL};

    return launcher->launch.is_idle ? none : launcher->workload.command.arguments.items;
}

const char *launcher_command_path(const struct launcher *launcher)
{
    return launcher->launch.is_idle ? NULL : launcher->workload.command.real_path;
}

const char *launcher_variable(const struct launcher *launcher, const char *name)
{
    return environment_get(&launcher->workload.environment, name);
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
    if (fds[READBACK_STATUS] < 0)
        return;
    readback_describe(fds, readback_read(fds, READBACK_STATUS, &text),
                      &launcher->launch.policy->process, json);
    json_open_object(json, "files");
    if (!launcher->launch.user) {
        struct cursor mounts = readback_read(fds, READBACK_MOUNTS, &text);

        readback_writable_mounts(
            mounts, is_keeping(launcher) ? path_name(launcher->launch.kept->path) : NULL, json);
        readback_devices(mounts, json);
    }
    json_add_number(json, "landlock_abi", (uint64_t)launcher->landlock_abi);
    if (!launcher->launch.user) {
        json_add_string(json, "home", launcher->launch.policy->filesystem.home ?: "ephemeral");
        scratch_describe(launcher->fds[INIT_FD_SCRATCH], json);
    }
    json_close_object(json);
    limits_describe(launcher->limits, readback_read(fds, READBACK_LIMITS, &text), json);
}

int launcher_check_command(const struct launcher *launcher, struct error *error)
{
    const struct command *command = &launcher->workload.command;

    return command->problem && !launcher->launch.is_idle ? command_execute(command, NULL, error)
                                                         : 0;
}

static int exit_code_of(const siginfo_t *child)
{
    return child->si_status + (child->si_code == CLD_EXITED ? 0 : EXIT_SIGNALLED);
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
    launcher->result.exit_code = exit_code_of(&info);
}

/* False once there is nothing more to hear for now. */
static bool hear_init(struct launcher *launcher)
{
    CLEANUP(message_close) struct message message = {0};
    struct error error;

    if (!receive(launcher, &message)) {
        launcher->is_ending |= errno != EAGAIN;
        if (errno != EAGAIN && launcher->channel_event)
            event_del(launcher->channel_event);
        return false;
    }
    if (read_failure(&message, &error))
        say_last_word(launcher, "", cursor_from_string(error.message));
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
    if (launcher->launch.user) {
        signals_end_descendants(launcher->launch.user->account.uid);
        launcher->ended = true;
        return;
    }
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

void launcher_child_exited(struct launcher *launcher, const siginfo_t *child)
{
    if (launcher->ended || child->si_pid != launcher->pid)
        return;
    launcher_describe(launcher, &launcher->last_description);
    launcher->ended = true;
    launcher->result.exit_code = exit_code_of(child);
    launcher->launch.on_exit(launcher->launch.context);
}

/* In place, there is no init to keep the clock. */
static void on_timeout(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct launcher *launcher = context;

    launcher->result.timed_out = true;
    launcher->launch.on_exit(launcher->launch.context);
}

static void relay_signal(void *context, int number)
{
    struct launcher *launcher = context;

    if (number == SIGCONT && launcher->launch.on_resume)
        launcher->launch.on_resume(launcher->launch.context);
    launcher_signal(launcher, number);
}

static bool watch_sandbox(struct launcher *launcher, struct event_base *base, struct error *error)
{
    launcher->exit_event = event_new(base, launcher->pidfd, EV_READ, on_init_exit, launcher);
    launcher->channel_event =
        event_new(base, launcher->channel, EV_READ | EV_PERSIST, on_channel, launcher);
    if (!launcher->exit_event || !launcher->channel_event ||
        !fd_set_nonblocking(launcher->channel) || event_add(launcher->exit_event, NULL) < 0 ||
        event_add(launcher->channel_event, NULL) < 0)
        return error_set(error, "cannot watch the sandbox's init");
    launcher->relay = (struct signal_relay){
        .send = relay_signal, .context = launcher, .terminal = &launcher->terminal};
    return signals_start_relay(&launcher->relay, base, error) &&
           (launcher->master < 0 ||
            terminal_start(&launcher->terminal, base, fd_steal(&launcher->master),
                           launcher->launch.policy->limits.timeout_ms, error));
}

static bool guard(struct launcher *launcher, struct event_base *base, struct error *error)
{
    const int *namespaces = &launcher->fds[INIT_FD_READBACK + READBACK_NAMESPACES];
    struct view *view = &launcher->workload.view;

    if (launcher->launch.only_reads_kept)
        return true;
    stuck_begin(&launcher->stuck, view);
    launcher->guard =
        guard_start((struct guard_sandbox){view, launcher->fds[INIT_FD_ROOT],
                                           namespaces[NAMESPACE_USER], namespaces[NAMESPACE_MOUNT]},
                    base, error);
    return launcher->guard;
}

void launcher_set_variable(struct launcher *launcher, const char *name, const char *value)
{
    buffer_printf(&launcher->late_variables, "%s=%s%c", name, value, '\0');
}

bool launcher_start(struct launcher *launcher, struct event_base *base, struct error *error)
{
    uint64_t timeout_ms = launcher->launch.policy->limits.timeout_ms;
    struct timeval timeout = clock_interval(timeout_ms);
    bool is_in_place = launcher->launch.user;

    if (!is_in_place && (!watch_sandbox(launcher, base, error) || !guard(launcher, base, error)))
        return false;
    if (launcher->launch.policy->process.trace &&
        launcher->launch.policy->filesystem.workspace == WORKSPACE_WRITE)
        snapshot_take(&launcher->snapshot, &launcher->workload.view);
    if (is_in_place && timeout_ms &&
        event_base_once(base, -1, EV_TIMEOUT, on_timeout, launcher, &timeout) < 0)
        return error_no_memory(error);
    if (!channel_send(launcher->channel, INIT_START, buffer_view(&launcher->late_variables), NULL,
                      0))
        return error_errno(error, "cannot start the %s", is_in_place ? "command" : "workload");
    if (is_in_place)
        fd_close(&launcher->channel);
    return true;
}

bool launcher_notify(struct launcher *launcher, struct cursor sequence)
{
    return terminal_notify(&launcher->terminal, sequence);
}

void launcher_signal(struct launcher *launcher, int signal_number)
{
    if (!launcher->launch.user)
        sys_pidfd_send_signal(launcher->pidfd, signal_number, NULL, 0);
    else if (!launcher->ended)
        privilege_kill(launcher->pid, launcher->launch.user->account.uid, signal_number);
}

bool launcher_is_ending(struct launcher *launcher)
{
    while (!launcher->is_ending && hear_init(launcher))
        continue;
    return launcher->is_ending;
}

bool launcher_has_ended(const struct launcher *launcher)
{
    return launcher->ended;
}

bool launcher_has_timed_out(const struct launcher *launcher)
{
    return launcher->result.timed_out;
}

struct cursor launcher_last_words(const struct launcher *launcher)
{
    return buffer_view(&launcher->last_words);
}

struct launch_result launcher_finish(struct launcher *launcher, struct buffer *json)
{
    const struct launch *launch = &launcher->launch;
    const struct view *view = &launcher->workload.view;
    int scratch = launcher->fds[INIT_FD_SCRATCH];
    struct error error;

    end(launcher);
    if (launcher->result.timed_out)
        launcher->result.exit_code = EXIT_TIMED_OUT;
    if (launch->user)
        return launcher->result;
    if (launcher->result.timed_out)
        notice_printf(launch, "the command was ended by limits.timeout, after %g s",
                      (double)launch->policy->limits.timeout_ms / 1000);
    limits_finish(launcher->limits, launcher->result.exit_code,
                  launcher->has_usage ? &launcher->usage : NULL, json);
    if (launcher->guard)
        json_add_number(json, "gaps", guard_finish(launcher->guard));
    if (is_keeping(launcher) &&
        sweep_finish(launch->kept, launch->notice, launch->context, &error)) {
        stuck_report(&launcher->stuck, view,
                     launcher->result.exit_code && !launch->is_idle ? launcher_command(launcher)
                                                                    : NULL);
    } else if (is_keeping(launcher)) {
        notice_printf(launch, "%s", error.message);
        launcher->result.has_failed = true;
    }
    protect_report(view, &launch->kept->appeared, json);
    scratch_report(scratch, launch, json);
    if (view->workspace_kind == MOUNT_OVERLAY)
        scratch_list_changes(scratch, &view->plan, launch, json);
    else if (launch->policy->process.trace &&
             launch->policy->filesystem.workspace != WORKSPACE_REVIEW)
        snapshot_list_changes(&launcher->snapshot, view, json);
    return launcher->result;
}

void launcher_free(struct launcher *launcher)
{
    if (!launcher)
        return;
    if (launcher->pidfd >= 0 && !launcher->ended)
        reap(launcher);
    /* In place, one that was never started ends when its channel closes. */
    if (launcher->launch.user && launcher->pid > 0 && launcher->channel >= 0) {
        fd_close(&launcher->channel);
        waitpid(launcher->pid, NULL, 0);
    }
    terminal_stop(&launcher->terminal);
    signals_stop_relay(&launcher->relay);
    if (launcher->exit_event)
        event_free(launcher->exit_event);
    if (launcher->channel_event)
        event_free(launcher->channel_event);
    if (launcher->limits)
        limits_free(launcher->limits);
    janitor_dismiss(&launcher->janitor);
    guard_free(launcher->guard);
    snapshot_free(&launcher->snapshot);
    stuck_free(&launcher->stuck);
    fd_close(&launcher->master);
    for (size_t i = 0; i < INIT_FDS; i++)
        fd_close(&launcher->fds[i]);
    fd_close(&launcher->channel);
    fd_close(&launcher->pidfd);
    buffer_free(&launcher->late_variables);
    buffer_free(&launcher->last_description);
    buffer_free(&launcher->last_words);
    command_free(&launcher->workload.command);
    strings_free(&launcher->workload.environment);
    home_leave(&launcher->workload.view);
    view_free(&launcher->workload.view);
    free(launcher);
}
