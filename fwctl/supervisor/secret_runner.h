/*
 * One run of a secret's command. A child of the supervisor, the runner, does all that may take time
 * or touch the value: it vets the command, starts it in a process group of its own, reads its
 * output, and kills the group. It then sends one message, and exits. If the channel closes first,
 * it kills the group at once.
 */
#pragma once

#include "fwctl/supervisor/placement.h"
#include "fwctl/vault/vault.h"

enum runner_answer {
    RUNNER_VALUE,       /* with a file that holds it */
    RUNNER_FAILED,      /* why, with none of the command's output */
    RUNNER_INTERRUPTED, /* by the user, at the command's prompt */
};

/* Zeroed is not running. */
struct secret_runner {
    pid_t pid;
    int channel;
};

/* With `may_prompt`, the command can use the terminal, if we are in the foreground of one. */
bool secret_runner_start(struct secret_runner *runner, const struct strings *command,
                         const struct placement *placement, struct vault *vault, bool may_prompt,
                         struct error *error);

void secret_runner_stop(struct secret_runner *runner);
