/* In init: answers the requests of base/socket_owner.h. */
#pragma once

#include "base/error.h"

/*
 * Opens the channel, of which `*far_end` is for the gate and the result must be kept open; or
 * returns -1. Standard error must still be fwctl's own. A request raises SIGIO.
 */
int socket_owner_open(int *far_end, struct error *error);

/* After SIGIO. It never blocks. */
void socket_owner_wake(void);
