#include "enforce/counters.h"

const uint64_t histogram_bounds[HISTOGRAM_BOUNDS] = {1,   5,    10,   25,    50,     100,
                                                     250, 1000, 5000, 30000, 300000, 3600000};

void counters_add(struct counters *counters, enum counted event, const struct verdict *verdict)
{
    if (!verdict->decision.reason && verdict->would_deny)
        counters->observed[event][verdict->would_deny]++;
    else
        counters->verdicts[event][verdict->decision.reason]++;
}

void histogram_add(struct histogram *histogram, uint64_t milliseconds)
{
    size_t bucket = 0;

    while (bucket < HISTOGRAM_BOUNDS && milliseconds > histogram_bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum += milliseconds;
}
