/* Verifying a sandbox's record with the key that the user trusts. */
#pragma once

#include "audit/read/verify.h"
#include "fwctl/logs/logs.h"

/* Zeroed is empty. */
struct logs_check {
    struct verifier verifier;
    struct public_key key;
    bool has_key;
};

/*
 * Checks the log against the key in `key_path`, or for NULL this user's own. `visit`, unless NULL,
 * gets the records as in logs_read, from the same pass: what is shown is then what was checked.
 * False only if the check could not be made; its outcome is in `check->verifier`.
 */
bool logs_verify(const struct sandbox_log *log, const char *key_path, struct logs_check *check,
                 bool (*visit)(void *context, const struct record *, struct error *), void *context,
                 struct error *error);
void logs_check_free(struct logs_check *check);
