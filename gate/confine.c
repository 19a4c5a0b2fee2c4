#include "gate/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/landlock.h"
#include "base/privilege.h"

/* It ends when the supervisor says so or dies, so that a signal to every process loses no record.
 */
static void reset_signals(void)
{
    static const int ignored[] = {SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGXFSZ};
    sigset_t none;

    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;

        /* The sanitizers report through their own handlers. */
        if (sigaction(number, NULL, &action) == 0 && !(action.sa_flags & SA_SIGINFO))
            signal(number, SIG_DFL);
    }
    for (size_t i = 0; i < ARRAY_SIZE(ignored); i++)
        signal(ignored[i], SIG_IGN);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Standard error stays, for the last words of a crash. */
static bool drop_descriptors(const struct confinement *confinement)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    return null >= 0 && dup2(null, STDIN_FILENO) >= 0 && dup2(null, STDOUT_FILENO) >= 0 &&
           (!confinement->drops_stderr || dup2(null, STDERR_FILENO) >= 0) &&
           fd_close_others(confinement->keep, confinement->keep_count);
}

bool confine_detach(const struct confinement *confinement, struct error *error)
{
    reset_signals();
    for (char **variable = environ; variable && *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    if (!drop_descriptors(confinement) || setsid() < 0 || chdir("/") < 0)
        return error_errno(error, "cannot detach the gate");
    if ((confinement->uid != GATE_SAME_UID &&
         !privilege_become(confinement->uid, confinement->uid, NULL, 0, error)) ||
        !privilege_drop(error))
        return false;
    /* After the last change of credentials, which would undo these. */
    return (prctl(PR_SET_NAME, confinement->name) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0 &&
            prctl(PR_SET_PDEATHSIG, SIGKILL) == 0) ||
           error_errno(error, "cannot detach the gate");
}

bool confine_files(int *abi, struct error *error)
{
    struct landlock nothing;

    *abi = landlock_abi();
    return *abi == 0 ||
           (landlock_begin(&nothing, true, error) && landlock_enforce(&nothing, error));
}

/* A name that an architecture lacks is skipped. */
static const int harmless_calls[] = {
    SCMP_SYS(accept4),
    SCMP_SYS(bind),
    SCMP_SYS(brk),
    SCMP_SYS(clock_gettime),
    SCMP_SYS(clock_gettime64),
    SCMP_SYS(close),
    SCMP_SYS(connect),
    SCMP_SYS(epoll_ctl),
    SCMP_SYS(epoll_pwait),
    SCMP_SYS(epoll_pwait2),
    SCMP_SYS(epoll_wait),
    SCMP_SYS(exit),
    SCMP_SYS(exit_group),
    SCMP_SYS(futex),
    SCMP_SYS(getpeername),
    SCMP_SYS(getpid),
    SCMP_SYS(getrandom),
    SCMP_SYS(getsockname),
    SCMP_SYS(getsockopt),
    SCMP_SYS(gettid),
    SCMP_SYS(gettimeofday),
    SCMP_SYS(madvise),
    SCMP_SYS(mremap),
    SCMP_SYS(munmap),
    SCMP_SYS(pipe2),
    SCMP_SYS(poll),
    SCMP_SYS(ppoll),
    SCMP_SYS(read),
    SCMP_SYS(recvfrom),
    SCMP_SYS(recvmmsg),
    SCMP_SYS(recvmsg),
    SCMP_SYS(restart_syscall),
    SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(rt_sigreturn),
    SCMP_SYS(sendmmsg),
    SCMP_SYS(sendmsg),
    SCMP_SYS(sendto),
    SCMP_SYS(setsockopt),
    SCMP_SYS(shutdown),
    SCMP_SYS(sigaltstack),
    SCMP_SYS(write),
    SCMP_SYS(writev),
};

/* Allowed when (argument & mask) == value. An int's high bits are noise, and are masked off. */
static const struct narrow_call {
    int call;
    unsigned argument;
    uint64_t mask;
    uint32_t value;
} narrow_calls[] = {
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETFL},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFL},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFD},
    {SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETPIPE_SZ},
    {SCMP_SYS(ioctl), 1, UINT32_MAX, SIOCOUTQ},
    {SCMP_SYS(mmap), 2, PROT_EXEC, 0},
    {SCMP_SYS(mprotect), 2, PROT_EXEC, 0},
    {SCMP_SYS(socket), 0, UINT32_MAX, AF_INET},
    {SCMP_SYS(socket), 0, UINT32_MAX, AF_INET6},
    /* With no way to write at an offset, the log stays append-only even without its O_APPEND. */
    {SCMP_SYS(splice), 3, UINT64_MAX, 0},
};

static int add_rules(scmp_filter_ctx filter)
{
    int result = 0;

    for (size_t i = 0; i < ARRAY_SIZE(harmless_calls) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, harmless_calls[i], 0);
    for (size_t i = 0; i < ARRAY_SIZE(narrow_calls) && result == 0; i++) {
        const struct narrow_call *narrow = &narrow_calls[i];

        result = seccomp_rule_add(
            filter, SCMP_ACT_ALLOW, narrow->call, 1,
            SCMP_CMP(narrow->argument, SCMP_CMP_MASKED_EQ, narrow->mask, narrow->value));
    }
    /* For abort(). */
    return result
               ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(tgkill), 1,
                                   SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid(), 0));
}

static int deny_sockets(scmp_filter_ctx filter)
{
    static const int calls[] = {SCMP_SYS(bind), SCMP_SYS(connect), SCMP_SYS(socket)};
    int result = 0;

    for (size_t i = 0; i < ARRAY_SIZE(calls) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), calls[i], 0);
    return result;
}

static bool load_filter(uint32_t otherwise, int (*add)(scmp_filter_ctx), struct error *error)
{
    scmp_filter_ctx filter = seccomp_init(otherwise);
    int result;

    if (!filter)
        return error_no_memory(error);
    result = add(filter) ?: seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result == 0 || error_errno(error, "cannot confine the gate with seccomp");
}

bool confine_network(struct error *error)
{
    return load_filter(SCMP_ACT_ALLOW, deny_sockets, error);
}

/* EPERM, not death: libraries probe for files and features, and manage without. */
bool confine_system_calls(struct error *error)
{
    return load_filter(SCMP_ACT_ERRNO(EPERM), add_rules, error);
}
