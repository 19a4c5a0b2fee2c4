/* Lines for a person to read, safe whatever text went into them. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/*
 * Appends `text`, with whatever would steer a terminal, reorder a line or hide in it spelled as in
 * JSON: \u001b. A byte that is not UTF-8 becomes \ufffd. The two below print through it.
 */
void say_append_safely(struct buffer *out, struct cursor text);

/* Whether it is one of those characters. */
bool say_is_unsafe(uint32_t character);

/* One line on standard error, prefixed "fwctl: ", in one write. */
void say(const char *format, ...) PRINTF(1, 2);

/* The text of the latest one. */
const char *say_last(void);

/*
 * For an event loop, which a full pipe must not hold up. After say_never_block, what standard error
 * has no room for is kept, up to a bound, and say_retry tries it again. say_finish writes the rest
 * and ends this; it waits for the reader until `deadline`, which is by clock_now.
 */
void say_never_block(void);
void say_retry(void);
void say_finish(uint64_t deadline);

/* For one that has no standard error: lines are kept, for whoever asks in the end. The second
 * makes room for the last words. */
void say_keep(void);
void say_make_room(void);
struct cursor say_kept(void);

/*
 * For a standard error that is mixed with the log: lines go to the file at `path` instead. Until
 * say_started they are also held, and say_held writes those to standard error after all.
 */
bool say_divert(const char *path, struct error *error);
void say_started(void);
void say_held(void);

/* As say, for a line of a command's result: on standard output, and with no prefix. */
void show(const char *format, ...) PRINTF(1, 2);
