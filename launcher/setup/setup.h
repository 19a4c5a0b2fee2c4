/* Brings the user's set-up into a view, less its credentials, as the table in tools.c says. */
#pragma once

#include "launcher/fs/steps.h"

/* What became of one file of the table, or of one tool's variables. It holds no value. */
struct setup_item {
    const char *tool;
    const char *inside;               /* under the sandbox's home; NULL for variables */
    struct strings files;             /* those that were read */
    struct strings carried, left_out; /* settings and variables by name, and files by path */
    size_t unread;                    /* how many items were not understood */
};

struct setup_listener {
    void (*hear)(void *context, const struct setup_item *item);
    void *context;
};

/* Before anything is hidden: the variables, and the folders that they name. `listener` may be NULL.
 */
void setup_plan_variables(struct view *view, struct strings *environment,
                          const struct setup_listener *listener);

/* After that: the files, and what they name. */
void setup_plan_files(struct view *view, const struct strings *environment,
                      const struct setup_listener *listener);

/* Likewise: the caches of the tools that are in use, and the folders that they install into. */
void setup_plan_state(struct view *view, const struct command *command,
                      struct strings *environment);

/* Names each allowed registry whose token is left out. It would answer 401, and not say why. */
void setup_advise_on_tokens(struct view *view);
