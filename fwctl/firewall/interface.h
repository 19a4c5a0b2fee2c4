/* Whether rules on an interface would really fence the guests behind it. */
#pragma once

#include "fwctl/firewall/fence.h"

/* Checks `ruleset->interface`, and fills in the addresses at which guests reach this machine. */
bool interface_examine(int rtnl_fd, struct ruleset *ruleset, struct error *error);

/* Checks a live fence's interface again, and follows it if it was removed and made anew. */
bool interface_follow(struct fence *fence, struct error *error);
