/* What the log, the user and the workload are told of each use of the ssh agent. */
#pragma once

#include "gate/ssh/judge.h"

struct supervisor;

/* Zeroed has recorded nothing. */
struct ssh_records {
    uint64_t window_start;
    unsigned lists, refusals;                 /* that were recorded in this window */
    uint64_t counts[SSH_ACTIONS][SSH_FAULTS]; /* of those that were not */
};

/* True if the use may go on. `failure` is why it cannot even if allowed, or NULL. */
bool ssh_records_add(struct ssh_records *records, struct supervisor *supervisor,
                     const struct ssh_use *use, const char *failure);

void ssh_records_write_counts(struct ssh_records *records, struct supervisor *supervisor);
