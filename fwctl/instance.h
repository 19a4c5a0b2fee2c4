/* This user's live sandboxes, as a command finds and addresses them. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/list.h"
#include "fwctl/control_protocol.h"

/* In a project's folder: the link that `up --devcontainer` makes. */
#define DEVCONTAINER_LINK ".devcontainer/.fwctl"

struct instance {
    char id[32];
    int silence;   /* the errno for which it did not answer CONTROL_IDENTIFY; 0 if it did */
    json_t *facts; /* that answer, or else its file of facts; NULL if it has none */
    int network;   /* its namespace, if it is a fence of `up` that answered; or -1 */
};

/* Zeroed is empty. */
struct instances {
    struct instance *items;
    size_t count;
    int folder;
    bool omits_others; /* see instances_list_meant */
};

/* With `which`, only those with that id, name or log. It removes the files that dead ones left.
 */
bool instances_list(struct instances *instances, const char *which, struct error *error);
void instances_free(struct instances *instances);

/* Where `up --devcontainer` keeps what it does for the folder `project`. Malloc'd, or NULL. */
char *instances_project_folder(const char *project, struct error *error);

/* The working directory or its nearest parent that has had a dev container. Malloc'd, or NULL. */
char *instances_find_project(void);

/*
 * As instances_list, for a command that acts on one. With no `which`, in such a project, it leaves
 * the project's own container if that is live, and never another project's.
 */
bool instances_list_meant(struct instances *instances, const char *which, struct error *error);

/* The one that `instances` holds, or an error that says there is none or lists them all. */
const struct instance *instances_only(const struct instances *instances, const char *which,
                                      struct error *error);

/* The two together, for a command that acts only on a sandbox of `fwctl run`. */
const struct instance *instances_find_sandbox(struct instances *instances, const char *which,
                                              struct error *error);

/* The fence on `interface` of the namespace `network`; on the whole of it, for "". Or NULL. */
const struct instance *instances_fencing(const struct instances *instances, int network,
                                         const char *interface);

/* A string among its facts, or "". */
const char *instance_fact(const struct instance *instance, const char *key);

bool instance_is_server(const struct instance *instance);
bool instance_is_sandbox(const struct instance *instance);
bool instance_is_split(const struct instance *instance);
bool instance_is_fence(const struct instance *instance);
bool instance_has_ended(const struct instances *instances, const struct instance *instance);

/* A connection for a request of the caller's own, or -1; and an errno of that, in words. */
int instance_connect(const struct instances *instances, const struct instance *instance);
const char *instance_silence(int cause);

/* Makes a request. `text` gets the reply, or why there was none. */
enum control_reply instance_ask(const struct instances *instances, const struct instance *instance,
                                enum control_request request, struct buffer *text);
enum control_reply instance_tell(const struct instances *instances, const struct instance *instance,
                                 enum control_request request, struct cursor data,
                                 struct buffer *text);

/* Reloads each live sandbox that uses the policy file `path`, or now would, and says how that went.
 * False unless each is known to have taken it. `edit` may be NULL.
 */
/* `ceilings`, unless it is NULL, gets the files of theirs. */
bool instances_reload_users_of(const char *path, const struct control_edit *edit,
                               struct strings *ceilings);
