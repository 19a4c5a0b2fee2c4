/* The view's steps for git, and the readers of git's files that they share. */
#pragma once

#include "launcher/fs/steps.h"

/* Adds the git folder of a workspace that is a linked worktree or a submodule. */
void git_plan(struct view *view);

/* Gives the home a git configuration with the caller's name and e-mail address, if there are any.
 */
void git_seed_identity(struct view *view);

/* Protects the repository of each writable tree, with its submodules and worktrees. */
void git_protect(struct view *view);

/* Tells the user of each git folder that was valid at the start, and no longer is. */
void git_report_damage(const struct view *view);

/*
 * Reads one of git's files. False if there is none, or if the view has failed for it. A file that
 * `is_optional` is one that git can do without: it may be closed to this user by another.
 */
bool git_read(struct view *view, const char *path, bool is_optional, struct buffer *text);

/* git-config(1), "pathname". The result is absolute, and may still have links in it. */
bool git_locate(struct view *view, const char *folder, const char *value, char path[PATH_MAX]);

/* Follows a file that holds `prefix` and a path, which starts at the file's folder. */
bool git_follow(struct view *view, const char *folder, const char *name, const char *prefix,
                struct resolved_path *resolved);

/* Where the .git file in `tree` says that its git folder is. False if there is no such folder. */
bool git_follow_file(struct view *view, const char *tree, struct resolved_path *folder);

/* Whether git would accept `folder` as a git folder. */
bool git_is_valid(const char *folder);
