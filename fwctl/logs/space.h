/*
 * The room that the state folder takes. No log is removed unasked, so when there are too many, or
 * the disk is full, fwctl names the `prune` or `discard` command that frees it.
 */
#pragma once

#include "base/buffer.h"
#include "fwctl/logs/pending.h"

enum {
    SPACE_ADVICE_MAX = 2048
};

enum space {
    SPACE_ENOUGH,
    SPACE_LARGE,
    SPACE_FULL,
};

/*
 * Unless there is enough, `advice` gets a sentence. What cannot be measured gives no advice. `kept`
 * is NULL unless the caller has loaded them.
 */
enum space space_check(const struct pendings *kept, struct buffer *advice);

/* For a start: says that advice. A folder of many logs is measured only once an hour. */
void space_warn(void);

/* For after any failure to start or to write the log: says it only if the disk is full. */
void space_warn_if_full(void);
