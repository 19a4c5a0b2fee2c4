/* Sizes, durations and booleans, as people write them. */
#pragma once

#include "base/quote.h"

/* Takes "2" or "1.5", and gives it times `scale`, rounded down and at most `maximum`. */
bool decimal_take(struct cursor *text, uint64_t scale, uint64_t maximum, uint64_t *value);

/* "90" (seconds), "45s", "1.5h" or "1h 30m", with the units ms, s, m, h and d. */
bool duration_parse(struct cursor text, uint64_t *milliseconds);

/* "4096", "1.5k", "4KB" or "4 KiB", up to T. Every unit is a power of 1024. */
bool size_parse(struct cursor text, uint64_t maximum, uint64_t *bytes);

/* In the largest unit that is exact: "10 MiB", "1500 bytes". */
struct shown size_format(uint64_t bytes);

/* In the largest unit that keeps it exact, as "2h" or "90s". */
struct shown duration_format(uint64_t milliseconds);

/* YAML 1.1's words: true, yes and on, or false, no and off. */
bool boolean_parse(struct cursor text, bool *value);
