/*
 * Reads git's configuration format (git-config(1), "Syntax"). Git gives up at a line that is not
 * valid. This goes on with the next, since the rest applies as soon as that line is mended.
 */
#pragma once

#include <limits.h>

#include "base/buffer.h"

enum {
    GITCONFIG_MAX = 16 << 20
};

enum gitconfig_item {
    GITCONFIG_END,
    GITCONFIG_HEADER,  /* it sets the first `header_length` bytes of `name`, up to a last dot */
    GITCONFIG_SETTING, /* "key = value" */
    GITCONFIG_FLAG,    /* a key with no value */
    GITCONFIG_COMMENT, /* or a blank line */
    GITCONFIG_INVALID,
};

struct gitconfig {
    struct cursor rest;
    struct cursor line;   /* what is left of a line after its header */
    struct cursor text;   /* the item as it is written; only a byte order mark is in none */
    size_t header_length; /* how much of `name` is from the section's header */
    bool failed;          /* a name did not fit, so nothing after it was read */

    char name[PATH_MAX];                    /* as `git config --list` spells it */
    struct cursor section, subsection, key; /* the parts of `name` */
    char value[PATH_MAX];
    bool is_cut;       /* the value did not fit */
    bool is_ambiguous; /* it has an unquoted tab or CR, which older gits read as a space */
};

struct gitconfig gitconfig_make(struct cursor text);

enum gitconfig_item gitconfig_next_item(struct gitconfig *config);

/* Moves to the next "key = value", past anything else. False at the end. */
bool gitconfig_next(struct gitconfig *config);

/* `name` is in lower case, and has a * for any subsection: "includeif.*.path". */
bool gitconfig_is(const struct gitconfig *config, const char *name);

/* These write a line as git does. `header` is the start of a name: "core." or "branch.main.". */
void gitconfig_write_header(struct buffer *out, struct cursor header);
void gitconfig_write_setting(struct buffer *out, struct cursor key, const char *value);

/* The path that follows `prefix` in a .git, commondir or gitdir file. False if there is none. */
bool gitconfig_parse_link(struct cursor text, const char *prefix, struct cursor *path);
