/*
 * Init builds the sandbox around itself, gives up all that the workload must not have, and only
 * then forks it, and each command of `fwctl exec`, so none is less confined than init. When init
 * ends, for whatever reason, the kernel kills everything in its pid namespace, and the mounts go
 * with the last process.
 *
 * Init is a copy of the supervisor. It erases the caller's environment, from which a reload may yet
 * take a secret; and it is not dumpable, which closes ptrace and /proc/1 to all but the host's
 * root.
 *
 * With a guest, the workload is its relay, which gets the orders and the signals.
 *
 * In place there is nothing to build: the process confines itself and becomes the workload.
 */
#include "launcher/init.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/privilege.h"
#include "base/proc.h"
#include "launcher/apparmor.h"
#include "launcher/execs.h"
#include "launcher/fs/mounts.h"
#include "launcher/landlock/rules.h"
#include "launcher/limits.h"
#include "launcher/seccomp/filter.h"
#include "launcher/signals.h"
#include "launcher/socket_owner.h"
#include "launcher/terminal.h"
#include "launcher/trace.h"
#include "launcher/workload/environment.h"

enum {
    GUEST_GRACE_MS = 4 * SIGNALS_GRACE_MS /* the guest's own init keeps the usual one */
};

struct watch {
    pid_t workload;    /* 0 if there is none, or no more */
    int relay;         /* the channel to a guest's, or -1 */
    int status;        /* the workload's wait status */
    uint64_t deadline; /* 0 for none */
    bool is_ending;
    bool has_told_of_stop; /* once until we are continued, lest the channel fill and block us */
};

static _Noreturn void fail(const struct init *init, const struct error *error, int status)
{
    channel_send(init->channel, INIT_FAILED, cursor_make(error, sizeof(*error)), NULL, 0);
    _exit(status);
}

/* A supervisor that died before the request took effect shows as a closed channel, later on. */
static bool detach(const struct init *init, struct error *error)
{
    for (char **variable = environ; variable && *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || prctl(PR_SET_NAME, "fwctl-init") < 0 ||
        setsid() < 0 || (init->launch->is_detached && !fd_drop_standard()))
        return error_errno(error, "cannot set up the sandbox's init");
    return namespaces_map_ids(init->uid, init->gid, error) &&
           (prctl(PR_SET_DUMPABLE, 0) == 0 || error_errno(error, "cannot stop being dumpable"));
}

static bool wire(const struct init *init, struct error *error)
{
    CLEANUP(strings_free) struct strings added = {0};
    const struct launch_guest *guest = init->launch->guest;
    int keep[1 + ARRAY_SIZE(guest->fds)] = {init->channel};

    if (guest)
        memcpy(keep + 1, guest->fds, sizeof(guest->fds));
    if (!init->launch->wire(init->launch->context, &added, error))
        return false;
    if (!environment_put_all(&init->workload->environment, &added))
        return error_no_memory(error);
    return fd_close_others(keep, guest ? ARRAY_SIZE(keep) : 1) ||
           error_errno(error, "cannot close descriptors");
}

static bool enter_view(const struct view *view, int fds[INIT_FDS], struct error *error)
{
    if (!mounts_apply(&view->plan, &fds[INIT_FD_DENIALS], &fds[INIT_FD_SCRATCH], error))
        return false;
    fds[INIT_FD_ROOT] = path_open(AT_FDCWD, "/");
    return (fds[INIT_FD_ROOT] >= 0 && chdir(view->workspace) == 0) ||
           error_errno(error, "cannot enter %s in the sandbox", view->workspace);
}

/* A cgroup namespace has its root where its maker is at the time. */
static bool await_admission(const struct init *init, struct error *error)
{
    struct message message;

    return (channel_receive(init->channel, &message) && unshare(CLONE_NEWCGROUP) == 0) ||
           error_errno(error, "cannot enter the sandbox's cgroup");
}

