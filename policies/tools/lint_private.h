/* What the files of the linter share. */
#pragma once

#include "policies/tools/lint.h"

struct port_list {
    const uint16_t *items;
    size_t count;
};

/* Those that the rule states, or else 443 and 80. */
struct port_list lint_ports(const struct rule *rule);

struct lint_warning lint_at(const struct rule *rule, const char *name);

/* The rules are gone through once for all clients, and again with each role's among them. */
static inline bool lint_is_turn_of(const struct lint *lint, const struct rule *rule)
{
    return rule->role == lint->role;
}

/* By a short list, not the whole Public Suffix List. */
bool lint_is_public_suffix(const char *name);

/* `warning` needs all but its text. */
void lint_warn(struct lint *lint, struct lint_warning warning, const char *format, ...)
    PRINTF(3, 4);

/* False if memory runs out. */
bool lint_rules(struct lint *lint);
bool lint_restrictions(struct lint *lint);

void lint_secrets(struct lint *lint);
void lint_paths(struct lint *lint);

/* Where `path` is written under filesystem.`key`; the source is that key if no file tells. */
struct lint_warning lint_locate_path(const struct policy *policy, const char *key,
                                     const char *path);
