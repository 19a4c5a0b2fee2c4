/* `fwctl up`: fences a network that already exists. Its rules outlive it, until `fwctl down`. */
#include "fwctl/up/up.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "fwctl/commands/commands.h"
#include "fwctl/editing/init_devcontainer.h"
#include "fwctl/instance.h"
#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/ca_export.h"
#include "fwctl/supervisor/detach.h"
#include "fwctl/supervisor/records.h"
#include "fwctl/supervisor/reloading.h"
#include "fwctl/supervisor/signal_loop.h"
#include "fwctl/up/split.h"
#include "policies/load/load.h"

/* What is left of a socket's address, after the way to its folder. */
enum {
    SOCKET_NAME_MAX = 80
};

static bool check_split_options(const struct options *options, struct error *error)
{
    const char *socket = options->accept ?: options->connect;
    int halves = options->devcontainer + !!options->accept + !!options->connect;

    if (halves == 0)
        return true;
    if (halves > 1 || options->pid || options->netns || options->interface)
        return error_set(error, "give only one of --devcontainer, --accept, --connect, --pid, "
                                "--netns and --interface");
    if (options->operands[0] || options->user || options->workload || options->listen ||
        options->gate_uid)
        return error_set(error, "a COMMAND, --user, --workload, --listen and --gate-uid do not go "
                                "with --devcontainer, --accept or --connect");
    if (options->share || options->messages)
        return error_set(error, "--share and --messages are for a sidecar, and do not go with "
                                "--devcontainer, --accept or --connect");
    if (socket && (!path_name(socket)[0] || strlen(path_name(socket)) > SOCKET_NAME_MAX))
        return error_set(error, "%s: give a socket's path, whose last part has at most %d bytes",
                         socket, SOCKET_NAME_MAX);
    return !options->connect || options->given == 1U + options->foreground + options->quiet ||
           error_set(error, "--connect takes only --foreground and --quiet; the policy and the "
                            "log belong to `fwctl up --accept`, outside");
}

static bool check_options(struct up *up, struct error *error)
{
    const struct options *options = up->options;

    if (!check_split_options(options, error) || !target_check_options(options, error) ||
        !supervisor_check_config(&up->supervisor.config, error))
        return false;
    if (up->has_command && !options->user)
        return error_set(error, "a COMMAND needs --user, since it must not keep root's privilege; "
                                "to allow a host, write --allow HOST");
    if (options->closed && options->policy_files.count + options->policy_flag_count > 0)
        return error_set(error, "--closed loads no policy, so it cannot go with --policy or rules");
    if (options->user && !up->has_command)
        return error_set(error, "--user needs a COMMAND: fwctl up --user USER -- COMMAND");
    if (options->workload &&
        (up->has_command || options->pid || options->netns || options->interface))
        return error_set(error, "--workload names a user who shares fwctl's network and files, so "
                                "it cannot go with a COMMAND, --pid, --netns or --interface");
    if (up->has_command && (options->pid || options->netns || options->interface))
        return error_set(error,
                         "a COMMAND would run here, outside the fence that --pid, --netns or "
                         "--interface makes");
    if (options->share && options->share[0] != '/')
        return error_set(error, "--share \"%s\": give the absolute path that the workload sees too",
                         options->share);
    if (options->listen && !endpoint_parse(cursor_from_string(options->listen), 0, &up->listen))
        return error_set(error, "--listen \"%s\": give an address and a port, as in 127.0.0.1:3128",
                         options->listen);
    return true;
}

/* All that makes one fence differ from another on the same target. */
static bool sign(struct up *up, const struct policy *policy, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(2 * (size_t)POLICY_TEXT_MAX);
    const struct options *options = up->options;

    policy_format(policy, &text);
    buffer_append_string(&text, policy->ceilings.hash.text);
    for (size_t i = 0; i < policy->inputs.count; i++)
        buffer_printf(&text, "%s\n", policy->inputs.items[i]);
    buffer_printf(&text, "%s\n%s\n%s\n%d %" PRIu64 " %" PRIu64 " %" PRIu64, options->log ?: "",
                  options->name ?: "", options->listen ?: "", options->watch, options->gate_uid,
                  options->log_max_size, options->log_keep);
    buffer_printf(&text, "\n%s\n%s\n%s\n", options->ca_cert ?: "", options->ca_key ?: "",
                  options->ca_export ?: "");
    buffer_printf(&text, "%s\n%s\n%s\n", options->share ?: "", options->key_folder ?: "",
                  options->messages ?: "");
    buffer_append_string(&text, options->metrics ?: "");
    if (options->ca_cert)
        buffer_append_cursor(&text, buffer_view(&up->supervisor.vault.certificates));
    up->signature = digest_bytes(buffer_view(&text));
    return !text.failed || error_no_memory(error);
}

