/* What every unit test includes: cmocka, with the headers that it needs first, and a seeded PRNG.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* The same seed gives the same numbers everywhere, so a failing property test can be rerun. */
struct random {
    uint64_t state;
};

uint64_t random_next(struct random *random);
size_t random_below(struct random *random, size_t limit);
