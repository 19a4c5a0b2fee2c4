/*
 * What a workload sees of the files. It is worked out before any namespace exists: each step adds
 * its entries to one plan, with the calls here. launcher/prepare.c has the order of the steps.
 */
#pragma once

#include "base/path.h"
#include "launcher/fs/plan.h"
#include "launcher/workload/launch.h"

/* An entry of filesystem.read, write or sockets. */
struct grant {
    const char *written;
    struct resolved_path resolved;
};

struct view {
    const struct launch *launch;
    struct plan plan;
    char *workspace;
    enum mount_kind workspace_kind;
    struct grant *grants;
    size_t grant_count;
    struct strings devices; /* filesystem.devices, with its patterns expanded */
    char *home;             /* $HOME inside */
    char *host_home;        /* the caller's, with no link in it; NULL if there is none */
    char *repository;       /* the git folder that the workspace's .git file leads to, or NULL */
    char *checkout;         /* the top of the one that the workspace is in, or NULL */
    char *kept_home;        /* its folder in the state folder, or NULL */
    int home_journal;       /* with `kept_home`; see home_kept.c */
    char *project_home;     /* where filesystem.per_project is kept, once there is any */
    int project_lock;       /* with `project_home` */
    size_t copied_bytes;
    bool has_tokens;             /* a package client's settings may have one */
    struct globs *hide_globs;    /* filesystem.hide, or NULL */
    struct strings absent;       /* protected paths that the workload is able to create */
    struct globs *protect_globs; /* filesystem.protect, and what it matched at the start */
    bool failed;                 /* something may be left unprotected or unhidden */
    struct error failure;        /* the first reason */
};

/* `root` is the root folder of a sandbox that was built from this view. */
bool view_can_write(const struct view *view, int root, const char *path);

void view_free(struct view *view);

/* False, with the reason, once the view has failed or its plan has run out of memory. */
bool view_is_sound(const struct view *view, struct error *error);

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

/* Adds where a path ends, and the links that lead there, so that its first spelling works too. */
void view_add(struct view *view, enum mount_kind kind, const struct resolved_path *resolved);
void view_add_links(struct view *view, const struct resolved_path *resolved);

/* view_find and view_add. False if there is nothing at that path. */
bool view_add_path(struct view *view, enum mount_kind kind, const char *folder, const char *path);

/* The link on a path that leads out of the workspace or a writable tree, or NULL. A workload may
 * have made it. */
const char *view_escaping_link(const struct view *view, const struct resolved_path *resolved);
