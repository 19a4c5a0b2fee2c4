/* What waits of a sandbox, as the commands see it: its changed files, and its commits. */
#pragma once

#include "fwctl/changes/commits.h"

/* Zeroed is closed. */
struct waiting {
    struct kept kept;
    struct changes changes;
    struct commits commits;
};

/* For an opened `kept`: finds the changes and commits, and marks what git ignores. */
bool waiting_find(struct waiting *waiting, struct error *error);

/* Sets kept.summary from them; the second also saves it. */
bool waiting_summarize(struct waiting *waiting, struct error *error);
bool waiting_save_summary(struct waiting *waiting, struct error *error);

/* A hash of every path, mode and content that waits, and of every ref. */
struct digest waiting_hash(const struct waiting *waiting);

void waiting_close(struct waiting *waiting);
