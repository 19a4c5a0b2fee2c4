#include "launcher/fs/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <time.h>

#include "base/gitignore.h"
#include "launcher/changes/kept.h"
#include "launcher/fs/change_list.h"

enum {
    FILES_MAX = 500000,
    SEARCHED_MAX = 20000, /* in all the folders that are not listed */
    DEPTH_MAX = 64,
};

struct scan {
    const char *checkout; /* whose ignore files count */
    size_t files_left;
};

struct comparison {
    struct change_list list;
    const char *log;
    uint64_t since;
    size_t searches_left;
};

static void free_entries(struct snapshot_file *folder)
{
    for (size_t i = 0; i < folder->count; i++) {
        free_entries(&folder->entries[i]);
        free(folder->entries[i].name);
    }
    free(STEAL(folder->entries));
    folder->count = 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct snapshot_file *)a)->name, ((const struct snapshot_file *)b)->name);
}

static const struct snapshot_file *find(const struct snapshot_file *folder,
                                        const struct snapshot_file *like)
{
    return folder && folder->count > 0
               ? bsearch(like, folder->entries, folder->count, sizeof(*like), compare_names)
               : NULL;
}

static bool read_entries(struct scan *scan, const char *path, struct snapshot_file *folder)
{
    AUTO_FOLDER DIR *listing = tree_open_folder(AT_FDCWD, path);
    const struct dirent *entry;
    struct snapshot_file *file;
    struct stat status;

    while ((entry = path_next_entry(listing))) {
        if (fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno == ENOENT)
                continue;
            return false;
        }
        if (scan->files_left == 0 || !(file = ARRAY_PUSH(folder->entries, folder->count)))
            return false;
        scan->files_left--;
        *file = (struct snapshot_file){strdup(entry->d_name), status.st_mode,
                                       .stamp = kept_stamp(&status)};
        if (!file->name)
            return false;
    }
    return errno == 0;
}

/* A folder that `before` has is listed if it was then, whatever the ignore files have become. */
static void list_folder(struct scan *scan, const char *path, struct snapshot_file *folder,
                        const struct snapshot_file *before, unsigned depth)
{
    char inner[PATH_MAX];

    folder->is_listed = depth < DEPTH_MAX && read_entries(scan, path, folder);
    if (!folder->is_listed)
        free_entries(folder);
    if (folder->count > 0)
        qsort(folder->entries, folder->count, sizeof(*folder->entries), compare_names);
    for (size_t i = 0; i < folder->count; i++) {
        struct snapshot_file *file = &folder->entries[i];
        const struct snapshot_file *old = find(before, file);

        if (S_ISDIR(file->mode) && strcmp(file->name, ".git") != 0 &&
            path_join(path, file->name, inner) &&
            (old && S_ISDIR(old->mode) ? old->is_listed
                                       : !gitignore_has_folder(scan->checkout, inner)))
            list_folder(scan, inner, file, old, depth + 1);
    }
}

static void list_workspace(const struct view *view, struct snapshot_file *top,
                           const struct snapshot_file *before)
{
    bool is_in_checkout = view->checkout && !gitignore_has_folder(view->checkout, view->workspace);

    top->mode = S_IFDIR;
    list_folder(&(struct scan){is_in_checkout ? view->checkout : view->workspace, FILES_MAX},
                view->workspace, top, before, 0);
}

void snapshot_take(struct snapshot *snapshot, const struct view *view)
{
    struct timespec now;

    /* Files are dated by the coarse clock, so the workload's may be no later than this. */
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    snapshot->since = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    list_workspace(view, &snapshot->top, NULL);
}

/* Stops at the first thing that has changed. If it has to give up, the list is incomplete. */
static bool holds_change(struct comparison *comparison, int parent, const char *name,
                         unsigned depth)
{
    AUTO_FOLDER DIR *listing = NULL;
    const struct dirent *entry;
    struct stat status;

    if (comparison->searches_left > 0 && depth < DEPTH_MAX &&
        fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
        comparison->searches_left--;
        if (kept_has_changed_since(&status, comparison->since))
            return true;
        if (!S_ISDIR(status.st_mode))
            return false;
        listing = tree_open_folder(parent, name);
    }
    while (listing && comparison->searches_left > 0 && (entry = path_next_entry(listing)))
        if (holds_change(comparison, dirfd(listing), entry->d_name, depth + 1))
            return true;
    comparison->list.truncated |= !listing || comparison->searches_left == 0;
    return false;
}

static bool is_modified(struct comparison *comparison, const char *path,
                        const struct snapshot_file *old, const struct snapshot_file *new)
{
    if (old->mode != new->mode)
        return true;
    if (!S_ISDIR(new->mode))
        return old->stamp != new->stamp;
    return !(old->is_listed && new->is_listed) && strcmp(path_name(path), ".git") != 0 &&
           holds_change(comparison, AT_FDCWD, path, 0);
}

/* Either may be NULL, for a file that was not there. */
static void compare(struct comparison *comparison, const char *path,
                    const struct snapshot_file *old, const struct snapshot_file *new)
{
    size_t old_count = old ? old->count : 0, new_count = new ? new->count : 0;
    char inner[PATH_MAX];

    if (comparison->log && strcmp(path, comparison->log) == 0)
        return;
    if (!old || !new || is_modified(comparison, path, old, new))
        change_list_add(&comparison->list, path, !old ? "added" : new ? "modified" : "deleted");
    if (old && new &&S_ISDIR(old->mode) && S_ISDIR(new->mode) && old->is_listed != new->is_listed)
        return;
    for (size_t i = 0, j = 0; i < old_count || j < new_count;) {
        int order = i == old_count   ? 1
                    : j == new_count ? -1
                                     : compare_names(&old->entries[i], &new->entries[j]);
        const char *name = order <= 0 ? old->entries[i].name : new->entries[j].name;
        const struct snapshot_file *was = order <= 0 ? &old->entries[i++] : NULL;
        const struct snapshot_file *is = order >= 0 ? &new->entries[j++] : NULL;

        if (path_join(path, name, inner))
            compare(comparison, inner, was, is);
        else
            comparison->list.truncated = true;
    }
}

void snapshot_list_changes(const struct snapshot *snapshot, const struct view *view,
                           struct buffer *json)
{
    struct comparison comparison = {change_list_open(json), view->launch->kept->log,
                                    snapshot->since, SEARCHED_MAX};
    CLEANUP(free_entries) struct snapshot_file now = {0};

    if (snapshot->top.mode) {
        list_workspace(view, &now, &snapshot->top);
        compare(&comparison, view->workspace, &snapshot->top, &now);
    }
    change_list_close(&comparison.list);
}

void snapshot_free(struct snapshot *snapshot)
{
    free_entries(&snapshot->top);
}
