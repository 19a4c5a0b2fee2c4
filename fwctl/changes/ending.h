/* What becomes of kept changes when their sandbox ends, whether it exits or is killed. */
#pragma once

#include "fwctl/changes/waiting.h"

/*
 * After the sweep: finds what waits, tells the user, and adds that to an open `end` record. If
 * nothing does, the kept folder is removed.
 */
bool ending_report(struct waiting *waiting, struct buffer *json, struct error *error);

/* Sweeps and reports for a sandbox that was killed, unless that has been done. */
void ending_recover(const char *id);

/* Before a start: does so for every such sandbox, and names what waits for this folder. */
void ending_recover_all(bool is_quiet);
