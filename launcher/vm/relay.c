/*
 * The relay is as confined as any workload, and is the only process outside the monitor and
 * virtiofsd that reads what the guest says. A guest can lie about its commands' output and status,
 * as a workload could anyway; the clock, the files and the network are kept elsewhere.
 */
#include "launcher/vm/relay.h"

#include <errno.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/proc.h"
#include "base/syscalls.h"
#include "launcher/fs/steps.h"
#include "launcher/limits.h"
#include "launcher/seccomp/filter.h"
#include "launcher/vm/monitor.h"
#include "launcher/vm/protocol.h"
#include "launcher/vm/virtiofs.h"
#include "launcher/workload/exec_request.h"

#define PANIC    "Kernel panic - not syncing"
#define OOM_KILL "Out of memory: Killed process" /* one for a cgroup's limit reads otherwise */

enum {
    CONSOLE_KEPT = 2000,
    CONSOLE_LINGER_MS = 500,
    PATIENCE_KVM_MS = 30000, /* for the guest to boot, and to finish */
    PATIENCE_TCG_MS = 180000,
    CLOCK_MS = 10000,
    RESIZE_MS = 200, /* no signal says that the terminal of a command of `exec` has a new size */
    SETUP_MAX = 8 << 20,
};

enum state {
    BOOTING,
    SETTING_UP,
    RUNNING,
    ENDED,
};

struct relay {
    struct link link;
    const struct vm *vm;
    const struct init *init;
    enum state state;
    uint64_t deadline; /* or 0 */
    uint64_t clock_sent_at;

    int orders, console;
    int virtiofsd; /* its pidfd, or -1 */
    int reports;   /* of the sandbox's own command, or -1 */
    int exit_code;
    bool is_ending, has_told_of_stop, has_told_of_disk, has_told_of_memory;
    bool has_complained, has_panicked;

    struct buffer last_words; /* of the console and the monitor */
    struct strings sockets;
    struct vm_terminal *terminals;
    size_t terminal_count;
};

static uint64_t next_deadline(const struct vm *vm)
{
    return clock_now() + (vm->has_kvm ? PATIENCE_KVM_MS : PATIENCE_TCG_MS);
}

static void tell_of_memory(struct relay *relay)
{
    struct error error;

    error_set(&error,
              "the guest reached limits.memory (%ju MiB), and its kernel killed a process; raise "
              "it, or --memory",
              (uintmax_t)(relay->vm->memory >> 20));
    relay->has_told_of_memory = channel_send_text(relay->init->channel, INIT_NOTICE, error.message);
}

/* Keeps the end of the text, but nothing after the line that gives the reason for a panic. */
static bool hear_console(struct relay *relay)
{
    struct buffer *words = &relay->last_words;
    uint8_t block[4096];
    ssize_t count = read(relay->console, block, sizeof(block));

    for (ssize_t i = 0; i < count; i++) {
        relay->has_panicked = block[i] == '\n' && strstr(buffer_string(words), PANIC);
        if (relay->has_panicked)
            return false;
        if (block[i] == '\n' && !relay->has_told_of_memory &&
            strstr(buffer_string(words), OOM_KILL))
            tell_of_memory(relay);
        if (block[i] == '\n' || (block[i] >= ' ' && block[i] <= '~'))
            buffer_append_u8(words, block[i]);
        if (buffer_length(words) > CONSOLE_KEPT)
            buffer_consume(words, 1);
    }
    return count > 0;
}

/* It exits with 0 if the monitor went first. */
static bool has_lost_virtiofsd(const struct relay *relay)
{
    siginfo_t info = {0};

    return relay->virtiofsd >= 0 &&
           poll(&(struct pollfd){relay->virtiofsd, POLLIN, 0}, 1, CONSOLE_LINGER_MS) > 0 &&
           sys_pidfd_wait(relay->virtiofsd, &info, WEXITED, NULL) == 0 && info.si_status != 0;
}

