/* `fwctl exec`: one more command in a live sandbox. */
#include <errno.h>
#include <event2/event.h>
#include <event2/event_struct.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/units.h"
#include "fwctl/commands/commands.h"
#include "fwctl/exec/streams.h"
#include "fwctl/instance.h"
#include "fwctl/logs/sandbox_log.h"
#include "fwctl/supervisor/denial_report.h"
#include "fwctl/supervisor/exec_protocol.h"
#include "fwctl/supervisor/status_fd.h"
#include "launcher/init.h"
#include "launcher/workload/environment.h"
#include "launcher/workload/exec_request.h"
#include "policies/ceiling.h"

struct caller {
    const struct options *options;
    struct instances instances;
    const struct instance *sandbox;
    struct exec_hello hello;
    int connection;
    int master;
    struct event_base *base;
    struct streams streams;
    struct terminal terminal;
    struct signal_relay relay;
    struct denials denials;
    struct exec_result result;
    int last_signal; /* that was passed on */
};

/* "NAME=VALUE", or "NAME" for the caller's value if it has one. */
static bool add_variable(struct strings *environment, const char *given, struct error *error)
{
    size_t length = strcspn(given, "=");

    if (!policy_is_variable_name(cursor_make(given, length)))
        return error_set(error,
                         "--env \"%.*s\" does not name a variable; write letters, digits and _, "
                         "with no digit first",
                         (int)length, given);
    return (given[length] ? environment_put(environment, given)
                          : !getenv(given) || environment_set(environment, given, getenv(given))) ||
           error_no_memory(error);
}

/* The supervisor cannot tell a variable that was passed from one that was set. */
static bool check_variable(const struct instance *sandbox, const char *given, struct error *error)
{
    const json_t *ceilings = json_object_get(sandbox->facts, "ceilings");

    for (size_t i = 0; !strchr(given, '=') && i < json_array_size(ceilings); i++) {
        const json_t *ceiling = json_array_get(ceilings, i);
        const json_t *names = json_object_get(ceiling, "env_pass");
        const char *path = json_string_value(json_object_get(ceiling, "path")) ?: "";
        bool is_listed = !names;

        for (size_t j = 0; j < json_array_size(names); j++)
            is_listed |= strcmp(json_string_value(json_array_get(names, j)) ?: "", given) == 0;
        if (!is_listed)
            return ceiling_refuse(&(struct ceiling){.path = (char *)path}, error,
                                  "process.env.pass: %s", given);
    }
    return true;
}

static bool check_passed(const struct caller *caller, struct error *error)
{
    const struct strings *given = &caller->options->environment;

    for (size_t i = 0; i < given->count; i++)
        if (!check_variable(caller->sandbox, given->items[i], error))
            return false;
    return true;
}

static bool build_request(struct caller *caller, struct exec_request *request, struct error *error)
{
    const struct options *options = caller->options;
    struct exec_hello *hello = &caller->hello;

    *hello = (struct exec_hello){EXEC_VERSION,
                                 .setup = {caller_signals, umask(0), terminal_is_interactive()}};
    umask(hello->setup.umask);
    if (options->timeout &&
        (!duration_parse(cursor_from_string(options->timeout), &hello->timeout_ms) ||
         hello->timeout_ms == 0))
        return error_set(error, "--timeout \"%s\": give a time, such as 90s or 1h30m",
                         options->timeout);
    if (hello->setup.has_terminal && !(add_variable(&request->environment, "TERM", error) &&
                                       add_variable(&request->environment, "COLORTERM", error)))
        return false;
    for (size_t i = 0; i < options->environment.count; i++)
        if (!add_variable(&request->environment, options->environment.items[i], error))
            return false;
    for (char **argument = options->paths; argument && *argument; argument++)
        if (!strings_add(&request->command, *argument))
            return error_no_memory(error);
    request->cwd = strdup(options->cwd ?: "");
    return request->cwd || error_no_memory(error);
}

/* Returns the connection, and its first reply unless that is a refusal; or -1. */
static int ask(const struct caller *caller, enum control_request request, struct cursor data,
               const int *fds, size_t fd_count, struct message *reply, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(sizeof(error->message));
    AUTO_CLOSE int fd = instance_connect(&caller->instances, caller->sandbox);

    if (fd < 0 || !channel_send(fd, request, data, fds, fd_count) || !channel_receive(fd, reply)) {
        error_set(error, "%s does not answer: %s", caller->sandbox->id, instance_silence(errno));
        return -1;
    }
    if (reply->type != CONTROL_FAILED)
        return fd_steal(&fd);
    fd_read_all(reply->fds[0], &text);
    error_set(error, "%s", buffer_string(&text));
    return -1;
}

