#include "enforce/counters.h"

const uint64_t histogram_bounds[HISTOGRAM_BOUNDS] = {1,   5,    10,   25,    50,     100,
                                                     250, 1000, 5000, 30000, 300000, 3600000};

void measures_count(struct measures *measures, enum measured event, const struct decision *decision)
{
    if (!decision->reason && decision->excused)
        measures->observed[event][decision->excused]++;
    else
        measures->verdicts[event][decision->reason]++;
}

void histogram_add(struct histogram *histogram, uint64_t milliseconds)
{
    size_t bucket = 0;

    while (bucket < HISTOGRAM_BOUNDS && milliseconds > histogram_bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum += milliseconds;
}
