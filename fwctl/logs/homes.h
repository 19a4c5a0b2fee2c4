/* The homes that `run --home` keeps in the state folder. A workload made all that is in them. */
#pragma once

#include "base/error.h"
#include <limits.h>
#include <stdint.h>

/* The name of the largest, or NULL. `*bytes` is at least its size: large ones are not read whole.
 */
char *homes_find_largest(const char *state, uint64_t *bytes);

/* Removes the folder, which no sandbox may be using, and adds its size to `*bytes`. */
bool homes_remove(const char *folder, bool dry_run, uint64_t *bytes, struct error *error);

/* Likewise, what the state folder has for the home `name` besides: each project's part of it. */
bool homes_remove_parts(const char *state, const char *name, bool dry_run, uint64_t *bytes,
                        struct error *error);

/* What filesystem.per_project keeps: at least `total` bytes, and the project that has the most. */
struct projects_usage {
    uint64_t total, bytes;
    char largest[PATH_MAX];
};

void homes_measure_projects(const char *state, struct projects_usage *usage);

/*
 * Removes what is kept for the project at `path`, which need not exist any more; `folder` becomes
 * where that was. It fails if there is nothing, or if a sandbox is using it.
 */
bool homes_remove_project(const char *state, const char *path, bool dry_run, uint64_t *bytes,
                          char folder[PATH_MAX], struct error *error);
