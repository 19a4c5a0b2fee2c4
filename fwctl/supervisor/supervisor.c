#include "fwctl/supervisor/supervisor.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/shm.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/folders.h"
#include "fwctl/layers.h"
#include "fwctl/logs/space.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/ca_export.h"
#include "fwctl/supervisor/listening.h"
#include "fwctl/supervisor/records.h"
#include "fwctl/supervisor/reloading.h"
#include "fwctl/supervisor/sealing.h"
#include "gate/gate.h"
#include "policies/load/change.h"
#include "policies/pack.h"

#define DEFAULT_LOG_LIMIT (UINT64_C(10) << 30)

enum {
    /* From one start of the gate to the next. It doubles for each that soon died. */
    RESTART_INTERVAL_MS = 250,
    RESTART_DOUBLINGS_MAX = 4,
    SHORT_LIFE_MS = 1000,
    READER_PATIENCE_MS = 1000,
    END_MEMBERS_MIN = 1024, /* even if a reload set limits.log below what was written */
    NAME_MAX_LENGTH = 63,
    REMEDY_PATH_MAX = 200,
};

static bool make_id(char id[SANDBOX_ID_LENGTH + 1], struct error *error)
{
    static const char alphabet[32] = "23456789abcdefghijkmnpqrstuvwxyz";
    uint8_t bytes[SANDBOX_ID_LENGTH];

    if (getrandom(bytes, sizeof(bytes), 0) != sizeof(bytes))
        return error_errno(error, "cannot get random bytes");
    for (size_t i = 0; i < sizeof(bytes); i++)
        id[i] = alphabet[bytes[i] % sizeof(alphabet)];
    return true;
}

static bool is_name_byte(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '-' || byte == '_' || byte == '.';
}

bool supervisor_check_config(const struct supervisor_config *config, struct error *error)
{
    const char *name = config->name;

    if (name && (strlen(name) > NAME_MAX_LENGTH || name[0] == '.' || name[0] == '-' ||
                 !cursor_all(cursor_from_string(name), is_name_byte)))
        return error_set(error,
                         "--name \"%s\": a name is up to %d letters, digits, '-', '_' and '.', and "
                         "does not start with '-' or '.'",
                         name, NAME_MAX_LENGTH);
    if (!config->keys.ca_cert != !config->keys.ca_key)
        return error_set(error, "--ca-cert and --ca-key go together; give both, or neither");
    return !config->metrics ||
           listening_parse_metrics(config->metrics, &(struct endpoint){0}, error);
}

static bool hash_policy(struct supervisor *supervisor, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);

    policy_format(supervisor->policy, &text);
    supervisor->policy_hash = digest_bytes(buffer_view(&text));
    return !text.failed || error_no_memory(error);
}

/* A log that is elsewhere gets a link from the state folder, by which it is found later, if that
 * can be. */
static bool open_log(struct supervisor *supervisor, struct error *error)
{
    AUTO_BUFFER struct buffer path = buffer_make(PATH_MAX);
    const char *given = supervisor->config.log;
    AUTO_FREE char *state = folder_state(error);
    bool has_folder;

    buffer_printf(&path, "%s/logs", state ?: "");
    has_folder = state && file_make_folders(buffer_string(&path), 0700, error);
    buffer_printf(&path, "/%s.jsonl", supervisor->id);
    if ((!given && !has_folder) || !audit_file_open(&supervisor->log, given ?: buffer_string(&path),
                                                    &supervisor->shared->chain, error))
        return false;
    if (given && has_folder && supervisor->log.repair_fd >= 0 &&
        symlink(supervisor->log.path, buffer_string(&path)) < 0)
        say("cannot link %s to the log, so name the log itself to read it", buffer_string(&path));
    return true;
}

static bool is_plain_in_shell(uint8_t byte)
{
    return is_name_byte(byte) || byte == '/';
}

