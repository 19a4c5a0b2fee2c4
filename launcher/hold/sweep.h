/* Once a sandbox is empty: deals with what it could write and no private copy covered. */
#pragma once

#include "launcher/changes/kept.h"

/*
 * Moves new and changed protected files from the real trees to tree/, makes git's files harmless,
 * and carries harmless settings back. It goes on past a failure, which it reports; and
 * it can be run again after any interruption.
 */
bool sweep_finish(struct kept *kept, void (*notice)(void *context, const char *text), void *context,
                  struct error *error);
