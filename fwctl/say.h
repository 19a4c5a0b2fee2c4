/* fwctl's own words, which go to standard error. */
#pragma once

#include "base/macros.h"

/* One line, prefixed "fwctl: ", in one write. Control characters in it are shown as '?'. */
void say(const char *format, ...) PRINTF(1, 2);