/* A message on `*own` raises SIGIO. */
static bool open_signalling(int *own, int *far_end, struct error *error)
{
    int ends[2];

    if (!channel_open(ends) || fcntl(ends[0], F_SETOWN, getpid()) < 0 ||
        fcntl(ends[0], F_SETFL, O_ASYNC | O_NONBLOCK) < 0 || !fd_set_nonblocking(ends[1]))
        return error_errno(error, "cannot open a channel to the sandbox");
    *own = ends[0];
    *far_end = ends[1];
    return true;
}

static bool build_sandbox(const struct init *init, int fds[INIT_FDS + 1], int *orders, int *owners,
                          struct error *error)
{
    if (!detach(init, error) || !wire(init, error) || !await_admission(init, error) ||
        !enter_view(&init->workload->view, fds, error) ||
        !readback_open(&fds[INIT_FD_READBACK], error) ||
        !open_signalling(orders, &fds[INIT_FD_ORDERS], error) ||
        !open_signalling(owners, &fds[INIT_FD_OWNERS], error))
        return false;
    socket_owner_open(*owners, !init->launch->guest);
    if (init->launch->guest && !init->launch->guest->enter(init->launch->guest, error))
        return false;
    return !init->has_terminal || terminal_create(&fds[INIT_FDS], error);
}

static bool confine(const struct init *init, int *abi, struct error *error)
{
    const struct launch_user *user = init->launch->user;
    const struct policy *policy = init->launch->policy;
    const struct workload *workload = init->workload;
    const struct process_policy monitors = {.root = policy->process.root};
    const struct process_policy *process = init->launch->guest ? &monitors : &policy->process;

    if (user && !privilege_become(user->account.uid, user->account.gid, user->groups,
                                  user->group_count, error))
        return false;
    return privilege_drop(error) &&
           (user ? prepare_files_in_place(workload, init->launch, abi, error)
                 : landlock_restrict_view(&workload->view.plan, process, workload->search_path, abi,
                                          error)) &&
           seccomp_apply(process, !user, error) &&
           (!user || limits_apply_in_place(&policy->limits, error));
}

/* Returns once the guest has booted. A relay that fails has told the supervisor why. */
static bool start_relay(const struct init *init, struct watch *watch, struct error *error)
{
    struct message message;
    int ends[2];

    if (!channel_open(ends) || (watch->workload = fork()) < 0)
        return error_errno(error, "cannot start the guest");
    if (watch->workload == 0)
        init->launch->guest->run(init->launch->guest, init, ends[1]);
    close(ends[1]);
    watch->relay = ends[0];
    return (channel_receive(watch->relay, &message) && fd_set_nonblocking(watch->relay)) ||
           error_errno(error, "cannot start the guest");
}

static bool set_up(const struct init *init, int *orders, struct watch *watch, struct error *error)
{
    const struct launch *launch = init->launch;
    int fds[INIT_FDS + 1], abi, owners = -1;

    if ((!launch->user && !build_sandbox(init, fds, orders, &owners, error)) ||
        !apparmor_request(init->workload->apparmor, error) || !confine(init, &abi, error) ||
        (launch->guest && !start_relay(init, watch, error)))
        return false;
    if (launch->policy->process.trace &&
        (!socket_owner_stay(error) || !trace_start(owners, &launch->policy->process, error)))
        return false;
    if (!launch->user) /* or `pkill -f` would take us for the command */
        proc_rename("fwctl-init");
    if (launch->on_confined)
        launch->on_confined(launch->context);
    return (channel_send(init->channel, INIT_READY, cursor_make(&abi, sizeof(abi)), fds,
                         launch->user ? 0 : INIT_FDS + init->has_terminal) &&
            (launch->user ||
             fd_close_others(
                 (int[]){init->channel, *orders, owners, trace_listener(), watch->relay}, 5))) ||
           error_errno(error, "cannot report to the supervisor");
}

static bool await_start(const struct init *init)
{
    struct cursor variables, variable;
    struct message message;

    if (!channel_receive(init->channel, &message) || message.type != INIT_START)
        return false;
    variables = cursor_make(message.data, message.length);
    while (cursor_take_until(&variables, '\0', &variable))
        if (!environment_put(&init->workload->environment, (const char *)variable.data))
            return false;
    return true;
}

