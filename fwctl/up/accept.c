/* One sandbox of a split fence, from the container's connection to the log's seal. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "fwctl/say.h"
#include "fwctl/split_protocol.h"
#include "fwctl/supervisor/ca_export.h"
#include "fwctl/supervisor/listening.h"
#include "fwctl/supervisor/reloading.h"
#include "fwctl/supervisor/signal_loop.h"
#include "fwctl/trusted.h"
#include "fwctl/up/split.h"
#include "fwctl/up/up.h"

enum {
    HELLO_PATIENCE_S = 5,
    LOAD_PATIENCE_S = 60,
    POLL_MS = 250,
};

struct session {
    const struct split *split;
    struct supervisor supervisor;
    struct fence fence;           /* until the supervisor has one */
    struct descriptors listeners; /* those of its descriptors that came from the container */
    struct error cause;           /* of the end, if the container misbehaved */
    bool is_failure_public;       /* see refuse */
};

/* A workload that removed a layer would take its deny rules away. */
static bool check_no_removal(const struct split *split, struct error *error)
{
    char folder[PATH_MAX], path[PATH_MAX];

    if (!getcwd(folder, sizeof(folder)) || strcmp(folder, split->project) != 0)
        return error_set(error, "%s was moved", split->project);
    if (split->options->policy_files.count > 0 || split->options->closed)
        return true;
    for (;; path_parent(folder, folder)) {
        if (!path_join(folder, LAYERS_PROJECT_FILE, path) || access(path, F_OK) == 0)
            return true;
        if (trusted_is_recorded(path))
            return error_set(error,
                             "%s was trusted, and is gone; put it back, or run `fwctl trust "
                             "--revoke %s`",
                             path, path);
        if (strcmp(folder, "/") == 0)
            break;
    }
    return !split->exported || split->options->policy_flag_count > 0 ||
           error_set(error, "this project has no " LAYERS_PROJECT_FILE
                            "; `fwctl init --devcontainer` writes one");
}

static bool check_own_files(const struct supervisor *supervisor, struct error *error)
{
    const struct placement *placement = &supervisor->placement;
    const struct supervisor_config *config = &supervisor->config;
    AUTO_FREE char *state = folder_state(error);
    AUTO_FREE char *runtime = state ? folder_runtime(error) : NULL;

    return runtime &&
           placement_check_unshared(placement, state, "the state folder, with the logs and keys",
                                    "set XDG_STATE_HOME to a folder elsewhere", error) &&
           placement_check_unshared(placement, runtime, "the folder of the control sockets",
                                    "set XDG_RUNTIME_DIR to a folder elsewhere", error) &&
           placement_check_unshared(placement, strcmp(config->log ?: "-", "-") ? config->log : NULL,
                                    "the log", "give --log a file elsewhere", error) &&
           placement_check_keys(placement, config, error);
}

static bool check_ports(const struct policy *policy, struct error *error)
{
    struct fence fence = {
        .ruleset = {.proxy_port = SPLIT_PROXY_PORT, .transparent_port = SPLIT_PROXY_PORT}};

    for (size_t i = 0; i < policy->publish.count; i++)
        if (policy->publish.items[i].port == SPLIT_PROXY_PORT)
            return error_set(error,
                             "port %d cannot be published, since fwctl itself uses it inside",
                             SPLIT_PROXY_PORT);
    return fence_check_policy(&fence, policy, error);
}

bool split_prepare(const struct split *split, struct supervisor *supervisor,
                   const struct policy *policy, struct error *error)
{
    const struct options *options = split->options;
    struct placement *placement = &supervisor->placement;

    supervisor->config = options_supervisor(options);
    supervisor->config.keys.ca_store = split->ca_store;
    *placement = (struct placement){
        .kind = &placements[PLACEMENT_SPLIT],
        .target = split->exported ? "a dev container" : "a container",
        .network = -1,
        .proxy_url = SPLIT_PROXY_URL,
        .resolv_conf = "/etc/resolv.conf",
        .gate_uid = GATE_SAME_UID,
        .is_detached = !options->foreground,
        .listener = split->id,
        .project = split->exported ? split->project : NULL,
        .mounted = split->mounted,
    };
    if (policy->has_pipe)
        return error_set(error, "each container loads the policy again, so it cannot come through "
                                "a pipe; give a file");
    return up_check_keys(policy, error) && check_ports(policy, error) &&
           check_no_removal(split, error) && check_own_files(supervisor, error) &&
           reload_check_writers(placement, policy, NULL, NULL, error) &&
           placement_check_secrets(placement, policy, error) &&
           reload_check_commands(placement, policy, error) &&
           supervisor_begin(supervisor, policy, error);
}