/* A path that would need quotes is left for the user to fill in. */
static bool word_remedy(struct supervisor *supervisor, struct error *error)
{
    struct buffer *command = &supervisor->allow_command;
    const char *path = supervisor->editable_policy = layers_edit_target(supervisor->config.layers);
    AUTO_FREE char *container = layers_find_container();

    *command = buffer_make(2 * PATH_MAX);
    buffer_append_string(command, "fwctl allow");
    if (path && supervisor->config.layers.files.count == 0 &&
        supervisor->placement.kind->is_lasting && access(path, F_OK) < 0 &&
        access(LAYERS_SYSTEM_POLICY, F_OK) == 0) {
        free(supervisor->editable_policy);
        path = supervisor->editable_policy = strdup(LAYERS_SYSTEM_POLICY);
    } else if (path && strcmp(path, LAYERS_CONTAINER_MOUNTED) == 0) {
        path = LAYERS_CONTAINER_FILE; /* it is read-only here, so the command is for the host */
    } else if (supervisor->config.layers.files.count == 0 && !container) {
        return !command->failed || error_no_memory(error);
    }
    if (!path || strlen(path) > REMEDY_PATH_MAX ||
        !cursor_all(cursor_from_string(path), is_plain_in_shell))
        path = "FILE";
    buffer_printf(command, " --policy %s", path);
    return !command->failed || error_no_memory(error);
}

static void send_fact(void *context, const struct host_fact *fact)
{
    struct supervisor *supervisor = context;

    gate_process_send_file(&supervisor->gate, fact->message, "", buffer_view(&fact->content));
}

static void on_denials(void *context)
{
    exec_pass_denials(context);
    denial_report_news(context);
}

static void on_drained(void *context)
{
    struct supervisor *supervisor = context;

    event_base_loopbreak(supervisor->base);
}

static void on_renew(void *context, const char *env)
{
    struct supervisor *supervisor = context;

    renewals_note_rejection(&supervisor->renewals, env);
}

static void schedule_restart(struct supervisor *supervisor)
{
    uint64_t lived = clock_now() - supervisor->gate_started_at;
    uint64_t interval = RESTART_INTERVAL_MS << MIN(supervisor->short_lives, RESTART_DOUBLINGS_MAX);
    bool was_short = lived < SHORT_LIFE_MS;
    struct timeval delay = clock_interval(was_short ? interval - MIN(lived, interval) : 0);

    supervisor->short_lives = was_short ? supervisor->short_lives + 1 : 0;
    evtimer_add(supervisor->restart, &delay);
}

/* The listeners stay open here, so new connections wait for the next gate. */
void supervisor_replace_gate(struct supervisor *supervisor)
{
    if (!supervisor->gate.pid)
        return;
    gate_process_reap(&supervisor->gate, &supervisor->gate_death);
    say("the gate stopped (%s), which cut its connections%s", supervisor->gate_death.message,
        supervisor->is_draining ? "" : "; starting it again");
    if (supervisor->is_draining)
        event_base_loopbreak(supervisor->base);
    else
        schedule_restart(supervisor);
}

static void on_gate_death(void *context)
{
    supervisor_replace_gate(context);
}

bool supervisor_start_gate(struct supervisor *supervisor, struct error *error)
{
    const struct placement *placement = &supervisor->placement;
    bool is_log_kept_whole = placement->kind->has_fence && !supervisor->config.log_keep &&
                             supervisor->log.repair_fd >= 0;
    struct gate_setup setup = {
        .default_log_limit = is_log_kept_whole ? DEFAULT_LOG_LIMIT : 0,
        .uses_segment = supervisor->memory_segment >= 0,
        .segment = supervisor->memory_segment,
        .uid = placement->gate_uid,
        .is_detached = placement->is_detached,
        .names_clients = placement->kind->names_clients,
        .is_tracing = supervisor->policy->process.trace,
        .resolver = placement->resolver,
    };

    setup.resolver.shares_network = placement->kind->shares_network;
    snprintf(setup.sandbox, sizeof(setup.sandbox), "%s", supervisor->id);
    snprintf(setup.log_name, sizeof(setup.log_name), "%s", supervisor->log.path ?: "-");
    snprintf(setup.allow_command, sizeof(setup.allow_command), "%s",
             buffer_string(&supervisor->allow_command));
    supervisor->gate_started_at = clock_now();
    if (!gate_process_start(
            &supervisor->gate, setup.uid, supervisor->base,
            (struct gate_listener){on_denials, on_drained, on_renew, on_gate_death, supervisor},
            error))
        return false;
    gate_process_send(&supervisor->gate, GATE_SETUP, cursor_make(&setup, sizeof(setup)),
                      (int[]){supervisor->log.append_fd, supervisor->memory_fd}, 2);
    return true;
}

