/* Finds, by their hashes, the files that only moved or changed their mode. */
#pragma once

#include "launcher/changes/compare.h"

struct pairing {
    const struct change *change;
    const struct change *source; /* whose old content is its new content: itself, another or NULL */
    bool has_moved;              /* it is another's source */
};

/* Sets the last two members of each. False if memory runs out. */
bool renames_find(const struct kept *kept, struct pairing *files, size_t count);
