/*
 * The view's last step: private copies, in launch->kept, of what must not reach the real files. It
 * comes after hiding, so that nothing hidden is copied.
 */
#pragma once

#include "launcher/changes/copy.h"
#include "launcher/fs/view.h"
#include "launcher/hold/walk.h"

bool hold_plan(struct view *view, struct error *error);

/* For a review: adds to kept->named what git's real configuration has come to name since. */
void hold_name_settings(struct kept *kept);

/* The rest is for the files of this folder. */

/* Of the whole workspace; and of the protected paths in each tree that is still writable. */
bool hold_workspace(struct view *view, bool is_new, struct error *error);
bool hold_protected(struct view *view, struct error *error);

void hold_add(struct view *view, struct strings *list, const char *path);

/* For copy.choose: a hidden file or a socket gets only a mount point. */
bool hold_is_hidden(const struct view *view, const char *path);

/* Searches each of `trees` that no other holds. */
void hold_search(const struct strings *trees, struct findings *findings);

/*
 * Adds the built-in protected paths that are, or are in, findings->names. In a tree that is no
 * project, such as a cache, only those at the top count.
 */
void hold_list_built_in(const struct kept *kept, const struct findings *findings,
                        struct strings *paths, bool *failed);

/* Adds what git's configuration names for each checkout and git folder. */
void hold_list_settings(struct view *view, const struct findings *findings, struct strings *paths);

/* `git worktree prune` takes a worktree that it cannot see for gone, so its .git is shown. */
bool hold_find_outside_worktree(struct view *view, const char *git_folder,
                                struct resolved_path *file);

enum config_occasion {
    CONFIG_REFRESH,    /* the copy takes what changed in the real file */
    CONFIG_CARRY_BACK, /* and the real file takes the copy's harmless changes */
};

/* For a git configuration that has a private copy. Sets `*is_rebased` if the base has changed. */
bool config_merge(struct kept *kept, const char *path, enum config_occasion occasion,
                  bool *is_rebased, struct error *error);
