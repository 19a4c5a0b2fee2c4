/*
 * The parts of git's own files that run nothing. These are pure: each takes the text that a
 * workload left, and appends to `harmless` the text that git outside may be given.
 */
#pragma once

#include "base/buffer.h"

/* The files of a git folder that the functions here can judge, up to one with no path. */
extern const struct harmless_file {
    const char *path;

    /*
     * `before` is the user's own version, whatever is in it; it is empty for a new file. False if
     * `text` is harmless as it stands, and then nothing is appended.
     */
    bool (*filter)(struct cursor before, struct cursor text, struct buffer *harmless);
} harmless_files[];

/* For a repository that the workload made, whose `config` has no earlier version. */
bool harmless_new_config(struct cursor text, struct buffer *harmless);

/*
 * Carries back to the real configuration the harmless settings that the workload changed in its
 * copy of `base`. `carried` becomes the new real text. `held` becomes that with the other changes
 * too, so it is the same text if there are none.
 */
void harmless_carry(struct cursor base, struct cursor copy, struct cursor real,
                    struct buffer *carried, struct buffer *held);