static bool check_is_new(const struct history *history, uint64_t cookie, struct error *error)
{
    for (size_t i = 0; i < history->count; i++)
        if (history->cookies[i] == cookie)
            return error_set(error, "its sandbox has ended; restart it, or run `fwctl up` on the "
                                    "host again");
    return history->count < NAMESPACES_MAX ||
           error_set(error, "%d containers have come already; run `fwctl up` on the host again",
                     NAMESPACES_MAX);
}

static void recall_spending(const struct history *history, struct gate_memory *memory)
{
    if (!history->has_spent)
        return;
    memcpy(memory->hash_key, history->hash_key, sizeof(memory->hash_key));
    memory->state.budgets = history->budgets;
    memory->state.uploads = history->uploads;
    memory->state.approvals = history->refusals;
}

/* A yes was given for one sandbox, so it is not kept. */
static void keep_spending(struct history *history, const struct gate_memory *memory)
{
    const struct approvals *approvals = &memory->state.approvals;

    memcpy(history->hash_key, memory->hash_key, sizeof(history->hash_key));
    history->budgets = memory->state.budgets;
    history->uploads = memory->state.uploads;
    history->refusals.count = 0;
    for (size_t i = 0; i < MIN(approvals->count, APPROVALS_MAX); i++)
        if (approvals->items[i].state == APPROVAL_NO)
            history->refusals.items[history->refusals.count++] = approvals->items[i];
    history->has_spent = true;
}

static bool export_files(struct session *session, struct error *error)
{
    struct supervisor *supervisor = &session->supervisor;
    int denials;

    if (!session->split->exported)
        return ca_export_publish(supervisor, error);
    return devcontainer_export(session->split, &supervisor->vault, supervisor->policy, false,
                               error) &&
           (!supervisor->config.ca_export || ca_export_publish(supervisor, error)) &&
           (denials = share_open_denials(session->split->exported, true, error)) >= 0 &&
           descriptors_add(&supervisor->fence.descriptors, DESCRIPTOR_DENIALS, denials, error);
}

static bool start(struct session *session, struct policy *policy, struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    struct supervisor *supervisor = &session->supervisor;
    const struct placement *placement = &supervisor->placement;
    const char *unseen = "";

    if (!supervisor_open(supervisor, policy, error))
        return false;
    supervisor->fence = session->fence;
    recall_spending(session->split->history, supervisor->memory);
    if (!supervisor_start_gate(supervisor, error) || !listening_open_metrics(supervisor, error) ||
        !export_files(session, error))
        return false;
    if (!publish_start(supervisor, error)) {
        session->is_failure_public = true;
        return false;
    }
    json_add_string(&members, "target", placement->target);
    if (placement->project)
        json_add_string(&members, "workspace", placement->project);
    publish_describe(&supervisor->publication, &members);
    if (supervisor->inside.devices < 0)
        unseen = "\"network\":{\"interfaces\":\"not visible from the host\"}";
    return (!members.failed || error_no_memory(error)) &&
           supervisor_serve(supervisor, buffer_view(&members), cursor_from_string(unseen), error);
}

static void on_signal(void *context, const struct signalfd_siginfo *info)
{
    struct session *session = context;

    if (signal_asks_to_end(info->ssi_signo))
        event_base_loopbreak(session->supervisor.base);
}

/* The inside has nothing more to say, so a message ends the sandbox as a close does. */
static void on_connection(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct session *session = context;

    event_base_loopbreak(session->supervisor.base);
}

/* A logout removes the control socket, after which no `fwctl deny` could reach this sandbox. */
static void on_poll(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct session *session = context;
    struct supervisor *supervisor = &session->supervisor;

    if (!inside_check_listeners(&supervisor->inside, &session->listeners, &session->cause)) {
        error_wrap(&session->cause, "the container changed its listeners");
        say("%s", session->cause.message);
        gate_process_reap(&supervisor->gate, NULL);
        supervisor->gate_death = session->cause;
    } else if (access(supervisor->control.path, F_OK) == 0 || !path_is_absent(errno)) {
        return;
    }
    event_base_loopbreak(supervisor->base);
}

