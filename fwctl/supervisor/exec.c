#include "fwctl/supervisor/exec.h"

#include <errno.h>
#include <event2/event_struct.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/folders.h"
#include "fwctl/supervisor/exec_protocol.h"
#include "fwctl/supervisor/records.h"
#include "fwctl/supervisor/status_fd.h"
#include "launcher/init.h"
#include "launcher/launcher.h"
#include "launcher/workload/environment.h"
#include "launcher/workload/exec_request.h"

enum {
    /* Together these stay under the usual limit of 1,024 descriptors. */
    RUNNING_MAX = 256,
    SINKS_MAX = 256,
    KILL_INTERVAL_MS = 100,
    KILL_ROUNDS = 50,
    REPORTS_MAX = 64, /* in one turn, since a guest may send them without end */
    SINK_BLOCK = 65536,
    SINK_REST_MS = 10, /* after each read, since our CPU time is not the sandbox's to spend */
    /* Denials leave this much of a client's socket for the message that ends the command. */
    CLIENT_QUEUE_MAX = 128 << 10,
};

struct exec {
    struct supervisor *supervisor;
    LIST_ENTRY(exec) link;
    uint64_t number;
    struct event client, reports, timer;
    unsigned rounds; /* of signals, since we began to end its tree */
    bool has_terminal, has_exited;
    struct exec_result result;
};

struct sink {
    struct execs *execs;
    LIST_ENTRY(sink) link;
    struct event readable, rested;
};

static void close_event(struct event *event)
{
    event_del(event);
    close(event_get_fd(event));
}

static void tell(struct exec *exec, enum exec_message type, const void *data, size_t size)
{
    channel_send(event_get_fd(&exec->client), type, cursor_make(data, size), NULL, 0);
}

static void count_running(struct supervisor *supervisor, int change)
{
    struct denial_feed *feed = &supervisor->shared->feed;

    supervisor->execs.count += (size_t)change;
    feed->wants_programs = supervisor->execs.count > 0;
    feed->is_wanted = feed->wants_programs || status_fd_is_open();
}

static bool has_room(const struct exec *exec)
{
    int queued;

    return ioctl(event_get_fd(&exec->client), TIOCOUTQ, &queued) == 0 && queued < CLIENT_QUEUE_MAX;
}

/* A denial whose program is not known may be any command's, so that --fail-on-deny misses none. */
void exec_pass_denials(struct supervisor *supervisor)
{
    const struct denial_feed *feed = &supervisor->shared->feed;
    uint64_t count = __atomic_load_n(&feed->count, __ATOMIC_ACQUIRE);
    uint64_t *passed = &supervisor->execs.denials_passed;
    struct denial_event event;
    struct exec *exec;

    for (*passed = MAX(*passed, count - MIN(count, DENIAL_FEED_SIZE)); *passed < count; ++*passed) {
        bool is_known = denial_feed_get(feed, *passed, &event);

        if (is_known)
            status_fd_denial(&event);
        LIST_FOREACH(exec, &supervisor->execs.running, link) {
            if (is_known && event.pid && event.exec != exec->number)
                continue;
            exec->result.denials++;
            if (is_known && has_room(exec))
                tell(exec, EXEC_MESSAGE_DENIAL, &event, sizeof(event));
        }
    }
}

/* The gate has fed all that the command met by the time that it has written this. */
static bool record_exit(struct supervisor *supervisor, uint64_t number,
                        const struct exec_result *result, struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);

    json_add_number(&members, "exec", number);
    json_add_number(&members, "exit_code", (uint64_t)result->exit_code);
    json_add_bool(&members, "timed_out", result->timed_out);
    gate_process_send(&supervisor->gate, GATE_SETTLE, cursor_make(NULL, 0), NULL, 0);
    return supervisor_commit(supervisor, "exit", buffer_view(&members), error);
}

