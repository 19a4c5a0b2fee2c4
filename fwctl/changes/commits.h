/* What a review did in the repositories that were there at its start. */
#pragma once

#include "launcher/changes/compare.h"

/* A ref that the workload made, moved or deleted, and that the real repository has not taken. */
struct commit_ref {
    const char *repository; /* its git folder; one of kept.repositories */
    char *name;             /* "HEAD", or a full name */
    char old[65], new[65];  /* at the start and now; empty for absent */
};

/* Zeroed is empty. */
struct commits {
    struct commit_ref *refs;
    size_t ref_count;
    struct strings lines; /* "ID SUBJECT" of each new commit, newest first; bounded, and hostile */
    size_t count;         /* of new commits */
    size_t staged;        /* paths whose index entries changed, whether committed since or not */
    struct strings notes; /* printable: an unfinished rebase, a damaged repository. Each waits */
};

/*
 * Asks git, in a sandbox that only reads the copy; so it works while the review is live. Also sets
 * `is_ignored` of each change. Without review, or without a repository, there is nothing to do.
 */
bool commits_find(struct kept *kept, struct changes *changes, struct commits *commits,
                  struct error *error);

void commits_free(struct commits *commits);
