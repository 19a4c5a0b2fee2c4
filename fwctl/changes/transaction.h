/* Changes the real files for `apply` and `undo`: all of them or none, whenever it is cut short. */
#pragma once

#include "launcher/changes/kept.h"

/*
 * Finishes or rolls back an apply or undo of an opened `kept` that was cut short, and says which.
 * Call it before the changes are looked for. If there is none, it costs one system call.
 */
bool transaction_recover(struct kept *kept, struct error *error);

/* The same for every kept folder, of which the caller has none open. It says what fails. */
void transaction_recover_all(void);
