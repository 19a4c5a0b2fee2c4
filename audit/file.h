/* The log as the supervisor holds it: opened, locked, and continued from its last record. */
#pragma once

#include "audit/chain.h"

struct audit_file {
    char *path; /* absolute; NULL for standard output */
    int append_fd;
    int repair_fd;   /* for reading and truncating, never shared; -1 unless it is a regular file */
    bool can_rotate; /* `path` names a regular file, and not through a link */
};

/* Opens or makes the file at `path`, or takes standard output for "-". It may be a pipe. */
bool audit_file_open(struct audit_file *file, const char *path, struct chain *chain,
                     struct error *error);

/* The same for a log's next file, which must be absent or empty. */
bool audit_file_open_fresh(struct audit_file *file, const char *path, struct error *error);

/* Brings `chain` into line with the file, after a writer that may have died in mid-write. */
bool audit_file_recover(struct audit_file *file, struct chain *chain, struct error *error);

/* Whether flock failed with `code` because the file system has no locks. */
bool audit_file_lacks_locks(int code);

void audit_file_close(struct audit_file *file);
