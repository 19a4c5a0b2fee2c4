/*
 * What the gate enforces of a policy, as bytes: the mode, rules, resolvers, ranges, budgets,
 * secrets, roles, revoked names, limits.connections and limits.log. The places where
 * rules were written are left out. One build writes and reads the form, so it has no version.
 */
#pragma once

#include "policies/policy.h"

/* The caller checks `out->failed`. */
void policy_pack(const struct policy *policy, struct buffer *out);

/* Reads all of `bytes`. The result is ready to decide by, and is freed by policy_free. */
struct policy *policy_unpack(struct cursor bytes, struct error *error);
