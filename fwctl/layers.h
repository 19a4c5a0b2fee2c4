/*
 * Which policy applies: the machine's file; then those given, or else the user's and the project's;
 * then the flags. A project's file may have come with a clone, or from a workload, so it needs
 * trust.
 */
#pragma once

#include "policies/policy.h"

#define LAYERS_SYSTEM_POLICY "/etc/fwctl/fwctl.yaml"

#define LAYERS_PROJECT_FILE "fwctl.yaml"

/* What was given. It is borrowed, and zeroed is nothing. */
struct layers {
    struct strings files;
    const struct policy_flag *flags;
    size_t flag_count;
    bool is_closed; /* so that no layer at all applies */
};

/* If the project's file is not trusted, it fails with the code EACCES. */
struct policy *layers_load(struct layers layers, struct error *error);

/* The same, for commands that only look: `*is_trusted` says whether the result could be used. */
struct policy *layers_load_any(struct layers layers, bool *is_trusted, struct error *error);

/* For a command: layers_load, saying why it failed and what an untrusted file would grant. */
struct policy *layers_load_or_say(struct layers layers);

/* The fwctl.yaml of the working directory or its nearest parent; malloc'd, or NULL if there is
 * none. */
char *layers_find_project(void);

/* The file to which a rule must be added for these layers to load it; absolute and malloc'd, or
 * NULL. */
char *layers_edit_target(struct layers layers);
