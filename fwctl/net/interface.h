/* Whether rules on an interface would really fence the guests behind it. */
#pragma once

#include "fwctl/net/ruleset.h"

/* Checks `ruleset->interface`, and fills in the addresses at which guests reach this machine. */
bool interface_examine(int route, struct ruleset *ruleset, struct error *error);