/* Unless it exited by itself, the result says what ended it. */
static void explain_end(struct exec *exec)
{
    struct launcher *launcher = exec->supervisor->placement.launcher;
    struct exec_result *result = &exec->result;
    bool is_ending = launcher_is_ending(launcher);
    struct cursor last_words = launcher_last_words(launcher);

    if (last_words.length > 0 && !exec->has_exited) {
        tell(exec, EXEC_MESSAGE_NOTICE, last_words.data, last_words.length);
        result->exit_code = EXIT_LAUNCHER_FAILED;
    } else if (is_ending && launcher_has_timed_out(launcher)) {
        result->timed_out = true;
        error_set(&result->notice, "the sandbox was ended by limits.timeout");
    } else if (is_ending && (!exec->has_exited || result->exit_code > EXIT_SIGNALLED)) {
        error_set(&result->notice, "the sandbox has ended");
    } else if (!exec->has_exited && !result->notice.message[0]) {
        error_set(&result->notice, "the command was killed with its parent, fwctl-exec");
    }
    if (result->timed_out)
        result->exit_code = EXIT_TIMED_OUT;
}

static void finish(struct exec *exec)
{
    struct supervisor *supervisor = exec->supervisor;
    struct exec_result *result = &exec->result;
    struct error error;

    explain_end(exec);
    if (!record_exit(supervisor, exec->number, result, &error)) {
        result->notice = error;
        result->exit_code = result->exit_code ?: EXIT_LAUNCHER_FAILED;
    }
    exec_pass_denials(supervisor);
    tell(exec, EXEC_MESSAGE_EXITED, result, sizeof(*result));
    LIST_REMOVE(exec, link);
    count_running(supervisor, -1);
    close_event(&exec->client);
    close_event(&exec->reports);
    event_del(&exec->timer);
    free(exec);
}

/* One call each round: SIGTERM, and then SIGKILL until the leader has gone with the last of them.
 */
static void end_tree(struct exec *exec)
{
    struct launcher *launcher = exec->supervisor->placement.launcher;
    bool is_first = exec->rounds++ == 0;
    struct timeval delay = clock_interval(is_first ? SIGNALS_GRACE_MS : KILL_INTERVAL_MS);

    launcher_signal_exec(launcher, exec->number, is_first ? SIGTERM : SIGKILL, true);
    if (is_first)
        launcher_signal_exec(launcher, exec->number, SIGCONT, true);
    evtimer_add(&exec->timer, &delay);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct exec *exec = context;

    exec->result.timed_out |= exec->rounds == 0;
    if (exec->rounds < KILL_ROUNDS) {
        end_tree(exec);
        return;
    }
    error_set(&exec->result.notice, "some of the command's processes could not be ended");
    finish(exec);
}

static void on_client(evutil_socket_t fd, UNUSED short events, void *context)
{
    CLEANUP(message_close) struct message message = {0};
    struct exec *exec = context;
    int number;

    if (channel_receive(fd, &message)) {
        memcpy(&number, message.data, sizeof(number));
        launcher_signal_exec(exec->supervisor->placement.launcher, exec->number, number, false);
    } else if (errno != EAGAIN) {
        event_del(&exec->client);
        if (exec->rounds == 0)
            end_tree(exec);
    }
}

/* False once the command is over. If its tree is being ended, that is when all of it has gone. */
static bool hear_leader(struct exec *exec)
{
    struct exec_result *result = &exec->result;
    struct message message = {0};
    int status, left = REPORTS_MAX;

    for (; left > 0 && channel_receive(event_get_fd(&exec->reports), &message); left--) {
        message_close(&message);
        if (message.type == EXEC_STOPPED && exec->has_terminal && has_room(exec))
            tell(exec, EXEC_MESSAGE_STOPPED, NULL, 0);
        if (message.type == EXEC_REFUSED || message.type == EXEC_FAILED)
            error_set(&result->notice, "%s", (const char *)message.data);
        if (message.type == EXEC_REFUSED) {
            result->exit_code = EXIT_LAUNCHER_FAILED;
            result->has_run = false;
        } else if (message.type == EXEC_EXITED) {
            memcpy(&status, message.data, sizeof(status));
            result->exit_code = exit_code_of_status(status);
            exec->has_exited = true;
        }
    }
    return (left == 0 || errno == EAGAIN) && (!exec->has_exited || exec->rounds > 0);
}

