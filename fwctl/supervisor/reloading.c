#include "fwctl/supervisor/reloading.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/path.h"
#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/records.h"
#include "fwctl/supervisor/secret_vetting.h"
#include "fwctl/trusted.h"
#include "launcher/launcher.h"
#include "policies/load/ceilings.h"
#include "policies/load/change.h"
#include "policies/load/load.h"

enum {
    LISTED_CHANGES_MAX = 1000
};

struct reload {
    struct policy *policy; /* the new one, and after the swap the old one */
    const struct control_edit *edit;
    struct buffer old_text;
    struct buffer new_text;
    struct buffer members;
    struct buffer warnings;
};

static void reload_free(struct reload *reload)
{
    policy_free(reload->policy);
    buffer_free(&reload->old_text);
    buffer_free(&reload->new_text);
    buffer_free(&reload->members);
    buffer_free(&reload->warnings);
}

/* By path, so that a rename over the file, or a swap of a link above it, is a change too. */
static uint64_t mix_version(uint64_t version, const char *path)
{
    struct stat status = {0};

    stat(path, &status);
    return hash_bytes(
        cursor_make((uint64_t[]){status.st_dev, status.st_ino, (uint64_t)status.st_size,
                                 (uint64_t)status.st_ctim.tv_sec, (uint64_t)status.st_ctim.tv_nsec},
                    5 * sizeof(uint64_t)),
        version);
}

uint64_t reload_inputs_version(const struct supervisor *supervisor)
{
    const struct strings *inputs = &supervisor->policy->inputs;
    const struct supervisor_config *config = &supervisor->config;
    uint64_t version = mix_version(0, LAYERS_SYSTEM_POLICY);

    version = mix_version(version, LAYERS_SYSTEM_CEILING);
    version = mix_version(version, supervisor->editable_policy ?: "");
    for (size_t i = 0; i < inputs->count; i++)
        version = mix_version(version, inputs->items[i]);
    /* These are among the inputs, unless they were reloaded by themselves. */
    CEILINGS_FOREACH(ceiling, &supervisor->policy->ceilings)
        for (size_t i = 0; i < ceiling->policy->inputs.count; i++)
            if (!strings_contain(inputs, ceiling->policy->inputs.items[i]))
                version = mix_version(version, ceiling->policy->inputs.items[i]);
    for (size_t i = 0; i < config->keys.token_keys.count; i++)
        version = mix_version(version, config->keys.token_keys.items[i]);
    if (config->keys.tls_cert)
        version = mix_version(mix_version(version, config->keys.tls_cert), config->keys.tls_key);
    return version;
}

static bool is_same_content(const struct digest *a, const struct digest *b)
{
    return memcmp(a->text, b->text, DIGEST_LENGTH) == 0;
}

static bool is_known(const struct policy_reading *reading, const struct policy *loaded,
                     const struct control_edit *edit)
{
    for (size_t i = 0; loaded && i < loaded->reading_count; i++) {
        const struct policy_reading *old = &loaded->readings[i];

        if (strcmp(old->path, reading->path) == 0)
            return is_same_content(&old->content, &reading->content) ||
                   (edit && is_same_content(&old->content, &edit->before) &&
                    is_same_content(&reading->content, &edit->after));
    }
    return false;
}

static const struct policy *find_ceiling(const struct ceilings *ceilings, const char *path)
{
    CEILINGS_FOREACH(ceiling, ceilings)
        if (strcmp(ceiling->path, path) == 0)
            return ceiling->policy;
    return NULL;
}

/* None may go, and none may be the workload's work. */
static bool check_ceilings(const struct placement *placement, const struct ceilings *ceilings,
                           const struct ceilings *old, struct error *error)
{
    CEILINGS_FOREACH(ceiling, old)
        if (!find_ceiling(ceilings, ceiling->path))
            return error_set(error, "the ceiling %s is gone; put it back, or start afresh",
                             ceiling->path);
    CEILINGS_FOREACH(ceiling, ceilings)
        if (!reload_check_writers(placement, ceiling->policy, find_ceiling(old, ceiling->path),
                                  NULL, error))
            return false;
    return true;
}

