/* Which logs `fwctl prune` removes. Advice to prune goes by the same rule, and so holds. */
#pragma once

#include "fwctl/logs/list.h"
#include "fwctl/logs/pending.h"

/* Zeroed is empty. */
struct prunable {
    struct log_list list;
    const struct pendings *kept; /* not owned */
    bool is_hurried;             /* a log whose first line is damaged may then be passed over */
    struct file_id *targets;     /* of the links in `list`, sorted */
    size_t target_count;
    bool has_targets;
};

/* The time, in ms since 1970, by which a sandbox that ended `age_ms` ago had ended. */
int64_t prunable_limit(uint64_t age_ms);

bool prunable_is_old(struct timespec time, int64_t limit);

/* Whether nothing waits in those kept changes, and they were last applied by `limit`. */
bool prunable_is_spent(const struct pending *pending, int64_t limit);

/* A first test, which reads no log. A log stays as long as its sandbox's kept changes do. */
bool prunable_may_be(const struct prunable *logs, const struct log_entry *entry, int64_t limit);

/* Whether the entry is fwctl's to remove, and its sandbox had ended by `limit`. */
bool prunable_is(struct prunable *logs, struct log_entry *entry, int64_t limit, bool *is_prunable,
                 struct error *error);

void prunable_free(struct prunable *logs);
