/*
 * The parts of git's own files that run nothing. These are pure: each takes the text that a
 * workload left, and appends to `harmless` the text that git outside may be given.
 */
#pragma once

#include <limits.h>

#include "base/buffer.h"

/* The files of a git folder that the functions here can judge, up to one with no path. */
extern const struct harmless_file {
    const char *path;

    /*
     * `before` is the user's own version, whatever is in it; it is empty for a new file. False if
     * `text` is harmless as it stands, and then nothing is appended. True with nothing appended
     * means that the file is to be taken away.
     */
    bool (*filter)(struct cursor before, struct cursor text, struct buffer *harmless);
} harmless_files[];

/*
 * For a repository that the workload made, whose `config` has no earlier version. It drops
 * core.worktree, since the text alone does not show where that leads.
 */
bool harmless_new_config(struct cursor text, struct buffer *harmless);

/*
 * Whether `text`, the `config` of the git folder at the absolute path `folder`, has a core.worktree
 * that is spelt as a submodule's and stays beneath the superproject. If the caller finds no link on
 * the way to `worktree`, it may use harmless_new_submodule(), which keeps that setting.
 */
bool harmless_submodule_worktree(const char *folder, struct cursor text, char worktree[PATH_MAX]);
bool harmless_new_submodule(struct cursor text, struct buffer *harmless);

/*
 * Carries back to the real configuration the harmless settings that the workload changed in its
 * copy of `base`. `carried` becomes the new real text. `held` becomes that with the other changes
 * too, so it is the same text if there are none. If one of the three is no valid configuration,
 * nothing is carried, and `held` is the copy. Lack of memory shows as a failed buffer.
 */
void harmless_carry(struct cursor base, struct cursor copy, struct cursor real,
                    struct buffer *carried, struct buffer *held);
