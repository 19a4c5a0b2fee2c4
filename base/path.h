/* Paths on the host: how they are written, and where they lead. */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/list.h"

/* Where a path leads. No path in here has a link, "." or ".." before its last component. */
struct resolved_path {
    int problem;          /* 0 if the path exists, else the errno that stopped the walk */
    char found[PATH_MAX]; /* the last thing on the way that exists */
    mode_t mode;          /* of `found` */
    char real[PATH_MAX];  /* `found`, and then whatever was left to walk */
    struct strings links; /* each link that was followed */
};

#define AUTO_RESOLVED_PATH CLEANUP(resolved_path_free)

/* Walks `path`, from `folder` if it is relative. False only if memory runs out. */
bool path_resolve(struct resolved_path *resolved, const char *folder, const char *path);
void resolved_path_free(struct resolved_path *resolved);

/* What to name for its `problem`: the folder that is closed, or else the path itself. */
const char *resolved_path_obstacle(const struct resolved_path *resolved);

/* Whether `path` is `folder` or lies beneath it, by spelling alone. */
bool path_is_within(const char *path, const char *folder);

/* Whether `path` leads into `folder`, or by a link there. True if that cannot be told. */
bool path_passes_through(const char *path, const char *folder);

/* The last component of a path; and what comes before it in an absolute one ("/" at the top). */
const char *path_name(const char *path);
void path_parent(const char *path, char parent[PATH_MAX]);

#define PATH_PROJECT "FWCTL_PROJECT"

/*
 * Expands a leading "~", "$NAME" and "${NAME}". False if one of them has no value. The variable
 * PATH_PROJECT is `project`, whatever the environment says.
 */
bool path_expand(const char *written, const char *home, const char *project, struct buffer *path);

static inline bool stat_is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

#define AUTO_FOLDER CLEANUP(path_close_folder)

void path_close_folder(DIR **folder);

/* readdir without "." and "..". At the end errno is 0; a NULL folder is empty, and leaves errno. */
const struct dirent *path_next_entry(DIR *folder);

/* "FOLDER/NAME". False if that is too long. */
bool path_join(const char *folder, const char *name, char path[PATH_MAX]);

/* Whether an errno says that there is nothing at a path. No other failure shows that. */
bool path_is_absent(int problem);

/*
 * Reads a regular file or /dev/null, and opens nothing else: a FIFO would hang, and a device may
 * act on being opened. The error is only the cause, for the caller to add the name.
 */
bool path_read(const char *path, struct buffer *content, struct error *cause);

/* The same for an O_PATH descriptor. If that is -1, errno is the cause. */
bool path_read_located(int fd, struct buffer *content, struct error *cause);

/* An O_PATH descriptor for `path`, which may be a link but may not pass through one; or -1. */
int path_open(int directory, const char *path);
