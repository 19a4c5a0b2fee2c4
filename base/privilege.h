/* Giving up privilege, for good. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* Whether this process has a capability (CAP_NET_ADMIN, say) in its effective set. */
bool privilege_has(int capability);

/* Takes one capability out of the effective set. */
bool privilege_forgo(int capability);

/* Changes every user and group id, and keeps the capabilities that privilege_drop needs. */
bool privilege_become(uid_t uid, gid_t gid, const gid_t *groups, size_t group_count,
                      struct error *error);

/* Empties every capability set that this process can, and sets no_new_privs. */
bool privilege_drop(struct error *error);

/* kill(2) for a child that became `uid`. Without CAP_KILL, it takes that uid for a moment. */
void privilege_kill(pid_t pid, uid_t uid, int signal_number);
