#pragma once

#include "policies/policy.h"

/* Applies the system call filter to this process and all that it starts. */
bool filter_apply(const struct process_policy *policy, struct error *error);