/* In place, the workload stays in the caller's job, and nobody listens on the channel any more. */
static _Noreturn void run_workload(const struct init *init)
{
    struct error error = {0};
    int status;

    if (init->launch->user)
        signals_restore();
    else
        signals_begin_job(init->has_terminal);
    trace_own_command(&init->workload->command);
    status = command_execute(&init->workload->command, init->workload->environment.items, &error);
    if (!init->launch->user)
        fail(init, &error, status);
    init->launch->notice(init->launch->context, error.message);
    _exit(status);
}

/* Returns the signal, or 0 if the deadline came first. */
static int await_signal(const struct watch *watch, siginfo_t *info)
{
    uint64_t now = clock_now();
    struct timeval left = clock_interval(watch->deadline - MIN(watch->deadline, now));
    sigset_t all;
    int number;

    sigfillset(&all);
    if (watch->deadline && now >= watch->deadline)
        return 0;
    number = sigtimedwait(
        &all, info, watch->deadline ? &(struct timespec){left.tv_sec, left.tv_usec * 1000} : NULL);
    return number < 0 && errno == EAGAIN ? 0 : number;
}

static void order_relay(const struct watch *watch, enum init_order_type type, int signal_number)
{
    struct init_order order = {.signal_number = signal_number};

    channel_send(watch->relay, type, cursor_make(&order, sizeof(order)), NULL, 0);
}

/* SIGTERM for all, and at the next deadline SIGKILL. The channel's end tells that it has begun. */
static void end_all(const struct init *init, struct watch *watch)
{
    shutdown(init->channel, SHUT_WR);
    if (watch->relay >= 0 && !watch->is_ending)
        order_relay(watch, ORDER_END, 0);
    else
        kill(-1, watch->is_ending ? SIGKILL : SIGTERM);
    kill(-1, SIGCONT);
    watch->is_ending = true;
    watch->deadline = clock_now() + (watch->relay >= 0 ? GUEST_GRACE_MS : SIGNALS_GRACE_MS);
}

/* The clock is kept here, since the supervisor can be stopped, or stuck on a terminal. */
static void time_out(const struct init *init, struct watch *watch)
{
    if (!watch->is_ending)
        channel_send(init->channel, INIT_TIMED_OUT, cursor_make(NULL, 0), NULL, 0);
    end_all(init, watch);
}

/* Init can be stopped from outside too. From the deadline on, the kernel keeps waking it. */
static bool set_wake_up(const struct init *init, struct error *error)
{
    uint64_t timeout = init->launch->policy->limits.timeout_ms;
    struct timeval first = clock_interval(timeout);
    struct itimerspec times = {{SIGNALS_GRACE_MS / 1000, 0}, {first.tv_sec, first.tv_usec * 1000}};
    struct sigevent wake = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    timer_t timer;

    return !timeout ||
           (timer_create(CLOCK_MONOTONIC, &wake, &timer) == 0 &&
            timer_settime(timer, 0, &times, NULL) == 0) ||
           error_errno(error, "cannot set a timer for limits.timeout");
}

static void start_command(const struct init *init, const struct init_order *order, const int *fds)
{
    trace_begin_command(order->exec);
    execs_start(init->workload, order->exec, &order->setup, fds);
    trace_end_command();
}

static void obey(const struct init *init, int orders, struct watch *watch)
{
    struct message message;
    struct init_order order;

    /* One whose descriptors do not fit under limits.open_files is lost, and its sender sees that.
     */
    for (; channel_receive(orders, &message) || errno == EPROTO; message_close(&message)) {
        memcpy(&order, message.data, sizeof(order));
        if (watch->relay >= 0 && message.type != ORDER_END)
            channel_send(watch->relay, message.type, cursor_make(message.data, message.length),
                         message.fds, message.fd_count);
        else if (message.type == ORDER_SIGNAL || message.type == ORDER_SIGNAL_TREE)
            execs_signal(order.exec, order.signal_number, message.type == ORDER_SIGNAL_TREE);
        else if (message.type == ORDER_END && !watch->is_ending)
            end_all(init, watch);
        else if (message.type == ORDER_EXEC && message.fd_count == EXEC_FDS && !watch->is_ending)
            start_command(init, &order, message.fds);
    }
}