static _Noreturn void give_up(struct relay *relay, const char *reason)
{
    struct pollfd console = {.fd = relay->console, .events = POLLIN};
    uint64_t deadline = clock_now() + CONSOLE_LINGER_MS;
    struct cursor words, line;
    struct error error;

    while (!relay->has_panicked && poll(&console, 1, CONSOLE_LINGER_MS) > 0 &&
           hear_console(relay) && clock_now() < deadline)
        continue;
    words = buffer_view(&relay->last_words);
    if (words.length == CONSOLE_KEPT)
        cursor_take_until(&words, '\n', &line);
    words = cursor_trim(words);
    error_set(&error, "the guest %s%s; %s", reason,
              has_lost_virtiofsd(relay) ? ", since virtiofsd failed" : "",
              words.length > 0 ? "its last console lines are above" : "its console is empty");
    channel_send(relay->init->channel, INIT_CONSOLE, words, NULL, 0);
    channel_send(relay->init->channel, INIT_FAILED, cursor_make(&error, sizeof(error)), NULL, 0);
    _exit(EXIT_LAUNCHER_FAILED);
}

/* The monitor and virtiofsd complain on the console. */
static bool begin_child(const char *program, int console, struct strings *arguments)
{
    sigset_t none;

    sigemptyset(&none);
    return setsid() >= 0 && seccomp_refuse_special_files() && fd_drop_standard() &&
           dup2(console, STDERR_FILENO) >= 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0 &&
           strings_add(arguments, program);
}

static _Noreturn void become_monitor(const struct vm *vm, int console, int link, int files)
{
    struct strings arguments = {0};

    if (begin_child(vm->monitor, console, &arguments) &&
        monitor.arguments(vm, dup(console), dup(link), files < 0 ? -1 : dup(files), &arguments)) {
        for (size_t i = 0; i < ARRAY_SIZE(vm->guest.fds); i++)
            fcntl(vm->guest.fds[i], F_SETFD, 0);
        execve(vm->monitor, arguments.items, (char *[]){NULL});
    }
    dprintf(console, "cannot run %s: %m\n", vm->monitor);
    _exit(EXIT_FAILURE);
}

static bool start_virtiofsd(struct relay *relay, int console, int *files)
{
    AUTO_CLOSE int listener = virtiofs_listen(files);
    const char *program = relay->vm->virtiofsd;
    struct strings arguments = {0};
    pid_t pid;

    if (listener < 0 || (pid = fork()) < 0)
        return false;
    if (pid > 0)
        return (relay->virtiofsd = sys_pidfd_open(pid)) >= 0;
    if (begin_child(program, console, &arguments) && virtiofs_arguments(dup(listener), &arguments))
        execve(program, arguments.items, (char *[]){NULL});
    dprintf(console, "cannot run %s: %m\n", program);
    _exit(EXIT_FAILURE);
}

static bool start_monitor(struct relay *relay)
{
    int console[2], link[2], files = -1;
    pid_t pid;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, console) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link) < 0 ||
        (relay->vm->virtiofsd && !start_virtiofsd(relay, console[1], &files)) || (pid = fork()) < 0)
        return false;
    if (pid == 0)
        become_monitor(relay->vm, console[1], link[1], files);
    relay->console = console[0];
    relay->link.fd = link[0];
    return fd_set_nonblocking(link[0]) &&
           fd_close_others(
               (int[]){relay->init->channel, relay->orders, console[0], link[0], relay->virtiofsd},
               5);
}

/* Files get their times from the host, and make takes those of the future amiss. */
static void send_clock(struct relay *relay)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    link_send(&relay->link, VM_CLOCK, cursor_make(&now, sizeof(now)));
    relay->clock_sent_at = clock_now();
}

static void add_list(struct buffer *frame, const struct strings *list)
{
    for (size_t i = 0; i < list->count; i++)
        buffer_append(frame, list->items[i], strlen(list->items[i]) + 1);
    buffer_append_u8(frame, '\0');
}

/* Whether what is there can change while the sandbox runs. The guest has its own of the rest. */
static bool is_live(const struct mount *mount, const char *home)
{
    switch (mount->kind) {
    case MOUNT_SCRATCH:
        return strcmp(mount->path, home) == 0;
    case MOUNT_HOME:
    case MOUNT_PROJECT:
    case MOUNT_READ:
    case MOUNT_WRITE:
    case MOUNT_OVERLAY:
    case MOUNT_COPY:
    case MOUNT_LAYER:
    case MOUNT_PROTECT:
        return true;
    default:
        return mount->has_layer;
    }
}

