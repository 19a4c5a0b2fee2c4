/* `fwctl run`: a command in new namespaces, whose only way out is the gate. */
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/syscalls.h"
#include "fwctl/changes/ending.h"
#include "fwctl/changes/select.h"
#include "fwctl/changes/transaction.h"
#include "fwctl/commands/commands.h"
#include "fwctl/exec/streams.h"
#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/detach.h"
#include "fwctl/supervisor/records.h"
#include "fwctl/supervisor/status_fd.h"
#include "launcher/launcher.h"
#include "launcher/terminal.h"
#include "launcher/vm/vm.h"

struct run {
    const struct options *options;
    struct supervisor supervisor;
    struct launcher *launcher;
    struct vm *vm; /* or NULL */
    const char *protect[2];
    struct buffer resolv_conf;
    int wiring[2]; /* the channel by which the fence comes out */
    struct event *hangup;
    int owner; /* the pidfd of --owner, or -1 */
    int ready; /* for detach_finish, or -1 */
    struct waiting *waiting;
    bool has_finished;
};

/* In the sandbox's namespaces, in another process. A guest boots on a network that is finished. */
static bool wire(void *context, struct strings *environment, struct error *error)
{
    struct run *run = context;
    struct fence fence = fence_make();
    char proxy[sizeof("FWCTL_PROXY=") + sizeof(run->supervisor.placement.proxy_url)];

    snprintf(proxy, sizeof(proxy), "FWCTL_PROXY=%s", run->supervisor.placement.proxy_url);
    return (strings_add(environment, proxy) || error_no_memory(error)) &&
           fence_begin_sandbox(&fence, error) &&
           (!run->vm || fence_finish_sandbox(&fence, run->supervisor.policy, error)) &&
           fence_send(&fence, run->wiring[1], error);
}

static bool finish_wiring(void *context, struct error *error)
{
    struct run *run = context;
    struct fence *fence = &run->supervisor.fence;

    fd_close(&run->wiring[1]);
    return fence_receive(fence, run->wiring[0], error) &&
           (run->vm || fence_finish_sandbox(fence, run->supervisor.policy, error));
}

static void on_notice(UNUSED void *context, const char *text)
{
    say("%s", text);
}

/* A policy that was edited meanwhile binds before the workload goes on. */
static void on_resume(void *context)
{
    struct run *run = context;

    control_catch_up(&run->supervisor);
}

static void on_gap(void *context, const char *path, const char *protection, bool is_covered)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    struct run *run = context;

    json_add_string(&members, "path", path);
    json_add_string(&members, "protection", protection);
    json_add_bool(&members, "covered", is_covered);
    supervisor_record(&run->supervisor, "gap", buffer_view(&members));
}

static void on_orphaned(void *context)
{
    struct run *run = context;

    ending_recover(run->supervisor.id);
}

static void on_workload_exit(void *context)
{
    struct run *run = context;

    event_base_loopbreak(run->supervisor.base);
}

static void on_hangup(evutil_socket_t number, UNUSED short events, void *context)
{
    struct run *run = context;

    launcher_signal(run->launcher, number);
}

static void on_owner_exit(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct run *run = context;

    launcher_end(run->launcher);
}

static bool check_log(const struct audit_file *log, struct error *error)
{
    struct stat file, inherited;

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fstat(log->append_fd, &file) == 0 && fstat(fd, &inherited) == 0 &&
            S_ISREG(file.st_mode) && file.st_dev == inherited.st_dev &&
            file.st_ino == inherited.st_ino)
            return error_set(error,
                             "the log %s is also the command's descriptor %d, through which it "
                             "could forge records; give the log a file of its own",
                             log->path, fd);
    return true;
}

static bool share(struct run *run, enum gate_descriptor kind, int fd, struct error *error)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    return copy >= 0 ? descriptors_add(&run->supervisor.fence.descriptors, kind, copy, error)
                     : error_errno(error, "cannot share a descriptor with the gate");
}

