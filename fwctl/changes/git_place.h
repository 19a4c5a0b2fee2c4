/* A review's repositories, and asking git about each of their three versions. */
#pragma once

#include "fwctl/changes/confined.h"
#include "fwctl/changes/git_state.h"

enum {
    GIT_LISTING_MAX = 512 << 20
};

/* The strings are those of kept.repositories and kept.checkouts, and are compared by address. */
struct git_repository {
    const char *folder;
    const char *common; /* has its refs and objects: `folder`, unless that is a linked worktree's */
    const char *checkout; /* NULL if the review had none of it */
};

/* One for each of kept.repositories, and then one with no folder. It is malloc'd, or NULL. */
struct git_repository *git_repositories(const struct kept *kept);

struct git_place {
    const struct git *git;
    const struct git_repository *repository;
    enum {
        PLACE_REAL,
        PLACE_START, /* as saved/ has it */
        PLACE_COPY,
    } version;
    struct confined *confined; /* for the last two */
};

/* Runs git there. It fills in the call's folder, and adds to its environment. */
bool git_ask(const struct git_place *place, struct git_call *call, struct error *error);

/* For a short answer, which is given without its newline; "" if git says no. */
bool git_ask_line(const struct git_place *place, const char *const *arguments, struct cursor input,
                  char line[PATH_MAX], struct error *error);

/* Adds HEAD and the refs, but for those that are a bisection's or a rebase's own. */
bool git_read_refs(const struct git_place *place, struct git_state *state, struct error *error);
bool git_read_index(const struct git_place *place, struct git_state *state, struct error *error);

struct git_operation {
    const char *file, *name;
    const char *quit; /* the arguments with which git forgets it */
};

/*
 * A merge, rebase or the like that the workload began in a git folder and did not
 * finish; or with `is_begun` false, of one that it ended and the real folder still has. Or NULL.
 */
const struct git_operation *git_find_unfinished(const struct kept *kept, const char *folder,
                                                bool is_begun);

/* Whether the real git folder is in a rebase of the ref `branch`, and so has a detached HEAD. */
bool git_is_rebasing(const char *folder, const char *branch);

/* Adds a line for the user, and makes it printable. */
bool git_add_line(struct strings *lines, struct error *error, const char *format, ...) PRINTF(3, 4);

/* What the user calls it. */
static inline const char *git_repository_name(const struct git_repository *repository)
{
    return repository->checkout ?: repository->folder;
}
