/* Git's index file; see gitformat-index(5). */
#pragma once

#include "base/cursor.h"
#include "base/error.h"

/*
 * A copied file has a new inode and ctime, so git would take it for modified. This rewrites the
 * index of the copy of `git_folder` in `tree`: each entry that matches the real file in `checkout`
 * gets the stat data of that file's copy. An index that is absent or not understood is left alone.
 * Both paths are absolute. Call it before any workload has had the copy.
 */
bool index_restamp(int tree, const char *git_folder, const char *checkout, struct error *error);