bool reload_check_writers(const struct placement *placement, const struct policy *policy,
                          const struct policy *loaded, const struct control_edit *edit,
                          struct error *error)
{
    for (size_t i = 0; i < policy->reading_count; i++) {
        const struct policy_reading *reading = &policy->readings[i];

        if (!is_known(reading, loaded, edit) &&
            placement_can_write(placement, reading->path, error) &&
            !trusted_holds(policy, reading->top)) {
            error_wrap(error, "the workload could have written %s", reading->path);
            return error_advise(error, "read it, and then run `fwctl trust %s`", reading->top);
        }
    }
    return check_ceilings(placement, &policy->ceilings,
                          loaded ? &loaded->ceilings : &(struct ceilings){0}, error);
}

bool reload_check_commands(const struct placement *placement, const struct policy *policy,
                           struct error *error)
{
    for (size_t i = 0; i < policy->secrets.count; i++)
        if (policy->secrets.items[i].command.count > 0)
            return (reload_check_writers(placement, policy, NULL, NULL, error) ||
                    error_wrap(error, "the secret %s has a command",
                               policy->secrets.items[i].env)) &&
                   secret_vet_policy(placement, policy, error);
    return true;
}

/* A workload that removed a layer would take its deny rules away. */
static bool check_removals(const struct placement *placement, const struct policy *old,
                           const struct policy *policy, struct error *error)
{
    for (size_t i = 0; i < old->reading_count; i++) {
        const char *top = old->readings[i].top;

        if (!strings_contain(&policy->inputs, top) && placement_can_write(placement, top, error))
            return error_set(error, "the workload could have removed %s; put it back", top);
    }
    return true;
}

static bool add_changes(struct buffer *members, const char *key, const struct buffer *text,
                        const struct buffer *other)
{
    CLEANUP(strings_free) struct strings settings = {0};

    if (!policy_text_subtract(buffer_view(text), buffer_view(other), &settings))
        return false;
    json_open_array(members, key);
    for (size_t i = 0; i < MIN(settings.count, LISTED_CHANGES_MAX); i++)
        json_add_string(members, NULL, settings.items[i]);
    if (settings.count > LISTED_CHANGES_MAX)
        json_add_string(members, NULL, "and more");
    json_close_array(members);
    return true;
}

static bool has_localhost_rules(const struct policy *policy)
{
    for (size_t i = 0; i < policy->network.allow_count; i++)
        if (policy->network.allow[i].kind == RULE_LOCALHOST)
            return true;
    return false;
}

/* A policy shows in the kernel's rules only if it has localhost rules. */
static bool prepare_change(struct supervisor *supervisor, struct reload *reload,
                           struct error *error)
{
    struct error ignored;

    if (!add_changes(&reload->members, "added", &reload->new_text, &reload->old_text) ||
        !add_changes(&reload->members, "removed", &reload->old_text, &reload->new_text) ||
        reload->members.failed)
        return error_no_memory(error);
    if (supervisor->placement.kind->is_split)
        return fence_check_policy(&supervisor->fence, supervisor->policy, error);
    if (!supervisor->placement.kind->has_fence ||
        (!has_localhost_rules(supervisor->policy) && !has_localhost_rules(reload->policy)))
        return true;
    if (!fence_load(&supervisor->fence, supervisor->policy, error))
        return false;
    if (supervisor->placement.launcher)
        launcher_forward_ports(supervisor->placement.launcher, supervisor->policy,
                               FENCE_PROXY_PORT);
    json_open_object(&reload->members, "boundaries");
    fence_describe(&supervisor->fence, &reload->members, &ignored);
    json_close_object(&reload->members);
    return true;
}

static bool are_same_strings(const struct strings *a, const struct strings *b)
{
    for (size_t i = 0; a->count == b->count && i < a->count; i++)
        if (strcmp(a->items[i], b->items[i]) != 0)
            return false;
    return a->count == b->count;
}

