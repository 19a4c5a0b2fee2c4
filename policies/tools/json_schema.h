/* The table of keys as a JSON Schema (draft 7), from which editors offer completion. */
#pragma once

#include "base/buffer.h"

/* Compact JSON. It checks shapes, and knows keys and fixed words in lower case only. */
void json_schema_format(struct buffer *out);
