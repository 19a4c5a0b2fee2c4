/*
 * Memory, CPU and process limits. What the user set is applied or is an error; the default cap on
 * processes is applied where it can be. Scratch space is the view's concern, and the timeout the
 * launcher's.
 */
#pragma once

#include <signal.h>
#include <sys/resource.h>

#include "launcher/workload/launch.h"

/* In the supervisor, before init exists. Folders that it makes are added to `leftovers`. */
struct limits *limits_create(const struct launch *launch, struct strings *leftovers,
                             struct error *error);

/* In the supervisor, once init has been forked and before it builds anything. */
bool limits_admit(struct limits *limits, pid_t init, struct error *error);

/*
 * file_size, open_files, cpu_time and no core dumps, for a process and its heirs; 0 is this one.
 * With no `policy`, only the last: a guest keeps the others for each of its commands.
 */
bool limits_apply_rlimits(pid_t pid, const struct limits_policy *policy, struct error *error);

/* In init, before work that it can refuse: limits.cpu_time binds it too, and would end it all. */
bool limits_leave_init_time(void);

/* The same with a smaller share, so that a trace never costs init its other work. */
bool limits_leave_trace_time(void);

/* The hard limit in the row `name` of /proc/PID/limits, or the soft one; false if unlimited. */
bool limits_read_rlimit(struct cursor table, const char *name, bool hard, uint64_t *value);

/* In place, in the workload: applies the rlimits, and refuses what needs a cgroup or a namespace.
 */
bool limits_apply_in_place(const struct limits_policy *policy, struct error *error);

/* Adds "resources" to an open JSON object, as the kernel reports them. `status` is
 * /proc/PID/limits. */
void limits_describe(const struct limits *limits, struct cursor status, struct buffer *json);

/*
 * After init is reaped: adds what the run used, and "limit" if one ended it or was reached, which
 * the user is told too. `usage` is NULL if it is not known.
 */
void limits_finish(struct limits *limits, int exit_code, const struct rusage *usage,
                   struct buffer *json);

void limits_free(struct limits *limits);