/* A policy's text has neither the content of a ca_file, nor a parent's password. */
static bool differ_beyond_text(const struct network_policy *a, const struct network_policy *b)
{
    return !are_same_strings(&a->roots, &b->roots) || strcmp(a->parent ?: "", b->parent ?: "") != 0;
}

/* All that can fail. */
static bool prepare(struct supervisor *supervisor, struct reload *reload, bool is_same,
                    struct error *error)
{
    const struct policy *policy = supervisor->policy, *old = reload->policy;

    if (reload->old_text.failed || reload->new_text.failed)
        return error_no_memory(error);
    if ((!is_same || differ_beyond_text(&policy->network, &old->network)) &&
        (!reload_check_writers(&supervisor->placement, policy, old, reload->edit, error) ||
         !check_removals(&supervisor->placement, old, policy, error)))
        return false;
    return publish_check_policy(&supervisor->publication, policy, error) &&
           (is_same || secret_vet_policy(&supervisor->placement, policy, error)) &&
           placement_check_secrets(&supervisor->placement, policy, error) &&
           vault_stage(&supervisor->vault, policy, old, error) &&
           (is_same || prepare_change(supervisor, reload, error));
}

/* A prepared reload cannot fail: a gate that does not take it is replaced by one that has it. */
static void commit(struct supervisor *supervisor, struct reload *reload, bool is_same)
{
    struct vault *vault = &supervisor->vault;
    bool has_new_keys = vault_stage_differs(vault);
    enum gate_occasion occasion = !is_same       ? OCCASION_NEW_POLICY
                                  : has_new_keys ? OCCASION_NEW_KEYS
                                                 : OCCASION_NO_CHANGE;
    struct error ignored;

    vault_commit(vault);
    supervisor->policy_hash = digest_bytes(buffer_view(&reload->new_text));
    json_add_string(&reload->members, "policy_hash", supervisor->policy_hash.text);
    records_add_ceilings(&supervisor->policy->ceilings, &reload->members);
    if (has_new_keys)
        json_add_bool(&reload->members, "keys_changed", true);
    vault_describe_parent(vault, &reload->members);
    vault_describe_token_keys(vault, &reload->members);
    /* A keyring also has the content of network.ca_file, which may be all that changed. */
    if ((is_same && !vault_is_used(vault)) ||
        supervisor_configure_gate(supervisor, occasion, &reload->members, &ignored))
        return;
    supervisor_replace_gate(supervisor);
    if (occasion != OCCASION_NO_CHANGE && !reload->members.failed)
        supervisor_record(supervisor, "policy", buffer_view(&reload->members));
}

static enum control_reply apply(struct supervisor *supervisor, struct reload *reload,
                                struct buffer *outcome, struct error *error)
{
    bool has_more = policy_launcher_keys_differ(supervisor->policy, reload->policy);
    bool is_same;

    policy_format(supervisor->policy, &reload->old_text);
    policy_swap_gate_keys(supervisor->policy, reload->policy);
    policy_format(supervisor->policy, &reload->new_text);
    is_same = strcmp(buffer_string(&reload->old_text), buffer_string(&reload->new_text)) == 0 &&
              is_same_content(&supervisor->policy->ceilings.hash, &reload->policy->ceilings.hash);
    if (!prepare(supervisor, reload, is_same, error)) {
        vault_discard(&supervisor->vault);
        policy_swap_gate_keys(supervisor->policy, reload->policy);
        return CONTROL_FAILED;
    }
    renewals_follow(supervisor,
                    !reload->edit); /* first, as a GATE_RENEW may come in what follows */
    commit(supervisor, reload, is_same);
    buffer_printf(outcome,
                  is_same ? "the network policy of %s is unchanged" : "reloaded the policy of %s",
                  supervisor->id);
    if (is_same && supervisor->policy->secrets.count > 0)
        buffer_append_string(outcome, "; its secrets were read again");
    if (supervisor->config.keys.token_keys.count > 0 || supervisor->config.keys.tls_cert)
        buffer_append_string(outcome, "; its keys were read again");
    if (has_more && supervisor->placement.kind->is_split)
        buffer_append_string(
            outcome, "; network.publish applies when the container next starts, and keys other "
                     "than network, limits.connections and limits.log do not apply to it");
    else if (has_more)
        buffer_append_string(outcome,
                             "; keys other than network, limits.connections and limits.log "
                             "apply only when a command starts");
    vault_advise(&supervisor->vault, supervisor->policy,
                 supervisor->placement.project       ? CLIENTS_DEVCONTAINER
                 : supervisor->placement.has_command ? CLIENTS_COMMAND
                                                     : CLIENTS_OTHER,
                 outcome);
    buffer_append_cursor(outcome, buffer_view(&reload->warnings));
    return CONTROL_DONE;
}

