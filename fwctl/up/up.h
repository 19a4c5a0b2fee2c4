/* One `fwctl up`, shared by the files that carry it out. */
#pragma once

#include "fwctl/supervisor/supervisor.h"
#include "fwctl/up/entry.h"
#include "fwctl/up/target.h"

struct up {
    const struct options *options;
    struct supervisor supervisor;
    struct target target;
    struct digest signature;
    struct endpoint listen; /* port 0 for the default */
    bool has_command;
    struct entry entry;
    int status;
};

/* fence.c: fills in the placement, before the supervisor opens; and builds the fence, after. */
bool up_check_privilege(struct error *error);
bool up_place(struct up *up, struct error *error);
bool up_build_fence(struct up *up, struct error *error);

/* tend.c: runs the loop until the fence is to end. */
bool up_loop(struct up *up, struct error *error);