static bool open_streams(struct caller *caller, struct error *error)
{
    CLEANUP(message_close) struct message reply = {0};
    AUTO_CLOSE int connection = -1;

    if (streams_need_terminal()) {
        connection = ask(caller, CONTROL_TERMINAL, cursor_make(NULL, 0), NULL, 0, &reply, error);
        if (connection < 0)
            return false;
        caller->master = fd_steal(&reply.fds[1]);
    }
    if (!streams_open(&caller->streams, caller->master, error))
        return false;
    if (!caller->hello.setup.has_terminal)
        fd_close(&caller->master); /* so that it hangs up when the caller's does */
    return true;
}

static void send_signal(void *context, int number)
{
    struct caller *caller = context;

    if (number == SIGWINCH)
        streams_resize(&caller->streams);
    caller->last_signal = number;
    channel_send(caller->connection, EXEC_MESSAGE_SIGNAL, cursor_make(&number, sizeof(number)),
                 NULL, 0);
}

static void on_hangup(evutil_socket_t number, UNUSED short events, void *context)
{
    send_signal(context, number);
}

static bool start(struct caller *caller, const struct exec_request *request, struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(MESSAGE_DATA_MAX);
    CLEANUP(message_close) struct message reply = {0};
    AUTO_CLOSE int file = exec_request_pack(request);
    const int *streams = caller->streams.command;
    uint64_t number;

    if (file < 0)
        return error_errno(error, "cannot pass the command on");
    caller->connection =
        ask(caller, CONTROL_EXEC, cursor_make(&caller->hello, sizeof(caller->hello)),
            (int[]){streams[0], streams[1], streams[2], file}, EXEC_FD_REPORTS, &reply, error);
    if (caller->connection < 0)
        return false;
    memcpy(&number, reply.data, sizeof(number));
    json_add_string(&members, "sandbox", caller->sandbox->id);
    json_add_number(&members, "exec", number);
    status_fd_ready(buffer_view(&members));
    return true;
}

static void on_message(evutil_socket_t fd, UNUSED short events, void *context)
{
    CLEANUP(message_close) struct message message = {0};
    struct caller *caller = context;
    struct denial_event denial;
    struct cursor lines, line;

    /* A peer that closes with a signal unread gives ECONNRESET once, ahead of what it had sent. */
    if (!channel_receive(fd, &message)) {
        if (errno != ECONNRESET)
            event_base_loopbreak(caller->base);
    } else if (message.type == EXEC_MESSAGE_STOPPED) {
        signals_suspend(&caller->relay);
    } else if (message.type == EXEC_MESSAGE_DENIAL) {
        memcpy(&denial, message.data, sizeof(denial));
        denials_add(&caller->denials, cursor_from_string(denial.line));
        status_fd_denial(&denial);
    } else if (message.type == EXEC_MESSAGE_NOTICE) {
        for (lines = cursor_make(message.data, message.length);
             cursor_take_field(&lines, '\n', &line);)
            say("%.*s", CURSOR_PRINT(line));
    } else if (message.type == EXEC_MESSAGE_EXITED) {
        memcpy(&caller->result, message.data, sizeof(caller->result));
        event_base_loopbreak(caller->base);
    }
}

/* Signals are taken before the command starts, so that none ends us and leaves it unaware. */
static bool attend(struct caller *caller, const struct exec_request *request, struct error *error)
{
    struct event hangup, messages;
    bool ok;

    evsignal_assign(&hangup, caller->base, SIGHUP, on_hangup, caller);
    event_add(&hangup, NULL);
    caller->relay = (struct signal_relay){send_signal, caller, .terminal = &caller->terminal};
    ok = signals_start_relay(&caller->relay, caller->base, error) && start(caller, request, error);
    if (ok) {
        event_assign(&messages, caller->base, caller->connection, EV_READ | EV_PERSIST, on_message,
                     caller);
        event_add(&messages, NULL);
        ok =
            streams_start(&caller->streams, error) &&
            (!caller->hello.setup.has_terminal ||
             terminal_start(&caller->terminal, caller->base, fd_steal(&caller->master),
                            caller->hello.timeout_ms, error)) &&
            (event_base_dispatch(caller->base) == 0 || error_errno(error, "the event loop failed"));
        event_del(&messages);
    }
    terminal_stop(&caller->terminal);
    signals_stop_relay(&caller->relay);
    event_del(&hangup);
    return ok;
}

