/*
 * A mount plan: the sandbox's file tree as data. Entries are added in any order and may overlap.
 * plan_settle decides between them without touching the system, and mounts_apply carries it out.
 * Whatever comes from the host, but for a kept home, appears at the path that it has there.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/cursor.h"

/* Where a MOUNT_FRESH or MOUNT_PRIVATE file is, if a kept home has only a link to it. */
#define PLAN_PRIVATE "/run/fwctl-home"

/* Of two entries for one path, the kind that is later in this list wins. */
enum mount_kind {
    MOUNT_SEED,      /* a writable file that starts as `text`, unless there is one already */
    MOUNT_FRESH,     /* a writable file that starts as `text`, and does not outlast the sandbox */
    MOUNT_PRIVATE,   /* the same, or a folder, from filesystem.copy */
    MOUNT_LINK,      /* a symbolic link to `text` */
    MOUNT_INSTALLED, /* the host's, read-only, unless something else already shows or hides it */
    MOUNT_FRAME,     /* a read-only tmpfs that holds only other entries */
    MOUNT_SCRATCH,   /* an empty folder in the scratch space */
    MOUNT_HOME,      /* the host's folder `text`, writable */
    MOUNT_PROJECT,   /* the same, for filesystem.per_project */
    MOUNT_HIDE,      /* an empty file or folder, if the real one would show */
    MOUNT_READ,      /* the host's, read-only */
    MOUNT_WRITE,     /* the host's, writable */
    MOUNT_OVERLAY,   /* the host's, with changes kept in the scratch space */
    MOUNT_COPY,      /* the kept copy of `text`, or else of its own path; writable */
    MOUNT_LAYER,     /* the host's, with changes made in the kept copy */
    MOUNT_REDIRECT,  /* a link to `text`, mounted over a file */
    MOUNT_PIN,       /* a writable folder mounted on itself, so that it cannot be renamed */
    MOUNT_PROTECT,   /* the host's, read-only, if it would be writable */
    MOUNT_SOCKET,    /* the host's Unix socket at `text`, or else at its own path */
    MOUNT_PROGRAM,   /* the host's file at `text`, read-only */
    MOUNT_TEXT,      /* a read-only file that holds `text` */
    MOUNT_DENIALS,   /* a read-only file that is appended to from outside */
    MOUNT_DEVICE,    /* one of the host's devices */
    MOUNT_PROC,
    MOUNT_SYSFS,
    MOUNT_DEVPTS,
    MOUNT_SEAL, /* a part of the sandbox's own /proc, made read-only */
};

struct mount {
    enum mount_kind kind;
    char *path;  /* absolute, with no link before its last component */
    mode_t mode; /* the file type, and for a tmpfs its permissions */
    char *text;
    size_t length;         /* of `text`, which in a file may hold NULs */
    bool needs_point;      /* set by plan_settle: the host does not supply its place */
    const char *kept_home; /* likewise: the host's folder that the place is made in, or NULL */
    bool has_layer;  /* MOUNT_INSTALLED: writable as a MOUNT_OVERLAY is, where one can be made */
    bool has_lapsed; /* set while the sandbox runs: the kernel dropped it, if only briefly */
};

static inline bool mount_is_private(const struct mount *mount)
{
    return mount->kind == MOUNT_FRESH || mount->kind == MOUNT_PRIVATE;
}

/* Zeroed is empty. When memory runs out `failed` is set: build, then check once. */
struct plan {
    struct mount *mounts;
    size_t count;
    uint64_t scratch_bytes;
    const char *kept; /* the folder of the kept changes, which has the copies in tree/ */
    bool only_reads_kept;
    bool failed;
};

void plan_add(struct plan *plan, enum mount_kind kind, const char *path, mode_t mode);
void plan_add_text(struct plan *plan, enum mount_kind kind, const char *path, const char *text);
void plan_add_bytes(struct plan *plan, enum mount_kind kind, const char *path, struct cursor bytes);
void plan_add_file(struct plan *plan, enum mount_kind kind, const char *path, struct cursor bytes,
                   mode_t mode);

/* Moves all the entries of `other` into `plan`. */
void plan_take(struct plan *plan, struct plan *other);

/* An entry of this kind at `path` itself, or NULL. */
const struct mount *plan_find_at(const struct plan *plan, enum mount_kind kind, const char *path);

/* The first entry of this kind at or above `path`, or NULL. */
const struct mount *plan_find(const struct plan *plan, enum mount_kind kind, const char *path);

bool plan_has(const struct plan *plan, enum mount_kind kind);

void plan_remove_if(struct plan *plan, bool (*test)(const struct mount *, const void *context),
                    const void *context);

/* Covers `path` and, unlike a bare MOUNT_HIDE, withdraws what was granted at or beneath it. */
void plan_hide(struct plan *plan, const char *path, mode_t mode);

/*
 * Puts parents before children, drops what would have no effect, and pins every folder between a
 * writable tree and a mount inside it. False if the plan has failed.
 */
bool plan_settle(struct plan *plan);

void plan_free(struct plan *plan);
