/* What clients need for inspection where fwctl does not build their view of the files. */
#pragma once

#include "fwctl/supervisor/supervisor.h"

/* Whether the flags of OPTIONS_AUTHORITY make sense together. */
bool handout_check_options(const struct options *options, struct error *error);

/* Writes the authority's certificate out, and says where it is and what the placeholders are. */
bool handout_publish(struct supervisor *supervisor, struct error *error);

/* After supervisor_begin: writes trust stores for a command, and points `environment` to them. */
bool handout_equip(struct supervisor *supervisor, const struct policy *policy,
                   struct strings *environment, struct error *error);

/* Removes the files that were put in the runtime folder. */
void handout_withdraw(struct supervisor *supervisor);