/* With no workload to pass them to, the signals that would end one end the sandbox. */
static void pass_signal(const struct init *init, struct watch *watch, int number)
{
    bool is_for_all = number == SIGTSTP || number == SIGCONT;
    bool is_for_guest = watch->relay >= 0 && !init->launch->is_idle;

    if (is_for_guest && number != SIGTSTP)
        order_relay(watch, ORDER_SIGNAL, number);
    if (is_for_all || (watch->workload && watch->relay < 0))
        signals_deliver(watch->workload, number);
    else if (!watch->is_ending && !is_for_guest &&
             (number == SIGTERM || number == SIGINT || number == SIGQUIT || number == SIGHUP))
        end_all(init, watch);
    watch->has_told_of_stop &= number != SIGCONT;
}

static void reap(const struct init *init, struct watch *watch)
{
    pid_t child;
    int status;

    while ((child = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0) {
        if (child != watch->workload) {
            execs_child_changed(child, status);
        } else if (!WIFSTOPPED(status)) {
            watch->workload = 0;
            watch->status = status;
        } else if (init->has_terminal && WSTOPSIG(status) != SIGSTOP && !watch->has_told_of_stop) {
            watch->has_told_of_stop =
                channel_send(init->channel, INIT_STOPPED, cursor_make(NULL, 0), NULL, 0);
        }
    }
}

/* Commands that were told to end get their moment too, even if the workload needed none. */
static bool goes_on(const struct init *init, const struct watch *watch)
{
    return watch->workload ||
           (watch->relay < 0 && (watch->is_ending ? execs_are_left() : init->launch->is_idle));
}

static void reap_loop(const struct init *init, int orders, struct watch *watch)
{
    while (goes_on(init, watch)) {
        siginfo_t info;
        int number = await_signal(watch, &info);

        if (number == 0)
            time_out(init, watch);
        if (number == SIGIO) {
            socket_owner_wake();
            obey(init, orders, watch);
        }
        /* A sender outside the pid namespace has no pid in it. Inside, sigqueue can claim the same.
         */
        if (number > 0 && number != SIGCHLD && info.si_pid == 0 && info.si_code == SI_USER)
            pass_signal(init, watch, number);
        reap(init, watch);
    }
}

void init_serve(struct workload *workload, int orders)
{
    const struct init init = {&(struct launch){.is_idle = true}, workload, .channel = -1};

    reap_loop(&init, orders, &(struct watch){.relay = -1});
    _exit(EXIT_SUCCESS);
}

void init_main(const struct init *init)
{
    uint64_t timeout = init->launch->policy->limits.timeout_ms;
    struct error error = {0};
    struct watch watch = {.relay = -1};
    int orders = -1;

    if (!set_up(init, &orders, &watch, &error))
        fail(init, &error, EXIT_LAUNCHER_FAILED);
    if (!await_start(init))
        _exit(EXIT_LAUNCHER_FAILED);
    if (init->launch->user)
        run_workload(init);
    watch.deadline = timeout ? clock_now() + timeout : 0;
    if (!set_wake_up(init, &error))
        fail(init, &error, EXIT_LAUNCHER_FAILED);
    if (watch.relay >= 0)
        obey(init, orders, &watch); /* ports come before the command that needs them */
    if (watch.relay >= 0 && !init->launch->is_idle)
        order_relay(&watch, ORDER_START, 0);
    else if (!init->launch->is_idle && (watch.workload = fork()) == 0)
        run_workload(init);
    if (watch.workload < 0) {
        error_errno(&error, "cannot start the workload");
        fail(init, &error, EXIT_LAUNCHER_FAILED);
    }
    /* So that a pipe ends when the workload and the supervisor have closed it. */
    if (!init->has_terminal)
        close_range(STDIN_FILENO, STDERR_FILENO, 0);
    reap_loop(init, orders, &watch);
    /* The kernel would kill the rest too, but would not count what they used. */
    shutdown(init->channel, SHUT_WR);
    kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0)
        continue;
    trace_finish();
    _exit(exit_code_of_status(watch.status));
}
