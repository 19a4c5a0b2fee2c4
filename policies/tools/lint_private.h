/* What the files of the linter share. */
#pragma once

#include "policies/tools/lint.h"

/* `warning` needs all but its text. */
void lint_warn(struct lint *lint, struct lint_warning warning, const char *format, ...)
    PRINTF(3, 4);

/* By a short list, not the whole Public Suffix List. */
bool lint_is_public_suffix(const char *name);

void lint_paths(struct lint *lint);
