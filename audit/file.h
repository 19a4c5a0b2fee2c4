/* The log as the supervisor holds it: opened, locked, and continued from its last record. */
#pragma once

#include "audit/log.h"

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

/*
 * The same for a log that is there already, if only as rotated files. The code ENOENT means that it
 * is not, and EWOULDBLOCK that somebody holds its lock.
 */
bool audit_file_reopen(struct audit_file *file, const char *path, struct chain *chain,
                       struct error *error);

struct audit_entry {
    const char *sandbox, *event;
    struct cursor members;
    const char *key_folder;    /* NULL unless a seal is to follow it */
    struct audit_quota *quota; /* or NULL */
};

/* Only while no gate writes the file. A line that does not reach it whole is taken out again. */
bool audit_file_append(struct audit_file *file, struct chain *chain,
                       const struct audit_entry *entry, struct error *error);

/* Brings `chain` into line with the file, after a writer that may have died in mid-write. */
bool audit_file_recover(struct audit_file *file, struct chain *chain, struct error *error);

/* Whether flock failed with `code` because the file system has no locks. */
bool audit_file_lacks_locks(int code);

void audit_file_close(struct audit_file *file);
