/* The commands that change a policy file: allow, deny and remove. */
#pragma once

#include <stdbool.h>

/*
 * All that `fwctl allow --policy FILE RULE` does: it edits the file, renews trust, reloads the
 * sandboxes that use it, and says how that went. It follows no link out of the file's folder.
 */
bool edit_allow(const char *policy_file, const char *rule);