static bool check_name_is_free(const struct instances *instances, const struct instance *replaced,
                               const char *name, struct error *error)
{
    for (const struct instance *instance = instances->items;
         name && instance < instances->items + instances->count; instance++)
        if (instance != replaced && strcmp(instance_fact(instance, "name"), name) == 0)
            return error_set(error, "the live sandbox %s has the name %s already", instance->id,
                             name);
    return true;
}

/* A fence that works is not stopped for one that plainly cannot start, or that the workload wrote.
 */
static bool check_successor(const struct up *up, const struct policy *policy, struct error *error)
{
    const char *log = up->options->log;
    AUTO_CLOSE int fd = -1;

    if (!reload_check_writers(&up->supervisor.placement, policy, NULL, NULL, error))
        return false;
    if (!log || strcmp(log, "-") == 0 || access(log, W_OK) == 0)
        return true;
    fd = open(log, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd >= 0 || error_errno(error, "cannot open the log %s", log);
}

/* While one supervisor hands over to the next, the rules stay, so the network is closed. */
static bool make_way(struct up *up, const struct policy *policy, bool *is_up_already,
                     struct error *error)
{
    AUTO_BUFFER struct buffer reply = buffer_make(sizeof(error->message));
    CLEANUP(instances_free) struct instances instances = {0};
    const struct instance *instance;
    bool is_same;

    if (!instances_list(&instances, NULL, error))
        return false;
    instance = instances_fencing(&instances, up->target.network, up->target.interface);
    if (!check_name_is_free(&instances, instance, up->options->name, error))
        return false;
    if (!instance)
        return true;
    is_same = strcmp(instance_fact(instance, "signature"), up->signature.text) == 0;
    *is_up_already = is_same && up->supervisor.placement.is_detached && !instance->silence &&
                     json_is_true(json_object_get(instance->facts, "serving"));
    if (*is_up_already) {
        say("%s is already up, with this policy", instance->id);
        if (policy->secrets.count > 0)
            say("its secrets stay as they were; `fwctl reload` reads their files again, and a "
                "variable's new value needs `fwctl down` first");
        return true;
    }
    if (!is_same && !check_successor(up, policy, error))
        return error_advise(error, "%s stays up", instance->id);
    say("replacing %s", instance->id);
    return instance_ask(&instances, instance, CONTROL_STOP, &reply) == CONTROL_DONE ||
           error_set(error, "%s", buffer_string(&reply));
}

static bool serve(struct up *up, struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    AUTO_BUFFER struct buffer boundaries = buffer_make(AUDIT_RECORD_MAX);
    CLEANUP(strings_free) struct strings hazards = {0};
    struct supervisor *supervisor = &up->supervisor;

    json_add_string(&members, "target", up->target.description);
    if (up->has_command) {
        records_add_command(supervisor, &members, launcher_command(up->launcher),
                            launcher_command_path(up->launcher));
        json_add_number(&members, "command_uid", up->user.account.uid);
        launcher_describe(up->launcher, &boundaries);
    }
    if (!records_add_hazards(supervisor, &hazards, &members) || members.failed || boundaries.failed)
        return error_no_memory(error);
    supervisor->placement.hazards.is_starting = false;
    if (!ca_export_publish(supervisor, error) || !up_share(up, error) ||
        !supervisor_serve(supervisor, buffer_view(&members), buffer_view(&boundaries), error))
        return false;
    for (size_t i = 0; i < hazards.count; i++)
        say("warning: %s", hazards.items[i]);
    supervisor_say_scope(supervisor);
    if (!up->options->quiet)
        say("%s is up: %s is fenced, and the log is %s", supervisor->id,
            up->target.interface[0] ? up->target.interface : up->target.description,
            supervisor->log.path ?: "on standard output");
    return true;
}

static void finish(struct up *up)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    AUTO_BUFFER struct buffer boundaries = buffer_make(AUDIT_RECORD_MAX);
    struct supervisor *supervisor = &up->supervisor;
    struct error error;

    supervisor_stop(supervisor, up->has_command && launcher_has_ended(up->launcher));
    if (up->has_command) {
        if (!launcher_has_ended(up->launcher))
            say("%s, so its command is ended", supervisor->has_timed_out
                                                   ? "limits.timeout has passed"
                                                   : "the fence is going down");
        up->status = launcher_finish(up->launcher, &members).exit_code;
        launcher_describe(up->launcher, &boundaries);
    }
    json_add_number(&members, "exit_code", (uint64_t)up->status);
    json_add_bool(&members, "timed_out", supervisor->has_timed_out);
    if (!supervisor_record_end(supervisor, buffer_view(&members), buffer_view(&boundaries),
                               &error)) {
        supervisor_say_failure(&error);
        up->status = up->status ?: up->has_command ? EXIT_RUN_FAILED : EXIT_FAILURE;
    }
    denial_report_summary(supervisor);
}

