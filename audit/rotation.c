#include "audit/rotation.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"

static bool is_in_place(const struct audit_file *file, struct stat *open)
{
    struct stat named;

    return fstat(file->append_fd, open) == 0 && lstat(file->path, &named) == 0 &&
           named.st_dev == open->st_dev && named.st_ino == open->st_ino;
}

bool rotation_is_due(const struct audit_file *file, uint64_t max_size)
{
    struct stat status;

    return file->can_rotate &&
           (!is_in_place(file, &status) || (uint64_t)status.st_size >= max_size);
}

void rotation_find(const char *path, uint64_t *oldest, uint64_t *latest)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    AUTO_FREE char *folder = slash ? strndup(path, (size_t)(name - path)) : strdup(".");
    DIR *listing = folder ? opendir(folder) : NULL;
    const struct dirent *entry;

    *oldest = *latest = 0;
    while (listing && (entry = readdir(listing))) {
        struct cursor rest = cursor_from_string(entry->d_name);
        uint64_t number;

        if (cursor_skip_prefix(&rest, name) && cursor_skip_prefix(&rest, ".") &&
            !cursor_skip_prefix(&rest, "0") && cursor_to_number(rest, 10, UINT32_MAX, &number)) {
            *oldest = *oldest ? MIN(*oldest, number) : number;
            *latest = MAX(*latest, number);
        }
    }
    if (listing)
        closedir(listing);
}

static const char *numbered(struct buffer *name, const char *path, uint64_t number)
{
    buffer_truncate(name, 0);
    buffer_printf(name, "%s.%" PRIu64, path, number);
    return buffer_string(name);
}

bool rotation_begin(const struct audit_file *file, uint64_t keep, struct audit_file *fresh,
                    struct error *error)
{
    AUTO_BUFFER struct buffer name = buffer_make(PATH_MAX);
    bool is_ours_to_move;
    uint64_t oldest, latest;
    struct stat status;

    *fresh = (struct audit_file){.append_fd = -1, .repair_fd = -1};
    rotation_find(file->path, &oldest, &latest);
    is_ours_to_move = is_in_place(file, &status);
    if (is_ours_to_move && rename(file->path, numbered(&name, file->path, ++latest)) < 0)
        return error_errno(error, "cannot rename the log %s", file->path);
    if (!audit_file_open_fresh(fresh, file->path, error))
        return false;
    /* Downward, and only while they are there: the numbers of other files may be far apart. */
    for (uint64_t number = latest - MIN(keep, latest); is_ours_to_move && keep > 0 && number > 0;
         number--)
        if (unlink(numbered(&name, file->path, number)) < 0)
            break;
    return true;
}
