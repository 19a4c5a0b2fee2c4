#pragma once

#include "launcher/launcher.h"

/* Tells the user one line. It may hold names that a workload chose, so it is made printable. */
void notice_printf(const struct launch *launch, const char *format, ...) PRINTF(2, 3);
