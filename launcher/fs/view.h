/*
 * What a workload sees of the files. It is worked out in the caller's process, before any namespace
 * exists: each part below adds its entries to one plan. Those that take no error record a failure
 * in the view, or want of memory in the plan, and the launch then stops.
 */
#pragma once

#include "base/path.h"
#include "launcher/fs/plan.h"
#include "launcher/launcher.h"
#include "launcher/workload/command.h"

struct view {
    const struct launch *launch;
    struct plan plan;
    char *workspace;
    char *home;            /* $HOME inside */
    char *host_home;       /* the caller's, with no link in it; NULL if there is none */
    char *repository;      /* the git folder that the workspace's .git file leads to, or NULL */
    struct strings absent; /* protected paths that the workload is able to create */
    struct strings git_folders; /* each writable .git that was valid at the start */
    bool failed;                /* something may be left unprotected or unhidden */
    struct error failure;       /* the first reason */
};

/* Everything but the programs, whose search path may depend on `home`. */
bool view_begin(struct view *view, const struct launch *launch, struct error *error);

/* Adds the command, the toolchains on PATH and the trust stores, and settles the plan. */
bool view_finish(struct view *view, const struct command *command, struct strings *environment,
                 struct error *error);

/* view_begin and view_finish for a workload that gets no mounts: only what the host has. */
bool view_plan_in_place(struct view *view, const struct launch *launch,
                        const struct command *command, const char *search_path,
                        struct error *error);

/* `root` is the root folder of a sandbox that was built from this view. */
bool view_can_write(const struct view *view, int root, const char *path);

/* Add to the open "files" boundary, and to the `end` record. `scratch` is from mounts_apply. */
void view_describe(const struct view *view, int scratch, struct buffer *json);
void view_report(const struct view *view, const struct launch *launch, int scratch,
                 struct buffer *json);

void view_free(struct view *view);

/* Stops the launch, and returns false. */
bool view_fail(struct view *view, const char *format, ...) PRINTF(2, 3);

/*
 * Every failed call on a path that is to be protected or hidden comes here, with its errno. The
 * launch goes on only if there is nothing at the path, or if `obstacle` is closed and no workload
 * can open it. Otherwise it stops: "cannot DOING OBSTACLE: PROBLEM".
 */
void view_check(struct view *view, const char *doing, const char *obstacle, int problem);

/* view_find and path_next_entry, with view_check. */
bool view_find_checked(struct view *view, const char *doing, struct resolved_path *resolved,
                       const char *folder, const char *path);
const struct dirent *view_next_entry(struct view *view, const char *doing, DIR *folder,
                                     const char *path);

/* Hides what is at `path`, if anything. */
void view_hide(struct view *view, const char *folder, const char *path);

/* path_resolve, and then whether the path exists. For what is only shown. */
bool view_find(struct view *view, struct resolved_path *resolved, const char *folder,
               const char *path);

/*
 * view_find for a path as a policy has it. False if it cannot be spelt out; if that is because a
 * variable has no value, the problem is ENOENT, and the user is told what fwctl is not `doing`.
 */
bool view_find_written(struct view *view, struct resolved_path *resolved, const char *written,
                       const char *doing);

/* view_find for a file to copy from: false too if it is hidden, or a workload may have chosen it.
 */
bool view_find_source(struct view *view, struct resolved_path *resolved, const char *folder,
                      const char *path);

/* The content of such a file. If it is there and permitted but cannot be read, the user is told. */
bool view_read(struct view *view, const char *folder, const char *path, struct buffer *content);

/* Adds where a route ends, and the links that lead there, so that its first spelling works too. */
void view_add(struct view *view, enum mount_kind kind, const struct resolved_path *resolved);
void view_add_links(struct view *view, const struct resolved_path *resolved);

/* view_find and view_add. False if there is nothing at that path. */
bool view_add_path(struct view *view, enum mount_kind kind, const char *folder, const char *path);

/* The link on a route that leads out of the workspace or a writable tree, or NULL. A workload may
 * have made it. */
const char *view_escaping_link(const struct view *view, const struct resolved_path *resolved);

/* system.c: the system's folders, /dev, /proc and the scratch space. */
void system_plan(struct view *view);

/* home.c: which folder is the home; then what is mounted there; last, the files that it starts
 * with. */
void home_find(struct view *view);
bool home_plan(struct view *view, struct error *error);
void home_furnish(struct view *view);

/* git.c: a git configuration with the caller's name and e-mail address, or nothing. */
void git_identity(struct view *view, struct buffer *config);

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

/* Whether git would accept `folder` as a git folder. */
bool git_is_valid(const char *folder);

/* Where the .git file in `tree` says that its git folder is. False if there is no such folder. */
bool git_follow_file(struct view *view, const char *tree, struct resolved_path *folder);

/* Adds the git folder of a workspace that is a linked worktree or a submodule. */
void git_plan(struct view *view, enum mount_kind kind);

/* hide.c: filesystem.hide and secrets' files. It comes after every grant, to withdraw them. */
bool hide_plan(struct view *view, struct error *error);

/* stores.c: has clients trust the launch's authority, by files and by variables. */
void stores_plan(struct view *view, const struct command *command, struct strings *environment);

/* ssh.c */
void ssh_plan(struct view *view);

/* etc.c */
void etc_hide_secrets(struct view *view);
bool etc_plan(struct view *view, struct cursor resolv_conf, struct error *error);

/* `original` with host names looked up in files and DNS alone. False if they already are. */
bool etc_rewrite_nsswitch(struct cursor original, struct buffer *rewritten);

/* grants.c: the workspace, filesystem.read, write and sockets; and the refusal of those that reach
 * fwctl's own folders. */
bool grants_guard(struct view *view, struct error *error);
bool grants_plan(struct view *view, const struct launch *launch, struct error *error);

/* protect.c. The report tells the user, and the `end` record, which absent paths have appeared. */
bool protect_plan(struct view *view, const struct launch *launch, struct error *error);
void protect_report(const struct view *view, const struct launch *launch, struct buffer *json);

/* toolchains.c */
void toolchains_plan(struct view *view, const struct command *command, const char *search_path);
