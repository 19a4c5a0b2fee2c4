#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

/* Milliseconds on a clock that nobody can set, for durations and deadlines. */
static inline uint64_t clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static inline struct timeval clock_interval(uint64_t milliseconds)
{
    return (struct timeval){(time_t)(milliseconds / 1000), (long)(milliseconds % 1000) * 1000};
}
