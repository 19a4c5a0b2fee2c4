/* In init: the commands of `fwctl exec`, each known by the number that the supervisor gave it. */
#pragma once

#include "launcher/exec_leader.h"

/* A failure is reported on the command's own channel. */
void execs_start(struct workload *workload, uint64_t exec, const struct exec_setup *setup,
                 const int fds[EXEC_FDS]);

/* Signals its whole tree; or else the command, as signals_deliver does. */
void execs_signal(uint64_t exec, int number, bool is_for_tree);

/* For each child of init that has stopped or ended. */
void execs_child_changed(pid_t child, int status);

bool execs_are_left(void);

/* The command in whose tree a process is, or 0. Any thread may ask. */
uint64_t execs_owner_of(pid_t pid);
