/*
 * Works out the steps of an apply or an undo, and writes nothing. A plan is always the one for
 * --force: the steps that need it are marked STEP_CONFLICT.
 */
#pragma once

#include "fwctl/changes/journal.h"
#include "launcher/changes/compare.h"

/* `is_taken` has a place for each change. With `carries`, git's harmless settings come too. */
bool plan_apply(struct journal *journal, const struct changes *changes, const bool *is_taken,
                bool carries, struct error *error);

/* For the last apply, of which there must be one. */
bool plan_undo(struct journal *journal, struct error *error);
