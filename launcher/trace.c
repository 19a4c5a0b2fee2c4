/*
 * Each execve of the workload waits while a thread of init reads its arguments and sends them to
 * the gate, and then goes on unchanged. Nothing is attached to the workload, so debuggers work. The
 * thread is confined as the workload is, and as an ancestor it passes Yama. It allocates nothing,
 * since init forks beside it.
 */
#include "launcher/trace.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/proc.h"
#include "base/spawn.h"
#include "launcher/execs.h"
#include "launcher/limits.h"
#include "launcher/seccomp/filter.h"
#include "launcher/trace_program.h"

enum {
    WINDOW_SIZE = 4096, /* no page is smaller */
    DEPTH_MAX = 256,
    GATE_PATIENCE_MS = 5000, /* longer than a gate takes to start again */
};

static int listener = -1, channel = -1;
static bool has_commands;
static sem_t is_listening;
static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;
static uint64_t forked_exec;
static _Atomic uint64_t unrecorded;
static atomic_bool is_gate_late;

struct report {
    struct spawn_message message;
    size_t length; /* of its strings */
};

/* The block of a process's memory that was last read. */
struct window {
    int memory;
    uint64_t start;
    size_t length;
    uint8_t bytes[WINDOW_SIZE];
};

/* A socket counts as writable while it is three quarters empty, which leaves room for replies. */
static void send_report(struct spawn_head *head, size_t length, int patience_ms)
{
    head->unrecorded = atomic_exchange(&unrecorded, 0);
    is_gate_late = poll(&(struct pollfd){channel, POLLOUT, 0}, 1, patience_ms) <= 0 ||
                   send(channel, head, sizeof(*head) + length, MSG_NOSIGNAL) < 0;
    if (is_gate_late)
        unrecorded += head->unrecorded + (head->pid != 0);
}

static void submit(struct report *report)
{
    send_report(&report->message.head, report->length, is_gate_late ? 0 : GATE_PATIENCE_MS);
}

/* From `address` to the end of its block; empty if nothing is mapped there. */
static struct cursor look(struct window *window, uint64_t address)
{
    uint64_t start = address - address % WINDOW_SIZE;
    struct cursor bytes;

    if (window->length == 0 || window->start != start) {
        ssize_t count = pread64(window->memory, window->bytes, WINDOW_SIZE, (off64_t)start);

        window->start = start;
        window->length = count < 0 ? 0 : (size_t)count;
    }
    bytes = cursor_make(window->bytes, window->length);
    cursor_take_up_to(&bytes, address - start);
    return bytes;
}

/* Copies a string, cut to fit. False if it runs into unmapped memory. */
static bool read_string(struct window *window, uint64_t address, char *string, size_t size)
{
    for (size_t length = 0;;) {
        struct cursor bytes = look(window, address + length), part = bytes;
        bool is_last = cursor_take_until(&bytes, '\0', &part);

        if (!is_last && cursor_at_end(&part))
            return false;
        part = cursor_take_up_to(&part, size - 1 - length);
        memcpy(string + length, part.data, part.length);
        length += part.length;
        string[length] = '\0';
        if (is_last || length == size - 1)
            return true;
    }
}

static bool read_pointer(struct window *window, uint64_t address, size_t size, uint64_t *pointer)
{
    union {
        uint8_t bytes[sizeof(uint64_t)];
        uint32_t narrow;
        uint64_t wide;
    } value = {0};

    for (size_t i = 0; i < size; i++) {
        struct cursor rest = look(window, address + i);

        if (!cursor_take_u8(&rest, &value.bytes[i]))
            return false;
    }
    *pointer = size == sizeof(value.wide) ? value.wide : value.narrow;
    return true;
}

/* Where the next string goes, until `advance` is called. */
static char *next_string(struct report *report)
{
    return report->message.strings + report->length;
}

static void advance(struct report *report)
{
    report->length += strlen(next_string(report)) + 1;
}

/* The room for the next argument, of those that begin at `start`; 0 if it is to be left out. */
static size_t room_for_argument(struct report *report, size_t start)
{
    size_t used = report->length - start;

    report->message.head.is_truncated = used >= SPAWN_COMMAND_MAX;
    return used >= SPAWN_COMMAND_MAX ? 0 : SPAWN_COMMAND_MAX + SPAWN_OVERLAP + 1 - used;
}

/* What cannot be read here may yet be readable to the kernel. */
static void add_arguments(struct report *report, struct window *strings,
                          const struct exec_call *call)
{
    struct window pointers = {.memory = strings->memory};
    size_t start = report->length, room;
    uint64_t argument;

    for (uint64_t at = call->arguments; at; at += call->pointer_size) {
        bool is_read = read_pointer(&pointers, at, call->pointer_size, &argument);

        if (is_read && !argument)
            return;
        if (!is_read || !(room = room_for_argument(report, start)) ||
            !read_string(strings, argument, next_string(report), room)) {
            report->message.head.is_truncated = true;
            return;
        }
        advance(report);
    }
}

/* Adds the program and the working directory. False if the call is bound to fail. */
static bool add_places(struct report *report, const struct program_name *name)
{
    char link[32], *cwd;
    ssize_t length;

    if (!trace_find_program(name, has_commands, next_string(report)))
        return false;
    advance(report);
    cwd = next_string(report);
    snprintf(link, sizeof(link), "/proc/%d/cwd", name->pid);
    length = readlink(link, cwd, PATH_MAX - 1);
    cwd[MAX(length, 0)] = '\0';
    advance(report);
    return true;
}

/* The nearest of a process and its ancestors that has executed a program, or 0. */
static pid_t find_program(pid_t pid)
{
    struct proc_stat process;

    for (int depth = 0; depth < DEPTH_MAX && pid > 1 && proc_stat_read(pid, &process); depth++) {
        if (process.has_executed)
            return pid;
        pid = process.parent;
    }
    return 0;
}

