/*
 * Searches a writable tree, at the start and again at the end, for whatever may be protected. What
 * each folder held is cached in the state folder under the folder's ctime, so one that has not
 * changed costs a single stat.
 */
#pragma once

#include "base/error.h"
#include "base/list.h"

/* Absolute paths, parents first. Zeroed is empty. */
struct findings {
    struct strings names;       /* outside any .git, each for which protected_may_start holds */
    struct strings checkouts;   /* the folders that have a .git */
    struct strings git_folders; /* by gitdir_is */
    struct strings git_links;   /* the links in those */
    struct strings new_links;   /* the other links, in folders that have changed since `since` */
    uint64_t since;             /* set by the caller, in ns since 1970; 0 for none of those */
    struct error failure;       /* the first folder that could not be searched, if any */
};

/* Adds to `findings`. Another user's closed folder is passed over. */
void walk_tree(const char *top, struct findings *findings);

void findings_free(struct findings *findings);
