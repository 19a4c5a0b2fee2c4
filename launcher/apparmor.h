/*
 * process.apparmor. Init asks the kernel for a change of profile at the next exec, and executes
 * nothing itself. So it keeps its own label, while each command inherits the request. Under
 * no_new_privs a command cannot leave the profile, whatever transitions that allows.
 *
 * With a NULL `profile`, each of these does nothing, and succeeds.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Tries in a child whether a command could enter the profile, and whether we could then end it. */
bool apparmor_try(const char *profile, struct error *error);

/* For the next exec of this process, and of those that it forks. */
bool apparmor_request(const char *profile, struct error *error);

/* Fails if the profile that was requested has since been removed, or no longer enforces. */
bool apparmor_confirm(const char *profile, struct error *error);

/* Adds "apparmor" to an open JSON object: the label and mode that the kernel would give now. */
void apparmor_describe(const char *profile, struct buffer *json);
