/* The homes that `run --home` keeps in the state folder. A workload made all that is in them. */
#pragma once

#include "base/error.h"
#include <stdint.h>

/* The name of the largest, or NULL. `*bytes` is at least its size: large ones are not read whole.
 */
char *homes_find_largest(const char *state, uint64_t *bytes);

/* Removes the folder, which no sandbox may be using, and adds its size to `*bytes`. */
bool homes_remove(const char *folder, bool dry_run, uint64_t *bytes, struct error *error);
