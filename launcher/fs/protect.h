/* What the parts of protect_plan share. */
#pragma once

#include "base/gitconfig.h"
#include "launcher/fs/view.h"

/* One search for everything that git obeys. A workload may have shaped what is searched. */
struct git_scan {
    struct view *view;
    struct strings trees, git_folders; /* those already visited */
    unsigned steps;
};

/* protect.c. Read-only if it exists, and otherwise watched: looked for again at the end. */
void protect_resolved(struct view *view, const struct resolved_path *resolved);
void protect_path(struct view *view, const char *folder, const char *path);
void protect_watch(struct view *view, const char *folder, const char *path);

/* protect_git.c: the repository of each writable tree, with its submodules and worktrees. */
void protect_repositories(struct view *view);

/* protect_settings.c: what the configuration and hooks of the checkout `tree` lead to. */
void protect_settings(struct git_scan *scan, const char *git_folder, const char *tree);

/* survey.c. Counts one step, taken at `depth`. False once the view has failed. */
bool git_scan_step(struct git_scan *scan, const char *path, unsigned depth);

/* git_scan_step, and then whether `path` is new to `seen`, which it joins. */
bool git_scan_visit(struct git_scan *scan, struct strings *seen, const char *path, unsigned depth);

/* view_find, opendir and readdir, for which a closed folder is never taken to be an empty one. */
bool git_scan_find(struct git_scan *scan, struct resolved_path *resolved, const char *folder,
                   const char *path);
DIR *git_scan_open(struct git_scan *scan, const char *path);

/* Gives the next entry of the folder at `parent`, and its path. */
const struct dirent *git_scan_next(struct git_scan *scan, DIR *folder, const char *parent,
                                   char path[PATH_MAX]);

/* git_read, at a cost in steps. */
bool git_scan_read(struct git_scan *scan, const char *path, bool is_optional, struct buffer *text);

/* Moves to the next setting of `file` that matches one of `names`, whose values are paths. */
bool git_scan_next_setting(struct git_scan *scan, const char *file, struct gitconfig *config,
                           const char *const *names);
