#include "audit/rotation.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/folders.h"
#include "base/path.h"

static bool is_in_place(const struct audit_file *file, struct stat *open)
{
    struct stat named;

    return fstat(file->append_fd, open) == 0 && lstat(file->path, &named) == 0 &&
           stat_is_same_file(&named, open);
}

bool rotation_is_due(const struct audit_file *file, uint64_t max_size)
{
    struct stat status;

    return file->can_rotate &&
           (!is_in_place(file, &status) || (uint64_t)status.st_size >= max_size);
}

bool rotation_add(struct rotated_files *files, const char *name)
{
    const char *dot = strrchr(name, '.');
    struct rotated_file *file;
    AUTO_FREE char *log = NULL;
    uint64_t number;

    if (!dot || dot[1] == '0' ||
        !cursor_to_number(cursor_from_string(dot + 1), 10, UINT32_MAX, &number))
        return true;
    log = strndup(name, (size_t)(dot - name));
    file = log ? ARRAY_PUSH(files->items, files->count) : NULL;
    if (file)
        *file = (struct rotated_file){STEAL(log), number};
    return file != NULL;
}

static int compare(const struct rotated_file *file, const char *log, uint64_t number)
{
    return strcmp(file->log, log) ?: (file->number > number) - (file->number < number);
}

static int by_log_and_number(const void *left, const void *right)
{
    const struct rotated_file *other = right;

    return compare(left, other->log, other->number);
}

void rotation_sort(struct rotated_files *files)
{
    if (files->count > 1)
        qsort(files->items, files->count, sizeof(*files->items), by_log_and_number);
}

bool rotation_list(const char *path, struct rotated_files *files, struct error *error)
{
    size_t length = (size_t)(path_name(path) - path);
    AUTO_FREE char *folder = length ? strndup(path, length) : strdup(".");
    CLEANUP(strings_free) struct strings names = {0};

    rotation_list_free(files);
    if (!folder)
        return error_no_memory(error);
    if (!folder_list(folder, &names, error))
        return error_wrap(error, "cannot look for the rotated files of %s", path);
    for (size_t i = 0; i < names.count; i++)
        if (!rotation_add(files, names.items[i]))
            return error_no_memory(error);
    rotation_sort(files);
    return true;
}

void rotation_list_free(struct rotated_files *files)
{
    while (files->count > 0)
        free(files->items[--files->count].log);
    free(STEAL(files->items));
}

static size_t count_up_to(const struct rotated_files *files, const char *log, uint64_t number)
{
    size_t low = 0, high = files->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (compare(&files->items[middle], log, number) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct rotated_files rotation_select(const struct rotated_files *files, const char *path,
                                     uint64_t after)
{
    size_t first = count_up_to(files, path_name(path), after);
    size_t end = count_up_to(files, path_name(path), UINT64_MAX);

    return (struct rotated_files){first < end ? &files->items[first] : NULL, end - first};
}

uint64_t rotation_latest(const struct rotated_files *files, const char *path)
{
    struct rotated_files own = rotation_select(files, path, 0);

    return own.items ? own.items[own.count - 1].number : 0;
}

struct rotated_path rotation_path(const char *path, uint64_t number)
{
    struct rotated_path name;

    if (number)
        snprintf(name.text, sizeof(name.text), "%s.%" PRIu64, path, number);
    else
        snprintf(name.text, sizeof(name.text), "%s", path);
    return name;
}

/* Downward, and only while they are there: the numbers of other files may be far apart. */
static bool remove_up_to(const char *path, uint64_t number, struct error *error)
{
    for (; number > 0; number--) {
        struct rotated_path old = rotation_path(path, number);

        if (unlink(old.text) < 0)
            return errno == ENOENT ||
                   error_errno(error, "the log is not rotated, since --log-keep cannot remove %s",
                               old.text);
    }
    return true;
}

static bool move_aside(const char *path, uint64_t keep, struct error *error)
{
    CLEANUP(rotation_list_free) struct rotated_files all = {0};
    uint64_t next;

    if (!rotation_list(path, &all, error))
        return false;
    next = rotation_latest(&all, path) + 1;
    if (next > UINT32_MAX)
        return error_set(error, "the log is not rotated, since no number follows that of %s",
                         rotation_path(path, UINT32_MAX).text);
    return (keep == 0 || remove_up_to(path, next - MIN(keep, next), error)) &&
           (rename(path, rotation_path(path, next).text) == 0 ||
            error_errno(error, "cannot rename the log %s", path));
}

bool rotation_begin(const struct audit_file *file, uint64_t keep, struct audit_file *fresh,
                    struct error *error)
{
    struct stat status;

    *fresh = (struct audit_file){.append_fd = -1, .repair_fd = -1};
    return (!is_in_place(file, &status) || move_aside(file->path, keep, error)) &&
           audit_file_open_fresh(fresh, file->path, error);
}
