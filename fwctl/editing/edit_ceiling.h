/* Whether what `allow` is to add can have any effect under the ceilings. */
#pragma once

#include "base/list.h"

/*
 * Says what the machine's ceiling and `files` leave of each rule and preset. False if they leave
 * nothing of one, or cannot be read. With `is_brief`, it tells only of those.
 */
bool edit_fits_ceilings(const struct strings *files, const struct strings *rules,
                        const struct strings *presets, bool is_brief);