static bool loop(struct session *session, struct error *error)
{
    struct supervisor *supervisor = &session->supervisor;
    struct timeval interval = clock_interval(POLL_MS);
    CLEANUP(free_event)
    struct event *poll = event_new(supervisor->base, -1, EV_PERSIST, on_poll, session);

    if (!poll || event_add(poll, &interval) < 0 ||
        event_base_once(supervisor->base, supervisor->inside.connection, EV_READ, on_connection,
                        session, NULL) < 0)
        return error_no_memory(error);
    unlink(session->split->refusal);
    if (!supervisor->config.quiet)
        say("%s is up: %s is fenced, and the log is %s", supervisor->id,
            supervisor->placement.target, supervisor->log.path ?: "on standard output");
    channel_send_text(supervisor->inside.connection, SPLIT_READY, supervisor->id);
    return signal_loop_run(supervisor, (struct signal_handlers){on_signal, NULL, session}, error);
}

static bool serve(struct session *session, struct error *error)
{
    struct supervisor *supervisor = &session->supervisor;
    bool has_looped = loop(session, error);

    session->split->history->is_serving = false;
    supervisor_stop(supervisor, false);
    denial_report_summary(supervisor);
    return supervisor_record_end(supervisor,
                                 cursor_from_string(has_looped && !session->cause.message[0]
                                                        ? "\"exit_code\":0,\"timed_out\":false"
                                                        : "\"exit_code\":1,\"timed_out\":false"),
                                 cursor_make(NULL, 0), error) &&
           has_looped;
}

/* An error about the policy can quote any file of the host that the workload named in it, so the
 * container gets `words` in its place. */
static void refuse(const struct session *session, const struct error *error, const char *words)
{
    supervisor_say_failure(error);
    file_replace(session->split->refusal, cursor_from_string(error->message), 0600,
                 &(struct error){0});
    channel_send_text(session->supervisor.inside.connection, SPLIT_REFUSED, words);
}

_Noreturn void split_accept(const struct split *split, int listener)
{
    struct session session = {.split = split, .fence = fence_make()};
    struct supervisor *supervisor = &session.supervisor;
    struct inside *inside = &supervisor->inside;
    struct history *history = split->history;
    struct policy *policy;
    struct error error;
    bool is_done;

    alarm(HELLO_PATIENCE_S);
    inside->connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    close(listener);
    if (inside->connection < 0 || madvise(history, sizeof(*history), MADV_DONTFORK) < 0)
        _exit(EXIT_FAILURE);
    if (!inside_receive(inside, &session.fence, &error)) {
        refuse(&session, &error, error.message);
        _exit(EXIT_FAILURE);
    }
    /* Not by refuse: the reason for which its sandbox ended is of more use to `fwctl status`. */
    if (!check_is_new(history, inside->cookie, &error)) {
        channel_send_text(inside->connection, SPLIT_REFUSED, error.message);
        _exit(EXIT_FAILURE);
    }
    session.listeners = session.fence.descriptors;
    alarm(LOAD_PATIENCE_S);
    policy = layers_load(options_layers(split->options), &error);
    if (!policy || !split_prepare(split, supervisor, policy, &error)) {
        refuse(&session, &error,
               "its policy is not trusted as it stands, or cannot be used; `fwctl status` on the "
               "host says why");
        _exit(EXIT_FAILURE);
    }
    if (!inside_send_rules(inside, policy, &error))
        _exit(EXIT_FAILURE);
    alarm(0);
    history->cookies[history->count++] = inside->cookie;
    history->is_serving = true;
    signal_loop_block();
    is_done = start(&session, policy, &error) && serve(&session, &error);
    if (!is_done)
        refuse(&session, &error,
               session.is_failure_public
                   ? error.message
                   : "its sandbox failed; `fwctl status` on the host says why");
    gate_process_reap(&supervisor->gate, NULL);
    if (supervisor->gate_started_at)
        keep_spending(history, supervisor->memory);
    supervisor->fence = fence_make(); /* see struct inside */
    supervisor_free(supervisor);
    _exit(is_done ? EXIT_SUCCESS : EXIT_FAILURE);
}
