/* Lists what waits, without the files' content: for `diff --stat`, `--json` and a patch's head. */
#pragma once

#include <stdio.h>

#include "fwctl/changes/waiting.h"

/* `paths` are select_paths'. */
struct listing {
    const struct waiting *waiting;
    const struct strings *paths;
    FILE *out;
};

/*
 * A line for each commit, ref, note and change, and for each ignored folder. With `is_comment`,
 * each starts with "# ", and a change is listed only if the patch cannot say all about it.
 */
bool listing_write(const struct listing *listing, bool is_comment, struct error *error);

/* The comment line that warns of a protected or conflicting change, or one that will run. */
bool listing_write_warning(const struct listing *listing, const struct change *change,
                           struct error *error);

bool listing_write_left_out(const struct listing *listing, const char *path, const char *reason,
                            struct error *error);

bool listing_write_json(const struct listing *listing, struct error *error);

/* Whether it is selected, and is not an ignored one that is only counted. */
bool listing_shows(const struct listing *listing, const struct change *change);

/* Those are only listed: each is named by its hash, which a pointer file in the patch has. */
bool listing_is_lfs_object(const struct kept *kept, const struct change *change);

/*
 * Appends `prefix` and the way from `folder` to `path`. Unless that is one plain word it is in
 * double quotes, with git's escapes for each byte that a terminal would not show as it is.
 */
void listing_append_path(struct buffer *out, const char *prefix, const char *folder,
                         const char *path);
