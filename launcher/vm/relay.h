/* fwctl-vm: the sandbox's workload, which stands in for the commands that run in the guest. */
#pragma once

#include "launcher/workload/launch.h"

/* The `run` of a struct launch_guest. */
_Noreturn void relay_main(struct launch_guest *guest, const struct init *init, int orders);