static pid_t process_of(pid_t thread)
{
    char path[32], text[512];
    AUTO_CLOSE int fd = -1;
    uint64_t process;
    ssize_t length;

    snprintf(path, sizeof(path), "/proc/%d/status", thread);
    fd = open(path, O_RDONLY | O_CLOEXEC);
    length = fd < 0 ? -1 : read(fd, text, sizeof(text));
    return length > 0 && proc_status_field(cursor_make(text, (size_t)length), "Tgid", 10, &process)
               ? (pid_t)process
               : thread;
}

/* False if the process's memory is closed to us. `*will_fail` is set only otherwise. */
static bool read_call(struct report *report, const struct seccomp_notif *notice, bool *will_fail)
{
    struct exec_call call = seccomp_read_exec(&notice->data);
    char path[PATH_MAX];
    AUTO_CLOSE int memory = -1;
    struct window strings = {0};

    snprintf(path, sizeof(path), "/proc/%u/mem", notice->pid);
    strings.memory = memory = open(path, O_RDONLY | O_CLOEXEC);
    if (memory < 0 || !read_string(&strings, call.path, path, sizeof(path)))
        return false;
    *will_fail = !add_places(
        report, &(struct program_name){(pid_t)notice->pid, call.folder, path, call.flags});
    if (!*will_fail)
        add_arguments(report, &strings, &call);
    return true;
}

static void observe(const struct seccomp_notif *notice)
{
    static struct report report;
    static uint32_t last_unread;
    struct spawn_head *head = &report.message.head;
    struct proc_stat process = {0};
    bool will_fail = false, is_read;

    *head = (struct spawn_head){0};
    report.length = 0;
    is_read = read_call(&report, notice, &will_fail);
    /* The attempts of a search through PATH cannot be told apart if they cannot be read. */
    if (will_fail || (!is_read && notice->pid == last_unread))
        return;
    head->pid = (uint32_t)process_of((pid_t)notice->pid);
    proc_stat_read((pid_t)head->pid, &process);
    head->parent = (uint32_t)find_program(process.parent);
    /* A child of init or of a leader has spoken for itself. */
    if (!is_read && !process.has_executed && !head->parent && process.session == process.parent)
        return;
    last_unread = is_read ? 0 : notice->pid;
    head->is_truncated |= !is_read;
    pthread_mutex_lock(&forking);
    pthread_mutex_unlock(&forking);
    head->exec = execs_owner_of((pid_t)head->pid);
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &notice->id) == 0)
        submit(&report);
}

/* The gate hears of the first at once, and of the rest at the end. */
static void pass_over(void)
{
    static bool has_told;

    unrecorded++;
    if (!has_told)
        send_report(&(struct spawn_head){0}, 0, 0);
    has_told = true;
}

static void *serve(UNUSED void *context)
{
    /* While one thread checks a program, another that shares this state can start no thread. */
    unshare(CLONE_FS);
    sem_wait(&is_listening);
    for (;;) {
        struct seccomp_notif notice = {0};

        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0) {
            if (errno != ENOENT && errno != EINTR)
                abort(); /* or every execve would wait for good */
            continue;
        }
        if (limits_leave_trace_time())
            observe(&notice);
        else
            pass_over();
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
              &(struct seccomp_notif_resp){notice.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
    }
    return NULL;
}

static bool check_yama(struct error *error)
{
    AUTO_CLOSE int fd = open("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY | O_CLOEXEC);
    char scope;

    return fd < 0 || read(fd, &scope, 1) != 1 || scope < '2' ||
           error_set(error,
                     "cannot apply process.trace: at kernel.yama.ptrace_scope=%c, no process may "
                     "read another's arguments; set it to 1",
                     scope);
}

/* The thread comes before the filter, which would have it wait for itself. */
bool trace_start(int gate, const struct process_policy *policy, struct error *error)
{
    pthread_t thread;

    if (!check_yama(error))
        return false;
    channel = gate;
    has_commands = policy->commands.count > 0;
    sem_init(&is_listening, 0, 0);
    errno = pthread_create(&thread, NULL, serve, NULL);
    if (errno)
        return error_errno(error, "cannot start a thread for process.trace");
    listener = seccomp_listen_for_exec(error);
    return listener >= 0 && sem_post(&is_listening) == 0;
}

int trace_listener(void)
{
    return listener;
}

int trace_channel(void)
{
    return channel;
}

void trace_begin_command(uint64_t exec)
{
    pthread_mutex_lock(&forking);
    forked_exec = exec;
}

void trace_end_command(void)
{
    pthread_mutex_unlock(&forking);
}

void trace_own_command(const struct command *command)
{
    static struct report report;
    size_t start, room;

    if (channel < 0 || command->problem ||
        !add_places(&report,
                    &(struct program_name){getpid(), AT_FDCWD, command->programs.items[0], 0}))
        return;
    report.message.head = (struct spawn_head){.exec = forked_exec, .pid = (uint32_t)getpid()};
    start = report.length;
    for (char **argument = command->arguments.items;
         *argument && (room = room_for_argument(&report, start)); argument++) {
        snprintf(next_string(&report), room, "%s", *argument);
        advance(&report);
    }
    unrecorded = 0; /* init will tell of those */
    submit(&report);
}

pid_t trace_pid_of(pid_t pid)
{
    return channel < 0 ? pid : find_program(pid) ?: pid;
}

void trace_finish(void)
{
    if (unrecorded > 0)
        send_report(&(struct spawn_head){0}, 0, is_gate_late ? 0 : GATE_PATIENCE_MS);
}
