/* A sandbox in JSON: for its `start` and `end` records, and for `fwctl status`. */
#pragma once

#include "fwctl/supervisor/supervisor.h"

/* `members` and `boundaries` are the command's own: JSON members, or empty. */
bool records_build_start(const struct supervisor *supervisor, struct cursor members,
                         struct cursor boundaries, struct buffer *record, struct error *error);
void records_add_end(const struct supervisor *supervisor, struct cursor members,
                     struct cursor boundaries, struct buffer *record);

/* Adds "command", masked, and "command_hash" for the program at `path` if that can be read. */
void records_add_command(const struct supervisor *supervisor, struct buffer *record,
                         char *const *command, const char *path);

/* Looks for what could undo the fence, and adds "hazards". False for want of memory. */
bool records_add_hazards(const struct supervisor *supervisor, struct strings *hazards,
                         struct buffer *json);

/* The answer to CONTROL_STATUS, or with less than `in_full` to CONTROL_IDENTIFY. */
void records_describe_live(const struct supervisor *supervisor, bool in_full, struct buffer *json);

/* `ceiling_hash` and `ceilings`, if there are any. */
void records_add_ceilings(const struct ceilings *ceilings, struct buffer *json);
