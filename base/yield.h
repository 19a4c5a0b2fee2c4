/*
 * Lets long work share a thread with an event loop, and still be written as plain loops. The work
 * marks the points at which the event loop may turn: those where all that the loop can reach is
 * whole. The marks do nothing except between yield_begin and yield_end, or within a turn.
 */
#pragma once

/* `turn` must not block. It is called after each millisecond or so of work. */
void yield_begin(void (*turn)(void *context), void *context);
void yield_end(void);

/* After a step that may have taken a millisecond. */
void yield_point(void);

/* After a step of some microseconds at most. It reads the clock only now and then. */
void yield_step(void);

/* As free, for a block that may be so large that the kernel takes milliseconds over its pages. */
void yield_free(void *block);
