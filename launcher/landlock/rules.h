/* Landlock for the workload: a second layer under the view, and the only one under `up`. */
#pragma once

#include "launcher/fs/view.h"

/*
 * In init, inside the view and with no_new_privs set. It also enforces process.commands. `*abi` is
 * the version that was applied, or 0 if none was and none was needed.
 */
bool landlock_restrict_view(const struct view *view, const struct policy *policy,
                            const struct command *command, const char *search_path, int *abi,
                            struct error *error);

/*
 * For `up`, in the command's process, once it has its uid and no_new_privs: enforces the filesystem
 * keys that need no namespace, and process.commands. The others are an error that names the key.
 * The files in `readable` stay so, whatever those keys say.
 */
bool landlock_restrict_in_place(const struct policy *policy, const struct command *command,
                                const char *search_path, const struct strings *readable, int *abi,
                                struct error *error);
