/* The members that every placement's `start` and `end` records have. */
#pragma once

#include "fwctl/supervisor.h"

/* `members` and `boundaries` are the command's own: JSON members, or empty. */
bool records_build_start(const struct supervisor *supervisor, struct cursor members,
                         struct cursor boundaries, struct buffer *record, struct error *error);
void records_add_end(const struct supervisor *supervisor, struct cursor members,
                     struct cursor boundaries, struct buffer *record);

/* Adds "command", and "command_hash" for the program at `path` if that can be read. */
void records_add_command(struct buffer *record, char *const *command, const char *path);
