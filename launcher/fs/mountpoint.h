#pragma once

#include "base/error.h"
#include "launcher/fs/plan.h"

/* Makes an entry's place beneath the working directory; for a link or a seed, the thing itself. */
bool mountpoint_make(const struct mount *mount, struct error *error);
