/* The members of a `spawn` record, from a message of base/spawn.h. */
#pragma once

#include "base/buffer.h"
#include "base/spawn.h"

/* Any bytes will do for `strings`. */
void spawn_format(const struct spawn_head *head, struct cursor strings, struct cursor keyring,
                  struct buffer *json);
