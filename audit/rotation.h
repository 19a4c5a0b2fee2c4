/*
 * A log that has grown large becomes FILE.1, the next one FILE.2, and so on. The chain runs on
 * through them, and into a new FILE.
 */
#pragma once

#include <limits.h>

#include "audit/file.h"

/* Whether the file has reached `max_size`, or somebody has moved or removed it. */
bool rotation_is_due(const struct audit_file *file, uint64_t max_size);

/*
 * Moves the file aside, unless somebody already has, and opens `fresh` in its place. Only the
 * latest `keep` of the old ones are left; 0 keeps them all.
 */
bool rotation_begin(const struct audit_file *file, uint64_t keep, struct audit_file *fresh,
                    struct error *error);

struct rotated_file {
    char *log; /* "FILE", with no folder */
    uint64_t number;
};

/* By log, and then oldest first. Zeroed is empty. */
struct rotated_files {
    struct rotated_file *items;
    size_t count;
};

/* Lists those of every log in the folder of `path`, since one listing costs as much as all. */
bool rotation_list(const char *path, struct rotated_files *files, struct error *error);
void rotation_list_free(struct rotated_files *files);

/* Adds the file with this name to `files`, if it is a rotated one; rotation_sort must follow. */
bool rotation_add(struct rotated_files *files, const char *name);
void rotation_sort(struct rotated_files *files);

/* The part of `files` that is the log's at `path`, and is numbered above `after`. Not owned. */
struct rotated_files rotation_select(const struct rotated_files *files, const char *path,
                                     uint64_t after);

/* The number of that log's latest, or 0. */
uint64_t rotation_latest(const struct rotated_files *files, const char *path);

struct rotated_path {
    char text[PATH_MAX + sizeof(".4294967295")];
};

/* Number 0 is the file that is not rotated. */
struct rotated_path rotation_path(const char *path, uint64_t number);
