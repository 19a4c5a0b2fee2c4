#include "tests/unit/support/unit.h"

/* A linear congruential step with Knuth's MMIX constants; only its high bits are any good. */
static uint32_t step(struct random *random)
{
    random->state = random->state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(random->state >> 32);
}

uint64_t random_next(struct random *random)
{
    uint64_t high = step(random);

    return high << 32 | step(random);
}

size_t random_below(struct random *random, size_t limit)
{
    return random_next(random) % limit;
}
