/* The layout of a git folder; see gitrepository-layout(5). */
#pragma once

#include "base/cursor.h"
#include "base/list.h"

/* Whether git could take the folder `name`, which is open as `folder`, for a git folder. */
bool gitdir_is(int folder, const char *name);

/* Whether git may read or write this entry of a git folder, which can hold other files too. */
bool gitdir_may_use(struct cursor name);

/*
 * Whether `path` is in one of these git folders, and is its objects, refs, index or other working
 * state. That comes back from a review through git, and never as files.
 */
bool gitdir_is_state(const struct strings *git_folders, const char *path);

/* Whether a path in a git folder ends with the name of one of its configuration files. */
bool gitdir_is_config(const char *path);

/* The folders in it whose files git obeys, up to a NULL: hooks first, then old forms of remotes. */
extern const char *const gitdir_obeyed[];

/* Whether a git folder is a linked worktree's, by its path. */
bool gitdir_is_linked(const char *folder);
