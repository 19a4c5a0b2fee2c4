/* What `init --devcontainer` is going to do. Nothing is written until all of it is known. */
#pragma once

#include <jansson.h>

#include "base/path.h"
#include "fwctl/editing/edit_file.h"
#include "policies/tools/editor.h"

#define DEVCONTAINER     ".devcontainer"
#define CONFIGURATION    DEVCONTAINER "/devcontainer.json"
#define RIVAL            DEVCONTAINER ".json" /* which the tools read if that is missing */
#define WORKSPACE        "${localWorkspaceFolder}"
#define HOST_LINK        DEVCONTAINER "/.fwctl"
#define HOST_MOUNT       "/run/fwctl-host"
#define COMPOSE_OVERRIDE "fwctl.compose.yaml"
#define START_COMMAND    "fwctl up --devcontainer"
#define CONTAINER_POLICY DEVCONTAINER "/fwctl.yaml" /* of the Feature's own gate */

struct file_change {
    char *name;
    struct edit_file file;
    struct buffer content;
    bool is_removal;
    bool is_fwctls; /* so its lines are not shown */
};

struct plan {
    char project[PATH_MAX];
    json_t *variables; /* the environment, and those of devcontainer.json */

    struct file_change *changes;
    size_t change_count;
    struct strings problems; /* with any, nothing is written */
    struct strings notes;
    bool failed;   /* memory ran out */
    bool is_check; /* of a start, which changes no file */

    /* For the policy. */
    struct editor policy;
    bool keeps_policy;        /* it started from the file that is there */
    bool needs_review;        /* it got a rule that init does not trust on its own */
    struct strings passed_in; /* variables that the container is given */

    /* The configuration at hand. */
    const char *name;
    char folder[PATH_MAX];
    char context[PATH_MAX]; /* of its build; or its folder */
    json_t *guarded; /* PART of the project, as "/a/b": true for read-only, false for pinned */
};

/* init_devcontainer.c. A problem or note is of the configuration at hand. */
void plan_problem(struct plan *plan, const char *format, ...) PRINTF(2, 3);
void plan_note(struct plan *plan, const char *format, ...) PRINTF(2, 3);

/* `content` is NULL to remove the file. A file that is already so is no change. */
bool plan_file(struct plan *plan, const char *name, const struct cursor *content, bool is_fwctls,
               struct error *error);

/* devcontainer_config.c: changes `config`, the parsed devcontainer.json. */
bool config_fence(struct plan *plan, json_t *config, struct error *error);
bool config_starts_gate(json_t *config);
void config_add_item(struct plan *plan, json_t *config, const char *key, const char *item);

/* devcontainer_mounts.c: the mounts of devcontainer.json. mounts_read comes first. */
struct mounts {
    json_t *places;  /* where the container can write the project: how deep in the mount that is */
    json_t *parts;   /* where it can write a part of it: which, as "/a/b" */
    json_t *targets; /* of every mount, expanded: true if it is read-only or a volume */
    bool is_compose; /* under which the Dev Container CLI drops `readonly` */
};

void mounts_read(struct plan *plan, json_t *config, struct mounts *mounts);
void mounts_read_fields(struct plan *plan, const char *where, const char *text,
                        struct mounts *mounts);
void mounts_read_volume(struct plan *plan, const char *text, struct mounts *mounts);
void mounts_add_covers(struct plan *plan, json_t *config, const struct mounts *mounts);
void mounts_free(struct mounts *mounts);

/* devcontainer_compose.c: the part of that for Compose. */
bool compose_fence(struct plan *plan, json_t *config, struct error *error);

/* devcontainer_vet.c. Each finds problems; `where` names the setting. */
void vet_capability(struct plan *plan, const char *where, const char *name);
void vet_device(struct plan *plan, const char *where, const char *mapping);
void vet_features(struct plan *plan, json_t *all);

/* Where a path that may have variables leads on the host, from `folder`. */
bool vet_locate(struct plan *plan, const char *folder, const char *written, char real[PATH_MAX]);

/* `real` is left as the bind mount's source on the host. False for a volume. */
bool vet_mount(struct plan *plan, const char *where, const char *folder, const char *source,
               bool is_read_only, char real[PATH_MAX]);

/* The tools mount the folder that git names, which must be `top`. */
void vet_work_tree(struct plan *plan, const char *top);

/* Whether a mount's options, which have commas between them, say so. */
bool vet_is_read_only(struct cursor options);

/* A source in the project is pinned: the engine would follow a link that was put in its place. */
void vet_pin(struct plan *plan, const char *folder, const char *source);

/*
 * A file that the host reads at the next start is to be read-only inside. The folders above it are
 * pinned: as mount points, they cannot be swapped for others.
 */
void vet_guard(struct plan *plan, const char *folder, const char *written);

/* The part of `path` beneath `source`, such as "" or "/a/b"; NULL if it lies elsewhere. */
const char *vet_beneath(const char *path, const char *source);

/* devcontainer_policy.c. Each adds to the policy what it lacks. */
void carry_rule(struct plan *plan, enum editor_list list, const char *item);
void carry_preset(struct plan *plan, const char *name);
void carry_port(struct plan *plan, const char *where, const char *mapping);
void carry_script(struct plan *plan, const char *called);
void carry_feature_options(struct plan *plan, json_t *options);
bool carry_container_policy(struct plan *plan, struct error *error);

/* "" unless `value` is a string. */
static inline const char *json_text(const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : "";
}

static inline const char *json_text_at(const json_t *object, const char *key)
{
    return json_text(json_object_get(object, key));
}
