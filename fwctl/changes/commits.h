/* What a review did in the repositories that were there at its start. */
#pragma once

#include "fwctl/changes/git_place.h"
#include "launcher/changes/compare.h"

/* A ref that the workload made, moved or deleted, and that the real repository has not taken. */
struct commit_ref {
    const char *repository; /* its git folder; one of kept.repositories */
    const char *name;       /* "HEAD", or a full name */
    const char *target;     /* of a symbolic one, now; else empty */
    char old[65], new[65];  /* at the start and now; empty for absent */
};

/* The name of the detached HEAD of a worktree that the workload added starts with this. */
#define COMMITS_WORKTREE "worktrees/"

/*
 * In the kept folder: "FOLDER", "NAME" and "VALUE" with a NUL each, for all that `apply` has taken.
 * It takes the place of the value at the start.
 */
#define COMMITS_IMPORTED "imported"

/* What waits of one repository. A linked worktree's has only its HEAD and index. */
struct commit_work {
    struct git_repository repository;
    struct git_state old, new;   /* the same names in each: those whose values differ */
    struct buffer known;         /* a line "^ID" for each tip that is not new */
    struct strings own_branches; /* the workload made them, and an earlier `apply` took them */
    bool has_commits;            /* new ones, in any worktree of the repository */
    bool is_head_imported;       /* so its old value is from an earlier `apply` */
    bool is_damaged;
};

/* Zeroed is empty. */
struct commits {
    struct commit_ref *refs;
    size_t ref_count;
    struct strings lines; /* "ID SUBJECT" of each new commit, newest first; bounded, and hostile */
    size_t count;         /* of new commits */
    size_t staged;        /* paths whose index entries changed, whether committed since or not */
    struct strings notes; /* printable: an unfinished rebase, a damaged repository. Each waits */

    struct commit_work *work; /* one for each of kept.repositories, or none */
    size_t work_count;
};

/*
 * Asks git, in a sandbox that only reads the copy; so it works while the review is live. Also sets
 * `is_ignored` of each change. A repository that cannot be read is no error, but a note.
 */
bool commits_find(struct kept *kept, struct changes *changes, struct commits *commits,
                  struct error *error);

void commits_free(struct commits *commits);