static struct buffer *warnings; /* during a load */

/* A warning goes into the outcome, since whoever asked may not see our standard error. */
PRINTF(1, 2) static void hear_loader(const char *format, ...)
{
    AUTO_BUFFER struct buffer line = buffer_make(2 * sizeof(struct error));
    struct cursor text;
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&line, format, arguments);
    va_end(arguments);
    text = buffer_view(&line);
    if (cursor_skip_prefix(&text, "warning: "))
        buffer_printf(warnings, "; %s", buffer_string(&line));
    else
        say("%s", buffer_string(&line));
}

static enum control_reply attempt(struct supervisor *supervisor, const char *by,
                                  const struct control_edit *edit, struct buffer *outcome,
                                  struct error *error)
{
    CLEANUP(reload_free)
    struct reload reload = {
        .edit = edit,
        .old_text = buffer_make(POLICY_TEXT_MAX),
        .new_text = buffer_make(POLICY_TEXT_MAX),
        .members = buffer_make(AUDIT_RECORD_MAX),
        .warnings = buffer_make(2 * sizeof(struct error)),
    };

    if (supervisor->policy->has_pipe) {
        error_set(error, "part of the policy came through a pipe, which cannot be read again");
        return CONTROL_FAILED;
    }
    warnings = &reload.warnings;
    policy_report_bad_lines(hear_loader);
    reload.policy = layers_load(supervisor->config.layers, error);
    policy_report_bad_lines(say);
    warnings = NULL;
    json_add_string(&reload.members, "by", by);
    return reload.policy ? apply(supervisor, &reload, outcome, error) : CONTROL_INVALID;
}

/* The gate has its parent proxy from the keyring, and not from the policy. */
static bool lower_to_ceilings(struct supervisor *supervisor, struct error *error)
{
    struct policy *policy = supervisor->policy;
    AUTO_FREE char *parent = strdup(policy->network.parent ?: "");

    if (!ceilings_lower(policy, error))
        return false;
    if (parent && strcmp(parent, policy->network.parent ?: "") == 0)
        return true;
    if (!placement_check_secrets(&supervisor->placement, policy, error) ||
        !vault_stage(&supervisor->vault, policy, policy, error))
        return false;
    vault_commit(&supervisor->vault);
    return true;
}

/* After a failed reload. A policy that is broken, or now past a ceiling, must not keep that out. */
static bool reload_ceilings(struct supervisor *supervisor, const char *by)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);
    CLEANUP(ceilings_free) struct ceilings ceilings = {0};
    struct policy *policy = supervisor->policy;
    struct ceilings old = policy->ceilings;
    struct error ignored;

    CEILINGS_FOREACH(ceiling, &old)
        if (ceiling->policy->has_pipe)
            return false;
    if (!layers_load_ceilings(&supervisor->config.layers.ceilings, &ceilings, &ignored) ||
        is_same_content(&ceilings.hash, &old.hash) ||
        !check_ceilings(&supervisor->placement, &ceilings, &old, &ignored))
        return false;
    policy->ceilings = ceilings;
    ceilings = old;
    if (!lower_to_ceilings(supervisor, &ignored))
        say("warning: the old parent proxy stays until a reload succeeds: %s", ignored.message);
    policy_format(policy, &text);
    supervisor->policy_hash = digest_bytes(buffer_view(&text));
    json_add_string(&members, "by", by);
    json_add_string(&members, "policy_hash", supervisor->policy_hash.text);
    records_add_ceilings(&policy->ceilings, &members);
    vault_describe_parent(&supervisor->vault, &members);
    if (!supervisor_configure_gate(supervisor, OCCASION_NEW_POLICY, &members, &ignored)) {
        supervisor_replace_gate(supervisor);
        supervisor_record(supervisor, "policy", buffer_view(&members));
    }
    control_keep_facts(supervisor);
    return true;
}

