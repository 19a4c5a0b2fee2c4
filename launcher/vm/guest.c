/*
 * fwctl-guest stands to the commands' init as the supervisor does in any sandbox: it passes on the
 * orders that come over the link, with a pipe, a terminal or a channel for each stream. A failure
 * goes to the console, whose last lines the relay reports.
 */
#include "launcher/vm/guest.h"

#include <errno.h>
#include <glob.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/privilege.h"
#include "base/proc.h"
#include "base/syscalls.h"
#include "launcher/landlock/rules.h"
#include "launcher/limits.h"
#include "launcher/seccomp/filter.h"
#include "launcher/vm/modules.h"
#include "launcher/vm/vm.h"
#include "launcher/workload/environment.h"

enum {
    FRAME_MAX = 8 << 20,
    OVERFLOW_GID = 65534, /* what the view calls the caller's other groups */
    FILES_MAX = 1 << 20,
    PORT_POLL_MICROSECONDS = 2000,
    REFUSAL_MS = 100,
};

static _Noreturn void fail(const struct error *error)
{
    dprintf(STDERR_FILENO, "fwctl-guest: %s\n", error->message);
    tcdrain(STDERR_FILENO);
    reboot(RB_AUTOBOOT);
    _exit(EXIT_LAUNCHER_FAILED);
}

/* One that is for another CPU says ENODEV, and has a generic twin. */
static bool load_modules(struct error *error)
{
    CLEANUP(globfree) glob_t paths = {0};

    glob(VM_MODULES "/*", 0, NULL, &paths);
    for (size_t i = 0; i < paths.gl_pathc; i++)
        if (!modules_load(paths.gl_pathv[i]) && errno != ENODEV)
            return error_errno(error, "cannot load %s", paths.gl_pathv[i]);
    return true;
}

/* The driver learns of the port, and then of its far end, some time after it is loaded. */
static int open_port(void)
{
    int fd = -1;

    while (fd < 0 || poll(&(struct pollfd){.fd = fd}, 1, 0) != 0) {
        CLEANUP(globfree) glob_t paths = {0};

        if (fd < 0 && glob("/dev/vport*p1", 0, NULL, &paths) == 0)
            fd = open(paths.gl_pathv[0], O_RDWR | O_NONBLOCK | O_CLOEXEC);
        else
            usleep(PORT_POLL_MICROSECONDS);
    }
    return fd;
}

static bool confine(struct guest *guest, struct error *error)
{
    const struct vm_setup *setup = &guest->setup;
    const struct process_policy policy = {.nested = setup->is_nested,
                                          .deny_syscalls = guest->lists[VM_LIST_DENIED_CALLS]};
    rlim_t pids = setup->limits.pids + 2; /* with init and the command's leader */

    if (setup->limits.pids && setrlimit(RLIMIT_NPROC, &(struct rlimit){pids, pids}) < 0)
        return error_errno(error, "cannot set the limit on pids");
    return guest_mount(NULL, "/proc/sys", "/proc/sys", MS_BIND, NULL, error) &&
           guest_mount(NULL, NULL, "/proc/sys", MS_BIND | MS_REMOUNT | MS_RDONLY, NULL, error) &&
           privilege_become(setup->uid, setup->gid, &(gid_t){OVERFLOW_GID}, 1, error) &&
           privilege_drop(error) &&
           (prctl(PR_SET_DUMPABLE, 0) == 0 || error_errno(error, "cannot stop being dumpable")) &&
           landlock_limit_commands(&guest->lists[VM_LIST_COMMANDS],
                                   environment_get(&guest->lists[VM_LIST_ENVIRONMENT], "PATH"),
                                   error) &&
           seccomp_apply(&policy, false, error);
}

