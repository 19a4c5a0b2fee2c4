#pragma once

#include "base/cursor.h"

/* The first number of the field `name` in the text of /proc/PID/status; see proc(5). */
bool proc_status_field(struct cursor status, const char *name, unsigned base, uint64_t *value);
