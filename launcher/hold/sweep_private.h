#pragma once

#include "launcher/hold/hold.h"

struct sweep {
    struct kept *kept;
    struct launch launch; /* for its notices */
    struct findings findings;
    struct strings harmless; /* git's configuration files that may stay as they are */
    uint64_t *stamps;        /* of the real files at the start, sorted */
    size_t stamp_count;
    bool is_rebased; /* so the base is to be saved */
    struct error failure;
};

/* Keeps the first. `what` goes before the path and errno's text. */
void sweep_fail(struct sweep *sweep, const char *what, const char *path);

void sweep_rebase(struct sweep *sweep, const char *path);

/* Whether the real file is one that the user had at the start, here or before a folder was moved.
 */
bool sweep_is_users(const struct sweep *sweep, const char *path, const struct stat *status);

/* Holds whatever at or beneath `path` is not the user's, or a new link on the way. True if any. */
bool sweep_path(struct sweep *sweep, const char *path);

/* Holds the file or link at `path`, whoever made it. */
void sweep_hold(struct sweep *sweep, const char *path);

void sweep_git_folder(struct sweep *sweep, const char *folder);
void sweep_checkout(struct sweep *sweep, const char *checkout);

/* For a covered configuration file. */
void sweep_carry_back(struct sweep *sweep, const char *path);
