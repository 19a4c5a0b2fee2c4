/* Kept changes as a listing shows them: from `about` alone, with no lock, and no look at tree/. */
#pragma once

#include <time.h>

#include "base/error.h"
#include "base/list.h"

/* Zeroed is none. */
struct pending {
    char folder[32], id[32]; /* the ids of the first sandbox that worked in it, and of the latest */
    char *name, *workspace;  /* or NULL */
    char *waiting;           /* in a few words; NULL if nothing does. It may be "not known: ..." */
    char command[48];        /* that shows it */
    uint64_t started, bytes;
    struct timespec modified; /* when its sandbox ended, or the last `apply` or `undo` did */
    bool is_live;
    bool is_shown, is_staying; /* for `status`, and for `prune` */
};

/* `id` may be any text. Changes that cannot be read count as waiting. False if memory runs out. */
bool pending_read(const char *id, struct pending *pending);
void pending_free(struct pending *pending);

/* Zeroed is empty. */
struct pendings {
    struct pending *items; /* by folder */
    size_t count;
    char *path; /* of changes/ */
};

/*
 * With no state folder, there are none. A supervisor would lose the lock of its own by looking, so
 * with `only_ended` any that has yet to end is taken for live, and is not read.
 */
bool pendings_load(struct pendings *pendings, bool only_ended, struct error *error);
void pendings_free(struct pendings *pendings);

/* Those that the sandbox with this id worked in, or NULL. */
struct pending *pendings_find(const struct pendings *pendings, const char *id);
