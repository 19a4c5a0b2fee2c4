/* Brings objects from a review's copy to the real repository. */
#pragma once

#include "fwctl/changes/git_place.h"

/* Each has one line for each object. */
struct wanted_objects {
    struct buffer ids;
    struct buffer commits; /* those of `ids` that must be commits */
    struct buffer known;   /* the real repository's tips */
};

/* Adds those that a ref or an index entry names. */
void import_want_objects(const struct git_item *item, struct wanted_objects *wanted);

/*
 * Afterwards `real` has each wanted object and all that it leads to, checked as by `git fsck`.
 * Adds to `lines` if that makes the repository more shallow.
 */
bool import_objects(const struct git_place *real, const struct wanted_objects *wanted,
                    struct strings *lines, struct error *error);
