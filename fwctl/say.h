/* Lines for a person to read, safe whatever text went into them. */
#pragma once

#include "base/macros.h"

/* One line on standard error, prefixed "fwctl: ", in one write. Control characters in it are shown
 * as '?'. */
void say(const char *format, ...) PRINTF(1, 2);

/* The same for a line of a command's result: on standard output, and with no prefix. */
void show(const char *format, ...) PRINTF(1, 2);
