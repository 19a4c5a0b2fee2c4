/*
 * Files in a tree that a workload may have shaped. No call here follows a link, in any part of a
 * path, and none is stopped by a mode that the file's owner, this user, could change. Paths are
 * relative to `directory`, which may be AT_FDCWD. Failures set errno.
 */
#pragma once

#include "base/digest.h"
#include "base/path.h"

/* As path_open. */
int tree_locate(int directory, const char *path);

/* As lstat. A link on the way gives ENOTDIR, so path_is_absent holds for it. */
bool tree_stat(int directory, const char *path, struct stat *status);

/* Opens a regular file or a folder for reading. */
int tree_open(int directory, const char *path);
DIR *tree_open_folder(int directory, const char *path);

/* Adds a folder's names, for a caller that will change it or go far down from it. */
bool tree_list(int directory, const char *path, struct strings *names);

/* The content of a regular file, or the destination of a link; and the hash of that. */
bool tree_read(int directory, const char *path, struct buffer *content);
bool tree_digest(int directory, const char *path, struct digest *digest);

/* A folder whose entries can be changed, until tree_leave gives it back its mode. */
struct tree_folder {
    int fd; /* O_PATH; -1 after a failure */
    mode_t mode;
    bool is_forced;
};

#define AUTO_LEAVE CLEANUP(tree_leave)

/* The folder that holds `path`. With `make`, what is missing on the way is made, with mode 0700. */
struct tree_folder tree_enter_parent(int directory, const char *path, bool make);
void tree_leave(struct tree_folder *folder);

/*
 * Copies a regular file or a link, with its mode and time of change, to a new name in `into`.
 * `status` becomes the original's. `digest`, unless NULL, becomes its hash, or empty for a file
 * so large that the kernel was left to copy it.
 */
bool tree_copy_file(int directory, const char *path, int into, const char *name,
                    struct stat *status, struct digest *digest);

/*
 * These three make `name` in the folder `into` in one step, so that a crash leaves no part of it
 * under that name. The first two take it from `from`, with all beneath it, and replace nothing.
 */
bool tree_copy(int from, int into, const char *name);
bool tree_move(int from, int into, const char *name);
bool tree_replace(int into, const char *name, struct cursor content, mode_t mode);

/*
 * Removes `path` and all beneath it, but no mount; adds the bytes that it took to `*bytes`, unless
 * that is NULL. What is not there is no error.
 */
bool tree_remove(int directory, const char *path, uint64_t *bytes, struct error *error);
