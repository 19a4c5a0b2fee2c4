/* What the supervisor looks after while a sandbox lives. */
#include "audit/rotation.h"
#include "base/clock.h"
#include "fwctl/firewall/interface.h"
#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/reloading.h"
#include "fwctl/supervisor/sealing.h"
#include "fwctl/supervisor/status_fd.h"
#include "policies/load/load.h"

enum {
    INTERVAL_MS = 250,
    TURNS_BETWEEN_SLOW_CHECKS = 4,
};

static const uint64_t default_log_max_size = 1ULL << 30;

static void complain_once(bool *has_failed, bool has_worked, const struct error *error)
{
    if (!has_worked && !*has_failed)
        supervisor_say_failure(error);
    *has_failed = !has_worked;
}

/* The old file may end in a record that was cut short, which the gate writes again in the new one.
 */
static bool switch_log(struct supervisor *supervisor, struct error *error)
{
    CLEANUP(audit_file_close) struct audit_file old = supervisor->log;
    AUTO_BUFFER struct buffer members = buffer_make(MESSAGE_DATA_MAX);
    struct chain ignored = chain_first();

    if (!rotation_begin(&old, supervisor->config.log_keep, &supervisor->log, error)) {
        struct audit_file failed = supervisor->log;

        supervisor->log = old;
        old = failed;
        return false;
    }
    if (supervisor->config.name) /* the file with the `start` record may be removed */
        json_add_string(&members, "name", supervisor->config.name);
    gate_process_send(&supervisor->gate, GATE_LOG, buffer_view(&members),
                      &supervisor->log.append_fd, 1);
    if (gate_process_await(&supervisor->gate, GATE_DONE, error))
        return audit_file_recover(&old, &ignored, error);
    supervisor_replace_gate(supervisor);
    return audit_file_recover(&old, &supervisor->shared->chain, error);
}

/* A sandbox's view protects the file that the log was when it started, and no later one. */
static void rotate(struct supervisor *supervisor)
{
    AUTO_BUFFER struct buffer beside = buffer_make(PATH_MAX);
    const struct placement *placement = &supervisor->placement;
    struct error error;

    if (!supervisor->gate.pid ||
        !rotation_is_due(&supervisor->log, supervisor->config.log_max_size ?: default_log_max_size))
        return;
    buffer_printf(&beside, "%s.0", supervisor->log.path);
    if (placement->kind->is_sandbox &&
        placement_can_write(placement, buffer_string(&beside), &error)) {
        say("the log %s is not rotated, since the command can write its folder",
            supervisor->log.path);
        supervisor->log.can_rotate = false;
        return;
    }
    complain_once(&supervisor->rotation_failed, switch_log(supervisor, &error), &error);
}

/* Keeps `now` in `*fault`. If that is news, begins the members of a record and returns true. */
static bool note_fault(struct error *fault, const struct error *now, struct buffer *members)
{
    if (strcmp(fault->message, now->message) == 0)
        return false;
    *fault = *now;
    json_add_bool(members, "holds", !now->message[0]);
    if (now->message[0]) {
        say("the fence may no longer hold: %s", now->message);
        json_add_string(members, "error", now->message);
    }
    return true;
}

/* After a failure, the rules count as changed until a load of ours has worked. */
static void restore_rules(struct supervisor *supervisor)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    struct error error;

    if (!supervisor->rules_fault.message[0] && fence_is_intact(&supervisor->fence))
        return;
    if (fence_load(&supervisor->fence, supervisor->policy, &error)) {
        say("somebody changed the fence's rules; they are restored, but traffic may have passed "
            "meanwhile");
        supervisor->rules_fault = (struct error){0};
        json_add_bool(&members, "holds", true);
        json_open_object(&members, "boundaries");
        fence_describe(&supervisor->fence, &members, &error);
        json_close_object(&members);
    } else {
        error_wrap(&error, "somebody changed its rules, and they cannot be restored");
        if (!note_fault(&supervisor->rules_fault, &error, &members))
            return;
    }
    supervisor_record(supervisor, "restore",
                      members.failed ? cursor_make(NULL, 0) : buffer_view(&members));
}

static void check_interface(struct supervisor *supervisor)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    struct error error;

    if (supervisor->placement.kind->is_split ? inside_check_interfaces(&supervisor->inside, &error)
                                             : interface_follow(&supervisor->fence, &error))
        error = (struct error){0};
    if (note_fault(&supervisor->interface_fault, &error, &members))
        supervisor_record(supervisor, "interface", buffer_view(&members));
}

/* The fault may be in a file that was included for the first time, and that we do not watch. */
static bool has_fault_changed(const struct supervisor *supervisor)
{
    struct error error;
    struct policy *policy;
    bool has_changed;

    policy_report_bad_lines(NULL); /* or each turn would say them again */
    policy = layers_load(supervisor->config.layers, &error);
    policy_report_bad_lines(say);
    has_changed = policy || strcmp(error.message, supervisor->reload_error.message) != 0;
    policy_free(policy);
    return has_changed;
}

/* Only once the files have stood still for a turn, so that one that is half written is not loaded.
 */
static void follow_policy(struct supervisor *supervisor, bool is_slow_turn)
{
    uint64_t version = reload_inputs_version(supervisor);

    if (version == supervisor->inputs_seen &&
        (version != supervisor->inputs_loaded ||
         (supervisor->policy_is_invalid && is_slow_turn && has_fault_changed(supervisor))))
        reload_and_say(supervisor, "watch");
    supervisor->inputs_seen = version;
}

static void on_turn(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct supervisor *supervisor = context;
    bool is_slow_turn = ++supervisor->turns % TURNS_BETWEEN_SLOW_CHECKS == 0;
    struct error error;

    say_retry();
    status_fd_retry();
    denial_report_news(supervisor);
    restore_rules(supervisor);
    if (supervisor->placement.kind->is_split ||
        (supervisor->placement.kind == &placements[PLACEMENT_INTERFACE] && is_slow_turn))
        check_interface(supervisor);
    rotate(supervisor);
    complain_once(&supervisor->seal_failed, sealing_catch_up(supervisor, &error), &error);
    if (supervisor->config.watch)
        follow_policy(supervisor, is_slow_turn);
}

bool periodic_start(struct supervisor *supervisor, struct error *error)
{
    struct timeval interval = clock_interval(INTERVAL_MS);

    supervisor->inputs_loaded = reload_inputs_version(supervisor);
    supervisor->periodic = event_new(supervisor->base, -1, EV_PERSIST, on_turn, supervisor);
    return (supervisor->periodic && event_add(supervisor->periodic, &interval) == 0) ||
           error_no_memory(error);
}
