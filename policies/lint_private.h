/* What the files of the linter share. */
#pragma once

#include "policies/lint.h"

/* `warning` needs all but its text. */
void lint_warn(struct lint *lint, struct lint_warning warning, const char *format, ...)
    PRINTF(3, 4);

/* False if memory runs out. */
bool lint_rules(struct lint *lint);

void lint_paths(struct lint *lint);

/* Where `path` is written under filesystem.`key`; the source is that key if no file tells. */
struct lint_warning lint_locate_path(const struct policy *policy, const char *key,
                                     const char *path);
