/* What the files of the linter share. */
#pragma once

#include "policies/tools/lint.h"

/* `warning` needs all but its text. */
void lint_warn(struct lint *lint, struct lint_warning warning, const char *format, ...)
    PRINTF(3, 4);

/* By a short list, not the whole Public Suffix List. */
bool lint_is_public_suffix(const char *name);

bool lint_is_new_pair(const struct lint *lint, const struct rule *a, const struct rule *b);
bool lint_sample_host(const struct rule *rule, struct host *host);

/* Where `item` is written in the list `section`.`key`, for a warning of that name. */
struct lint_warning lint_at_item(const struct lint *lint, const char *section, const char *key,
                                 const char *item, const char *name);

void lint_git(struct lint *lint);
void lint_ssh(struct lint *lint);
void lint_paths(struct lint *lint);
