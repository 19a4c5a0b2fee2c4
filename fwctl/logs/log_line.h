/* A record as one line for a person: time, event, verdict, subject, and the rest in words. */
#pragma once

#include "audit/read/reader.h"
#include "base/buffer.h"

/* Appends it, with no newline. `out->failed` reports any error. */
void log_line_format(struct buffer *out, const struct record *record, bool in_colour);
