#include "fwctl/supervisor/gate_process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/privilege.h"
#include "base/proc.h"
#include "fwctl/logs/space.h"
#include "fwctl/say.h"
#include "launcher/workload/environment.h"

enum {
    ANSWER_TIMEOUT_MS = 40000,
    PING_TIMEOUT_MS = 2000,
    STATUS_SIZE_MAX = 1 << 20
};

/* Returns the type of the message that it dealt with, or -1 with errno set. */
static int hear(struct gate_process *gate)
{
    CLEANUP(message_close) struct message message = {0};

    if (!channel_receive(gate->channel, &message))
        return -1;
    switch (message.type) {
    case GATE_CONFINED:
        memcpy(&gate->landlock_abi, message.data, sizeof(gate->landlock_abi));
        break;
    case GATE_HEAD:
        memcpy(&gate->head, message.data, sizeof(gate->head));
        gate->head.prev.text[DIGEST_LENGTH] = '\0';
        gate->owes_head = false;
        break;
    case GATE_PONG:
        gate->is_serving = message.data[0];
        gate->owes_pong = false;
        break;
    case GATE_DONE:
        error_set(&gate->refusal, "%s", (const char *)message.data);
        break;
    case GATE_FAILED:
        error_set(&gate->last_words, "%s", (const char *)message.data);
        break;
    case GATE_NOTICE:
        say("%s", (const char *)message.data);
        space_warn_if_full();
        break;
    case GATE_DENIALS:
        gate->listener.on_denials(gate->listener.context);
        break;
    case GATE_RENEW:
        gate->listener.on_renew(gate->listener.context, (const char *)message.data);
        break;
    case GATE_DRAINED:
        gate->listener.on_drained(gate->listener.context);
        break;
    default:
        break;
    }
    return (int)(message.type & INT16_MAX);
}

/* A peer that died with messages unread gives ECONNRESET once, ahead of what it had sent. */
static bool is_over(int heard)
{
    return heard < 0 && errno != EAGAIN && errno != ECONNRESET;
}

static void on_readable(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct gate_process *gate = context;

    if (is_over(hear(gate)))
        gate->listener.on_death(gate->listener.context);
}

/* All that the gate gets of the environment: what a program may need to be loaded at all. */
static const char *const loading_variables[] = {
    "LD_LIBRARY_PATH", "LD_PRELOAD",   "GLIBC_TUNABLES",
    "ASAN_OPTIONS",    "LSAN_OPTIONS", "UBSAN_OPTIONS",
};

/*
 * /proc/self/exe is the file that is running, even if its name now leads to another or to none. The
 * loader must not search the working directory, where the workload may have left a library.
 */
static bool spawn(int channel, pid_t *pid, struct error *error)
{
    CLEANUP(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions = {0};
    CLEANUP(posix_spawnattr_destroy) posix_spawnattr_t attributes = {0};
    CLEANUP(strings_free) struct strings environment = {0};
    sigset_t all;

    for (size_t i = 0; i < ARRAY_SIZE(loading_variables); i++) {
        const char *value = getenv(loading_variables[i]);

        if (value && !environment_set(&environment, loading_variables[i], value))
            return error_no_memory(error);
    }
    sigfillset(&all); /* until the gate has chosen what to ignore */
    errno = posix_spawnattr_init(&attributes) ?: posix_spawnattr_setsigmask(&attributes, &all)
        ?: posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK)
        ?: posix_spawn_file_actions_init(&actions)
        ?: posix_spawn_file_actions_adddup2(&actions, channel, GATE_CHANNEL)
        ?: posix_spawn_file_actions_addchdir_np(&actions, "/")
        ?: posix_spawn(pid, "/proc/self/exe", &actions, &attributes,
                       (char *[]){(char *)GATE_NAME, NULL}, environment.items ?: (char *[]){NULL});
    if (errno == EAGAIN)
        return error_set(error, "cannot start the gate: the limit on processes is used up; raise "
                                "`ulimit -u`, or the cgroup's pids.max");
    return errno == 0 || error_errno(error, "cannot execute /proc/self/exe as the gate");
}

bool gate_process_start(struct gate_process *gate, uid_t uid, struct event_base *base,
                        struct gate_listener listener, struct error *error)
{
    bool has_started;
    int ends[2];
    pid_t pid;

    if (!channel_open(ends))
        return error_errno(error, "cannot start the gate");
    has_started = spawn(ends[1], &pid, error);
    close(ends[1]);
    if (!has_started) {
        close(ends[0]);
        return false;
    }
    *gate = (struct gate_process){.pid = pid, .uid = uid, .channel = ends[0], .listener = listener};
    gate->readable = event_new(base, gate->channel, EV_READ | EV_PERSIST, on_readable, gate);
    return (gate->readable && event_add(gate->readable, NULL) == 0 &&
            fd_set_nonblocking(gate->channel)) ||
           error_errno(error, "cannot watch the gate");
}

