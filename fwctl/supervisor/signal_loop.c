#include "fwctl/supervisor/signal_loop.h"

#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/supervisor/reloading.h"
#include "launcher/signals.h"

struct tending {
    struct supervisor *supervisor;
    struct tender tender;
};

static sigset_t handled_signals(void)
{
    static const int numbers[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                  SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        sigaddset(&set, numbers[i]);
    return set;
}

void tend_block_signals(void)
{
    sigset_t handled = handled_signals();

    sigprocmask(SIG_BLOCK, &handled, NULL);
}

/* As a container's pid 1, we inherit every orphan. */
static void reap_children(const struct tending *tending)
{
    for (;;) {
        siginfo_t child = {0};

        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) < 0 || child.si_pid == 0)
            return;
        if (child.si_pid == tending->supervisor->gate.pid) {
            supervisor_replace_gate(tending->supervisor);
            continue;
        }
        if (tending->tender.on_child_exit)
            tending->tender.on_child_exit(tending->tender.context, &child);
        waitpid(child.si_pid, NULL, 0);
    }
}

/* A SIGHUP from the kernel means that the terminal has gone, which `nohup` says to outlive. */
static void on_signal(evutil_socket_t fd, UNUSED short events, void *context)
{
    const struct tending *tending = context;
    struct signalfd_siginfo info;

    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGCHLD)
        reap_children(tending);
    else if (info.ssi_signo == SIGHUP && info.ssi_code != SI_KERNEL)
        reload_and_say(tending->supervisor, "SIGHUP");
    else if (info.ssi_code != SI_KERNEL || !signals_caller_ignores((int)info.ssi_signo))
        tending->tender.on_signal(tending->tender.context, &info);
}

bool tend_loop(struct supervisor *supervisor, struct tender tender, struct error *error)
{
    struct tending tending = {supervisor, tender};
    sigset_t handled = handled_signals();
    AUTO_CLOSE int fd = signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
    CLEANUP(tend_free_event)
    struct event *signals =
        event_new(supervisor->base, fd, EV_READ | EV_PERSIST, on_signal, &tending);

    if (fd < 0 || !signals || event_add(signals, NULL) < 0)
        return error_errno(error, "cannot handle signals");
    return supervisor_loop(supervisor, error);
}
