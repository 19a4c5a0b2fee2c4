/* Runs the real git, with none of this machine's configuration. */
#pragma once

#include "base/buffer.h"

/* Whether `script` succeeds in sh. Its standard error is dropped. */
bool git_shell(const char *script, struct cursor input, struct buffer *output);

/* Whether git takes the file. If not, it has listed what comes before the fault. */
bool git_list_config(struct cursor text, struct buffer *listing);
