/*
 * A repository's HEAD, refs and index, as one map of names to values. All of this is pure.
 *
 *     HEAD        "ID TARGET". A detached HEAD has no TARGET, and an unborn one no ID
 *     refs/NAME   "ID ", or " TARGET" for a symbolic ref
 *     :PATH       a digit of ENTRY_ flags, and then "MODE ID STAGE," for each stage
 *
 * The value of what is absent is "".
 */
#pragma once

#include "base/buffer.h"

enum {
    ENTRY_SKIPS_WORKTREE = 1 << 0,
    ENTRY_ASSUMED_UNCHANGED = 1 << 1,
    ENTRY_INTENDED = 1 << 2, /* by `git add -N` */
};

#define GIT_REF_FORMAT                                                                             \
    "--format=%(refname) %(if)%(symref)%(then)%(else)%(objectname)%(end) %(symref)"

struct git_id {
    char text[65];
};

struct git_item {
    char *name;
    const char *value; /* in the name's allocation */
};

/* Zeroed is empty. */
struct git_state {
    struct git_item *items; /* by strcmp of their names */
    size_t count;
};

/* These fail only for want of memory. Setting names in their order takes no search. */
bool git_state_set(struct git_state *state, const char *name, const char *value);
const char *git_state_get(const struct git_state *state, const char *name);
void git_state_free(struct git_state *state);

/* Whether a ref of this name could be made: no ref is it, is beneath it, or is above it. */
bool git_state_has_room(const struct git_state *state, const char *name);

/*
 * Add the output of `for-each-ref GIT_REF_FORMAT`, and of `ls-files -z --stage --debug`. False for
 * a name, an id or a mode that git would not have written.
 */
bool git_state_parse_refs(struct git_state *state, struct cursor text);
bool git_state_parse_index(struct git_state *state, struct cursor text);

/* git-check-ref-format(1), for a name that starts with refs/ and is short enough to lock. */
bool git_is_ref_name(struct cursor name);
bool git_is_id(struct cursor text);

/* The parts of HEAD's or a ref's value; each may be empty. */
struct git_id git_value_id(const char *value);
const char *git_value_target(const char *value);

/* What HEAD itself holds, which is like a ref's value: on a branch, it holds no id. */
const char *git_value_stored(const char *value);

/* The parts of an index entry's value. `stages` starts as git_entry_stages gives it. */
unsigned git_entry_flags(const char *value);
struct cursor git_entry_stages(const char *value);
bool git_entry_take_stage(struct cursor *stages, struct cursor *mode, struct git_id *id);

static inline bool git_name_is_entry(const char *name)
{
    return name[0] == ':';
}

static inline bool git_name_starts(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}