static bool create_sandbox(struct run *run, struct error *error)
{
    static struct streams keys; /* its thread outlasts this call */
    bool shares_keys =
        run->vm && !run->options->detach && isatty(STDIN_FILENO) && !terminal_is_interactive();
    struct supervisor *supervisor = &run->supervisor;
    char **command = run->options->operands;
    AUTO_FREE char *log =
        supervisor->log.repair_fd >= 0 ? realpath(supervisor->log.path, NULL) : NULL;
    struct launch launch = {
        .kept = &run->waiting->kept,
        .name = supervisor->config.name,
        .log = log,
        .on_gap = on_gap,
        .on_orphaned = on_orphaned,
        .policy = supervisor->policy,
        .id = supervisor->id,
        .command = command[0] ? command : NULL,
        .is_idle = run->options->detach && !command[0],
        .is_detached = run->options->detach,
        .protect = run->protect,
        .ca = buffer_view(&supervisor->vault.certificates),
        .guest = run->vm ? &run->vm->guest : NULL,
        .wire = wire,
        .finish_wiring = finish_wiring,
        .notice = on_notice,
        .on_resume = on_resume,
        .on_exit = on_workload_exit,
        .context = run,
    };

    if (!control_name(&supervisor->control, supervisor->id, error) ||
        !services_open(supervisor, &launch, error))
        return false;
    launch.leftovers[0] = supervisor->control.path;
    launch.leftovers[1] = supervisor->control.facts_path;
    run->protect[0] = supervisor->log.path;
    resolv_conf_for_sandbox(buffer_view(&supervisor->host.facts[HOST_RESOLV_CONF].content),
                            run->vm ? VM_NAME_SERVER : "127.0.0.1", &run->resolv_conf);
    launch.resolv_conf = buffer_view(&run->resolv_conf);
    if (!channel_open(run->wiring))
        return error_errno(error, "cannot make a socket pair");
    if (shares_keys && !streams_replace_input(&keys, error))
        return false;
    run->launcher = launcher_create(&launch, error);
    vm_close(run->vm);
    services_unlink(supervisor);
    fd_close(&run->wiring[1]);
    if (!run->launcher || (shares_keys && !streams_start(&keys, error)))
        return false;
    supervisor->placement.launcher = run->launcher;
    launcher_forward_ports(run->launcher, supervisor->policy, FENCE_PROXY_PORT);
    if (supervisor->policy->filesystem.workspace == WORKSPACE_REVIEW)
        supervisor->placement.reviewed = launcher_workspace(run->launcher);
    supervisor->placement.target = launcher_command(run->launcher)[0] ?: "(no command)";
    return share(run, DESCRIPTOR_DENIALS, launcher_denials_file(run->launcher), error) &&
           share(run, DESCRIPTOR_OWNERS, launcher_owners_channel(run->launcher), error);
}

static bool record_start(struct run *run, struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    AUTO_BUFFER struct buffer boundaries = buffer_make(AUDIT_RECORD_MAX);

    records_add_command(&run->supervisor, &members, launcher_command(run->launcher),
                        launcher_command_path(run->launcher));
    json_add_string(&members, "workspace", launcher_workspace(run->launcher));
    json_add_string(&members, "workspace_mode",
                    workspace_mode_names[run->supervisor.policy->filesystem.workspace]);
    vm_describe(run->vm, &members);
    if (run->options->resume)
        json_add_string(&members, "resumed", path_name(run->waiting->kept.path));
    publish_describe(&run->supervisor.publication, &members);
    launcher_describe(run->launcher, &boundaries);
    if (members.failed || boundaries.failed)
        return error_no_memory(error);
    return supervisor_serve(&run->supervisor, buffer_view(&members), buffer_view(&boundaries),
                            error);
}

static bool announce(struct run *run, struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    const struct supervisor *supervisor = &run->supervisor;
    bool is_told;

    json_add_string(&members, "sandbox", supervisor->id);
    if (supervisor->config.name)
        json_add_string(&members, "name", supervisor->config.name);
    json_add_number(&members, "pid", (uint64_t)getpid());
    json_add_string(&members, "log", supervisor->log.path);
    json_add_string(&members, "workspace", launcher_workspace(run->launcher));
    publish_describe(&supervisor->publication, &members);
    is_told = status_fd_ready(buffer_view(&members));
    if (run->ready < 0)
        return true;
    if (!is_told)
        return error_set(error, "the sandbox's status would reach nobody");
    if (dprintf(STDOUT_FILENO, "%s\n", supervisor->id) < 0)
        return error_errno(error, "cannot write to standard output");
    if (run->options->status_fd <= STDERR_FILENO)
        status_fd_abandon();
    say_keep();
    detach_finish(fd_steal(&run->ready));
    return true;
}

