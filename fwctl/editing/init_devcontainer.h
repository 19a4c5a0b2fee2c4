/* Sets a project's dev containers up with no network but a gate on the host. */
#pragma once

#include "fwctl/editing/edit_file.h"
#include "fwctl/editing/project.h"

/* From cmake/Feature.cmake: the example devcontainer.json, the Feature, then a NULL name. */
struct init_file {
    const char *name;
    const char *text;
};

extern const struct init_file init_feature_files[];

/*
 * Changes every file or none, and shows how. `policy` is the project's; `fresh` is the text that it
 * starts from, or NULL for its own.
 */
bool init_devcontainer(const struct project *project, const struct edit_file *policy,
                       const struct cursor *fresh, struct error *error);

/* Fails on what `init` would refuse, or if a Compose service would now be outside the fence. It
 * makes the folder .devcontainer.json, if that is to be mounted. */
bool init_devcontainer_check(struct error *error);

/* Fails if the project has a file .devcontainer.json, which its container could have made. */
bool init_devcontainer_check_rival(const char *project, struct error *error);

/* The Dev Containers tools mount the whole of a repository, whichever folder of it is opened. */
char *init_devcontainer_mounted(const char *project);
