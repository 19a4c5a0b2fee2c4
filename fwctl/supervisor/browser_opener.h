/* The host's program that opens an address: the caller's $BROWSER, or else xdg-open. */
#pragma once

#include <sys/types.h>

#include "launcher/launcher.h"
#include "launcher/workload/command.h"

/* Zeroed is empty. */
struct opener {
    struct command command;
    struct strings
        environment; /* the caller's, less every path that leads to the workload's files */
};

/* Nothing that it finds is in the workspace, or where the workload of `launcher` can write. */
bool opener_find(struct opener *opener, const struct launcher *launcher, const char *address,
                 struct error *error);

/* In a session of its own, in /, with no descriptor of ours. It outlives us. -1 sets errno. */
pid_t opener_start(const struct opener *opener);

void opener_free(struct opener *opener);
