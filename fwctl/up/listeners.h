/*
 * This user's listeners, of `up --accept` and `up --devcontainer`. Each keeps its facts in
 * ID.listener in the runtime folder, and holds a lock on that file, which also gives its pid.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/error.h"

#define LISTENER_SUFFIX ".listener"
#define REFUSAL_SUFFIX  ".refusal"

struct listener {
    pid_t pid;
    json_t *facts; /* id, name, socket, workspace and signature; and perhaps refusal */
};

/* Zeroed is empty. */
struct listeners {
    struct listener *items;
    size_t count;
};

/* With `which`, only those with that id or name. */
bool listeners_list(struct listeners *listeners, const char *which, struct error *error);
void listeners_free(struct listeners *listeners);

/* A string among its facts, or "". */
const char *listener_fact(const struct listener *listener, const char *key);

/* The first with that fact, or NULL. */
const struct listener *listeners_find(const struct listeners *listeners, const char *key,
                                      const char *value);

/* Returns once it has gone, and its sandbox's log is sealed. */
bool listener_stop(const struct listener *listener, struct error *error);
