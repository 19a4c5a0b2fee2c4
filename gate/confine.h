/* What the gate gives up, in the order that it does. */
#pragma once

#include "gate/gate.h"

/* Leaves behind the supervisor's descriptors, terminal, signal handlers, environment and privilege.
 */
bool confine_detach(const struct gate_setup *setup, struct error *error);

/* No more files, if the kernel has Landlock. `abi` is the version applied, or 0. */
bool confine_files(int *abi, struct error *error);

/* No more system calls but those for memory, time, IP sockets and descriptors that it has. */
bool confine_system_calls(struct error *error);
