/*
 * Runs git on a review's copy, in a sandbox that has no network and can only read it. The workload
 * may have made that git run anything, so all that it prints is hostile.
 */
#pragma once

#include "launcher/changes/git.h"

/* With only `kept` set, it is closed. The sandbox starts at the first call, and serves the rest. */
struct confined {
    struct kept *kept;
    pid_t pid;
    int shell, output, errors;
    struct error failure; /* of the sandbox itself; every later call has it too */
};

/* As git_run, in "/". The input is bytes, with no NUL. */
bool confined_run(struct confined *confined, const struct git *git, struct git_call *call,
                  struct error *error);

void confined_close(struct confined *confined);
