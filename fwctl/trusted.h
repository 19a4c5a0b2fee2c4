/*
 * Trust records: which content of a policy file, and of every file that it includes, the user has
 * seen and accepted. They are in the state folder, which no workload can write.
 */
#pragma once

#include "policies/policy.h"

/* Whether all that `policy` read by way of the file `top` is as it was trusted. If the
 * record cannot be read, it says why, and is false. */
bool trusted_holds(const struct policy *policy, const char *top);

/* Records all that `policy` read by way of `top`. */
bool trusted_record(const struct policy *policy, const char *top, struct error *error);

/* The effective policy of `top` when it was last trusted. False if it never was. */
bool trusted_last_text(const char *top, struct buffer *text);

/*
 * For a command that has rewritten `file`, which is `top` or included by it: if the bytes `before`
 * were trusted, `after` now are, and `*is_trusted` says so. `before` is NULL for a `top` that the
 * command made. It goes by the bytes given, so nothing that a workload writes meanwhile becomes
 * trusted.
 */
bool trusted_renew(const char *top, const char *file, const struct cursor *before,
                   struct cursor after, bool *is_trusted, struct error *error);

/* Leaves a record that matches nothing, so that a worktree does not fall back on its repository's.
 */
bool trusted_revoke(const char *top, struct error *error);

/* Loads one file with no other layer: a policy, or what `flag`, such as "deny-file", reads. Its
 * `top` is that of its first reading. */
struct policy *trusted_load_alone(const char *top, const char *flag, struct error *error);

/* Whether some content of `top`, which need not exist, is trusted. If the record cannot be read,
 * it says why, and is true. */
bool trusted_is_recorded(const char *top);

/* Whether the file at `path`, in trust/, is the record of a policy whose whole folder is gone. */
bool trusted_is_stale(const char *path, bool *is_stale, struct error *error);
