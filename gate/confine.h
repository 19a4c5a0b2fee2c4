/* What the gate gives up, in the order that it does. */
#pragma once

#include "gate/protocol.h"

struct confinement {
    const char *name;
    uid_t uid;       /* or GATE_SAME_UID */
    const int *keep; /* descriptors */
    size_t keep_count;
    bool drops_stderr;
};

/* Leaves behind inherited descriptors, terminal, signal handlers, environment and privilege. */
bool confine_detach(const struct confinement *confinement, struct error *error);

/* No more files, if the kernel has Landlock. `abi` is the version applied, or 0. */
bool confine_files(int *abi, struct error *error);

/* No more sockets but those that it has, accepts or is sent. The gate itself skips this. */
bool confine_network(struct error *error);

/* No more system calls but those for memory, time, IP sockets and descriptors that it has. */
bool confine_system_calls(struct error *error);