static _Noreturn void become_init(struct guest *guest, int orders)
{
    const struct rlimit *files = &guest->setup.open_files;
    struct error error;

    proc_rename("fwctl-init");
    setrlimit(RLIMIT_NOFILE,
              &(struct rlimit){MIN(files->rlim_cur, FILES_MAX), MIN(files->rlim_max, FILES_MAX)});
    if (!guest_mount("proc", "proc", "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL, &error) ||
        (!guest->setup.is_root && !confine(guest, &error)) ||
        !limits_apply_rlimits(0, &guest->setup.limits, &error)) {
        channel_send_text(orders, INIT_FAILED, error.message);
        _exit(EXIT_LAUNCHER_FAILED);
    }
    if (!fd_close_others(&orders, 1) || !fd_drop_standard() ||
        fcntl(orders, F_SETOWN, getpid()) < 0 || fcntl(orders, F_SETFL, O_ASYNC | O_NONBLOCK) < 0 ||
        !channel_send_text(orders, INIT_READY, ""))
        _exit(EXIT_LAUNCHER_FAILED);
    init_serve(&(struct workload){.environment = guest->lists[VM_LIST_ENVIRONMENT]}, orders);
}

/* In a pid namespace of their own, the commands cannot see this process. */
static bool start_init(struct guest *guest, struct error *error)
{
    struct message message;
    int ends[2];
    pid_t pid;

    if (!channel_open(ends) || unshare(CLONE_NEWPID) < 0 || (pid = fork()) < 0)
        return error_errno(error, "cannot start init");
    if (pid == 0)
        become_init(guest, ends[1]);
    close(ends[1]);
    guest->orders = ends[0];
    guest->init = sys_pidfd_open(pid);
    if (guest->init < 0 || !channel_receive(ends[0], &message))
        return error_errno(error, "cannot start init");
    return message.type == INIT_READY || error_set(error, "%s", (const char *)message.data);
}

static bool set_up(struct guest *guest, struct cursor data, struct error *error)
{
    struct cursor item;

    memcpy(&guest->setup, data.data, sizeof(guest->setup));
    cursor_skip(&data, sizeof(guest->setup));
    for (struct strings *list = guest->lists; cursor_take_until(&data, '\0', &item);)
        if (item.length == 0)
            list++;
        else if (!strings_add_text(list, item))
            return error_no_memory(error);
    if (!guest_raise_network(guest, error) || !guest_mount_files(guest, error) ||
        !start_init(guest, error))
        return false;
    link_send(&guest->link, VM_READY, cursor_make(NULL, 0));
    return true;
}

static int open_terminal(struct guest *guest, const struct vm_order *frame)
{
    AUTO_CLOSE int master = open("/dev/ptmx", TERMINAL_MASTER_FLAGS);
    int slave =
        unlockpt(master) < 0 ? -1 : ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);

    tcsetattr(slave, TCSANOW, &frame->modes);
    ioctl(slave, TIOCSWINSZ, &frame->terminal.size);
    link_add(&guest->link, frame->terminal.stream, fd_steal(&master), LINK_READS | LINK_WRITES);
    return slave;
}

/* Returns the command's end of its descriptor `index`, or -1. */
static int open_stream(struct guest *guest, const struct vm_order *frame, int index)
{
    bool is_input = index == STDIN_FILENO || index == EXEC_FD_REQUEST;
    int ends[2] = {-1, -1};

    if (frame->streams[index] == frame->terminal.stream)
        return open_terminal(guest, frame);
    if (index == EXEC_FD_REPORTS ? channel_open(ends) : pipe2(ends, O_CLOEXEC) == 0)
        fd_set_nonblocking(ends[is_input]);
    link_add(&guest->link, frame->streams[index], ends[is_input],
             index == STDIN_FILENO ? LINK_WRITES | LINK_METERED
             : is_input            ? LINK_WRITES
                                   : LINK_READS);
    return ends[!is_input];
}

/* The streams are the user's, or /dev/stdout and the like would not open. */
static void pass_order(struct guest *guest, const struct vm_order *frame)
{
    CLEANUP(message_close) struct message sent = {0};
    const uint32_t *streams = frame->streams;
    int number = frame->order.signal_number;

    for (int i = 0; frame->type == ORDER_EXEC && i < EXEC_FDS; i++) {
        int first = 0;

        while (streams[first] != streams[i])
            first++;
        sent.fds[sent.fd_count++] = first < i ? dup(sent.fds[first]) : open_stream(guest, frame, i);
        if (!guest->setup.is_root && fchown(sent.fds[i], guest->setup.uid, guest->setup.gid) < 0)
            fd_close(&sent.fds[i]);
    }
    link_order(&guest->link, streams[EXEC_FD_REPORTS], streams[STDOUT_FILENO],
               streams[STDERR_FILENO], frame->order.exec);
    /* Whoever ends a command that has exited is not kept waiting by a stalled reader. */
    if (number == SIGTERM || number == SIGINT || number == SIGHUP || number == SIGKILL)
        link_hurry(&guest->link, frame->order.exec);
    channel_send(guest->orders, frame->type, cursor_make(&frame->order, sizeof(frame->order)),
                 sent.fds, sent.fd_count);
}

