/*
 * Changes the real files for `apply` and `undo`: all of them or none, whenever it is cut short.
 *
 * The journal is written first. Then all that needs room is done: old versions are copied to the
 * state folder, and new ones beside their places. Only then do the files change places, by renames,
 * and git's refs move. A failure up to there rolls back. After a kill, the next command goes on if
 * all was staged, and rolls back if it was not, or if the user has since edited what was yet to be
 * replaced.
 */
#pragma once

#include "fwctl/changes/journal.h"
#include "fwctl/changes/waiting.h"

/*
 * Waits until no other apply or undo is under way or half done, and returns the descriptor that
 * holds the others off; or -1. Take it before looking at the real files.
 */
int transaction_lock(struct error *error);

/*
 * Carries out a plan for `waiting->kept`, and brings `waiting` up to date. If it has conflicts and
 * is not forced, this names them and fails. SIGINT, SIGTERM and SIGHUP roll back before they act.
 */
bool transaction_commit(struct journal *journal, struct waiting *waiting, struct error *error);

/* It also takes a kept folder that was only peeked at. */
bool transaction_can_undo(const struct kept *kept);

/*
 * Finishes or rolls back an apply or undo of an opened `kept` that was cut short, and says which.
 * Call it before the changes are looked for. If there is none, it costs one system call.
 */
bool transaction_recover(struct kept *kept, struct error *error);

/* The same for every kept folder, of which the caller has none open. It says what fails. */
void transaction_recover_all(void);

/* The same for the real files alone, when `kept` is about to be removed. It may be damaged. */
bool transaction_abandon(struct kept *kept, struct error *error);
