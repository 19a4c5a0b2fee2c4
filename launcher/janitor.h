/* A small process that removes what the supervisor made, should that be killed before it can. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/list.h"

/* Zeroed is not running. */
struct janitor {
    pid_t pid;
    int lifeline;
};

/* `leftovers` are files and empty folders, which need not exist yet. They are removed last first.
 */
bool janitor_start(struct janitor *janitor, const struct strings *leftovers, struct error *error);

/* Ends it, having removed nothing. */
void janitor_dismiss(struct janitor *janitor);
