/*
 * The work is done by a thread of init, which without a trace lives only while there are requests.
 * It has the workload's uid, namespaces, cgroup, limits and filters, so its write can do nothing
 * that the program's own could not; and as an ancestor it passes Yama. Init has every signal
 * blocked, SIGPIPE and SIGXFSZ among them. If the workload does stall the thread, the gate stops
 * waiting for it. It allocates nothing, since init forks beside it.
 */
#include "launcher/socket_owner.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/proc.h"
#include "base/socket_owner.h"
#include "base/syscalls.h"
#include "launcher/execs.h"
#include "launcher/limits.h"
#include "launcher/trace.h"

enum {
    RECENT = 256,
    PROCESSES_MAX = 8192,
};

static int channel = -1;
static bool can_search;
static struct stat own_stderr;
static atomic_bool is_running;

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A socket of UDP need not have a peer. */
static bool is_wanted(int fd, const struct owner_request *request)
{
    union socket_address address;
    struct endpoint peer;
    int type;

    if (socket_port(fd) != request->port ||
        getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) < 0 ||
        type != request->type)
        return false;
    if (getpeername(fd, &address.any, &(socklen_t){sizeof(address)}) < 0)
        return type == SOCK_DGRAM;
    return endpoint_from_socket(&address.any, &peer) && peer.port == request->peer_port;
}

/* Only sockets are borrowed, since even to close a file may wait for a FUSE server. */
static bool find_socket(int pid, int pidfd, const struct owner_request *request, struct stat *found)
{
    char path[32], target[sizeof("socket:") - 1];
    CLEANUP(proc_listing_close) struct proc_listing fds;
    const char *name;
    int number;

    snprintf(path, sizeof(path), "/proc/%d/fd", pid);
    fds = proc_listing_open(path);
    while ((name = proc_listing_next(&fds, &number))) {
        AUTO_CLOSE int fd = -1;

        if (readlinkat(fds.fd, name, target, sizeof(target)) == sizeof(target) &&
            memcmp(target, "socket:", sizeof(target)) == 0)
            fd = sys_pidfd_getfd(pidfd, number);
        if (fd >= 0 && is_wanted(fd, request) && fstat(fd, found) == 0)
            return true;
    }
    return false;
}

/* The open file is the program's, so its flags stay as they are. A full one gets nothing. */
static void tell(int pidfd, const struct stat *denied, const char *text)
{
    AUTO_CLOSE int fd = sys_pidfd_getfd(pidfd, STDERR_FILENO);
    char line[sizeof("fwctl: \n") + OWNER_TEXT_MAX];
    struct iovec bytes = {
        line, (size_t)snprintf(line, sizeof(line), "fwctl: %.*s\n", OWNER_TEXT_MAX, text)};
    struct stat file;

    if (fd < 0 || fstat(fd, &file) < 0 || is_same_file(&file, &own_stderr) ||
        is_same_file(&file, denied))
        return;
    if (S_ISSOCK(file.st_mode))
        send(fd, line, bytes.iov_len, MSG_DONTWAIT);
    else if (S_ISREG(file.st_mode) ||
             (S_ISFIFO(file.st_mode) && pwritev2(fd, &bytes, 1, -1, RWF_NOWAIT) < 0 &&
              errno == EOPNOTSUPP && poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 0) > 0))
        fd_write_all(fd, cursor_make(line, bytes.iov_len));
}

/* Each command hears of a destination once a second, however often the gate asks. */
static bool is_news(const struct owner_request *request, uint64_t exec)
{
    static struct {
        uint64_t key, told_at;
    } recent[RECENT];
    uint64_t key = request->destination + exec, now = clock_now();

    if (request->is_repeat && recent[key % RECENT].key == key &&
        now - recent[key % RECENT].told_at < OWNER_INTERVAL_MS)
        return false;
    recent[key % RECENT].key = key;
    recent[key % RECENT].told_at = now;
    return true;
}

static void try_process(int pid, const struct owner_request *request, struct owner_reply *reply)
{
    AUTO_CLOSE int pidfd = pid == getpid() ? -1 : sys_pidfd_open(pid);
    struct stat denied;
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/exe", pid);
    if (pidfd < 0 || !find_socket(pid, pidfd, request, &denied) ||
        readlink(path, reply->program, sizeof(reply->program) - 1) < 0)
        return;
    reply->pid = (uint32_t)trace_pid_of(pid);
    reply->exec = execs_owner_of(pid);
    if (request->line[0] && is_news(request, reply->exec))
        tell(pidfd, &denied, request->line);
}

/* The newest process first: it is the likeliest, and of those that share a socket, its user. */
static void answer(const struct owner_request *request)
{
    struct owner_reply reply = {.serial = request->serial};
    CLEANUP(proc_listing_close) struct proc_listing listing = proc_listing_open("/proc");
    static int newest[PROCESSES_MAX];
    size_t count = 0;

    while (can_search && proc_listing_next(&listing, &newest[count % PROCESSES_MAX]))
        count++;
    for (size_t i = 1; i <= MIN(count, PROCESSES_MAX) && !reply.pid; i++)
        try_process(newest[(count - i) % PROCESSES_MAX], request, &reply);
    send(channel, &reply, offsetof(struct owner_reply, program) + strlen(reply.program) + 1, 0);
}

static bool has_request(void)
{
    return recv(channel, &(char){0}, 1, MSG_PEEK) > 0;
}

static void answer_all(void)
{
    for (struct owner_request request = {0}; recv(channel, &request, sizeof(request), 0) > 0;)
        if (limits_leave_init_time())
            answer(&request);
}

static void *serve(UNUSED void *context)
{
    do {
        answer_all();
        is_running = false;
        /* The signal of a request that came just now may have found us still running. */
    } while (has_request() && !atomic_exchange(&is_running, true));
    return NULL;
}

void socket_owner_wake(void)
{
    pthread_t thread;

    if (!has_request() || atomic_exchange(&is_running, true))
        return;
    if (pthread_create(&thread, NULL, serve, NULL) == 0)
        pthread_detach(thread);
    else
        is_running = false;
}

static void *serve_for_good(UNUSED void *context)
{
    struct pollfd requests = {channel, POLLIN, 0};

    while (TEMP_FAILURE_RETRY(poll(&requests, 1, -1)) > 0 && requests.revents == POLLIN)
        answer_all();
    is_running = false;
    return NULL;
}

bool socket_owner_stay(struct error *error)
{
    pthread_t thread;

    is_running = true;
    errno = pthread_create(&thread, NULL, serve_for_good, NULL);
    return errno == 0 || error_errno(error, "cannot start a thread for process.trace");
}

void socket_owner_open(int requests, bool sees_programs)
{
    can_search = sees_programs;
    fstat(STDERR_FILENO, &own_stderr);
    channel = requests;
}
