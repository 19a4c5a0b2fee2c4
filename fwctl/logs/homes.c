#include "fwctl/logs/homes.h"

#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/folders.h"
#include "base/tree.h"

enum {
    MEASURED_FILES_MAX = 20000
};

static void close_walk(FTS **walk)
{
    if (*walk)
        fts_close(*walk);
}

static uint64_t size_of(const FTSENT *file)
{
    bool is_counted = file->fts_info != FTS_DP && file->fts_info != FTS_NS;

    return is_counted ? (uint64_t)file->fts_statp->st_blocks * S_BLKSIZE : 0;
}

static uint64_t measure(char *folder, size_t files_max)
{
    CLEANUP(close_walk)
    FTS *walk = fts_open((char *[]){folder, NULL}, FTS_PHYSICAL | FTS_XDEV | FTS_NOCHDIR, NULL);
    uint64_t bytes = 0;

    for (const FTSENT *file; walk && files_max-- > 0 && (file = fts_read(walk));)
        bytes += size_of(file);
    return bytes;
}

char *homes_find_largest(const char *state, uint64_t *bytes)
{
    CLEANUP(strings_free) struct strings names = {0};
    AUTO_FREE char *homes = folder_join(state, "homes");
    const char *largest = NULL;
    struct error ignored;

    *bytes = 0;
    if (!homes || !folder_list(homes, &names, &ignored))
        return NULL;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *folder = folder_join(homes, names.items[i]);
        uint64_t size = folder ? measure(folder, MEASURED_FILES_MAX) : 0;

        if (size > *bytes) {
            *bytes = size;
            largest = names.items[i];
        }
    }
    return largest ? strdup(largest) : NULL;
}

bool homes_remove(const char *folder, bool dry_run, uint64_t *bytes, struct error *error)
{
    AUTO_FREE char *homes = NULL;
    char path[PATH_MAX];

    if (dry_run) {
        *bytes += measure((char *)folder, SIZE_MAX);
        return true;
    }
    path_parent(folder, path);
    homes = realpath(path, NULL);
    if (!homes || !path_join(homes, path_name(folder), path))
        return error_errno(error, "cannot remove %s", folder);
    return tree_remove(AT_FDCWD, path, bytes, error);
}
