/*
 * What a sandbox changed and the real files have not taken: changes/ID in the state folder.
 *
 *     about     whose they are; small, for listing
 *     base      the manifest: the real files as they were when they were copied
 *     tree/     the workload's versions, each at its absolute path. Hostile: use base/tree.h
 *     saved/    real versions that are needed again at the end, likewise
 *     running   there from the start until the sandbox's end has been dealt with
 *
 * A change is a difference between tree/ and the base; see compare.h.
 */
#pragma once

#include "base/table.h"
#include "base/tree.h"

enum {
    BASE_IGNORED = 1 << 0, /* by git */
    BASE_WATCHED = 1 << 1, /* its copy is in saved/, and the workload had the real one */
    BASE_HIDDEN = 1 << 2,  /* tree/ has only a mount point for it */
    BASE_LAYER = 1 << 3,   /* a folder that was not copied: tree/ has an overlay's upper layer */
};

struct base_file {
    struct table_entry entry;
    mode_t mode; /* 0 if there is no such file */
    unsigned flags;
    uint64_t size;
    uint64_t real, copy;  /* kept_stamp of each */
    struct digest digest; /* empty for a folder, and for a large file */
    bool is_seen;         /* for whoever walks tree/ */
    char path[];
};

/* Zeroed is closed. */
struct kept {
    char *path; /* of its folder */
    int folder, tree, running;

    /* about */
    char *id; /* of the latest sandbox that worked in it, as are `name` (or NULL) and `log` */
    char *name, *log, *workspace;
    char *summary; /* of what waits, in a few words; NULL if nothing does */
    uint64_t is_review;
    uint64_t bytes;   /* that tree/ takes, roughly, as changes_find last saw it */
    uint64_t started; /* of the first sandbox, in ns since 1970 */

    /* base; each path is absolute, and has no link before its last component */
    struct strings trees;        /* all that changes may be applied to */
    struct strings lifted;       /* built-in protected paths that a `write` entry lifted */
    struct strings named;        /* protected, but not by name: core.hooksPath, a policy's file */
    struct strings repositories; /* each git folder that a review copied */
    struct strings checkouts;    /* each folder with a .git that it copied */
    struct strings writable;     /* the trees whose real files the workload could write */
    struct strings covers;       /* the parts of those that it could not */
    struct strings known_repositories, known_checkouts; /* in those, at the start */
    struct base_file **files;
    size_t file_count;
    struct table by_path;

    struct strings appeared; /* the new protected files that a sweep has just held */

    bool is_live;     /* its sandbox runs, so it is not locked, and may only be read */
    bool is_orphaned; /* its sandbox was killed, and sweep_finish has yet to be called */
};

/* Makes the folder for a new sandbox, locked and running. The caller fills in the rest. */
bool kept_create(struct kept *kept, const char *id, struct error *error);

/* For a sandbox that goes on in an opened one. Its id leads there too. */
bool kept_resume(struct kept *kept, const char *id, struct error *error);

/* Reads `about`, takes no lock, and sets the last two members. The code ENOENT means none. */
bool kept_peek(struct kept *kept, const char *id, struct error *error);

/* The same, and reads the base. Unless the sandbox is live, it first waits for the lock. */
bool kept_open(struct kept *kept, const char *id, struct error *error);

/* The name of every folder in changes/. */
bool kept_list(struct strings *ids, struct error *error);

/* Each replaces its file in one step, and syncs it unless the sandbox is only starting. */
bool kept_save_about(const struct kept *kept, struct error *error);
bool kept_save_base(const struct kept *kept, struct error *error);

/* Removes `running`. */
void kept_end(struct kept *kept);

void kept_unlock(struct kept *kept);

/* Removes it all. If that is cut short, what is left is an orphan with no base. */
bool kept_remove(struct kept *kept, struct error *error);

void kept_close(struct kept *kept);

/* NULL if the base has no such path. */
struct base_file *kept_find(const struct kept *kept, const char *path);

/* Finds it, or adds it with mode 0. NULL if memory runs out. */
struct base_file *kept_add(struct kept *kept, const char *path);

/* Takes the real file, as it is now, for the base of `path`. */
bool kept_rebase(struct kept *kept, const char *path, struct error *error);

/* The innermost, or outermost, of `paths` that is or holds `path`; or NULL. */
const char *paths_find(const struct strings *paths, const char *path);
const char *paths_find_outermost(const struct strings *paths, const char *path);

/* Whether the workload could write the real file at `path`, and that is not by the user's wish. */
bool kept_is_exposed(const struct kept *kept, const char *path);

/* Whether `path` is in fwctl's state folder, much of which workloads have shaped. */
bool kept_is_in_state(const struct kept *kept, const char *path);

/* Whether the folder that held a private copy's mount point is still at its path. */
bool kept_cover_is_in_place(const struct kept *kept, const char *path);

bool kept_read_saved(const struct kept *kept, const char *path, struct buffer *content);

/* Differs once a file has been written, replaced or touched. Never 0. */
uint64_t kept_stamp(const struct stat *status);

/* `time` is as `started` is. Some filesystems keep only whole seconds. */
static inline bool kept_has_changed_since(const struct stat *status, uint64_t time)
{
    return (uint64_t)status->st_ctim.tv_sec * 1000000000 +
               (uint64_t)(status->st_ctim.tv_nsec ?: 999999999) >=
           time;
}

/* Where tree/ has an absolute path, relative to `kept->tree`. */
static inline const char *kept_inside(const char *path)
{
    return path + 1;
}