static void on_report(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    if (!hear_leader(context))
        finish(context);
}

static bool check_request(struct supervisor *supervisor, const struct message *message,
                          struct error *error)
{
    if (strcmp((const char *)message->data, EXEC_VERSION) != 0 ||
        message->length != sizeof(struct exec_hello) || message->fd_count != EXEC_FD_REPORTS)
        return error_set(error,
                         "%s was started by fwctl " EXEC_VERSION ", and this is %.32s; use the "
                         "same version, or start the sandbox again",
                         supervisor->id, (const char *)message->data);
    if (launcher_is_ending(supervisor->placement.launcher))
        return error_set(error, "%s is ending", supervisor->id);
    return supervisor->execs.count < RUNNING_MAX ||
           error_set(error, "%s runs %d commands already; wait for one to end", supervisor->id,
                     RUNNING_MAX);
}

/* Fills in what the client left to the sandbox. */
static bool complete_request(const struct supervisor *supervisor, struct exec_request *request,
                             struct error *error)
{
    const struct launcher *launcher = supervisor->placement.launcher;
    const struct secrets *secrets = &supervisor->policy->secrets;
    char *given = request->cwd;

    for (size_t i = 0; i < secrets->count; i++)
        if (environment_get(&request->environment, secrets->items[i].env))
            return error_set(error,
                             "--env %s: that is a secret, for which the command has a placeholder "
                             "already; leave it out",
                             secrets->items[i].env);
    if (given[0] != '/') {
        request->cwd = given[0] ? folder_join(launcher_workspace(launcher), given)
                                : strdup(launcher_workspace(launcher));
        free(given);
    }
    return (request->cwd &&
            (request->command.count > 0 ||
             strings_add(&request->command, launcher_variable(launcher, "SHELL")))) ||
           error_no_memory(error);
}

static bool record_exec(struct supervisor *supervisor, uint64_t number,
                        const struct exec_request *request, struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX / 2);

    json_add_number(&members, "exec", number);
    records_add_command(supervisor, &members, request->command.items, NULL);
    vault_add_masked(&supervisor->vault, &members, "cwd", request->cwd);
    if (members.failed)
        return error_set(error, "the command is too long for the log");
    return supervisor_commit(supervisor, "exec", buffer_view(&members), error) ||
           error_advise(error, "no command runs without its record");
}

/* Takes the two descriptors. */
static void watch(struct exec *exec, int client, int reports, uint64_t timeout_ms)
{
    struct supervisor *supervisor = exec->supervisor;
    struct timeval timeout = clock_interval(timeout_ms);

    event_assign(&exec->client, supervisor->base, client, EV_READ | EV_PERSIST, on_client, exec);
    event_assign(&exec->reports, supervisor->base, reports, EV_READ | EV_PERSIST, on_report, exec);
    evtimer_assign(&exec->timer, supervisor->base, on_timer, exec);
    event_add(&exec->client, NULL);
    event_add(&exec->reports, NULL);
    if (timeout_ms)
        evtimer_add(&exec->timer, &timeout);
    exec_pass_denials(supervisor); /* those from before its time */
    LIST_INSERT_HEAD(&supervisor->execs.running, exec, link);
    count_running(supervisor, 1);
}

bool exec_begin(struct supervisor *supervisor, int client, const struct message *message,
                struct error *error)
{
    CLEANUP(exec_request_free) struct exec_request request = {0};
    AUTO_CLOSE int own_client = -1, file = -1, far_end = -1, reports = -1;
    AUTO_FREE struct exec *owned = calloc(1, sizeof(*owned));
    struct exec *exec = owned;
    struct exec_hello hello;
    int ends[2];

