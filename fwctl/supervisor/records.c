#include "fwctl/supervisor/records.h"

#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/account.h"
#include "base/fd.h"
#include "launcher/launcher.h"
#include "policies/ceiling.h"

static void add_origin(struct buffer *record)
{
    struct account account;
    struct utsname machine;

    if (!account_by_uid(getuid(), &account))
        snprintf(account.name, sizeof(account.name), "%u", getuid());
    json_add_string(record, "user", account.name);
    json_add_number(record, "uid", getuid());
    if (uname(&machine) == 0) {
        json_add_string(record, "machine", machine.nodename);
        json_add_string(record, "kernel", machine.release);
    }
}

static bool describe_fence(const struct supervisor *supervisor, struct buffer *json,
                           struct error *error)
{
    if (supervisor->placement.kind->is_split) {
        inside_describe(&supervisor->inside, json);
        return true;
    }
    return !supervisor->placement.kind->has_fence ||
           fence_describe(&supervisor->fence, json, error);
}

void records_add_ceilings(const struct ceilings *ceilings, struct buffer *json)
{
    if (ceilings->count == 0)
        return;
    json_add_string(json, "ceiling_hash", ceilings->hash.text);
    json_open_array(json, "ceilings");
    CEILINGS_FOREACH(ceiling, ceilings) {
        json_open_object(json, NULL);
        json_add_string(json, "path", ceiling->path);
        if (!ceiling->policy->has_pipe && ceiling->policy->reading_count > 0)
            json_add_string(json, "sha256", ceiling->policy->readings[0].content.text);
        if (ceiling_has(ceiling, "process.env.pass"))
            json_add_strings(json, "env_pass", &ceiling->policy->process.env_pass);
        json_close_object(json);
    }
    json_close_array(json);
}

bool records_build_start(const struct supervisor *supervisor, struct cursor members,
                         struct cursor boundaries, struct buffer *record, struct error *error)
{
    json_add_string(record, "version", FWCTL_VERSION);
    json_add_string(record, "placement", supervisor->placement.kind->name);
    if (supervisor->config.name)
        json_add_string(record, "name", supervisor->config.name);
    add_origin(record);
    json_add_members(record, members);
    json_add_string(record, "policy_hash", supervisor->policy_hash.text);
    records_add_ceilings(&supervisor->policy->ceilings, record);
    json_add_string(record, "mode", mode_name(supervisor->policy->mode));
    if (supervisor->placement.kind->is_sandbox && supervisor->policy->process.trace)
        json_add_bool(record, "trace", true);
    json_add_string(record, "key_id", supervisor->key.id);
    vault_describe(&supervisor->vault, supervisor->policy, record);
    vault_describe_parent(&supervisor->vault, record);
    vault_describe_token_keys(&supervisor->vault, record);
    json_open_object(record, "boundaries");
    if (!describe_fence(supervisor, record, error))
        return false;
    json_add_members(record, boundaries);
    json_close_object(record);
    return gate_process_describe(&supervisor->gate, record, error);
}

void records_add_end(const struct supervisor *supervisor, struct cursor members,
                     struct cursor boundaries, struct buffer *record)
{
    const struct totals *totals = &supervisor->shared->totals;
    struct error error;

    json_add_members(record, members);
    json_open_object(record, "totals");
    json_add_number(record, "queries", totals->queries);
    json_add_number(record, "connections", totals->connections);
    json_add_number(record, "denials", totals->denials);
    json_add_number(record, "bytes_out", totals->bytes_out);
    json_add_number(record, "bytes_in", totals->bytes_in);
    json_close_object(record);
    json_open_object(record, "boundaries");
    if (!describe_fence(supervisor, record, &error))
        json_add_string(record, "error", error.message);
    json_add_members(record, boundaries);
    json_close_object(record);
}

static bool check_key_file(const struct account *user, const char *path, struct strings *hazards)
{
    return !path || !hazards_can_read(user, path) ||
           hazards_add(hazards,
                       "the workload can read the key in %s; put it in a folder that only root "
                       "can enter, outside the workspace",
                       path);
}

static bool find_exposed_keys(const struct supervisor *supervisor, const struct account *user,
                              struct strings *hazards)
{
    const struct secrets *secrets = &supervisor->policy->secrets;

    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret *secret = &secrets->items[i];

        if (!check_key_file(user, secret->file, hazards) ||
            (vault_took_key(&supervisor->vault, secret) &&
             !hazards_add(hazards,
                          "the workload can read the key in $%s, since `docker exec` gives a "
                          "container's variables to every process; unset it, and give the secret "
                          "a `file` that only root can read",
                          secret->env)))
            return false;
    }
    return check_key_file(user, supervisor->config.keys.ca_key, hazards);
}

