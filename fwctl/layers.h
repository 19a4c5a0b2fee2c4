/*
 * Which policy applies: the machine's file; then those given, or else the user's and the project's;
 * then the flags. A project's file may have come with a clone, or from a workload, so it needs
 * trust. Over them all are the ceilings: the machine's, and those given.
 */
#pragma once

#include "policies/policy.h"

#define LAYERS_SYSTEM_POLICY "/etc/fwctl/fwctl.yaml"

#define LAYERS_SYSTEM_CEILING "/etc/fwctl/ceiling.yaml"

#define LAYERS_PROJECT_FILE "fwctl.yaml"

/* The policy of a dev container whose gate is inside it, and where the Feature shows it there. */
#define LAYERS_CONTAINER_FILE    ".devcontainer/" LAYERS_PROJECT_FILE
#define LAYERS_CONTAINER_MOUNTED "/etc/fwctl/devcontainer/" LAYERS_PROJECT_FILE

/* What was given. It is borrowed, and zeroed is nothing. */
struct layers {
    struct strings files;
    const struct policy_flag *flags;
    size_t flag_count;
    bool is_closed; /* so that no layer at all applies */
    struct strings ceilings;
    bool is_last_resort; /* closed, with no command: to fail would leave the network open */
};

/* The machine's ceiling, if there is one, and `files`. The caller frees them, whatever the result.
 */
bool layers_load_ceilings(const struct strings *files, struct ceilings *ceilings,
                          struct error *error);

/* If the project's file is not trusted, it fails with the code EACCES. */
struct policy *layers_load(struct layers layers, struct error *error);

/* The same, for commands that only look: `*is_trusted` says whether the result could be used. */
struct policy *layers_load_any(struct layers layers, bool *is_trusted, struct error *error);

/* For a command: layers_load, saying why it failed and what an untrusted file would grant. */
struct policy *layers_load_or_say(struct layers layers);

/* The fwctl.yaml of the working directory or its nearest parent; malloc'd, or NULL if there is
 * none. */
char *layers_find_project(void);

/* Likewise LAYERS_CONTAINER_FILE, which is looked for no higher than the project's file. */
char *layers_find_container(void);

/* The file to which a rule must be added for these layers to load it; absolute and malloc'd, or
 * NULL. */
char *layers_edit_target(struct layers layers);
