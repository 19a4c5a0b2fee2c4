#include "fwctl/supervisor/signal_loop.h"

#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/supervisor/reloading.h"
#include "launcher/signals.h"

struct signal_loop {
    struct supervisor *supervisor;
    struct signal_handlers handlers;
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

void signal_loop_block(void)
{
    sigset_t handled = handled_signals();

    sigprocmask(SIG_BLOCK, &handled, NULL);
}

/* As a container's pid 1, we inherit every orphan. */
static void reap_children(const struct signal_loop *loop)
{
    for (;;) {
        siginfo_t child = {0};

        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) < 0 || child.si_pid == 0)
            return;
        if (child.si_pid == loop->supervisor->gate.pid) {
            supervisor_replace_gate(loop->supervisor);
            continue;
        }
        if (loop->handlers.on_child_exit)
            loop->handlers.on_child_exit(loop->handlers.context, &child);
        waitpid(child.si_pid, NULL, 0);
    }
}

/* A SIGHUP from the kernel means that the terminal has gone, which `nohup` says to outlive. */
static void on_signal(evutil_socket_t fd, UNUSED short events, void *context)
{
    const struct signal_loop *loop = context;
    struct signalfd_siginfo info;

    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGCHLD)
        reap_children(loop);
    else if (info.ssi_signo == SIGHUP && info.ssi_code != SI_KERNEL)
        reload_and_say(loop->supervisor, "SIGHUP");
    else if (info.ssi_code != SI_KERNEL || !signals_caller_ignores((int)info.ssi_signo))
        loop->handlers.on_signal(loop->handlers.context, &info);
}

bool signal_loop_run(struct supervisor *supervisor, struct signal_handlers handlers,
                     struct error *error)
{
    struct signal_loop loop = {supervisor, handlers};
    sigset_t handled = handled_signals();
    AUTO_CLOSE int fd = signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
    CLEANUP(free_event)
    struct event *signals = event_new(supervisor->base, fd, EV_READ | EV_PERSIST, on_signal, &loop);

    if (fd < 0 || !signals || event_add(signals, NULL) < 0)
        return error_errno(error, "cannot handle signals");
    return supervisor_loop(supervisor, error);
}
