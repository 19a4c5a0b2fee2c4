/* Which checkout a path is in, and what git tracks there. No git is run. */
#pragma once

#include "base/path.h"

/* The nearest folder at or above `folder`, which is absolute, that has a .git. */
bool tracked_find_top(const char *folder, char top[PATH_MAX]);

/*
 * Calls `visit` with each path in the index of `git_folder`, made absolute from `top`, and its
 * mode. Of a split index it may also give paths that were tracked once. False if the index is there
 * and cannot be read.
 */
bool tracked_visit(const char *git_folder, const char *top,
                   void (*visit)(void *context, const char *path, mode_t mode), void *context);
