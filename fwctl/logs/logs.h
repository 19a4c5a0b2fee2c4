/*
 * Finding a sandbox's record. Each sandbox leaves logs/ID.jsonl in the state folder: its log, or a
 * link to the file that --log named, which other sandboxes may have written before and after it.
 */
#pragma once

#include "audit/read/reader.h"

struct past {
    char *path;
    char id[32]; /* only this sandbox's records count; empty if a file was named, and all do */
    bool is_live;
};

/* `which` is a name, an id or a file. NULL means the only live sandbox, or with none live the
 * latest. */
bool past_find(const char *which, struct past *past, struct error *error);
void past_free(struct past *past);

/* Asks again: `is_live` is as of past_find. */
bool past_is_live(const struct past *past, bool *is_live, struct error *error);

/* Whether a sandbox, perhaps of another user, holds the log at `path` open for writing. */
bool past_is_locked(const char *path, bool *is_locked, struct error *error);

/* Whether the record is a JSON object, and one of those that count. */
bool past_owns(const struct past *past, const struct record *record);

/*
 * Calls `visit` for each of its records that is a JSON object, with progress on a terminal. A
 * `visit` that fails ends it. The lines that are not are counted in `bad_lines`.
 */
bool past_read(const struct past *past,
               bool (*visit)(void *context, const struct record *, struct error *), void *context,
               uint64_t *bad_lines, struct error *error);
