/* What the parts of the learner share. */
#pragma once

#include "policies/presets/presets.h"
#include "policies/tools/learn.h"

/* Every observation of one host and port, merged. Refused ones are kept apart from the rest. */
struct need {
    struct table_entry entry;
    struct observation seen;
    bool was_denied;
    bool is_redundant;           /* a query that another need answers, or rules out */
    const struct preset *preset; /* the chosen one that meets it, or NULL */
};

static inline bool need_wants_rule(const struct need *need)
{
    return !need->seen.refusal && !need->is_redundant && !need->preset;
}

/* What its rule must say, which is the port's default unless something else was spoken. */
enum protocol need_protocol(const struct need *need);

/* Whether only a `localhost:PORT` rule matches it. */
bool learn_is_localhost(const struct host *host);

/* Sorts the needs by host and port, and settles what holds for a host as a whole. */
void learn_settle(struct learner *learner);

/* How many needs, from the one at `first`, are for the same host. */
size_t learn_host_span(const struct learner *learner, size_t first);

/* Gives needs their `preset`. */
bool learn_choose_presets(struct learner *learner, struct error *error);
