/* Shows the user what a policy grants, or what has changed in it since it was trusted. */
#pragma once

#include "policies/policy.h"

/* `policy` is from trusted_load_alone. `print` is say or show; it gets at most `limit` single
 * hosts.
 */
void grants_print(const struct policy *policy, void (*print)(const char *format, ...),
                  size_t limit);
