/*
 * Starts a workload in steps, so that the supervisor can write the record in between:
 *
 *     launcher_create    namespaces, files and limits are in place; nothing of the workload has run
 *     launcher_describe  what the kernel says is in force
 *     launcher_start     the workload runs, watched on the caller's event loop
 *     launcher_finish    after on_exit: how it ended, and what it used
 *
 * For `run` the workload is in a sandbox, which the kernel ends if the caller dies at any point.
 * For `up` it runs in place: a child with another user's identity, no privilege, and every bound
 * that needs no namespace. The caller may then be a container's pid 1, so it reaps every child and
 * takes every signal itself, and tells the launcher.
 */
#pragma once

#include <signal.h>

#include "launcher/workload/launch.h"

struct event_base;
struct exec_setup;

struct launch_result {
    int exit_code; /* the workload's, 128+N for signal N, or 124 to 127 as `fwctl run` documents */
    bool timed_out;
    bool has_failed; /* something that the workload wrote may be left in a protected place */
};

struct launcher *launcher_create(const struct launch *launch, struct error *error);

/* An append-only descriptor, owned by the launcher, for the file at LAUNCHER_DENIALS_PATH. */
int launcher_denials_file(const struct launcher *launcher);

/* The channel of base/socket_owner.h, which the launcher owns too. */
int launcher_owners_channel(const struct launcher *launcher);

/* The workspace's absolute path; the command; and the file that it names, or NULL if there is none.
 */
const char *launcher_workspace(const struct launcher *launcher);
char *const *launcher_command(const struct launcher *launcher);
const char *launcher_command_path(const struct launcher *launcher);

/* 0 if the command was found; or else the exit code that it would have, and why. */
int launcher_check_command(const struct launcher *launcher, struct error *error);

/* A variable of the workload's, or NULL. */
const char *launcher_variable(const struct launcher *launcher, const char *name);

/* Whether the workload could change the file at `path`, or what that path leads to. */
bool launcher_can_write(const struct launcher *launcher, const char *path);

/*
 * Adds a member for each boundary to an open JSON object, as read back from the kernel: before the
 * start, as it is now; after the exit, as it was when the workload ended.
 */
void launcher_describe(const struct launcher *launcher, struct buffer *json);

/* Before the start: a variable whose value was not known at launcher_create. */
void launcher_set_variable(struct launcher *launcher, const char *name, const char *value);

/*
 * For a sandbox, the launcher now handles on `base` every signal that is meant for the workload but
 * SIGHUP. It watches its processes by pidfd, and leaves SIGCHLD and other children alone.
 */
bool launcher_start(struct launcher *launcher, struct event_base *base, struct error *error);

/* As terminal_notify, for the terminal that the launcher made. */
bool launcher_notify(struct launcher *launcher, struct cursor sequence);

/* Passes a signal to the workload; SIGKILL ends the whole sandbox. */
void launcher_signal(struct launcher *launcher, int signal_number);

/* For a sandbox that has started; see exec_leader.h and execs.h. On failure they set errno. */
bool launcher_exec(struct launcher *launcher, uint64_t exec, const struct exec_setup *setup,
                   const int *fds);
void launcher_signal_exec(struct launcher *launcher, uint64_t exec, int number, bool is_for_tree);
int launcher_open_terminal(const struct launcher *launcher);

/*
 * A guest has a loopback of its own. The first carries the ports of `policy`'s localhost rules, and
 * `proxy`, out to the sandbox's. The second carries a port in, and is called from a process that
 * has entered the sandbox's network. Neither does anything without a guest.
 */
void launcher_forward_ports(struct launcher *launcher, const struct policy *policy, uint16_t proxy);
bool launcher_publish(struct launcher *launcher, uint16_t port, struct error *error);

/* Ends a sandbox as its timeout would; and whether anything has begun to end it. */
void launcher_end(struct launcher *launcher);
bool launcher_is_ending(struct launcher *launcher);

/* In place: for each child that has exited, before the caller reaps it. */
void launcher_child_exited(struct launcher *launcher, const siginfo_t *child);
bool launcher_has_ended(const struct launcher *launcher);

/* Once it is ending: whether limits.timeout ended it. */
bool launcher_has_timed_out(const struct launcher *launcher);

/* If its guest has failed, the lines that were said of that; at most MESSAGE_DATA_MAX bytes. */
struct cursor launcher_last_words(const struct launcher *launcher);

/* Ends the workload if it still runs. Adds what a sandbox used and changed to the `end` record. */
struct launch_result launcher_finish(struct launcher *launcher, struct buffer *json);

/* Ends the sandbox if it still runs, and removes all that was made for it. */
void launcher_free(struct launcher *launcher);
