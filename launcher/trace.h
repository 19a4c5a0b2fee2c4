/* In init: process.trace. Without trace_start, the other calls do nothing. */
#pragma once

#include "launcher/workload/command.h"
#include "policies/policy.h"

/* Once init is confined, and before it forks. `gate` is the channel of base/spawn.h. */
bool trace_start(int gate, const struct process_policy *policy, struct error *error);

/* Descriptors that must stay open: the first in init, the second in its forks too. Or -1. */
int trace_listener(void);
int trace_channel(void);

/* Around the fork of a command of `fwctl exec`, until execs_owner_of knows it. */
void trace_begin_command(uint64_t exec);
void trace_end_command(void);

/* In a fork of init that is about to execute `command`: nobody else may read its memory. */
void trace_own_command(const struct command *command);

/* The pid in the `spawn` record of the program that a process runs; without a trace, `pid`. */
pid_t trace_pid_of(pid_t pid);

/* Once the sandbox is empty. */
void trace_finish(void);
