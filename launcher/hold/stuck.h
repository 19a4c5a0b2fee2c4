/*
 * A covered file is a mount point, so git cannot replace it; and `git switch` exits 0 all the same.
 * This finds the files that git needed to replace, for the user to be told.
 */
#pragma once

#include "launcher/fs/view.h"

/* Zeroed is empty. */
struct stuck {
    char *checkout, *reflog;
    off_t reflog_size;
    struct timespec git_changed;
};

void stuck_begin(struct stuck *stuck, struct view *view);

/* After the sweep, since it runs git. */
void stuck_report(const struct stuck *stuck, const struct view *view, bool has_command_failed);

void stuck_free(struct stuck *stuck);
