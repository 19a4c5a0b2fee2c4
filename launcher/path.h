/* Paths on the host: how they are written, and where they lead. */
#pragma once

#include <dirent.h>
#include <limits.h>

#include "base/buffer.h"
#include "base/list.h"

/* Where a path leads. No path in here has a link, "." or ".." before its last component. */
struct route {
    int problem;          /* 0 if the path exists, else the errno that stopped the walk */
    char found[PATH_MAX]; /* the last thing on the way that exists */
    mode_t mode;          /* of `found` */
    char real[PATH_MAX];  /* `found`, and then whatever was left to walk */
    struct strings links; /* each link that was followed */
};

#define AUTO_ROUTE CLEANUP(route_free)

/* Walks `path`, from `folder` if it is relative. False only if memory runs out. */
bool route_find(struct route *route, const char *folder, const char *path);
void route_free(struct route *route);

/* Whether `path` is `folder` or lies beneath it, by spelling alone. */
bool path_is_within(const char *path, const char *folder);

/* The last component of an absolute path, and what comes before it ("/" at the top). */
const char *path_name(const char *path);
void path_parent(const char *path, char parent[PATH_MAX]);

/* Expands a leading "~", "$NAME" and "${NAME}". False if one of them has no value. */
bool path_expand(const char *written, const char *home, struct buffer *path);

#define AUTO_FOLDER CLEANUP(path_close_folder)

void path_close_folder(DIR **folder);

/* readdir without "." and "..". A NULL folder is empty. */
const struct dirent *path_next_entry(DIR *folder);

/* "FOLDER/NAME". False if that is too long. */
bool path_join(const char *folder, const char *name, char path[PATH_MAX]);

/* An O_PATH descriptor for `path`, which may be a link but may not pass through one; or -1. */
int path_open(int directory, const char *path);