static bool send_setup(struct relay *relay, struct rlimit open_files)
{
    const struct workload *workload = relay->init->workload;
    const struct policy *policy = relay->vm->policy;
    const struct plan *plan = &workload->view.plan;
    AUTO_BUFFER struct buffer frame = buffer_make(SETUP_MAX);
    CLEANUP(strings_free) struct strings live = {0};
    struct vm_setup setup = {getuid(),
                             getgid(),
                             policy->process.root,
                             policy->process.nested,
                             relay->virtiofsd >= 0,
                             relay->vm->disk,
                             policy->limits,
                             .open_files = open_files};

    for (const struct mount *mount = plan->mounts; mount < plan->mounts + plan->count; mount++) {
        bool is_new = is_live(mount, home_place(&workload->view));

        for (size_t i = 0; is_new && i < live.count; i++)
            is_new = !path_is_within(mount->path, live.items[i]);
        if ((is_new && !strings_add(&live, mount->path)) ||
            (mount->kind == MOUNT_SOCKET && !strings_add(&relay->sockets, mount->path)))
            return false;
    }
    gethostname(setup.hostname, sizeof(setup.hostname));
    buffer_append(&frame, &setup, sizeof(setup));
    add_list(&frame, &workload->environment);
    add_list(&frame, &live);
    add_list(&frame, &relay->sockets);
    add_list(&frame, &policy->process.commands);
    add_list(&frame, &policy->process.deny_syscalls);
    link_send(&relay->link, VM_SETUP, buffer_view(&frame));
    return !frame.failed;
}

static bool on_frame(struct link *link, uint8_t type, UNUSED struct cursor data)
{
    static const uint8_t awaited[] = {VM_HELLO, VM_READY, VM_ENDED};
    struct relay *relay = CONTAINER_OF(link, struct relay, link);

    if (type == VM_FULL && relay->state == RUNNING && !relay->has_told_of_disk) {
        relay->has_told_of_disk = true;
        channel_send_text(relay->init->channel, INIT_NOTICE,
                          "the command filled the guest's disk; raise limits.disk, or --disk");
        return true;
    }
    if (relay->state == ENDED || type != awaited[relay->state])
        return false;
    relay->state++;
    return true;
}

/* The guest reaches no more by this than a workload in the sandbox would. */
static int on_connect(struct link *link, uint32_t target)
{
    const struct relay *relay = CONTAINER_OF(link, struct relay, link);
    AUTO_CLOSE int fd = -1, folder = -1;
    char parent[PATH_MAX];
    const char *path;

    if (target < VM_TARGET_SOCKETS)
        return link_connect_loopback((uint16_t)target, 0);
    if (target - VM_TARGET_SOCKETS >= relay->sockets.count)
        return -1;
    path = relay->sockets.items[target - VM_TARGET_SOCKETS];
    path_parent(path, parent);
    folder = path_open(AT_FDCWD, parent);
    fd = socket(AF_UNIX, vm_socket_type(path) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return channel_attach(fd, folder, path_name(path), connect) ? fd_steal(&fd) : -1;
}

static bool is_same_file(int a, int b)
{
    struct stat first, second;

    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && stat_is_same_file(&first, &second);
}

/*
 * The guest's terminal does the editing, so one of the sandbox's only carries bytes from now on.
 * The caller's own stays as it is, and it is the guest's that only carries.
 */
static uint32_t add_terminal(struct relay *relay, int fd, bool is_callers, struct vm_order *frame)
{
    struct vm_terminal *kept = ARRAY_PUSH(relay->terminals, relay->terminal_count);
    struct termios raw;

    tcgetattr(fd, &frame->modes);
    raw = frame->modes;
    cfmakeraw(&raw);
    if (is_callers)
        frame->modes = raw;
    else if (tcsetattr(fd, TCSANOW, &raw) == 0)
        fd_set_nonblocking(fd);
    ioctl(fd, TIOCGWINSZ, &frame->terminal.size);
    frame->terminal.stream =
        link_add(&relay->link, 0, dup(fd), LINK_WRITES | (is_callers ? LINK_SHARED : LINK_READS));
    if (kept)
        *kept = frame->terminal;
    return frame->terminal.stream;
}

/* Output and errors that go to one place share a stream, which keeps their order. */
static void start_command(struct relay *relay, struct vm_order *frame, const int fds[EXEC_FDS],
                          bool is_callers)
{
    uint32_t *streams = frame->streams;
    bool has_room = relay->link.count + EXEC_FDS <= relay->link.count_max;
    rlim_t file_size = relay->vm->policy->limits.file_size;
    int terminal = -1;

    if (file_size) /* its output may go to a file */
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){file_size, file_size});
    for (int i = 0; has_room && i < EXEC_FDS; i++) {
        bool is_input = i == STDIN_FILENO || i == EXEC_FD_REQUEST;
        unsigned flags =
            (is_input ? LINK_READS : LINK_WRITES) | (i <= STDERR_FILENO ? LINK_SHARED : 0);

        if (terminal >= 0 && is_same_file(fds[i], terminal))
            streams[i] = frame->terminal.stream;
        else if (i == STDERR_FILENO && is_same_file(fds[i], fds[STDOUT_FILENO]))
            streams[i] = streams[STDOUT_FILENO];
        else if (terminal < 0 && isatty(fds[i]) && !(is_callers && is_input))
            streams[i] = add_terminal(relay, terminal = fds[i], is_callers, frame);
        else
            streams[i] = link_add(&relay->link, 0, dup(fds[i]), flags);
        has_room = streams[i] != 0;
    }
    if (!has_room) {
        channel_send_text(fds[EXEC_FD_REPORTS], EXEC_REFUSED,
                          "the guest has too many streams and local connections open; end some");
        return;
    }
    send_clock(relay);
    link_send(&relay->link, VM_ORDER, cursor_make(frame, sizeof(*frame)));
}

