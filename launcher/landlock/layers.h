/* Landlock layers that each withhold one right from all but the files that are named. */
#pragma once

#include "base/error.h"
#include "launcher/fs/plan.h"
#include "policies/policy.h"

enum {
    /* Before this ABI, any layer stops every rename and link from one folder to another. */
    LANDLOCK_ABI_RENAME = 2,
    LANDLOCK_ABI_SOCKETS = 9,
};

/* Only these can be executed, with their interpreters and loaders. A folder stands for all in it.
 */
bool landlock_limit_commands(const struct strings *names, const char *search_path,
                             struct error *error);

/* Of the Unix sockets with a path that were made outside, only the plan's can be reached. */
bool landlock_limit_sockets(const struct plan *plan, struct error *error);
