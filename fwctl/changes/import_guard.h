/*
 * A protected file in a commit or in the index is one `git checkout` away from being run. So it
 * gets there only if the user named it, or the real file has that content already.
 */
#pragma once

#include "fwctl/changes/git_place.h"

struct import_guard {
    const struct git_place *real;
    const struct strings *named; /* or NULL */
    char refused[PATH_MAX];      /* set by each call: a path from the top that may not, or "" */
};

/* For an index entry that would get `value`. */
bool import_guard_entry(struct import_guard *guard, const char *name, const char *value,
                        struct error *error);

/* For the step from one commit to another. `old` is empty for none. */
bool import_guard_commits(struct import_guard *guard, const char *old, const char *new,
                          struct error *error);
