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
    struct launch_user user;   /* of --user or --workload */
    struct launcher *launcher; /* of the command, or NULL */
    char shared[PATH_MAX];     /* the real path of --share */
    int status;
};

/* fence.c: fills in the placement, before the supervisor opens; and builds the fence, after. */
bool up_check_privilege(struct error *error);
bool up_check_keys(const struct policy *policy, struct error *error);
bool up_place(struct up *up, struct error *error);
bool up_build_fence(struct up *up, struct error *error);

/* command.c. `text` is NAME or UID, and then perhaps ":GROUP" or ":GID". */
bool up_find_user(struct launch_user *user, const char *flag, const char *text,
                  struct error *error);

/* After supervisor_begin. The command is confined before the network is touched, and then waits. */
bool up_create_command(struct up *up, struct error *error);

/* share.c: makes the folder of --share, if there is one; and fills it, once the fence is built. */
bool up_open_share(struct up *up, struct error *error);
bool up_share(const struct up *up, struct error *error);

/* A folder that the workload sees. */
struct share {
    const char *folder;
    const char *inside; /* the workload's path to it */
    const char *proxy_url;
    bool is_for_engine; /* which reads `env` only when it makes the container */
    const struct policy *policy;
    const struct buffer *ca; /* empty unless the policy inspects */
};

bool share_write_roots(const struct share *share, struct error *error);
bool share_write_variables(const struct share *share, struct error *error);

/* An empty file of denials, or -1. If the workload may have touched the old one, it is a new file.
 */
int share_open_denials(const char *folder, bool is_exposed, struct error *error);

/* loop.c: runs the loop until the fence is to end. */
bool up_loop(struct up *up, struct error *error);
