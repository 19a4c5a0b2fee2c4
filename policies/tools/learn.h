/* From what a run asked for, the smallest policy under which it has no denial. */
#pragma once

#include "base/table.h"
#include "policies/policy.h"

enum {
    LEARN_NEEDS_MAX = 10000 /* for each outcome, so that a flood of denials crowds out no other */
};

enum outcome {
    OUTCOME_ALLOWED,
    OUTCOME_OBSERVED,
    OUTCOME_DENIED,
    OUTCOME_COUNT,
};

/* One query or connection. */
struct observation {
    struct host host;
    uint16_t port; /* 0 for a query */
    enum outcome outcome;
    bool has_protocol;
    enum protocol protocol;
    bool is_inspected;
    bool is_private;     /* the name led to a private address */
    const char *refusal; /* why no rule is to be written for it, in static words; or NULL */
};

/* Zeroed has seen nothing. */
struct learner {
    struct table table;
    struct need **needs;
    size_t count;
    size_t counts[OUTCOME_COUNT];
    uint64_t unlisted;   /* observations that came once there was no room */
    uint64_t skipped;    /* for the caller to count denials that it has no observation for */
    uint64_t restricted; /* and those that a restriction or a secret stopped, or would have */
    uint64_t records;    /* and the queries that needed a rule's `records` */
};

/* False if memory ran out. */
bool learn_add(struct learner *learner, const struct observation *observation);

/* Writes the policy as YAML with comments. Call it once, and last. */
bool learn_format(struct learner *learner, struct buffer *yaml, struct error *error);

void learn_free(struct learner *learner);
