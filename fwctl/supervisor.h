/*
 * The supervisor: what every placement has in common. It holds the policy, the log and the fence,
 * keeps a gate running on them, and reads nothing that the workload sends.
 *
 *     supervisor_open → (the command builds the fence) → supervisor_serve → (the loop runs)
 *                     → supervisor_stop → supervisor_record_end → supervisor_free
 */
#pragma once

#include "audit/file.h"
#include "fwctl/denial_report.h"
#include "fwctl/gate_process.h"
#include "fwctl/host_watch.h"
#include "fwctl/net/fence.h"
#include "fwctl/options.h"

enum {
    SANDBOX_ID_LENGTH = 6
};

struct supervisor {
    const struct options *options;
    const char *placement;
    const char *allow_command;
    char id[SANDBOX_ID_LENGTH + 1];
    struct event_base *base;
    struct policy *policy;
    struct digest policy_hash;
    struct audit_file log;
    struct ledger *ledger;
    struct fence fence;
    struct host_watch host;
    struct denial_report report;

    struct gate_process gate;
    uint64_t gate_started_at;
    struct error gate_death;
    struct event *restart;
    bool restart_failed; /* and the user was told */
};

/* Takes `policy`. The first three members must be set, and the rest zeroed. */
bool supervisor_open(struct supervisor *supervisor, struct policy *policy, struct error *error);

/* Writes the `start` record, with these members added, and returns once the gate is serving. */
bool supervisor_serve(struct supervisor *supervisor, struct cursor members,
                      struct cursor boundaries, struct error *error);

/* Stops the gate, which closes the network. */
void supervisor_stop(struct supervisor *supervisor);

bool supervisor_record_end(struct supervisor *supervisor, struct cursor members,
                           struct cursor boundaries, struct error *error);

/* Safe after a supervisor_open that failed. */
void supervisor_free(struct supervisor *supervisor);
