/* What differs between a workload's versions of files and the base that they were copied from. */
#pragma once

#include "launcher/changes/kept.h"

enum {
    CHANGE_DEPTH_MAX = 256 /* names in a path; the walk holds a descriptor for each */
};

struct change {
    char *path;                /* absolute, as the real file has it */
    mode_t old_mode, new_mode; /* of the base and of tree/; 0 for absent. A file, link or folder */
    uint64_t size;             /* of the new version */
    struct digest digest;      /* of the new version; empty for a folder */
    const char *protected_by;  /* the tool that would run it unasked, or NULL */
    bool is_ignored;           /* by git, as far as the base knows; never set for a new path */
    bool is_conflict;          /* the real file has changed too, and differently */
};

/* Zeroed is empty. */
struct changes {
    struct change *items; /* by strcmp of their paths, so a folder comes before what is in it */
    size_t count;
    struct strings left_out; /* what cannot be carried: a FIFO, a socket, a path that is too long */
    struct strings emptied;  /* overlays of which nothing is left but the mount point */
};

/*
 * A folder that was added or removed is a change, and so is each thing in it. A change that the
 * real file has already is none. Of a repository that was there at the start, only the settings,
 * hooks, LFS objects, and new submodules and worktrees are compared.
 */
bool changes_find(struct kept *kept, struct changes *changes, struct error *error);
void changes_free(struct changes *changes);

/* Whether no other change lies beneath the one at `index`. */
bool changes_is_leaf(const struct changes *changes, size_t index);

/* Whether the real file at `base->path` is as the base has it. `real` is zeroed if it is absent. */
bool base_matches(const struct base_file *base, const struct stat *real);
