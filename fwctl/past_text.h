/* A log's text on a terminal. The workload chose some of it, and anybody may have written the rest.
 */
#pragma once

#include "base/buffer.h"

/*
 * Appends `text`, with whatever would steer a terminal, reorder a line or hide in it spelled as in
 * JSON: \u001b. A byte that is not UTF-8 becomes \ufffd.
 */
void past_text_append(struct buffer *out, struct cursor text);

/* As show(), through past_text_append. */
void past_show(const char *format, ...) PRINTF(1, 2);
