/* The one line that explains a denial: what, why, and what would allow it. */
#pragma once

#include "enforce/verdict.h"

/*
 * "denied HOST:PORT (WHY); to allow it: REMEDY". `allow_command` is "fwctl allow", and perhaps "
 * --policy FILE", for a remedy. The line is printable ASCII, and a command in it is safe to paste
 * into a shell. For what observe mode let through, it starts "would deny".
 */
void verdict_explain(const struct verdict *given, const char *allow_command, struct buffer *line);
