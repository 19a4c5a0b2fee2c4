/*
 * The patch that `fwctl diff` prints. `git apply` passes over lines that start with "#", and no
 * file's name or content can start a line so: such lines carry the marks, and the changes that
 * `git apply` would refuse.
 */
#pragma once

#include "fwctl/changes/listing.h"

/* Before each line of such a change. */
#define PATCH_ASIDE "#| "

/* `*left_out` counts the files whose content could not be put in it. A comment names each. */
bool patch_write(const struct listing *listing, size_t *left_out, struct error *error);
