/* Where a gate stands: what follows from each kind of place, and the facts of this one. */
#pragma once

#include "dns/resolver.h"
#include "fwctl/hazards/hazards.h"
#include "fwctl/supervisor/config.h"
#include "policies/policy.h"

enum {
    PLACEMENT_RUN,
    PLACEMENT_UP,
    PLACEMENT_OUTSIDE,
    PLACEMENT_INTERFACE,
    PLACEMENT_SERVE,
    PLACEMENT_SPLIT,
};

struct placement_kind {
    const char *name;
    const char *default_parent; /* for a policy that names none; or NULL */
    bool has_fence;             /* else its clients come of their own accord */
    bool is_sandbox;            /* it has its own view of the files, and ends with its command */
    bool is_lasting;            /* its rules outlive the supervisor */
    bool shares_network;        /* the gate is in its clients' network namespace */
    bool is_split;              /* the rules are loaded by another fwctl, inside */
    bool names_clients;         /* there are several, so records say which */
};

extern const struct placement_kind placements[];

/* The command fills it in. */
struct placement {
    const struct placement_kind *kind;
    const char *target;    /* what is fenced, in words */
    const char *interface; /* for PLACEMENT_INTERFACE */
    int network;           /* the fenced namespace, not owned; -1 for `run` and `serve` */
    const char *signature; /* equal for two `up` commands that ask for the same; or NULL */
    char proxy_url[96];
    char metrics_url[96]; /* or "" */

    const char *resolv_conf;
    uid_t gate_uid; /* or GATE_SAME_UID */
    bool is_detached;
    bool has_command; /* whose environment fwctl made */
    struct resolver_setup resolver;

    bool has_hazards; /* else the sandbox's own namespaces rule them out */
    struct hazard_scope hazards;
    struct launcher *launcher; /* of a sandbox, once there is one */
    const char *reviewed;      /* its workspace, if the workload writes a copy of that */

    /* PLACEMENT_SPLIT */
    const char *listener; /* its id */
    const char *project;  /* of a dev container; or NULL */

    const char *mounted; /* a folder that the workload's container mounts; or NULL */
};

/* Whether the workload could change the file at `path`, and if so `how`. */
bool placement_can_write(const struct placement *placement, const char *path, struct error *how);

/* Fails if `path`, which may be NULL, is in the folder `mounted`. It is `what`. */
bool placement_check_unshared(const struct placement *placement, const char *path, const char *what,
                              const char *remedy, struct error *error);

/* The same, for the keys that the options name, and for the secrets' files. */
bool placement_check_keys(const struct placement *placement, const struct supervisor_config *config,
                          struct error *error);
bool placement_check_secrets(const struct placement *placement, const struct policy *policy,
                             struct error *error);
