#include "base/yield.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/clock.h"

enum {
    SLICE_MS = 1,
    STEPS_PER_POINT = 32,
    FREE_STEP = 4 << 20,
    /* Slices grow with the turns, so that a busy loop slows the work by five times at most. */
    TURN_TO_SLICE = 4,
};

static struct {
    void (*turn)(void *context); /* NULL within a turn */
    void *context;
    uint64_t due;
    unsigned steps;
} work;

void yield_begin(void (*turn)(void *context), void *context)
{
    work.turn = turn;
    work.context = context;
    work.due = clock_now() + SLICE_MS;
}

void yield_end(void)
{
    work.turn = NULL;
}

void yield_point(void)
{
    void (*turn)(void *context) = work.turn;
    uint64_t start, end;

    if (!turn)
        return;
    start = clock_now();
    if (start < work.due)
        return;
    work.turn = NULL;
    turn(work.context);
    work.turn = turn;
    end = clock_now();
    work.due = end + SLICE_MS + (end - start) / TURN_TO_SLICE;
}

void yield_step(void)
{
    if (work.turn && ++work.steps % STEPS_PER_POINT == 0)
        yield_point();
}

void yield_free(void *block)
{
    for (size_t size = malloc_usable_size(block); work.turn && size > FREE_STEP; yield_point()) {
        size -= FREE_STEP;
        block = realloc(block, size) ?: block;
    }
    free(block);
    yield_point();
}
