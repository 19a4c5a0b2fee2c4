/*
 * Adds what became of a sandbox's changes to its log, after it has ended:
 *
 *     CLEANUP(recorder_close) struct recorder recorder = {0};
 *
 *     recorder_open(&recorder, kept, RECORD_APPLY, error);    before anything is changed
 *     recorder_write(&recorder, &taken, error);               once it is done
 */
#pragma once

#include "audit/file.h"
#include "launcher/changes/kept.h"

enum record_event {
    RECORD_APPLY,
    RECORD_UNDO,
    RECORD_DISCARD,
};

/* What was applied, undone or discarded. Nothing is owned, and any pointer may be NULL. */
struct taken {
    const char *changes_hash;        /* waiting_hash of all that waited before */
    const struct strings *paths;     /* absolute; all of them, the protected ones too */
    const struct strings *protected; /* those of `paths` that are protected */
    const struct strings *refs;      /* "NAME COMMIT" for each ref that was moved */
    bool is_forced;
};

/* Zeroed is closed. */
struct recorder {
    enum record_event event;
    char *sandbox, *key_folder;
    struct audit_file file;
    struct chain chain;
    struct stat found; /* the log, before it was touched */
    bool has_log;
};

/*
 * Locks the log and, but for a discard, which makes room, sets room aside in it. A log that is gone
 * or was a pipe is no error: this warns, and nothing will be written. `kept` is not used
 * afterwards.
 */
bool recorder_open(struct recorder *recorder, const struct kept *kept, enum record_event event,
                   struct error *error);

/* Appends the record and its seal, or neither, and syncs them. Long lists are cut short. */
bool recorder_write(struct recorder *recorder, const struct taken *taken, struct error *error);

void recorder_close(struct recorder *recorder);
