/* What the gate counts for its metrics. It holds no pointers, and no label comes from a client. */
#pragma once

#include "enforce/verdict.h"

enum counted {
    COUNTED_DNS,
    COUNTED_CONNECT,
    COUNTED_REQUEST,
    COUNTED_KINDS,
};

enum {
    HISTOGRAM_BOUNDS = 12
};

/* In milliseconds. */
extern const uint64_t histogram_bounds[HISTOGRAM_BOUNDS];

struct histogram {
    uint64_t
        counts[HISTOGRAM_BOUNDS + 1]; /* not cumulative; the last is for what passes them all */
    uint64_t sum;
};

struct counters {
    uint64_t verdicts[COUNTED_KINDS][REASON_COUNT]; /* REASON_NONE counts what was allowed */
    uint64_t observed[COUNTED_KINDS][REASON_COUNT];
    uint64_t errors; /* connections that closed with one */
    struct histogram dials;
    struct histogram durations;
};

void counters_add(struct counters *counters, enum counted event, const struct verdict *verdict);
void histogram_add(struct histogram *histogram, uint64_t milliseconds);
