/* The host's program that opens an address: the caller's $BROWSER, or else xdg-open. */
#pragma once

#include <sys/types.h>

#include "base/path.h"
#include "fwctl/supervisor/placement.h"

/* Zeroed is empty. */
struct opener {
    char program[PATH_MAX];
    struct strings arguments, environment;
};

/* It runs outside, as a secret's command does, and is vetted in the same way. */
bool opener_find(struct opener *opener, const struct placement *placement, const char *address,
                 struct error *error);

/* In a session of its own, in /, with no descriptor of ours. It outlives us. -1 sets errno. */
pid_t opener_start(const struct opener *opener);

void opener_free(struct opener *opener);
