/* From the entries of filesystem.hide or filesystem.protect to the paths that they stand for. */
#pragma once

#include "base/gitignore.h"
#include "launcher/fs/view.h"

struct glob {
    const struct pattern *source;
    char *root; /* the folder that its leading plain components lead to */
    char *text; /* the rest, which `rule` points into */
    struct gitignore_rule rule;
};

/* Absolute paths. Both lists are sorted, and have no repeats. */
struct glob_matches {
    struct strings paths;
    struct strings closed; /* folders that cannot be searched, and that a workload can get into */
};

/* An entry that is no glob, from one of the folders that it starts in. */
struct plain_path {
    const char *written;
    char *path;    /* absolute, and not yet resolved */
    bool is_spare; /* if it is absent, another speaks for the same entry */
};

/* Zeroed is empty. */
struct globs {
    struct plain_path *plain;
    size_t plain_count;
    struct glob *items;
    size_t count;
    struct glob_matches matches;
    struct strings spellings; /* paths that, were they made, would turn a glob into a plain path */
};

/*
 * Sorts the entries into plain paths and globs, and searches for the globs, if there are any.
 * `verb` and `doing`, such as "hide" and "hiding", are for messages. A failure is the view's.
 */
void globs_expand(struct view *view, const struct patterns *patterns, const char *verb,
                  const char *doing, struct globs *globs);

/*
 * Searches again: the real files, or if `copy` is not -1, that tree of a review. False if there may
 * be more than was found.
 */
bool globs_search(const struct view *view, const struct globs *globs, int copy,
                  struct glob_matches *matches);

/* Whether they fit `path` or a folder above it, be that shown or not. `globs` may be NULL. */
bool globs_match(const struct globs *globs, const char *path, bool is_folder);

void globs_free(struct globs *globs);
void globs_free_matches(struct glob_matches *matches);

/* Sorts paths and drops repeats; and finds the innermost of such a list at or above `path`. */
void paths_sort(struct strings *paths);
const char *paths_find_above(const struct strings *sorted, const char *path);

/* Whether the plan so far has the host's files at `path`, unless they are hidden. */
bool view_shows(const struct view *view, const char *path);