bool supervisor_configure_gate(struct supervisor *supervisor, enum gate_occasion occasion,
                               const struct buffer *members, struct error *error)
{
    AUTO_BUFFER struct buffer packed = buffer_make(GATE_FILE_MAX);
    AUTO_CLOSE int record = -1, policy = -1, keys = -1;

    policy_pack(supervisor->policy, &packed);
    if (members->failed || packed.failed)
        return error_no_memory(error);
    if ((record = fd_from_bytes("fwctl-record", buffer_view(members))) < 0 ||
        (policy = fd_from_bytes("fwctl-policy", buffer_view(&packed))) < 0 ||
        (keys = vault_make_keyring(&supervisor->vault, supervisor->policy)) < 0)
        return errno == EFBIG ? error_set(error, "the policy or its keys are larger than the limit "
                                                 "on file size; raise `ulimit -f`")
                              : error_errno(error, "cannot configure the gate");
    supervisor->shared->reloads.policy_hash = supervisor->policy_hash;
    gate_process_send(
        &supervisor->gate, GATE_CONFIGURE, cursor_make(&(uint8_t){occasion}, 1),
        (int[]){[CONFIGURE_RECORD] = record, [CONFIGURE_POLICY] = policy, [CONFIGURE_KEYS] = keys},
        CONFIGURE_FILES);
    supervisor->gate.is_configured = supervisor->gate.pid > 0;
    return gate_process_await(&supervisor->gate, GATE_DONE, error);
}

/* The gate writes its record first, and serves only if it could. */
static bool put_gate_to_work(struct supervisor *supervisor, enum gate_occasion occasion,
                             const struct buffer *members, struct error *error)
{
    const struct descriptors *descriptors = &supervisor->fence.descriptors;

    gate_process_send(&supervisor->gate, GATE_DESCRIPTORS,
                      cursor_make(descriptors->kinds, descriptors->count), descriptors->fds,
                      descriptors->count);
    for (size_t i = 0; i < HOST_FACT_COUNT; i++)
        send_fact(supervisor, &supervisor->host.facts[i]);
    return supervisor_configure_gate(supervisor, occasion, members, error);
}

static void on_restart(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    struct supervisor *supervisor = context;
    struct error error;

    json_add_string(&members, "cause", supervisor->gate_death.message);
    json_add_string(&members, "policy_hash", supervisor->policy_hash.text);
    if (audit_file_recover(&supervisor->log, &supervisor->shared->chain, &error) &&
        supervisor_start_gate(supervisor, &error) &&
        gate_process_await(&supervisor->gate, GATE_CONFINED, &error) &&
        gate_process_describe(&supervisor->gate, &members, &error) &&
        put_gate_to_work(supervisor, OCCASION_RESTART, &members, &error)) {
        supervisor->restart_failed = false;
        supervisor->gate_death = (struct error){0};
        return;
    }
    if (!supervisor->restart_failed)
        say("%s; the network stays closed until the gate can start", error.message);
    supervisor->restart_failed = true;
    gate_process_reap(&supervisor->gate, NULL);
    supervisor->gate_started_at = clock_now();
    schedule_restart(supervisor);
}

bool supervisor_begin(struct supervisor *supervisor, const struct policy *policy,
                      struct error *error)
{
    supervisor->vault.default_parent = supervisor->placement.kind->default_parent;
    return make_id(supervisor->id, error) &&
           vault_open(&supervisor->vault, policy, &supervisor->config.keys, supervisor->id, error);
}

/*
 * It is removed at once, and so goes with the last process that has it attached. Until then any
 * process with its maker's uid can attach it, and a workload may have ours, so the gate's makes it.
 */
static void *attach_segment(uid_t gate_uid, int *segment)
{
    uid_t own = geteuid();
    void *memory = MAP_FAILED;

    if (gate_uid != GATE_SAME_UID && seteuid(gate_uid) < 0)
        return MAP_FAILED;
    *segment = shmget(IPC_PRIVATE, sizeof(struct gate_memory), 0600);
    if (*segment >= 0) {
        memory = shmat(*segment, NULL, 0);
        shmctl(*segment, IPC_RMID, NULL);
    }
    if (seteuid(own) < 0)
        abort(); /* it is still the saved uid, so this cannot fail */
    return memory;
}

