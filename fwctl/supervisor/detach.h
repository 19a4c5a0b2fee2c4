/* Going into the background, but only once there is good news to return with. */
#pragma once

#include "base/error.h"

/*
 * Forks. The child gets a descriptor for detach_finish. The parent gets -1, and in `status` what to
 * exit with: success once the child has finished detaching, and else the child's own status.
 */
int detach_begin(int *status);

/* Lets the parent return, and lets go of all that was inherited from it. */
void detach_finish(int ready);