static bool run_workload(struct run *run, struct error *error)
{
    struct event_base *base = run->supervisor.base;

    run->supervisor.shared->feed.is_wanted = status_fd_is_open();
    run->hangup = evsignal_new(base, SIGHUP, on_hangup, run);
    if (!run->hangup || event_add(run->hangup, NULL) < 0)
        return error_errno(error, "cannot handle signals");
    if (run->owner >= 0 && event_base_once(base, run->owner, EV_READ, on_owner_exit, run, NULL) < 0)
        return error_errno(error, "cannot watch --owner");
    return services_start(&run->supervisor, error) && launcher_start(run->launcher, base, error) &&
           announce(run, error) && supervisor_loop(&run->supervisor, error);
}

static bool fails_on_denials(const struct options *options, const struct totals *totals)
{
    return options->fail_on_observe ? totals->denials + totals->observed > 0
                                    : options->fail_on_deny && totals->denials > 0;
}

static int finish(struct run *run)
{
    AUTO_BUFFER struct buffer members = {0};
    AUTO_BUFFER struct buffer boundaries = buffer_make(AUDIT_RECORD_MAX);
    struct supervisor *supervisor = &run->supervisor;
    struct launch_result result;
    struct error error;
    int status;

    say_make_room();
    supervisor->has_timed_out = launcher_has_timed_out(run->launcher);
    exec_finish_all(supervisor);
    services_stop(supervisor);
    supervisor_stop(supervisor, true);
    exec_pass_denials(supervisor);
    members = buffer_make(supervisor_room_for_end(supervisor));
    result = launcher_finish(run->launcher, &members);
    if (result.exit_code == 0 && fails_on_denials(run->options, &supervisor->shared->totals))
        status = EXIT_DENIED;
    else
        status = result.exit_code;
    run->has_finished = true;
    if (run->waiting->kept.path && !result.has_failed &&
        !ending_report(run->waiting, &members, &error)) {
        supervisor_say_failure(&error);
        result.has_failed = true;
    }
    json_add_number(&members, "exit_code", (uint64_t)result.exit_code);
    json_add_bool(&members, "timed_out", result.timed_out);
    launcher_describe(run->launcher, &boundaries);
    if (!supervisor_record_end(supervisor, buffer_view(&members), buffer_view(&boundaries),
                               &error)) {
        supervisor_say_failure(&error);
        result.has_failed = true;
    }
    denial_report_summary(supervisor);
    status = status ?: result.has_failed ? EXIT_RUN_FAILED : 0;
    status_fd_exit(status, result.timed_out, supervisor->shared->totals.denials);
    control_report_end(&supervisor->control, result.has_failed ? CONTROL_FAILED : CONTROL_DONE,
                       say_kept());
    return status;
}

static void run_free(struct run *run)
{
    services_stop(&run->supervisor);
    if (run->hangup)
        event_free(run->hangup);
    if (run->launcher)
        launcher_free(run->launcher);
    if (run->has_finished) /* before `down` returns, so that `apply` can follow */
        waiting_close(run->waiting);
    vm_free(run->vm);
    fd_close(&run->wiring[0]);
    buffer_free(&run->resolv_conf);
    supervisor_free(&run->supervisor);
    if (!run->has_finished && run->waiting->kept.path) {
        waiting_close(run->waiting);
        ending_recover(run->supervisor.id);
    }
}

static bool prepare_guest(struct run *run, struct error *error)
{
    const struct policy *policy = run->supervisor.policy;
    struct vm_options given = {.kernel = run->options->kernel, .accel = run->options->accel};
    CLEANUP(strings_free) struct strings faults = {0};

    if (!policy->process.has_guest)
        return vm_check_unused(policy, given, error);
    run->vm = vm_prepare(policy, given, &faults);
    if (faults.count == 0)
        return run->vm || error_no_memory(error);
    for (size_t i = 0; i < faults.count - 1; i++)
        say("%s", faults.items[i]);
    return error_set(error, "%s", faults.items[faults.count - 1]);
}

