/* The view's steps for git, and the readers of git's files that they share. */
#pragma once

#include "launcher/fs/steps.h"

/*
 * Adds the git folder of a workspace that is in a linked worktree or a submodule. Tells the user if
 * the top of the workspace's checkout is not shown.
 */
void git_plan(struct view *view);

/* Once all is hidden: keeps git inside from committing a hidden file as empty or deleted. */
void git_plan_hidden(struct view *view, const char *search_path, struct strings *environment);

/*
 * Adds the paths that git obeys for `git_folder` and its `checkout`: each configuration file, the
 * folders of hooks, a monitor. They need not exist. With NULL for both, only the user's own files.
 */
void git_find_settings(struct view *view, const char *git_folder, const char *checkout,
                       struct strings *paths);

/* The git folder of a checkout. If its .git names one that is missing, `folder->real` has that. */
bool git_find_folder(struct view *view, const char *checkout, struct resolved_path *folder);

/* The .git file of the linked worktree whose git folder this is, if the two name each other. */
bool git_find_worktree(struct view *view, const char *git_folder, struct resolved_path *file);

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
