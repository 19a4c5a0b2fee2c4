/*
 * Starts a workload in a sandbox, in steps, so that the supervisor can write the record in between:
 *
 *     launcher_create    namespaces, files and limits are in place; nothing of the workload has run
 *     launcher_describe  what the kernel says is in force
 *     launcher_start     the workload runs, watched on the caller's event loop
 *     launcher_finish    after on_exit: how it ended, and what it used
 *
 * If the caller dies at any point, the kernel ends the whole sandbox.
 */
#pragma once

#include "launcher/workload/launch.h"

struct event_base;

struct launch_result {
    int exit_code; /* the workload's, 128+N for signal N, or 124 to 127 as `fwctl run` documents */
    bool timed_out;
};

struct launcher *launcher_create(const struct launch *launch, struct error *error);

/* An append-only descriptor, owned by the launcher, for the file at LAUNCHER_DENIALS_PATH. */
int launcher_denials_file(const struct launcher *launcher);

/* The workspace's absolute path; the command; and the file that it names, or NULL if there is none.
 */
const char *launcher_workspace(const struct launcher *launcher);
char *const *launcher_command(const struct launcher *launcher);
const char *launcher_command_path(const struct launcher *launcher);

/* Whether the workload could change the file at `path`, or what that path leads to. */
bool launcher_can_write(const struct launcher *launcher, const char *path);

/*
 * Adds a member for each boundary to an open JSON object, as read back from the kernel: before the
 * start, as it is now; after the exit, as it was when the workload ended.
 */
void launcher_describe(const struct launcher *launcher, struct buffer *json);

/*
 * From here on the launcher handles, on `base`, every signal that is meant for the workload but
 * SIGHUP. It watches its processes by pidfd, and leaves SIGCHLD and other children alone.
 */
bool launcher_start(struct launcher *launcher, struct event_base *base, struct error *error);

/* Passes a signal to the workload; SIGKILL ends the whole sandbox. */
void launcher_signal(struct launcher *launcher, int signal_number);

/* After on_exit: whether limits.timeout ended it. */
bool launcher_has_timed_out(const struct launcher *launcher);

/* Adds what the run used and changed to an open JSON object, for the `end` record. */
struct launch_result launcher_finish(struct launcher *launcher, struct buffer *json);

/* Ends the sandbox if it still runs, and removes all that was made for it. */
void launcher_free(struct launcher *launcher);
