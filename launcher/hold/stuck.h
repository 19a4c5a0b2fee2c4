/*
 * A protected path is a mount point, so it cannot be removed or replaced; and `git switch` exits 0
 * all the same. The kernel tells nobody of such an attempt, so this looks for its traces.
 */
#pragma once

#include "launcher/fs/view.h"

/* Zeroed is empty. */
struct stuck {
    char *checkout, *git_folder;
    off_t reflog_size, stash_size;
};

/* Before the command starts. It also keeps git from replacing a copy that has not changed. */
void stuck_begin(struct stuck *stuck, struct view *view);

/* After the sweep, since it runs git. `failed_command` is NULL if it exited 0. */
void stuck_report(const struct stuck *stuck, const struct view *view, char *const *failed_command);

void stuck_free(struct stuck *stuck);