/* What the command left running would die of a closed pipe, so the supervisor takes it over. */
static bool hand_over(const struct caller *caller, const struct relay *output)
{
    CLEANUP(message_close) struct message reply = {0};
    struct error error;
    AUTO_CLOSE int connection =
        ask(caller, CONTROL_DISCARD, cursor_make(NULL, 0), &output->inner, 1, &reply, &error);

    if (connection < 0 && reply.type == CONTROL_FAILED)
        say("%s", error.message);
    return connection >= 0;
}

/* False if bytes were lost. Whoever ended the command is not kept waiting by a stalled reader. */
static bool finish_streams(struct caller *caller)
{
    const struct exec_result *result = &caller->result;
    struct streams *streams = &caller->streams;
    bool is_left = false, is_whole;

    streams_finish(streams, result->timed_out ||
                                (caller->last_signal &&
                                 result->exit_code == EXIT_SIGNALLED + caller->last_signal));
    is_whole = !streams->input.error;
    if (!is_whole)
        say("cannot read the command's input: %s", strerror(streams->input.error));
    for (size_t i = 0; i < ARRAY_SIZE(streams->outputs); i++) {
        const struct relay *output = &streams->outputs[i];

        if (output->is_running || output->error) {
            say("cannot write the command's output: %s",
                output->is_running ? "nothing is reading it" : strerror(output->error));
            is_whole = false;
        } else if (output->inner >= 0) {
            is_left |= hand_over(caller, output);
        }
    }
    if (is_left && !caller->options->quiet)
        say("the command left a process running, whose further output is discarded; to keep it, "
            "redirect it to a file");
    return is_whole;
}

static int finish(struct caller *caller)
{
    const struct exec_result *result = &caller->result;
    bool is_whole = finish_streams(caller);
    int status = result->exit_code ?: is_whole ? 0 : EXIT_RUN_FAILED;

    if (status == 0 && caller->options->fail_on_deny && result->denials > 0)
        status = EXIT_DENIED;
    if (!caller->options->quiet)
        denial_report_list(&caller->denials, result->denials, NULL);
    if (result->notice.message[0])
        say("%s", result->notice.message);
    else if (result->timed_out && !caller->options->quiet)
        say("the command was ended by --timeout, after %g s",
            (double)caller->hello.timeout_ms / 1000);
    if (result->has_run)
        status_fd_exit(status, result->timed_out, result->denials);
    return status;
}

static int run(struct caller *caller)
{
    CLEANUP(exec_request_free) struct exec_request request = {0};
    const struct options *options = caller->options;
    struct error error;

    if (!build_request(caller, &request, &error))
        return command_fail(EXIT_RUN_FAILED, &error);
    caller->sandbox = instances_find_sandbox(&caller->instances, options->operands[0], &error);
    if (caller->instances.count == 0 && !sandbox_log_advise_ended(options->operands[0], &error) &&
        options->operands[0] && !options->paths)
        error_advise(&error, "put -- before a COMMAND");
    if (!caller->sandbox || !check_passed(caller, &error) || !open_streams(caller, &error))
        return command_fail(EXIT_RUN_FAILED, &error);
    caller->result.exit_code = EXIT_RUN_FAILED;
    error_set(&caller->result.notice, "the supervisor of %s died, and the sandbox with it",
              caller->sandbox->id);
    caller->base = event_base_new();
    if (!caller->base)
        error_errno(&error, "cannot make an event loop");
    else if (attend(caller, &request, &error))
        return finish(caller);
    return command_fail(EXIT_RUN_FAILED, &error);
}

int command_exec(const struct options *options)
{
    static struct caller caller; /* its threads may outlast this call */
    struct error error;

    caller.options = options;
    caller.connection = caller.master = -1;
    signal(SIGPIPE, SIG_IGN);
    if (!status_fd_open((int)options->status_fd, &error))
        return command_fail(EXIT_RUN_FAILED, &error);
    return status_fd_close(run(&caller));
}
