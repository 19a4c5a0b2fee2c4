/* The built-in protected paths: what git, an editor, an agent or a hook manager runs by itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct protected_path {
    const char *path; /* one name or two, in any folder */
    const char *tool; /* that reads it */
};

/*
 * The row for the outermost protected path that is or holds the relative `path`, or NULL. `*length`
 * becomes the length of that part of `path`. Case is ignored, as some filesystems ignore it.
 */
const struct protected_path *protected_find(const char *path, size_t *length);

/* Whether a row starts with this name, as .github/hooks does with .github; or is this name. */
bool protected_may_start(const char *name);

/* A protected folder's subfolder that holds ordinary work, as .claude/worktrees does; or NULL. */
const char *protected_exception(const char *folder);

/* The tool that runs a file of this name when the user builds or tests, as make does; or NULL. */
const char *protected_runner(const char *name);

/* Whether `path` is in an installed package, which nobody opens as a project. */
bool protected_is_exempt(const char *path);
