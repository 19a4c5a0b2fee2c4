/*
 * Runs the user's own git, outside any sandbox. It is for a real repository or one of ours, and
 * never for a git folder that a workload has shaped.
 */
#pragma once

#include "launcher/changes/kept.h"

struct git {
    char program[PATH_MAX];
    int lock; /* the kept folder */
};

struct git_call {
    const char *folder;             /* to run in; NULL is "/" */
    const char *const *arguments;   /* those after "git"; see GIT_LIST */
    const char *const *environment; /* more of "NAME=VALUE", or NULL */

    /* A descriptor other than 0 is used in place of the bytes. With neither, output is dropped. */
    struct cursor input;
    struct buffer *output;
    int input_fd, output_fd;

    bool may_say_no;  /* the status 1 is an answer, and no error */
    bool must_finish; /* it takes git's locks, so it outlives us, and holds the kept folder's */

    int status; /* set by the call */
};

#define GIT_LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* What every git of ours is given: no hook, monitor, upkeep, network or replaced object. */
extern const char *const git_options[], *const git_variables[];

/*
 * Finds a program by PATH, or checks one whose name has a slash. What the workload of `kept` could
 * have written or redirected is passed over.
 */
bool git_find_program(const struct kept *kept, const char *name, char path[PATH_MAX]);

/* The error's code is ENOENT. */
bool git_find(struct git *git, const struct kept *kept, struct error *error);

/* Of the caller's GIT_ variables, only those that name the user's settings are passed on. */
bool git_run(const struct git *git, struct git_call *call, struct error *error);

/* Judges `call->status`. An error quotes `said`, which is git's standard error. */
bool git_check_status(const struct git_call *call, struct cursor said, struct error *error);
