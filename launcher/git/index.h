/* Git's index file; see gitformat-index(5). */
#pragma once

#include <limits.h>

#include "base/cursor.h"
#include "base/error.h"
#include "base/list.h"

/*
 * A copied file has a new inode and ctime, so git would take it for modified. This rewrites the
 * index of the copy of `git_folder` in `tree`: each entry that matches the real file in `checkout`
 * gets the stat data of that file's copy. An index that is absent or not understood is left alone.
 * Both paths are absolute. Call it before any workload has had the copy.
 */
bool index_restamp(int tree, const char *git_folder, const char *checkout, struct error *error);

/*
 * As `git update-index --refresh` would, but runs no filter: each entry at or beneath one of
 * `paths` gets the stat data of its file in the folder `checkout`, if that has the staged content.
 * An index of more than `limit` bytes is left alone, and so is one that cannot be written.
 */
void index_refresh(const char *git_folder, size_t limit, int checkout, const struct strings *paths);

/* What git compares with lstat's answer, in the file's order. */
enum index_field {
    INDEX_CTIME,
    INDEX_CTIME_NS,
    INDEX_MTIME,
    INDEX_MTIME_NS,
    INDEX_DEVICE,
    INDEX_INODE,
    INDEX_MODE,
    INDEX_UID,
    INDEX_GID,
    INDEX_SIZE,
    INDEX_FIELDS,
};

struct index_reader {
    struct cursor file, rest;
    size_t hash_size;
    uint32_t version, entries_left;

    /* The current entry. A split index has entries with no path. */
    size_t offset; /* of its fields in the file */
    uint32_t fields[INDEX_FIELDS];
    struct cursor id;
    char path[PATH_MAX];
};

/* False unless the whole file is well formed, with hashes of this size. The checksum is not read.
 */
bool index_open(struct index_reader *reader, struct cursor file, size_t hash_size);

/* Moves to the next entry. False at the end. */
bool index_next(struct index_reader *reader);
