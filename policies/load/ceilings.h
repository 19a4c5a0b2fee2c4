/* Reads ceilings, and holds a policy's settings to them. docs/ceiling.md has what each key means.
 */
#pragma once

#include "policies/ceiling.h"

/* Reads the file and adds it, unless it is there already. */
bool ceilings_add(struct ceilings *ceilings, const char *path, struct error *error);

/*
 * Fails, with the code EPERM, for a setting that is past one of them. Otherwise it adds their
 * restrictions to `policy`, which takes them over. Paths are left to the launcher, which resolves
 * them.
 */
bool ceilings_apply(struct ceilings *ceilings, struct policy *policy, struct error *error);

/*
 * For a policy in force that was given other ceilings: lowers its mode and the gate's limits, and
 * drops resolvers and a parent that are past them.
 */
bool ceilings_lower(struct policy *policy, struct error *error);

/* The keys that it has, in canonical form, as YAML with dotted names. */
void ceiling_format(const struct ceiling *ceiling, struct buffer *text);
