#include "fwctl/logs/prunable.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/path.h"
#include "fwctl/logs/list.h"
#include "fwctl/logs/sandbox_log.h"

struct file_id {
    dev_t device;
    ino_t inode;
};

static int by_file_id(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct file_id));
}

/* A link that leads nowhere, or where this user cannot go, does not lead into the state folder. */
static bool find_targets(struct prunable *logs, struct error *error)
{
    for (size_t i = 0; i < logs->list.count; i++) {
        const struct log_entry *entry = &logs->list.items[i];
        struct file_id *slot;
        struct stat status;

        if (!entry->is_link)
            continue;
        if (stat(entry->path, &status) < 0) {
            if (path_is_absent(errno) || errno == EACCES || errno == ELOOP)
                continue;
            return error_errno(error, "cannot follow %s", entry->path);
        }
        slot = ARRAY_PUSH(logs->targets, logs->target_count);
        if (!slot)
            return error_no_memory(error);
        slot->device = status.st_dev;
        slot->inode = status.st_ino;
    }
    if (logs->target_count > 1)
        qsort(logs->targets, logs->target_count, sizeof(*logs->targets), by_file_id);
    logs->has_targets = true;
    return true;
}

static bool is_target(const struct prunable *logs, const struct stat *file)
{
    struct file_id key = {file->st_dev, file->st_ino};

    return logs->target_count > 0 &&
           bsearch(&key, logs->targets, logs->target_count, sizeof(key), by_file_id);
}

static int64_t milliseconds(struct timespec time)
{
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

/* An age of 0 covers a log that a wrong clock dated in the future. */
int64_t prunable_limit(uint64_t age_ms)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return age_ms ? milliseconds(now) - (int64_t)age_ms : INT64_MAX;
}

bool prunable_is_old(struct timespec time, int64_t limit)
{
    return milliseconds(time) <= limit;
}

bool prunable_is_spent(const struct pending *pending, int64_t limit)
{
    return !pending->waiting && !pending->is_live && !pending->is_staying &&
           prunable_is_old(pending->modified, limit);
}

bool prunable_may_be(const struct prunable *logs, const struct log_entry *entry, int64_t limit)
{
    const struct pending *pending;

    if (!prunable_is_old(entry->modified, limit))
        return false;
    pending = pendings_find(logs->kept, entry->id);
    return !pending || prunable_is_spent(pending, limit);
}

/* A link is as old as its sandbox's start, and the file behind it may be in use by a later one. */
static bool link_has_ended(struct prunable *logs, struct log_entry *entry, int64_t limit,
                           bool *has_ended, struct error *error)
{
    CLEANUP(summary_free) struct summary summary = {0};
    struct tm calendar = {0};
    struct stat status;
    const char *time;

    if (!summary_read(&logs->list, entry, limit < INT64_MAX ? SUMMARY_END : 0, &summary, error))
        return false;
    time = json_string_value(json_object_get(summary.end, "time"));
    if (time && strptime(time, "%Y-%m-%dT%H:%M:%S", &calendar))
        *has_ended = (int64_t)timegm(&calendar) * 1000 <= limit;
    else if (entry->target && stat(entry->target, &status) < 0)
        return error_errno(error, "cannot look at %s", entry->target);
    else
        *has_ended = !entry->target || milliseconds(status.st_mtim) <= limit;
    return true;
}

/* --log may name a file in the state folder, and that is still the user's own. */
static bool is_own_log(struct prunable *logs, struct log_entry *entry, const char *file,
                       bool *is_own, struct error *error)
{
    CLEANUP(summary_free) struct summary summary = {0};
    struct stat status;

    if (lstat(file, &status) < 0)
        return errno == ENOENT || error_errno(error, "cannot look at %s", file);
    if ((!logs->has_targets && !find_targets(logs, error)) ||
        !summary_read(&logs->list, entry, logs->is_hurried ? SUMMARY_FIRST_LINE : 0, &summary,
                      error))
        return false;
    *is_own = (summary.is_sandbox || summary.is_blank) && !is_target(logs, &status);
    return true;
}

/* The lock shows a sandbox whose control socket is in another runtime folder. */
bool prunable_is(struct prunable *logs, struct log_entry *entry, int64_t limit, bool *is_prunable,
                 struct error *error)
{
    uint64_t number =
        entry->is_only_rotated ? rotation_latest(&logs->list.rotated, entry->path) : 0;
    struct rotated_path file;
    bool is_locked;

    *is_prunable = false;
    if (!prunable_may_be(logs, entry, limit))
        return true;
    file = rotation_path(entry->path, number);
    if (!log_is_locked(file.text, &is_locked, error))
        return false;
    return is_locked || (entry->is_link ? link_has_ended(logs, entry, limit, is_prunable, error)
                                        : is_own_log(logs, entry, file.text, is_prunable, error));
}

void prunable_free(struct prunable *logs)
{
    log_list_free(&logs->list);
    free(logs->targets);
}
