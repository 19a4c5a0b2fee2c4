/* Where a fence stands, as far as the supervisor needs to know. The command fills it in. */
#pragma once

#include "dns/resolver.h"
#include "fwctl/hazards/hazards.h"

#define PLACEMENT_SERVE "serve"

struct placement {
    const char *name;      /* "run", "up", "outside", "interface" or "serve" */
    const char *target;    /* what is fenced, in words */
    const char *interface; /* or "" */
    int network;           /* the fenced namespace, not owned; -1 for `run` and `serve` */
    const char *signature; /* equal for two `up` commands that ask for the same; or "" */
    char proxy_url[96];
    char metrics_url[96]; /* or "" */
    bool has_no_fence;    /* its clients come of their own accord */

    const char *resolv_conf;
    uid_t gate_uid; /* or GATE_SAME_UID */
    bool is_detached;
    bool has_command; /* whose environment fwctl made */
    struct resolver_setup resolver;

    bool has_hazards; /* else the sandbox's own namespaces rule them out */
    struct hazard_scope hazards;

    /* Whether the workload could change the file at `path`, and if so `how`. */
    bool (*can_write)(const struct placement *placement, const char *path, struct error *how);
};