/* The sandbox's own command is the guest's command 0, and its reports come back here. */
static void start_workload(struct relay *relay)
{
    const struct workload *workload = relay->init->workload;
    struct vm_order frame = {ORDER_EXEC,
                             .order.setup = {caller_signals, umask(0), relay->init->has_terminal}};
    AUTO_CLOSE int request = exec_request_pack(&(struct exec_request){
        .cwd = workload->view.workspace, .command = workload->command.arguments});
    int ends[2];

    if (request < 0 || !channel_open(ends))
        give_up(relay, "cannot be given the command");
    start_command(relay, &frame,
                  (int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, request, ends[1]},
                  !relay->init->has_terminal);
    close(ends[1]);
    relay->reports = ends[0];
    relay->exit_code = EXIT_SIGNALLED + SIGKILL;
    fd_drop_standard();
}

static void obey(struct relay *relay)
{
    CLEANUP(message_close) struct message message = {0};
    struct vm_order frame = {0};

    if (!channel_receive(relay->orders, &message))
        return;
    frame.type = message.type;
    memcpy(&frame.order, message.data, sizeof(frame.order));
    if (message.type == ORDER_START) {
        start_workload(relay);
    } else if (message.type == ORDER_EXEC) {
        start_command(relay, &frame, message.fds, false);
    } else if (message.type == ORDER_LISTEN) {
        link_listen(&relay->link, dup(message.fds[0]), socket_port(message.fds[0]));
    } else if (message.type == ORDER_PORTS) {
        link_send(&relay->link, VM_PORTS, cursor_make(message.data, message.length));
    } else {
        relay->is_ending |= message.type == ORDER_END;
        relay->has_told_of_stop &= frame.order.signal_number != SIGCONT;
        link_send(&relay->link, VM_ORDER, cursor_make(&frame, sizeof(frame)));
    }
}

static void hear_workload(struct relay *relay)
{
    struct message message = {0};
    bool is_heard = channel_receive(relay->reports, &message);
    int status;

    if (is_heard && message.type == EXEC_EXITED) {
        memcpy(&status, message.data, sizeof(status));
        relay->exit_code = exit_code_of_status(status);
    } else if (is_heard && message.type == EXEC_STOPPED) {
        if (relay->init->has_terminal && !relay->has_told_of_stop)
            relay->has_told_of_stop = channel_send_text(relay->init->channel, INIT_STOPPED, "");
        return;
    } else if (is_heard) {
        if (!relay->has_complained)
            channel_send_text(relay->init->channel, INIT_NOTICE, (const char *)message.data);
        relay->has_complained = true;
        if (message.type != EXEC_REFUSED)
            return;
        relay->exit_code = EXIT_LAUNCHER_FAILED;
    }
    fd_close(&relay->reports);
    if (!relay->is_ending)
        link_send(&relay->link, VM_FINISH, cursor_make(NULL, 0));
    relay->deadline = next_deadline(relay->vm);
}

