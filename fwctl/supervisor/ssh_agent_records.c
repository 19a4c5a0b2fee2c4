#include "fwctl/supervisor/ssh_agent_records.h"

#include <stdio.h>

#include "base/clock.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/supervisor.h"

/* Lists and refusals need no rule, so past this many of either in a window they are counted. */
enum {
    WINDOW_MS = 3600 * 1000,
    WINDOW_RECORDS = 1000,
};

static const char *const actions[SSH_ACTIONS] = {
    [SSH_ACTION_OTHER] = "other",
    [SSH_ACTION_LIST] = "list",
    [SSH_ACTION_LOGIN] = "login",
    [SSH_ACTION_SIGN] = "sign",
};

static const struct {
    const char *reason, *detail, *remedy;
} faults[SSH_FAULTS] = {
    [SSH_FAULT_UNBOUND] = {"ssh-host", "the client did not say which host it is for",
                           "use OpenSSH 8.9 or later as the client"},
    [SSH_FAULT_UNKNOWN_HOST] = {"ssh-host", "known_hosts has that key for no host of ssh.hosts",
                                "to allow it: add the host to ssh.hosts, connect to it once "
                                "outside, and start the sandbox again"},
    [SSH_FAULT_REVOKED] = {"ssh-host", "known_hosts marks that key or its authority @revoked",
                           NULL},
    [SSH_FAULT_BAD_PROOF] = {"ssh-host", "the host's signature is invalid, or uses SHA-1", NULL},
    [SSH_FAULT_OTHER_SESSION] = {"ssh-host", "it is not for the session that was bound", NULL},
    [SSH_FAULT_NAMESPACE] = {"ssh-namespace", "the namespace is not in ssh.sign",
                             "to allow it: add it there, and start the sandbox again"},
    [SSH_FAULT_FORWARDING] = {"ssh-request", "the agent may not be forwarded",
                              "drop -A or ForwardAgent; ProxyJump needs neither"},
    [SSH_FAULT_REBINDING] = {"ssh-request", "the connection was bound twice", NULL},
    [SSH_FAULT_RAW] = {"ssh-request", "the data to sign is neither a login nor SSHSIG", NULL},
    [SSH_FAULT_CHANGE] = {"ssh-request", "keys may not be added, removed, locked or unlocked",
                          "run ssh-add outside"},
    [SSH_FAULT_UNKNOWN] = {"ssh-request", "only listing keys and signing are offered", NULL},
    [SSH_FAULT_MALFORMED] = {"ssh-request", "a request was malformed or too long", NULL},
};

static void add_verdict(struct buffer *members, enum ssh_action action, enum ssh_fault fault)
{
    json_add_string(members, "action", actions[action]);
    json_add_string(members, "verdict", fault ? "deny" : "allow");
    if (fault) {
        json_add_string(members, "reason", faults[fault].reason);
        json_add_string(members, "detail", faults[fault].detail);
    }
}

void ssh_records_write_counts(struct ssh_records *records, struct supervisor *supervisor)
{
    for (enum ssh_action action = 0; action < SSH_ACTIONS; action++) {
        for (enum ssh_fault fault = 0; fault < SSH_FAULTS; fault++) {
            AUTO_BUFFER struct buffer members = buffer_make(MESSAGE_DATA_MAX);

            if (records->counts[action][fault] == 0)
                continue;
            add_verdict(&members, action, fault);
            json_add_number(&members, "count", records->counts[action][fault]);
            if (!members.failed &&
                supervisor_commit(supervisor, "ssh", buffer_view(&members), &(struct error){0}))
                records->counts[action][fault] = 0;
        }
    }
}

static bool is_only_counted(struct ssh_records *records, struct supervisor *supervisor,
                            const struct ssh_use *use)
{
    unsigned *recorded = use->fault ? &records->refusals : &records->lists;

    if (clock_now() - records->window_start >= WINDOW_MS) {
        ssh_records_write_counts(records, supervisor);
        records->window_start = clock_now();
        records->lists = records->refusals = 0;
    }
    if (!use->fault && use->action != SSH_ACTION_LIST)
        return false;
    if (*recorded < WINDOW_RECORDS) {
        ++*recorded;
        return false;
    }
    records->counts[use->action][use->fault]++;
    return true;
}

/* The gate keeps the totals and the lists, for as long as there is one. */
static void tell(struct supervisor *supervisor, const char *reason, struct buffer *line)
{
    struct denial_event event = {0};

    snprintf(event.reason, sizeof(event.reason), "%s", reason);
    snprintf(event.line, sizeof(event.line), "%s", buffer_string(line));
    gate_process_send(&supervisor->gate, GATE_EVENT, cursor_make(&event, sizeof(event)), NULL, 0);
    if (gate_process_await(&supervisor->gate, GATE_DONE, &(struct error){0}))
        return;
    supervisor_replace_gate(supervisor);
    supervisor->shared->totals.denials += reason[0] != '\0';
    if (!supervisor->config.quiet)
        say("%s", event.line);
}

static void explain(const struct ssh_use *use, struct buffer *line)
{
    if (use->action == SSH_ACTION_LOGIN)
        buffer_printf(line, "denied an ssh login as %s", use->subject.text);
    else if (use->action == SSH_ACTION_SIGN)
        buffer_printf(line, "denied an ssh signature for %s", use->subject.text);
    else
        buffer_append_string(line, "denied a request to the ssh agent");
    if (use->host_key.text[0])
        buffer_printf(line, " at the host with the key %s", use->host_key.text);
    buffer_printf(line, " (%s)", faults[use->fault].detail);
    if (faults[use->fault].remedy)
        buffer_printf(line, "; %s", faults[use->fault].remedy);
}

static bool commit(struct supervisor *supervisor, const struct ssh_use *use, const char *failure,
                   struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    const struct strings *hosts = &supervisor->policy->ssh.hosts;

    add_verdict(&members, use->action, use->fault);
    if (use->key.text[0])
        json_add_string(&members, "key", use->key.text);
    if (use->action == SSH_ACTION_LOGIN && !use->fault && use->host < hosts->count)
        json_add_string(&members, "host", hosts->items[use->host]);
    if (use->host_key.text[0])
        json_add_string(&members, "host_key", use->host_key.text);
    if (use->action == SSH_ACTION_LOGIN || use->action == SSH_ACTION_SIGN)
        vault_add_masked(&supervisor->vault, &members,
                         use->action == SSH_ACTION_LOGIN ? "user" : "namespace", use->subject.text);
    if (failure)
        json_add_string(&members, "error", failure);
    return members.failed ? error_no_memory(error)
                          : supervisor_commit(supervisor, "ssh", buffer_view(&members), error);
}

bool ssh_records_add(struct ssh_records *records, struct supervisor *supervisor,
                     const struct ssh_use *use, const char *failure)
{
    AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);
    struct error error;

    if (!is_only_counted(records, supervisor, use) && !commit(supervisor, use, failure, &error))
        failure = error.message;
    if (use->fault) {
        explain(use, &line);
        tell(supervisor, faults[use->fault].reason, &line);
    } else if (failure) {
        buffer_printf(&line, "the ssh agent cannot be used: %.900s", failure);
        tell(supervisor, "", &line);
    }
    return !use->fault && !failure;
}