bool records_add_hazards(const struct supervisor *supervisor, struct strings *hazards,
                         struct buffer *json)
{
    struct hazard_scope scope = supervisor->placement.hazards;

    scope.own[0] = getpid();
    scope.own[1] = supervisor->gate.pid;
    if (supervisor->placement.has_hazards &&
        !hazards_find(&scope, &supervisor->policy->inputs, hazards))
        return false;
    if (scope.user && !find_exposed_keys(supervisor, scope.user, hazards))
        return false;
    json_add_strings(json, "hazards", hazards);
    return true;
}

static void add_status(const struct supervisor *supervisor, struct buffer *json)
{
    CLEANUP(strings_free) struct strings hazards = {0};

    json_add_string(json, "proxy", supervisor->placement.proxy_url);
    if (supervisor->placement.metrics_url[0])
        json_add_string(json, "metrics", supervisor->placement.metrics_url);
    if (supervisor->is_draining)
        json_add_bool(json, "draining", true);
    vault_describe_parent(&supervisor->vault, json);
    json_add_string(json, "policy_hash", supervisor->policy_hash.text);
    json_add_number(json, "allow_rules", supervisor->policy->network.allow_count);
    json_add_number(json, "deny_rules", supervisor->policy->network.deny_count);
    vault_describe_faults(&supervisor->vault, json);
    if (supervisor->reload_error.message[0])
        json_add_string(json, "reload_error", supervisor->reload_error.message);
    records_add_end(supervisor, cursor_make(NULL, 0), cursor_make(NULL, 0), json);
    json->failed |= !records_add_hazards(supervisor, &hazards, json);
}

void records_describe_live(const struct supervisor *supervisor, bool in_full, struct buffer *json)
{
    const struct placement *placement = &supervisor->placement;
    const char *fault = supervisor->rules_fault.message[0] ? supervisor->rules_fault.message
                                                           : supervisor->interface_fault.message;
    struct stat network;

    json_open_object(json, NULL);
    json_add_string(json, "id", supervisor->id);
    if (supervisor->config.name)
        json_add_string(json, "name", supervisor->config.name);
    json_add_string(json, "placement", placement->kind->name);
    vault_add_masked(&supervisor->vault, json, "target", placement->target);
    if (placement->kind == &placements[PLACEMENT_INTERFACE])
        json_add_string(json, "interface", placement->interface);
    json_add_number(json, "pid", (uint64_t)getpid());
    json_add_number(json, "gate_pid", (uint64_t)supervisor->gate.pid);
    if (placement->kind->is_sandbox) {
        json_add_bool(json, "detached", placement->is_detached);
        json_add_string(json, "workspace", launcher_workspace(placement->launcher));
        json_add_string(json, "isolation",
                        supervisor->policy->process.has_guest ? "vm" : "namespaces");
        if (supervisor->policy->process.root)
            json_add_bool(json, "root", true);
        json_add_number(json, "execs", supervisor->execs.count);
        publish_describe(&supervisor->publication, json);
    }
    if (placement->kind->is_split) {
        json_add_string(json, "listener", placement->listener);
        json_add_string(json, "workspace", placement->project ?: "");
        publish_describe(&supervisor->publication, json);
    }
    json_add_bool(json, "serving", supervisor->gate.is_serving && !fault[0]);
    if (fault[0])
        json_add_string(json, "fault", fault);
    json_add_string(json, "log", supervisor->log.path ?: "-");
    json_add_string(json, "mode", mode_name(supervisor->policy->mode));
    json_add_string(json, "home", supervisor->policy->filesystem.home ?: "");
    json_add_string(json, "editable_policy", supervisor->editable_policy ?: "");
    json_add_strings(json, "policy_files", &supervisor->policy->inputs);
    records_add_ceilings(&supervisor->policy->ceilings, json);
    if (in_full) {
        add_status(supervisor, json);
    } else {
        json_add_string(json, "signature", placement->signature ?: "");
        if (fstat(placement->network, &network) == 0)
            json_add_number(json, "network_inode", network.st_ino);
    }
    json_close_object(json);
}

void records_add_command(const struct supervisor *supervisor, struct buffer *record,
                         char *const *command, const char *path)
{
    AUTO_CLOSE int program = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;
    struct digest digest;
    struct stat status;

    json_open_array(record, "command");
    for (; *command; command++)
        vault_add_masked(&supervisor->vault, record, NULL, *command);
    json_close_array(record);
    if (program >= 0 && fstat(program, &status) == 0 && S_ISREG(status.st_mode) &&
        digest_file(program, &digest))
        json_add_string(record, "command_hash", digest.text);
}
