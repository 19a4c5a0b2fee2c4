/* Reads git's configuration format (git-config(1), "Syntax"), less values that span lines. */
#pragma once

#include <limits.h>

#include "base/cursor.h"

enum {
    GITCONFIG_MAX = 1 << 20
};

struct gitconfig {
    struct cursor rest;
    struct cursor section, subsection, key;
    char value[PATH_MAX]; /* unquoted, and with no newline in it */
};

static inline struct gitconfig gitconfig_make(struct cursor text)
{
    return (struct gitconfig){.rest = text};
}

/* Moves to the next "key = value", past anything else. False at the end. */
bool gitconfig_next(struct gitconfig *config);

bool gitconfig_is(const struct gitconfig *config, const char *section, const char *key);