static void supervisor_release(struct supervisor **supervisor)
{
    supervisor_free(*supervisor);
}

/* Takes `policy`. `ready` is for detach_finish, or -1. */
static bool supervise(struct up *up, struct policy *policy, int lock, int ready,
                      struct error *error)
{
    CLEANUP(supervisor_release) struct supervisor *supervisor = &up->supervisor;

    signal_loop_block();
    if (!supervisor_open(supervisor, policy, error) || !up_build_fence(up, error))
        return false;
    supervisor->report.is_deferred = up->has_command && isatty(STDERR_FILENO);
    if (!supervisor_start_gate(supervisor, error) || !serve(up, error))
        return error_advise(error, "the network stays closed until `fwctl up` or `fwctl down`");
    flock(lock, LOCK_UN);
    if (ready >= 0)
        detach_finish(ready);
    if (!up_loop(up, error))
        return false;
    finish(up);
    return true;
}

static bool bring_up(struct up *up, struct error *error)
{
    const struct options *options = up->options;
    struct vault *vault = &up->supervisor.vault;
    AUTO_CLOSE int lock = -1;
    bool is_up_already = false;
    int ready = -1;

    if (!up_check_keys(up->policy, error) || !target_open(&up->target, options, error) ||
        (!up->target.is_elsewhere && !up_check_privilege(error)))
        return false;
    up->supervisor.placement.kind = &placements[up->target.is_elsewhere   ? PLACEMENT_OUTSIDE
                                                : up->target.interface[0] ? PLACEMENT_INTERFACE
                                                                          : PLACEMENT_UP];
    if (!supervisor_begin(&up->supervisor, up->policy, error) ||
        (up->has_command && !up_create_command(up, error)) || !up_place(up, error) ||
        !reload_check_commands(&up->supervisor.placement, up->policy, error) ||
        !sign(up, up->policy, error) || (lock = target_lock(error)) < 0 ||
        !make_way(up, up->policy, &is_up_already, error))
        return false;
    if (is_up_already)
        return true;
    if (up->supervisor.placement.is_detached) {
        if (!vault_keep_on_fork(vault, true, error))
            return false;
        ready = detach_begin(&up->status);
        if (ready < 0)
            return true;
    }
    return vault_keep_on_fork(vault, false, error) &&
           supervise(up, STEAL(up->policy), lock, ready, error);
}

int command_up(const struct options *options)
{
    struct up up = {
        .options = options,
        .supervisor.config = options_supervisor(options),
        .target.network = -1,
        .has_command = options->operands[0],
    };
    struct error error;

    if (!check_options(&up, &error) ||
        (up.has_command && !up_find_user(&up.user, "--user", options->user, &error)) ||
        (options->workload && !up_find_user(&up.user, "--workload", options->workload, &error))) {
        say("%s", error.message);
        up.status = EXIT_USAGE;
    } else if (options->connect) {
        up.status = split_connect(options);
    } else if (options->devcontainer && !init_devcontainer_check(&error)) {
        up.status = command_fail(EXIT_FAILURE, &error);
    } else if (options->accept || options->devcontainer) {
        up.status = split_listen(options);
    } else if (!(up.policy = layers_load_or_say(options_layers(options)))) {
        up.status = EXIT_USAGE;
    } else if (!bring_up(&up, &error)) {
        supervisor_say_failure(&error);
        up.status = up.has_command ? EXIT_RUN_FAILED : EXIT_FAILURE;
    }
    policy_free(up.policy);
    ca_export_withdraw(&up.supervisor);
    vault_free(&up.supervisor.vault);
    launcher_free(up.launcher);
    target_close(&up.target);
    return up.status;
}