/* A memfd is a file, which `ulimit -f` can forbid to be this large. A System V segment is not. */
static bool share_memory(struct supervisor *supervisor, struct error *error)
{
    AUTO_CLOSE int fd = memfd_create("fwctl-state", MFD_CLOEXEC);
    struct gate_memory *memory = MAP_FAILED;

    supervisor->memory_segment = -1;
    if (fd >= 0 && ftruncate(fd, sizeof(*memory)) == 0)
        memory = mmap(NULL, sizeof(*memory), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    else if (errno == EFBIG)
        memory = attach_segment(supervisor->placement.gate_uid, &supervisor->memory_segment);
    if (memory == MAP_FAILED)
        return error_errno(error, "cannot make room for the gate's state");
    supervisor->memory = memory;
    supervisor->memory_fd = fd_steal(&fd);
    supervisor->shared = &memory->state;
    return (madvise(memory, sizeof(*memory), MADV_DONTFORK) == 0 &&
            getrandom(memory->hash_key, HASH_KEY_SIZE, 0) == HASH_KEY_SIZE) ||
           error_errno(error, "cannot prepare the gate's state");
}

bool supervisor_open(struct supervisor *supervisor, struct policy *policy, struct error *error)
{
    supervisor->policy = policy;
    supervisor->fence = fence_make();
    supervisor->log = (struct audit_file){.append_fd = -1, .repair_fd = -1};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (!share_memory(supervisor, error))
        return false;
    supervisor->base = event_base_new();
    supervisor->restart =
        supervisor->base ? evtimer_new(supervisor->base, on_restart, supervisor) : NULL;
    if (!supervisor->restart)
        return error_errno(error, "cannot make an event loop");
    if (!supervisor->config.quiet)
        space_warn();
    return supervisor_check_config(&supervisor->config, error) &&
           (supervisor->id[0] || supervisor_begin(supervisor, policy, error)) &&
           hash_policy(supervisor, error) && word_remedy(supervisor, error) &&
           sealing_open(supervisor, error) && open_log(supervisor, error) &&
           host_watch_start(&supervisor->host, supervisor->base, supervisor->placement.resolv_conf,
                            send_fact, supervisor, error);
}

bool supervisor_serve(struct supervisor *supervisor, struct cursor members,
                      struct cursor boundaries, struct error *error)
{
    AUTO_BUFFER struct buffer record = buffer_make(AUDIT_RECORD_MAX);
    /* Then a secret's command has no network until the gate serves. */
    bool is_fenced_too = supervisor->placement.kind == &placements[PLACEMENT_UP];

    if (!gate_process_await(&supervisor->gate, GATE_CONFINED, error) ||
        !reload_check_commands(&supervisor->placement, supervisor->policy, error) ||
        (!is_fenced_too && !renewals_start(supervisor, error)))
        return false;
    if (supervisor->policy->mode == MODE_OBSERVE)
        say("observe mode: unlisted hosts are logged, not denied; afterwards, `fwctl learn` gives "
            "a policy");
    if (supervisor->gate.landlock_abi == 0)
        say("this kernel has no Landlock, so seccomp alone keeps the gate from files");
    if (!records_build_start(supervisor, members, boundaries, &record, error) ||
        !control_open(supervisor, error) || !periodic_start(supervisor, error) ||
        !put_gate_to_work(supervisor, OCCASION_START, &record, error))
        return false;
    if ((!is_fenced_too || renewals_start(supervisor, error)) &&
        reload_if_edited(supervisor, error)) {
        say_started();
        return true;
    }
    supervisor_stop(supervisor, false);
    supervisor_record_end(supervisor,
                          cursor_from_string(supervisor->placement.has_command ? "\"exit_code\":125"
                                                                               : "\"exit_code\":1"),
                          boundaries, &(struct error){0});
    return false;
}

bool supervisor_loop(struct supervisor *supervisor, struct error *error)
{
    uint64_t timeout = supervisor->policy->limits.timeout_ms;

    if (timeout && supervisor->placement.has_command)
        supervisor->deadline = clock_now() + timeout;
    say_never_block();
    return event_base_dispatch(supervisor->base) == 0 ||
           error_errno(error, "the event loop failed");
}

void supervisor_say_scope(const struct supervisor *supervisor)
{
    const struct placement *placement = &supervisor->placement;
    const struct policy *policy = supervisor->policy;

    if (!placement->has_command && policy_has_launcher_keys(policy))
        say("%s, only the policy's network keys, limits.connections and limits.log are enforced",
            placement->kind->is_split ? "in a container" : "without a COMMAND");
    if (policy->network.allow_count == 0 && !supervisor->config.layers.is_closed &&
        !(!placement->kind->has_fence && policy->role_count > 0))
        say("the policy allows nothing; give one with --policy FILE, or rules with --allow");
    if (placement->metrics_url[0] && (!supervisor->config.quiet || !placement->kind->has_fence))
        say("metrics are at %s", placement->metrics_url);
}

void supervisor_drain(struct supervisor *supervisor, uint64_t delay_ms)
{
    supervisor->is_draining = true;
    gate_process_send(&supervisor->gate, GATE_DRAIN, cursor_make(&delay_ms, sizeof(delay_ms)), NULL,
                      0);
    if (!supervisor->gate.pid)
        event_base_loopbreak(supervisor->base);
}

void supervisor_stop(struct supervisor *supervisor, bool drain)
{
    evtimer_del(supervisor->restart);
    renewals_stop(&supervisor->renewals);
    gate_process_stop(&supervisor->gate, drain && !supervisor->has_timed_out);
    seal_prepare_last(); /* while the gate ends */
    gate_process_await_end(&supervisor->gate, &supervisor->gate_death);
}

/* Only while there is no gate. An `end` is sealed. What does not reach the file whole is taken out
 * again. */
static bool write_record(struct supervisor *supervisor, const char *event, struct cursor members,
                         struct error *error)
{
    struct audit_entry entry = {supervisor->id, event, members,
                                strcmp(event, "end") == 0 ? supervisor->key_folder : NULL,
                                &supervisor->shared->quota};

    return audit_file_append(&supervisor->log, &supervisor->shared->chain, &entry, error);
}

void supervisor_record(struct supervisor *supervisor, const char *event, struct cursor members)
{
    struct error error;

    if (supervisor->gate.pid)
        gate_process_send_file(&supervisor->gate, GATE_RECORD, event, members);
    else if (!write_record(supervisor, event, members, &error))
        say("%s", error.message);
}

bool supervisor_commit(struct supervisor *supervisor, const char *event, struct cursor members,
                       struct error *error)
{
    struct gate_process *gate = &supervisor->gate;

    if (gate->pid) {
        gate_process_send_file(gate, GATE_COMMIT, event, members);
        if (gate_process_await(gate, GATE_DONE, error))
            return !gate->refusal.message[0] ||
                   error_set(error, "cannot write the log: %s", gate->refusal.message);
        supervisor_replace_gate(supervisor);
    }
    return write_record(supervisor, event, members, error);
}

size_t supervisor_room_for_end(const struct supervisor *supervisor)
{
    uint64_t room = audit_room(&(struct audit_log){.quota = &supervisor->shared->quota}, AUDIT_END);

    return MIN(MAX(room, END_MEMBERS_MIN), AUDIT_RECORD_MAX / 2);
}

void supervisor_say_failure(const struct error *error)
{
    say("%s", error->message);
    space_warn_if_full();
}

bool supervisor_record_end(struct supervisor *supervisor, struct cursor members,
                           struct cursor boundaries, struct error *error)
{
    AUTO_BUFFER struct buffer record = buffer_make(AUDIT_RECORD_MAX);

    records_add_end(supervisor, members, boundaries, &record);
    if (supervisor->gate_death.message[0])
        json_add_string(&record, "gate_death", supervisor->gate_death.message);
    return record.failed ? error_no_memory(error)
                         : write_record(supervisor, "end", buffer_view(&record), error);
}

void supervisor_free(struct supervisor *supervisor)
{
    renewals_stop(&supervisor->renewals);
    gate_process_reap(&supervisor->gate, NULL);
    publish_stop(&supervisor->publication);
    host_watch_free(&supervisor->host);
    ca_export_withdraw(supervisor);
    fence_close(&supervisor->fence);
    audit_file_close(&supervisor->log);
    control_close(&supervisor->control); /* last: it tells the next `up` that all else is free */
    if (supervisor->periodic)
        event_free(supervisor->periodic);
    if (supervisor->restart)
        event_free(supervisor->restart);
    if (supervisor->base)
        event_base_free(supervisor->base);
    if (supervisor->memory) {
        munmap(supervisor->memory, sizeof(*supervisor->memory));
        close(supervisor->memory_fd);
    }
    vault_free(&supervisor->vault);
    policy_free(supervisor->policy);
    free(supervisor->key_folder);
    free(supervisor->editable_policy);
    buffer_free(&supervisor->allow_command);
    say_finish(supervisor->deadline ? MAX(supervisor->deadline, clock_now() + READER_PATIENCE_MS)
                                    : UINT64_MAX);
}
