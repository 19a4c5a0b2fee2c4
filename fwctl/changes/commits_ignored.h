/* Which changes git ignores. In doubt a change is not ignored, so it is shown and applied. */
#pragma once

#include "fwctl/changes/git_state.h"
#include "launcher/changes/compare.h"

/* Marks each new path that the real repository's rules ignore. The workload's rules do not count.
 */
bool ignored_mark(const struct kept *kept, struct changes *changes, struct error *error);

/* Whether a path in `checkout` is marked that was not there at the start. */
bool ignored_has_new(const struct changes *changes, const char *checkout);

/* Clears the mark of what `index` tracks in `checkout`; if `index` is NULL, of everything there. */
void ignored_clear_tracked(struct changes *changes, const char *checkout,
                           const struct git_state *index);

/* Clears the mark of each folder that holds a change with none. */
void ignored_clear_folders(struct changes *changes);
