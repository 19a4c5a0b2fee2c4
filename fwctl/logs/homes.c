#include "fwctl/logs/homes.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/folders.h"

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

/* A bind mount may be of the same device as the folder around it. */
static bool check_not_mounted(const char *path)
{
    struct statx status;

    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, 0, &status) < 0)
        return false;
    errno = EBUSY;
    return !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* Go's module cache, for one, has folders that their owner cannot write. */
static bool remove_file(const FTSENT *file)
{
    switch (file->fts_info) {
    case FTS_D:
        return check_not_mounted(file->fts_accpath) &&
               ((file->fts_statp->st_mode & S_IRWXU) == S_IRWXU ||
                fchmodat(AT_FDCWD, file->fts_accpath, S_IRWXU, AT_SYMLINK_NOFOLLOW) == 0);
    case FTS_DP:
        return rmdir(file->fts_accpath) == 0;
    case FTS_DNR:
    case FTS_ERR:
    case FTS_NS:
        errno = file->fts_errno;
        return false;
    default:
        return unlink(file->fts_accpath) == 0;
    }
}

bool homes_remove(const char *folder, bool dry_run, uint64_t *bytes, struct error *error)
{
    CLEANUP(close_walk) FTS *walk = NULL;
    const FTSENT *file;

    if (dry_run) {
        *bytes += measure((char *)folder, SIZE_MAX);
        return true;
    }
    walk = fts_open((char *[]){(char *)folder, NULL}, FTS_PHYSICAL, NULL);
    while (walk && (file = fts_read(walk))) {
        if (!remove_file(file))
            return errno == EBUSY
                       ? error_set(error, "%.512s is a mount; unmount it first", file->fts_path)
                       : error_errno(error, "cannot remove %.512s", file->fts_path);
        *bytes += size_of(file);
    }
    return (walk && errno == 0) || error_errno(error, "cannot remove %s", folder);
}
