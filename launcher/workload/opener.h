/* The sandbox's xdg-open, for a policy with `browser`: this program, mounted under that name. */
#pragma once

#include "policies/policy.h"

struct command;

#define OPENER_NAME   "xdg-open"
#define OPENER_FOLDER "/run/fwctl/bin"
#define OPENER_PATH   OPENER_FOLDER "/" OPENER_NAME

/*
 * Points PATH and BROWSER at it; and `command` too if that names it, since the command was looked
 * for among the host's files. False only for want of memory.
 */
bool opener_offer(struct strings *environment, struct command *command,
                  const struct process_policy *policy);
