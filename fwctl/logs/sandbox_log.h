/*
 * Finding a sandbox's record. Each sandbox leaves logs/ID.jsonl in the state folder: its log, or a
 * link to the file that --log named, which other sandboxes may have written before and after it.
 */
#pragma once

#include "audit/read/reader.h"
#include "audit/read/verify.h"

struct sandbox_log {
    char *path;
    char id[32]; /* only this sandbox's records count; empty if a file was named, and all do */
    bool is_live;
};

/* `which` is a name, an id or a file. NULL means the only live sandbox, or else the latest; in a
 * project with a dev container, of that project's. */
bool sandbox_log_find(const char *which, struct sandbox_log *log, struct error *error);
void sandbox_log_free(struct sandbox_log *log);

/* For the error that no live sandbox is called `which`: if one was, adds that. NULL is no name. */
bool sandbox_log_advise_ended(const char *which, struct error *error);

/* Asks again: `is_live` is as of sandbox_log_find. */
bool sandbox_log_is_live(const struct sandbox_log *log, bool *is_live, struct error *error);

/* Whether a sandbox, perhaps of another user, holds the log at `path` open for writing. */
bool log_is_locked(const char *path, bool *is_locked, struct error *error);

/* Whether the record is a JSON object, and one of those that count. */
bool sandbox_log_owns(const struct sandbox_log *log, const struct record *record);

/*
 * Calls `visit` for each of its records that is a JSON object, with progress on a terminal. A
 * `visit` that fails ends it. The lines that are not are counted in `bad_lines`.
 */
bool sandbox_log_read(const struct sandbox_log *log,
                      bool (*visit)(void *context, const struct record *, struct error *),
                      void *context, uint64_t *bad_lines, struct error *error);

/* A line on standard error, if that is a terminal, while a log is read. Zeroed shows nothing. */
struct progress {
    bool is_wanted, is_shown;
    uint64_t records;
    uint64_t due;
};

struct progress progress_begin(void);

/* For each record. */
void progress_step(struct progress *progress, const struct reader *reader);

/* Makes way for other output. */
void progress_wipe(struct progress *progress);

/* Wipes the line, for good. */
void progress_end(struct progress *progress);

/* Zeroed is empty. */
struct log_check {
    struct verifier verifier;
    struct public_key key;
    bool has_key;
};

/*
 * Checks the log against the key in `key_path`, or for NULL this user's own. `visit`, unless NULL,
 * gets the records as in sandbox_log_read, from the same pass: what is shown is then what was
 * checked. False only if the check could not be made; its outcome is in `check->verifier`.
 */
bool sandbox_log_verify(const struct sandbox_log *log, const char *key_path,
                        struct log_check *check,
                        bool (*visit)(void *context, const struct record *, struct error *),
                        void *context, struct error *error);
void log_check_free(struct log_check *check);
