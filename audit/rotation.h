/*
 * A log that has grown large becomes FILE.1, the next one FILE.2, and so on. The chain runs on
 * through them, and into a new FILE.
 */
#pragma once

#include "audit/file.h"

/* Whether the file has reached `max_size`, or somebody has moved or removed it. */
bool rotation_is_due(const struct audit_file *file, uint64_t max_size);

/*
 * Moves the file aside, unless somebody already has, and opens `fresh` in its place. Then it
 * removes all but the latest `keep` of the old ones; 0 keeps them all.
 */
bool rotation_begin(const struct audit_file *file, uint64_t keep, struct audit_file *fresh,
                    struct error *error);

/* The numbers of the oldest and the latest old file of the log at `path`; 0 if there is none. */
void rotation_find(const char *path, uint64_t *oldest, uint64_t *latest);
