/* In init: answers the requests of base/socket_owner.h. */
#pragma once

#include "base/error.h"

/*
 * `requests` raises SIGIO, and must be kept open. Standard error must still be fwctl's own. Without
 * `sees_programs`, as when they are in a guest, no socket has an owner.
 */
void socket_owner_open(int requests, bool sees_programs);

/* Keeps a thread for them, which a workload at limits.pids then cannot crowd out. */
bool socket_owner_stay(struct error *error);

/* After SIGIO. It never blocks. */
void socket_owner_wake(void);