enum control_reply reload_policy(struct supervisor *supervisor, const char *by,
                                 const struct control_edit *edit, struct buffer *outcome)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    struct error *error = &supervisor->reload_error;
    enum control_reply reply;

    /* Taken first, so that a change during the load is seen as one more. */
    supervisor->inputs_loaded = reload_inputs_version(supervisor);
    reply = attempt(supervisor, by, edit, outcome, error);
    supervisor->policy_is_invalid = reply == CONTROL_INVALID;
    supervisor->shared->reloads.failures += reply != CONTROL_DONE;
    supervisor->shared->reloads.has_last_failed = reply != CONTROL_DONE;
    if (reply == CONTROL_DONE) {
        *error = (struct error){0};
        control_keep_facts(supervisor);
        /* Last, so that a container that does not answer cannot keep a policy from binding. */
        if (!supervisor->placement.kind->is_split ||
            inside_send_rules(&supervisor->inside, supervisor->policy, error))
            return reply;
        buffer_printf(outcome, "; but %s, so new localhost rules do not work yet; restart it",
                      error->message);
        return CONTROL_FAILED;
    }
    buffer_printf(outcome, "%s; the old policy stays in force", error->message);
    if (reload_ceilings(supervisor, by))
        buffer_append_string(outcome, ", under the new ceiling");
    json_add_string(&members, "by", by);
    json_add_string(&members, "policy_hash", supervisor->policy_hash.text);
    json_add_string(&members, "error", error->message);
    if (!members.failed)
        supervisor_record(supervisor, "policy", buffer_view(&members));
    gate_process_ping(&supervisor->gate); /* once it answers, the record is in the file */
    return reply;
}

static bool is_as_read(const struct policy_reading *reading)
{
    AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);
    struct digest now;
    struct error ignored;

    if (!path_read(reading->path, &text, &ignored))
        return false;
    now = digest_bytes(buffer_view(&text));
    return is_same_content(&now, &reading->content);
}

static bool has_changed_file(const struct policy *policy)
{
    CEILINGS_FOREACH(ceiling, &policy->ceilings)
        if (has_changed_file(ceiling->policy))
            return true;
    for (size_t i = 0; i < policy->reading_count; i++)
        if (strings_contain(&policy->inputs, policy->readings[i].path) &&
            !is_as_read(&policy->readings[i]))
            return true;
    return false;
}

static bool was_edited(const struct supervisor *supervisor)
{
    const struct policy *policy = supervisor->policy;
    const char *project = supervisor->editable_policy;

    if (has_changed_file(policy))
        return true;
    return project && supervisor->config.layers.files.count == 0 &&
           !supervisor->config.layers.is_closed && !strings_contain(&policy->inputs, project) &&
           access(project, F_OK) == 0;
}

bool reload_if_edited(struct supervisor *supervisor, struct error *error)
{
    AUTO_BUFFER struct buffer outcome = buffer_make(AUDIT_RECORD_MAX);

    if (!was_edited(supervisor))
        return true;
    if (reload_policy(supervisor, "start", NULL, &outcome) != CONTROL_DONE) {
        *error = supervisor->reload_error;
        return error_wrap(error, "the policy changed during the start");
    }
    say("%s", buffer_string(&outcome));
    return true;
}

void reload_and_say(struct supervisor *supervisor, const char *by)
{
    AUTO_BUFFER struct buffer outcome = buffer_make(AUDIT_RECORD_MAX);

    reload_policy(supervisor, by, NULL, &outcome);
    say("%s", buffer_string(&outcome));
}
