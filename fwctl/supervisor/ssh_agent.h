/* The policy's `ssh`, as one of services.h. */
#pragma once

#include "base/error.h"

struct supervisor;

void *ssh_agent_start(struct supervisor *supervisor, int listener, struct error *error);
void ssh_agent_stop(void *state);
