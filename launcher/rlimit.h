/* The limits that the kernel keeps for each process. None is ever raised past its hard limit. */
#pragma once

#include <sys/types.h>

#include "policies/policy.h"

/* file_size, open_files, cpu_time and no core dumps, for a process (0 is this one) and its heirs.
 */
bool rlimit_apply(pid_t pid, const struct limits_policy *policy, struct error *error);

/* How long a process may compute before SIGXCPU. SIGKILL comes a second later. */
uint64_t rlimit_cpu_seconds(const struct limits_policy *policy);

/* Whether RLIMIT_NPROC would bind a sandbox of this user, and count nothing outside it. */
bool rlimit_binds_processes(void);
bool rlimit_cap_processes(pid_t pid, uint64_t count, struct error *error);

/* The hard limit in the row `name` of /proc/PID/limits, or the soft one; false if unlimited. */
bool rlimit_read(struct cursor table, const char *name, bool hard, uint64_t *value);
