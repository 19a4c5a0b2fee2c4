/* Replaces a file as a whole, so that a reader sees the old content or the new and nothing else. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "policies/policy.h"

#define AUTO_EDIT_FILE CLEANUP(edit_file_close)

struct edit_file {
    const char *name; /* as the caller gave it */
    char *path;       /* absolute; if it is a link, the link's own */
    char *target;     /* with no links */
    int folder;       /* of `target` */
    bool exists;
    struct stat status;
    struct buffer content;
};

/*
 * Waits for this user's other editing commands, and holds them off until the result is closed. The
 * lock is in the state folder: a workload could hold one on the file, and so stop `fwctl deny`.
 */
int edit_file_lock(struct error *error);

/*
 * Reads a file, which need not exist, into a zeroed `file`. A clone or a workload can plant a link,
 * so one that leads out of its own folder is followed only if the user named it, and only if it is
 * the user's own or root's.
 */
bool edit_file_open(struct edit_file *file, const char *name, bool is_named, struct error *error);
void edit_file_close(struct edit_file *file);

/* The policy that the file would be if it held `bytes`. */
struct policy *edit_file_try(const struct edit_file *file, struct cursor bytes,
                             struct error *error);

/* Keeps the mode, owner and ACL. Fails with EAGAIN if the file has changed since it was read. */
bool edit_file_replace(const struct edit_file *file, struct cursor bytes, struct error *error);
