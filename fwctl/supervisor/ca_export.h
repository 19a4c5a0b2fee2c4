/* What clients need for inspection where fwctl does not build their view of the files. */
#pragma once

#include "fwctl/supervisor/supervisor.h"

/* Writes the authority's certificate out, and says where it is and what the placeholders are. */
bool ca_export_publish(struct supervisor *supervisor, struct error *error);

/* After supervisor_begin: writes trust stores for a command, and points `environment` to them. */
bool ca_export_equip(struct supervisor *supervisor, const struct policy *policy,
                     struct strings *environment, struct error *error);

/* Removes the files that were put in the runtime folder. */
void ca_export_withdraw(struct supervisor *supervisor);
