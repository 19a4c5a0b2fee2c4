#pragma once

#include "policies/policy.h"

/*
 * Applies the system call filter to this thread and all that it starts, and sets no_new_privs. It
 * relies on no namespace. It fails if the policy denies a call that the launcher has yet to make.
 * `maps_one_user` says that the thread is in a user namespace with no ids but its own.
 */
bool seccomp_apply(const struct process_policy *policy, bool maps_one_user, struct error *error);
