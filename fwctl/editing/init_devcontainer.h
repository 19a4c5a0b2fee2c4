/* Puts the Dev Container Feature into .devcontainer. */
#pragma once

#include "base/cursor.h"
#include "base/error.h"

#define INIT_CONTAINER_POLICY ".devcontainer/fwctl.yaml"

/* From cmake/Feature.cmake: the example devcontainer.json, the Feature, then a NULL name. */
struct init_file {
    const char *name;
    const char *text;
};

extern const struct init_file init_feature_files[];

/* `force` replaces the Feature and its policy. A devcontainer.json that is there never changes. */
bool init_devcontainer(struct cursor policy, bool force, struct error *error);