void gate_process_send(struct gate_process *gate, enum gate_message type, struct cursor data,
                       const int *fds, size_t fd_count)
{
    if (gate->pid > 0 && !channel_send(gate->channel, type, data, fds, fd_count))
        privilege_kill(gate->pid, gate->uid, SIGKILL);
}

void gate_process_send_file(struct gate_process *gate, enum gate_message type, const char *text,
                            struct cursor content)
{
    AUTO_CLOSE int file = fd_from_bytes("fwctl-message", content);

    gate_process_send(gate, type, cursor_from_string(text), &file, 1);
}

/* False if the channel closed or the time ran out first. */
static bool hear_until(struct gate_process *gate, int type, uint64_t timeout)
{
    uint64_t deadline = clock_now() + timeout;

    for (uint64_t now; (now = clock_now()) < deadline;) {
        int heard = hear(gate);

        if (heard >= 0 && heard == type)
            return true;
        if (is_over(heard))
            return false;
        if (heard < 0)
            poll(&(struct pollfd){.fd = gate->channel, .events = POLLIN}, 1, (int)(deadline - now));
    }
    return false;
}

/* For an answer that we cannot do without. A gate that somebody stopped is woken to give it. */
static bool insist_on(struct gate_process *gate, int type)
{
    privilege_kill(gate->pid, gate->uid, SIGCONT);
    return hear_until(gate, type, ANSWER_TIMEOUT_MS);
}

bool gate_process_await(struct gate_process *gate, enum gate_message type, struct error *error)
{
    if (gate->pid > 0 && insist_on(gate, (int)type))
        return true;
    if (gate->pid > 0)
        privilege_kill(gate->pid, gate->uid, SIGKILL);
    if (gate->last_words.message[0])
        return error_set(error, "%s", gate->last_words.message);
    if (type == GATE_CONFINED)
        return error_set(error, "the gate did not start; if fwctl was run through ld.so, or with a "
                                "relative library path, run it directly");
    return error_set(error, "the gate did not answer");
}

/* A gate that is slow to answer is sent no second ping, lest they fill its channel. */
void gate_process_ping(struct gate_process *gate)
{
    if (gate->pid > 0 && !gate->owes_pong) {
        gate->owes_pong = true;
        gate_process_send(gate, GATE_PING, cursor_make(NULL, 0), NULL, 0);
    }
    if (gate->pid <= 0 || !hear_until(gate, GATE_PONG, PING_TIMEOUT_MS))
        gate->is_serving = false;
}

bool gate_process_pause(struct gate_process *gate, uint8_t milliseconds)
{
    if (gate->owes_head)
        return false;
    gate->owes_head = true;
    gate_process_send(gate, GATE_PAUSE, cursor_make(&milliseconds, 1), NULL, 0);
    return hear_until(gate, GATE_HEAD, PING_TIMEOUT_MS);
}

static uint64_t status_field(struct cursor status, const char *name, unsigned base)
{
    uint64_t value;

    return proc_status_field(status, name, base, &value) ? value : UINT32_MAX;
}

bool gate_process_describe(const struct gate_process *gate, struct buffer *json,
                           struct error *error)
{
    AUTO_BUFFER struct buffer content = buffer_make(STATUS_SIZE_MAX);
    struct cursor status;
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/status", gate->pid);
    if (!file_read(AT_FDCWD, path, &content, error))
        return false;
    status = buffer_view(&content);
    json_open_object(json, "gate");
    json_add_number(json, "uid", status_field(status, "Uid", 10));
    json_add_bool(json, "capabilities", status_field(status, "CapPrm", 16) != 0);
    json_add_bool(json, "no_new_privs", status_field(status, "NoNewPrivs", 10) == 1);
    json_add_bool(json, "seccomp", status_field(status, "Seccomp", 10) == 2);
    json_add_number(json, "landlock_abi", (uint64_t)gate->landlock_abi);
    json_close_object(json);
    return true;
}

void gate_process_stop(struct gate_process *gate, bool drain)
{
    gate_process_send(gate, GATE_STOP, cursor_make(&drain, sizeof(drain)), NULL, 0);
}

void gate_process_await_end(struct gate_process *gate, struct error *death)
{
    struct error cause;

    if (gate->pid <= 0)
        return;
    insist_on(gate, -1);
    if (!gate_process_reap(gate, &cause))
        *death = cause;
}

bool gate_process_reap(struct gate_process *gate, struct error *cause)
{
    int status = 0;

    if (gate->pid <= 0)
        return true;
    privilege_kill(gate->pid, gate->uid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(gate->pid, &status, 0));
    if (cause && gate->last_words.message[0])
        *cause = gate->last_words;
    else if (cause && WIFSIGNALED(status))
        error_set(cause, "signal %d", WTERMSIG(status));
    else if (cause)
        error_set(cause, "exit status %d", WEXITSTATUS(status));
    if (gate->readable)
        event_free(gate->readable);
    close(gate->channel);
    *gate = (struct gate_process){0};
    return status == 0;
}
