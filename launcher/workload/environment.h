/* The workload's environment, as "NAME=VALUE" strings. These fail only for want of memory. */
#pragma once

#include "base/account.h"
#include "policies/policy.h"

/* `caller` is like environ. PATH, HOME, USER and SHELL are always set. */
bool environment_build(struct strings *environment, char *const *caller, const char *home,
                       const struct process_policy *policy);

/* A container's environment was made for its command, so it is kept unless `pass` picks from it. */
bool environment_build_in_place(struct strings *environment, char *const *caller,
                                const struct account *user, const struct process_policy *policy);

/* Adds the variable behind each of `sockets` that is written as $NAME, unless it is set already. */
bool environment_pass_sockets(struct strings *environment, char *const *caller,
                              const struct strings *sockets);

/* Adds a variable, or replaces the one of that name. */
bool environment_put(struct strings *environment, const char *assignment);
bool environment_put_all(struct strings *environment, const struct strings *assignments);
bool environment_set(struct strings *environment, const char *name, const char *value);

/* Gives each secret's variable its placeholder, whatever it held. */
bool environment_set_placeholders(struct strings *environment, const struct secrets *secrets);

/* The value, or NULL. */
const char *environment_get(const struct strings *environment, const char *name);