static void follow_terminals(struct relay *relay)
{
    for (size_t i = relay->terminal_count; i-- > 0;) {
        struct vm_terminal *terminal = &relay->terminals[i];
        struct winsize size;

        if (ioctl(link_descriptor(&relay->link, terminal->stream), TIOCGWINSZ, &size) < 0) {
            *terminal = relay->terminals[--relay->terminal_count];
        } else if (memcmp(&size, &terminal->size, sizeof(size)) != 0) {
            terminal->size = size;
            link_send(&relay->link, VM_RESIZE, cursor_make(terminal, sizeof(*terminal)));
        }
    }
}

static void run_until(struct relay *relay, enum state state)
{
    const char *failure = state <= RUNNING ? "did not boot" : "has stopped";

    while (relay->state < state) {
        struct pollfd fds[] = {{relay->console, POLLIN, 0},
                               {relay->orders, POLLIN, 0},
                               {relay->reports, POLLIN, 0},
                               {relay->virtiofsd, POLLIN, 0}};
        bool is_linked = link_turn(&relay->link, fds, ARRAY_SIZE(fds),
                                   relay->terminal_count > 0 ? RESIZE_MS : CLOCK_MS / 10);

        if (fds[2].revents)
            hear_workload(relay);
        if (relay->state >= state)
            break;
        if (!is_linked || fds[3].revents || (fds[0].revents && !hear_console(relay)))
            give_up(relay, failure);
        if (relay->deadline && clock_now() > relay->deadline)
            give_up(relay, state <= RUNNING ? "did not boot in time" : "did not finish in time");
        if (fds[1].revents)
            obey(relay);
        follow_terminals(relay);
        if (relay->state == RUNNING && clock_now() - relay->clock_sent_at > CLOCK_MS)
            send_clock(relay);
    }
}

/*
 * The monitor has acknowledged what it holds, and holds it only while its own socket is full. Any
 * order, such as a signal, ends the wait.
 */
static void drain_monitor(const struct relay *relay)
{
    AUTO_CLOSE int proc = path_open(AT_FDCWD, "/proc");
    struct pollfd orders = {.fd = relay->orders, .events = POLLIN};
    uint64_t deadline = clock_now() + VM_DRAIN_MS;

    while (link_tcp_is_sending(proc) && clock_now() < deadline &&
           poll(&orders, 1, VM_DRAIN_POLL_MS) == 0)
        continue;
}

/* The command could not know, since its own writes went to a pipe. */
static void report_loss(struct relay *relay)
{
    struct error error;

    error_set(&error, "cannot carry the command's input or output: %s",
              strerror(relay->link.error));
    channel_send_text(relay->init->channel, INIT_NOTICE, error.message);
    relay->exit_code = relay->exit_code ?: EXIT_LAUNCHER_FAILED;
}

void relay_main(struct launch_guest *guest, const struct init *init, int orders)
{
    const struct vm *vm = CONTAINER_OF(guest, struct vm, guest);
    struct relay relay = {
        .link = {.frame_max = LINK_DATA_MAX, .connect = on_connect, .receive = on_frame},
        .vm = vm,
        .init = init,
        .deadline = next_deadline(vm),
        .orders = orders,
        .console = -1,
        .virtiofsd = -1,
        .reports = -1,
        .last_words = buffer_make(2 * CONSOLE_KEPT),
    };
    struct rlimit files;
    struct error ignored;

    proc_rename("fwctl-vm");
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    link_begin(&relay.link);
    if (!limits_apply_rlimits(0, NULL, &ignored) || !start_monitor(&relay))
        give_up(&relay, "cannot be started");
    run_until(&relay, SETTING_UP);
    send_clock(&relay);
    if (!send_setup(&relay, files))
        give_up(&relay, "cannot be set up");
    run_until(&relay, RUNNING);
    relay.deadline = 0;
    buffer_truncate(&relay.last_words, 0);
    channel_send_text(orders, INIT_READY, "");
    run_until(&relay, ENDED);
    if (!relay.is_ending && !relay.deadline)
        give_up(&relay, "has lost its init");
    if (!relay.is_ending)
        drain_monitor(&relay);
    if (relay.link.error)
        report_loss(&relay);
    _exit(relay.exit_code);
}
