/* One `fwctl up`, shared by the files that carry it out. */
#pragma once

#include "fwctl/supervisor/supervisor.h"
#include "fwctl/up/target.h"
#include "launcher/launcher.h"

struct up {
    const struct options *options;
    struct supervisor supervisor;
    struct policy *policy; /* until the supervisor takes it */
    struct target target;
    struct digest signature;
    struct endpoint listen; /* port 0 for the default */
    bool has_command;
    struct launch_user user;
    struct launcher *launcher; /* of the command, or NULL */
    int status;
};

/* fence.c: fills in the placement, before the supervisor opens; and builds the fence, after. */
bool up_check_privilege(struct error *error);
bool up_place(struct up *up, struct error *error);
bool up_build_fence(struct up *up, struct error *error);

/* command.c. `text` is NAME or UID, and then perhaps ":GROUP" or ":GID". */
bool up_find_user(struct launch_user *user, const char *text, struct error *error);

/* After supervisor_begin. The command is confined before the network is touched, and then waits. */
bool up_create_command(struct up *up, struct error *error);

/* loop.c: runs the loop until the fence is to end. */
bool up_loop(struct up *up, struct error *error);
