#include "launcher/cgroup/scope.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/cgroup/scope_bus.h"

enum {
    PATIENCE_SECONDS = 25, /* the usual timeout of a D-Bus call */
    RECEIVE_SIZE = 4096,
};

/* The private socket speaks D-Bus with no broker, and sends every signal unasked. */
bool scope_find_manager(struct scope *scope)
{
    const char *runtime = geteuid() == 0 ? "/run" : getenv("XDG_RUNTIME_DIR");
    char *path = scope->manager.sun_path, usual[32];
    const int size = sizeof(scope->manager.sun_path);

    snprintf(usual, sizeof(usual), "/run/user/%u", geteuid());
    if (!runtime || runtime[0] != '/')
        runtime = usual;
    scope->manager.sun_family = AF_UNIX;
    return snprintf(path, (size_t)size, "%s/systemd/private", runtime) < size &&
           access(path, W_OK) == 0;
}

/* A user's manager is user@UID.service in user-UID.slice, and has slices of its own. */
size_t scope_choose_slice(struct scope *scope, const char *own, uid_t uid)
{
    struct cursor rest = cursor_from_string(own), name;
    char user_slice[32], user_manager[32];
    size_t length = 0, shared = 0;
    bool is_managed = uid == 0;

    snprintf(user_slice, sizeof(user_slice), "user-%u.slice", uid);
    snprintf(user_manager, sizeof(user_manager), "user@%u.service", uid);
    scope->slice[0] = '\0';
    cursor_skip_prefix(&rest, "/");
    while (cursor_take_field(&rest, '/', &name)) {
        struct cursor stem = name;

        length += 1 + name.length;
        if (is_managed && !(cursor_skip_suffix(&stem, ".slice") &&
                            cursor_to_string(name, scope->slice, sizeof(scope->slice))))
            break;
        is_managed = is_managed || cursor_equals(name, user_manager);
        if (is_managed || cursor_equals(name, user_slice))
            shared = length;
    }
    return shared;
}

static _Noreturn void keep(pid_t parent)
{
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_NAME, "fwctl-scope");
    close_range(0, ~0U, 0);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
        pause();
    _exit(EXIT_FAILURE);
}

static bool transmit(int bus, const struct buffer *output, struct error *error)
{
    struct cursor bytes = buffer_view(output);

    if (output->failed)
        return error_no_memory(error);
    return send(bus, bytes.data, bytes.length, MSG_NOSIGNAL) == (ssize_t)bytes.length ||
           error_errno(error, "cannot write to it");
}

static bool receive(int bus, struct buffer *input, struct error *error)
{
    uint8_t *room = buffer_reserve(input, RECEIVE_SIZE);
    ssize_t count;

    if (!room)
        return error_no_memory(error);
    count = TEMP_FAILURE_RETRY(recv(bus, room, RECEIVE_SIZE, 0));
    if (count < 0)
        return error_errno(error, "it does not answer");
    buffer_commit(input, (size_t)count);
    return count > 0 || error_set(error, "it closed the connection");
}

static bool authenticate(int bus, struct buffer *input, struct error *error)
{
    AUTO_BUFFER struct buffer output = buffer_make(BUS_MESSAGE_MAX);
    struct cursor rest = {0}, line;

    bus_write_greeting(&output, geteuid());
    if (!transmit(bus, &output, error))
        return false;
    while (!cursor_take_until(&rest, '\n', &line)) {
        if (!receive(bus, input, error))
            return false;
        rest = buffer_view(input);
    }
    if (!cursor_skip_prefix(&line, "OK "))
        return error_set(error, "it does not accept this user");
    buffer_consume(input, buffer_length(input) - rest.length);
    return true;
}

/* The reply only says that a job is queued. The processes have moved once that is removed. */
static bool await_job(int bus, struct buffer *input, const char *unit, struct error *error)
{
    for (;;) {
        struct cursor rest = buffer_view(input);
        struct bus_news news;
        enum parse parse = bus_read(&rest, &news);

        if (parse == PARSE_INVALID)
            return error_set(error, "its answer is malformed");
        if (parse == PARSE_MORE) {
            if (!receive(bus, input, error))
                return false;
            continue;
        }
        if (news.kind == BUS_ERROR)
            return error_set(error, "%.*s", CURSOR_PRINT(news.text));
        if (news.kind == BUS_JOB_REMOVED && cursor_equals(news.unit, unit))
            return cursor_equals(news.text, "done") ||
                   error_set(error, "the job's result is \"%.*s\"", CURSOR_PRINT(news.text));
        buffer_consume(input, buffer_length(input) - rest.length);
    }
}

static bool ask_manager(const struct scope *scope, pid_t init, struct error *error)
{
    AUTO_CLOSE int bus = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    AUTO_BUFFER struct buffer input = buffer_make(BUS_MESSAGE_MAX + RECEIVE_SIZE);
    AUTO_BUFFER struct buffer call = buffer_make(BUS_MESSAGE_MAX);
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    const pid_t pids[] = {init, scope->keeper};

    if (bus < 0 || setsockopt(bus, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        setsockopt(bus, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        connect(bus, (const struct sockaddr *)&scope->manager, sizeof(scope->manager)) < 0)
        return error_errno(error, "cannot connect to %s", scope->manager.sun_path);
    bus_write_start_scope(&call, scope->unit, scope->slice, pids, ARRAY_SIZE(pids));
    return authenticate(bus, &input, error) && transmit(bus, &call, error) &&
           await_job(bus, &input, scope->unit, error);
}

bool scope_start(struct scope *scope, const char *name, pid_t init, struct error *error)
{
    pid_t parent = getpid(), keeper = fork();

    if (keeper == 0)
        keep(parent);
    if (keeper < 0)
        return error_errno(error, "cannot start the scope's keeper");
    scope->keeper = keeper;
    snprintf(scope->unit, sizeof(scope->unit), "%s.scope", name);
    return ask_manager(scope, init, error) || error_wrap(error, "systemd gave no scope");
}

void scope_release(struct scope *scope)
{
    if (!scope->keeper)
        return;
    kill(scope->keeper, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(scope->keeper, NULL, 0));
    scope->keeper = 0;
}
