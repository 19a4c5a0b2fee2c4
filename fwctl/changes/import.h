/*
 * Brings a review's commits, refs and staged changes to the real repositories. A plan is bytes, to
 * be kept in a journal; an empty one does nothing.
 */
#pragma once

#include "fwctl/changes/commits.h"

struct import {
    /* Whether no ordinary change will wait afterwards. If one will, only fwctl/NAME is made. */
    bool is_whole;
    const struct strings *named; /* the absolute paths that the user named, or NULL */

    /* Set by import_prepare. */
    struct buffer plan;
    struct strings lines; /* for the user, once the plan is carried out; printable */
    struct strings refs;  /* "NAME ID" of each ref that the plan moves; or "NAME TARGET" */
    bool has_failed;      /* a repository could not be read or taken; a line says why */
};

/*
 * Checks and fetches the objects, and makes the plan. No ref, HEAD or index changes. Call it before
 * the files are applied. A damaged repository is no error: its work goes on waiting.
 */
bool import_prepare(struct kept *kept, const struct commits *commits, struct import *import,
                    struct error *error);

void import_free(struct import *import);

/*
 * Each may be repeated, and may follow a part of the other; call them after the files have moved.
 * Going forward fails at what has changed since the plan was made, and going back leaves it alone.
 * They also record in `kept` what no longer waits, so plans go back latest first.
 */
bool import_forward(const struct kept *kept, struct cursor plan, struct error *error);
bool import_back(const struct kept *kept, struct cursor plan, struct error *error);

/* Before an undo. It changes nothing, and fails with the name of what has changed since. */
bool import_check_back(const struct kept *kept, struct cursor plan, struct error *error);