/* The host's time is late when it arrives, so it only ever moves ours forward. */
static void follow_clock(const struct timespec *host)
{
    struct timespec own;

    clock_gettime(CLOCK_REALTIME, &own);
    if (host->tv_sec > own.tv_sec || (host->tv_sec == own.tv_sec && host->tv_nsec > own.tv_nsec))
        clock_settime(CLOCK_REALTIME, host);
}

static bool on_frame(struct link *link, uint8_t type, struct cursor data)
{
    struct guest *guest = CONTAINER_OF(link, struct guest, link);
    struct error error;
    union {
        struct vm_order order;
        struct vm_terminal terminal;
        struct timespec time;
    } frame;

    memcpy(&frame, data.data, MIN(data.length, sizeof(frame)));
    if (type == VM_SETUP && !set_up(guest, data, &error))
        fail(&error);
    else if (type == VM_ORDER)
        pass_order(guest, &frame.order);
    else if (type == VM_PORTS)
        guest_forward_ports(guest, data);
    else if (type == VM_RESIZE)
        ioctl(link_descriptor(link, frame.terminal.stream), TIOCSWINSZ, &frame.terminal.size);
    else if (type == VM_CLOCK)
        follow_clock(&frame.time);
    else if (type == VM_FINISH)
        sys_pidfd_send_signal(guest->init, SIGKILL, NULL, 0);
    return true;
}

static int on_connect(UNUSED struct link *link, uint32_t target)
{
    return link_connect_loopback((uint16_t)target, REFUSAL_MS);
}

/* What the commands wrote to their files, streams and sockets is still delivered. */
static void serve(struct guest *guest)
{
    struct pollfd init = {.fd = -1, .events = POLLIN};
    struct link *link = &guest->link;
    uint64_t deadline;

    link_send(link, VM_HELLO, cursor_make(NULL, 0));
    for (; !init.revents; init.fd = guest->init)
        if (!link_turn(link, &init, 1, -1))
            return;
    sync();
    if (guest_is_full(guest))
        link_send(link, VM_FULL, cursor_make(NULL, 0));
    deadline = clock_now() + VM_DRAIN_MS;
    while ((!link_is_flushed(link) || link_tcp_is_sending(guest->proc)) && clock_now() < deadline)
        link_turn(link, NULL, 0, VM_DRAIN_POLL_MS);
    link_send(link, VM_ENDED, cursor_make(NULL, 0));
    while (link_turn(link, NULL, 0, -1))
        continue;
}

void vm_guest_main(int argc, char **argv)
{
    struct guest guest = {
        .link = {.frame_max = FRAME_MAX, .last_id = 1, .connect = on_connect, .receive = on_frame},
        .init = -1};
    struct error error;
    sigset_t all;

    proc_remember_arguments(argc, argv);
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){FILES_MAX, FILES_MAX});
    if (!guest_mount("devtmpfs", "devtmpfs", "/dev", MS_NOSUID, NULL, &error) ||
        !guest_mount("proc", "proc", "/proc", 0, NULL, &error) || !load_modules(&error))
        fail(&error);
    guest.proc = path_open(AT_FDCWD, "/proc");
    guest.link.fd = open_port();
    link_begin(&guest.link);
    serve(&guest);
    error_set(&error, "the link to the host broke");
    fail(&error);
}

int vm_modprobe_main(const char *name)
{
    AUTO_BUFFER struct buffer content = buffer_make(INT32_MAX);
    CLEANUP(strings_free) struct strings paths = {0};
    struct cursor index, folder;
    struct error ignored;
    char path[PATH_MAX];
    bool is_loaded = true;

    if (!file_read(AT_FDCWD, "/run" VM_MODULE_INDEX, &content, &ignored))
        return EXIT_FAILURE;
    index = buffer_view(&content);
    if (!cursor_take_until(&index, '\0', &folder) ||
        !modules_resolve(index, cursor_from_string(name), &paths))
        return EXIT_FAILURE;
    for (size_t i = 0; i < paths.count; i++)
        is_loaded =
            path_join((const char *)folder.data, paths.items[i], path) && modules_load(path);
    return is_loaded ? EXIT_SUCCESS : EXIT_FAILURE;
}