    if (!check_request(supervisor, message, error))
        return false;
    if (!exec || !exec_request_unpack(message->fds[EXEC_FD_REQUEST], &request))
        return error_errno(error, "cannot read the command");
    if (!complete_request(supervisor, &request, error))
        return false;
    if ((own_client = fcntl(client, F_DUPFD_CLOEXEC, 0)) < 0 ||
        (file = exec_request_pack(&request)) < 0 || !channel_open(ends))
        return error_errno(error, "cannot pass the command on");
    reports = ends[0];
    far_end = ends[1];
    fd_set_nonblocking(reports);
    memcpy(&hello, message->data, sizeof(hello));
    *exec = (struct exec){supervisor, .number = ++supervisor->execs.last,
                          .has_terminal = hello.setup.has_terminal,
                          .result = {EXIT_SIGNALLED + SIGKILL, .has_run = true}};
    if (record_exec(supervisor, exec->number, &request, error)) {
        watch(STEAL(owned), fd_steal(&own_client), fd_steal(&reports), hello.timeout_ms);
        tell(exec, EXEC_MESSAGE_STARTED, &exec->number, sizeof(exec->number));
        if (!launcher_exec(
                supervisor->placement.launcher, exec->number, &hello.setup,
                (int[]){message->fds[0], message->fds[1], message->fds[2], file, far_end}))
            channel_send_text(far_end, EXEC_REFUSED, "the sandbox's init takes no command now");
        return true;
    }
    record_exit(supervisor, exec->number, &(struct exec_result){.exit_code = EXIT_LAUNCHER_FAILED},
                &(struct error){0});
    return false;
}

static void sink_free(struct sink *sink)
{
    sink->execs->sink_count--;
    LIST_REMOVE(sink, link);
    close_event(&sink->readable);
    event_del(&sink->rested);
    free(sink);
}

static void on_sink(evutil_socket_t fd, UNUSED short events, void *context)
{
    struct sink *sink = context;
    struct timeval rest = clock_interval(SINK_REST_MS * sink->execs->sink_count);
    char block[SINK_BLOCK];
    ssize_t count = read(fd, block, sizeof(block));

    if (count == 0 || (count < 0 && errno != EAGAIN))
        sink_free(sink);
    else
        evtimer_add(&sink->rested, &rest);
}

static void on_sink_rested(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct sink *sink = context;

    event_add(&sink->readable, NULL);
}

bool exec_discard(struct supervisor *supervisor, struct message *request, struct error *error)
{
    struct execs *execs = &supervisor->execs;
    struct sink *sink;

    if (execs->sink_count == SINKS_MAX)
        return error_set(error,
                         "%s discards %d streams already, so what the command left running will "
                         "find its output closed; redirect that to a file",
                         supervisor->id, SINKS_MAX);
    if (request->fd_count != 1 || !fd_set_nonblocking(request->fds[0]) ||
        !(sink = malloc(sizeof(*sink))))
        return error_set(error, "cannot take the output of what the command left running");
    sink->execs = execs;
    execs->sink_count++;
    LIST_INSERT_HEAD(&execs->sinks, sink, link);
    event_assign(&sink->readable, supervisor->base, fd_steal(&request->fds[0]), EV_READ, on_sink,
                 sink);
    evtimer_assign(&sink->rested, supervisor->base, on_sink_rested, sink);
    event_add(&sink->readable, NULL);
    return true;
}

void exec_finish_all(struct supervisor *supervisor)
{
    for (struct exec *exec = LIST_FIRST(&supervisor->execs.running), *next; exec; exec = next) {
        next = LIST_NEXT(exec, link);
        hear_leader(exec);
        finish(exec);
    }
    for (struct sink *sink = LIST_FIRST(&supervisor->execs.sinks), *next; sink; sink = next) {
        next = LIST_NEXT(sink, link);
        sink_free(sink);
    }
}
