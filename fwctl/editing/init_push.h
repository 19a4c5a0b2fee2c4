/* `init --push`: a `git` rule for the project's own remote, and the secret that goes with it. */
#pragma once

#include "fwctl/editing/project.h"

struct push {
    struct host host;
    char *repo;
    struct strings others; /* the other remotes' repositories at that host */
    const char *variable;
    bool uses_gh;
};

/* Fails, with the reason, if the project has no remote that a rule can be written for. */
bool push_find(const struct project *project, struct push *push, struct error *error);

/* Whether `place` must be inspected, since it may share a front end with the forge. */
bool push_shares_front(const struct push *push, const struct tokens_registry *place);

/* Items for network.allow, and for secrets. */
void push_write_rules(const struct push *push, struct buffer *text);
void push_write_secret(const struct push *push, struct buffer *text);

void push_free(struct push *push);
