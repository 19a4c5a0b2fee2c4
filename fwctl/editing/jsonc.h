/* JSON with comments and trailing commas, as devcontainer.json has them. No file is opened. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"

enum {
    JSONC_MAX = 1 << 20
};

/* NULL unless `text` is one object, with no key twice. */
json_t *jsonc_parse(struct cursor text, struct error *error);

/*
 * Writes `text`, changed only where it differs from the object `wanted`. New members and items come
 * last, in the manner of their neighbours. A comment goes only with a value that it lies inside.
 */
bool jsonc_rewrite(struct cursor text, json_t *wanted, struct buffer *out, struct error *error);
