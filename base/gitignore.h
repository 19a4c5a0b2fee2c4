/*
 * Patterns as gitignore(5) has them, matched as git does: by bytes, and in time that is polynomial
 * in the lengths. Paths are relative to the folder of the patterns, with no slash at either end.
 * All but gitignore_has_folder and gitignore_has_file is pure.
 */
#pragma once

#include "base/cursor.h"

struct gitignore_rule {
    struct cursor glob; /* without the marks below */
    bool is_negated;    /* by a leading "!" */
    bool is_anchored;   /* by a slash before its end; else it matches a name at any depth */
    bool wants_folder;  /* by a trailing slash */
};

/* The whole path against a glob, in which only a component of two stars spans folders. */
bool gitignore_glob_matches(struct cursor glob, struct cursor path, bool is_caseless);

/* False if the glob can match nothing: a "[" is not closed, or a backslash escapes nothing. */
bool gitignore_glob_is_valid(struct cursor glob);

struct gitignore_rule gitignore_parse(struct cursor pattern);

/* Whether the rule names `path` itself, negated or not; and whether it may name anything in it. */
bool gitignore_matches(const struct gitignore_rule *rule, struct cursor path, bool is_folder);
bool gitignore_reaches_into(const struct gitignore_rule *rule, struct cursor folder);

/* Whether a line of an ignore file names `path` itself. The last that does sets `*is_ignored`. */
bool gitignore_decides(struct cursor file, struct cursor path, bool is_folder, bool *is_ignored);

/*
 * Whether the .gitignore files from `top` down, and its .git/info/exclude, ignore `folder` or one
 * above it. `folder` is spelt as a path beneath `top`, or relative to it. An ignore file that is a
 * link, is not regular or cannot be read ignores nothing.
 */
bool gitignore_has_folder(const char *top, const char *folder);
bool gitignore_has_file(const char *top, const char *file);
