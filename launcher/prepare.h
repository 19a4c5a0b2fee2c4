/* Everything that can be decided before a fork: the environment, the command and the view. */
#pragma once

#include "launcher/fs/view.h"
#include "launcher/workload/command.h"

struct workload {
    struct strings environment;
    const char *search_path;
    const char *apparmor; /* the profile of every command, or NULL */
    struct command command;
    struct view view; /* zeroed in place */
};

bool prepare_workload(struct workload *workload, const struct launch *launch, struct error *error);

/* Fails if a path that a sandbox started here would be granted is past a ceiling. */
bool prepare_check_grants(const struct policy *policy, struct error *error);

struct setup_listener;

/* Tells `listener` what a sandbox that was started here would get of the user's set-up. */
bool prepare_describe_setup(const struct policy *policy, const struct setup_listener *listener,
                            struct error *error);

/*
 * In place, the view is of what the workload's user can reach. So this is called as that user, with
 * no_new_privs, and has Landlock keep the view and process.commands. A key that needs a mount is an
 * error. `*abi` is the version that was applied, or 0.
 */
bool prepare_files_in_place(const struct workload *workload, const struct launch *launch, int *abi,
                            struct error *error);