static int run_under(struct policy *policy, const struct options *options, struct waiting *waiting,
                     int owner, int ready)
{
    CLEANUP(run_free)
    struct run run = {
        .options = options,
        .waiting = waiting,
        .supervisor.config = options_supervisor(options),
        .supervisor.placement = {.kind = &placements[PLACEMENT_RUN],
                                 .network = -1,
                                 .resolv_conf = "/etc/resolv.conf",
                                 .gate_uid = GATE_SAME_UID,
                                 .is_detached = options->detach,
                                 .has_command = true},
        .owner = owner,
        .ready = ready,
        .resolv_conf = buffer_make(2 * RESOLV_CONF_SIZE_MAX),
        .wiring = {-1, -1},
    };
    struct error error;
    int status = 0;

    run.supervisor.config.name = run.supervisor.config.name ?: waiting->kept.name;
    snprintf(run.supervisor.placement.proxy_url, sizeof(run.supervisor.placement.proxy_url),
             "http://127.0.0.1:%u", FENCE_PROXY_PORT);
    if (supervisor_open(&run.supervisor, policy, &error) && prepare_guest(&run, &error) &&
        check_log(&run.supervisor.log, &error) && supervisor_start_gate(&run.supervisor, &error)) {
        run.supervisor.report.is_deferred = options->detach || isatty(STDERR_FILENO);
        if (create_sandbox(&run, &error) &&
            (!options->detach || (status = launcher_check_command(run.launcher, &error)) == 0) &&
            publish_start(&run.supervisor, &error) && record_start(&run, &error) &&
            run_workload(&run, &error))
            return finish(&run);
    }
    supervisor_say_failure(&error);
    return status ?: EXIT_RUN_FAILED;
}

/* The policy is then found from the workspace, as it was the first time. */
static bool open_resumed(const char *which, struct waiting *waiting, struct error *error)
{
    const struct kept *kept = &waiting->kept;
    AUTO_FREE char *here = getcwd(NULL, 0);

    if (!select_sandbox((struct select_request){.sandbox = which, .will_change = true}, waiting,
                        error))
        return false;
    if (!kept->path || !kept->is_review)
        return error_set(error,
                         "cannot resume %s: it kept no copy of the workspace, as only a "
                         "review with changes does",
                         which);
    return (here && paths_find(&kept->trees, here) && kept_find(kept, here)) ||
           chdir(kept->workspace) == 0 ||
           error_errno(error, "cannot resume %s in %s", which, kept->workspace);
}

static bool check_options(const struct options *options, int *owner, struct error *error)
{
    if (options->log && strcmp(options->log, "-") == 0)
        return error_set(error, "--log -: standard output belongs to the command; name a file");
    if (options->detach && !options->status_fd &&
        (options->fail_on_deny || options->fail_on_observe))
        return error_set(error,
                         "--detach leaves no exit code for --fail-on-%s to change; give "
                         "--fail-on-deny to `fwctl exec`, or add --status-fd",
                         options->fail_on_observe ? "observe" : "deny");
    return !options->owner || (*owner = sys_pidfd_open((pid_t)options->owner)) >= 0 ||
           error_errno(error, "--owner %d", (int)options->owner);
}

static int run_as_asked(const struct options *options)
{
    CLEANUP(waiting_close) struct waiting waiting = {0};
    struct policy *policy;
    AUTO_CLOSE int owner = -1;
    struct error error;
    int ready = -1, status;

    if (!check_options(options, &owner, &error))
        return command_fail(EXIT_RUN_FAILED, &error);
    transaction_recover_all();
    ending_recover_all(options->quiet);
    if (options->resume && !open_resumed(options->resume, &waiting, &error))
        return command_fail(EXIT_RUN_FAILED, &error);
    policy = layers_load_or_say(options_layers(options));
    if (policy && options->resume && policy->filesystem.workspace != WORKSPACE_REVIEW) {
        say("--resume goes on with a review, so --workspace cannot be anything else");
        policy_free(policy);
        return EXIT_RUN_FAILED;
    }
    if (policy && policy->mode == MODE_OBSERVE && options->fail_on_deny &&
        !options->fail_on_observe)
        say("--fail-on-deny does not count what observe mode lets through; to fail on that too, "
            "use --fail-on-observe");
    if (!policy)
        return EXIT_RUN_FAILED;
    /* The parent leaves the lock on a review, and --status-fd, to the child. */
    if (options->detach && (ready = detach_begin(&status)) < 0)
        _exit(status == EXIT_FAILURE ? EXIT_RUN_FAILED : status);
    return run_under(policy, options, &waiting, owner, ready);
}

int command_run(const struct options *options)
{
    struct error error;

    if (!status_fd_open((int)options->status_fd, &error))
        return command_fail(EXIT_RUN_FAILED, &error);
    return status_fd_close(run_as_asked(options));
}
