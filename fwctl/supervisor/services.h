/*
 * What a sandbox is offered on Unix sockets of fwctl's own: the ssh agent and the browser.
 *
 *     services_open → launcher_create → services_unlink → services_start → services_stop
 */
#pragma once

#include "launcher/workload/launch.h"

struct supervisor;

/* Zeroed is closed. */
struct service {
    char *source;
    int listener; /* valid with a `source` */
    void *state;  /* once it has started */
};

enum {
    SERVICES = 2
};

/* Listens for those that the policy asks for, and adds their sockets to `launch`. */
bool services_open(struct supervisor *supervisor, struct launch *launch, struct error *error);

/* From here on, only the sandbox can reach them. */
void services_unlink(const struct supervisor *supervisor);

/* Once the `start` record is written, and before the workload runs. */
bool services_start(struct supervisor *supervisor, struct error *error);

/* Once the sandbox is empty and before its `end`, so that they can write their last records. */
void services_stop(struct supervisor *supervisor);
