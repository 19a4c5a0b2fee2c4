/* What the operands `[SANDBOX] [-- PATH...]` stand for. */
#pragma once

#include "fwctl/changes/waiting.h"

struct select_request {
    const char *sandbox; /* a name, an id or a log file; NULL for the latest that worked here */
    bool will_change;    /* so a live sandbox is an error, and so is a guess between several */
    bool must_be_only;   /* even between several that worked here */

    /* Which sandboxes to choose from when none is named; NULL for those whose changes wait. */
    bool (*is_candidate)(const struct kept *peeked);
};

/*
 * Opens `waiting->kept`, and first finishes what a killed sandbox or `apply` left undone. Says
 * which sandbox it chose, and which others wait. If nothing was kept, it says that and succeeds
 * with `waiting->kept.path` NULL. The caller goes on with waiting_find.
 */
bool select_sandbox(struct select_request request, struct waiting *waiting, struct error *error);

/* The line for a sandbox that turns out to have no changes. */
void select_say_nothing_waits(const struct kept *kept);

/*
 * Makes each of `operands`, which may be NULL, absolute. They start from the caller's folder if
 * that is in the workspace, else from the workspace. One that covers no change is an error.
 */
bool select_paths(const struct waiting *waiting, char *const *operands, struct strings *paths,
                  struct error *error);

/* Whether `path` is at or beneath one of `paths`, or there are none. */
bool select_covers(const struct strings *paths, const char *path);

/*
 * Whether `apply` takes it. An ordinary change need only be covered. A protected or ignored one
 * must be named: by its own path, or by one at or beneath its protected or ignored folder.
 */
bool select_takes(const struct waiting *waiting, const struct strings *paths,
                  const struct change *change);

/* The length of the outermost ignored folder that holds `path`, or else of `path`. */
size_t select_ignored_length(const struct waiting *waiting, const char *path);

/* NULL if `path` has not changed. */
const struct change *select_change(const struct changes *changes, const char *path);
