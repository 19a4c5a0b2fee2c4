#include "fwctl/logs/space.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "audit/read/describe.h"
#include "base/fd.h"
#include "base/folders.h"
#include "fwctl/logs/homes.h"
#include "fwctl/logs/prunable.h"
#include "fwctl/say.h"

#define STAMP "logs-measured"

enum {
    LARGE_BYTES = 1 << 30,
    LARGE_COUNT = 10000,
    FEW_LOGS = 200,    /* these are measured in under a millisecond */
    LOGS_PER_KEPT = 8, /* that are measured in the time of one sandbox's kept changes */
    SMALL_LOG_BYTES = 1 << 20,
    STAMP_LIFE_S = 3600,
    DAY_MS = 24 * 3600 * 1000,
};

/* From the mildest on. */
static const struct {
    const char *command;
    uint64_t days;
} remedies[] = {
    {"fwctl prune", 30},
    {"fwctl prune --older-than 7d", 7},
    {"fwctl prune --older-than 1d", 1},
    {"fwctl prune --older-than 0", 0},
};

#define LAST_REMEDY (ARRAY_SIZE(remedies) - 1)

struct usage {
    uint64_t logs, bytes;
};

/* The sandboxes whose changes wait, and of which `prune` therefore frees nothing. */
struct unsettled {
    struct usage usage; /* with their logs */
    const struct pending *largest;
};

/* So that a start that warns, and then fails, says it once. */
static bool has_said_full;

/* Only a write meets a quota, and the blocks that are kept for root. */
static bool is_full(const char *state)
{
    static const uint8_t block[4096];
    AUTO_CLOSE int fd = open(state, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    struct statvfs disk;

    if (fd >= 0 && fd_write_all(fd, cursor_make(block, sizeof(block))))
        return false;
    return errno == ENOSPC || errno == EDQUOT ||
           (statvfs(state, &disk) == 0 && disk.f_blocks > 0 && disk.f_bavail == 0);
}

static bool is_large(const char *state, struct usage usage)
{
    struct statvfs disk;

    return usage.bytes >= LARGE_BYTES || usage.logs >= LARGE_COUNT ||
           (statvfs(state, &disk) == 0 && disk.f_blocks > 0 &&
            usage.bytes / MAX(disk.f_frsize, 1) > disk.f_bavail);
}

/*
 * What each remedy would free. Links, and small logs that are not among the latest, are not opened.
 * Nor is an empty one, which a sandbox may be about to lock.
 */
static void measure(struct prunable *logs, struct usage freed[ARRAY_SIZE(remedies)])
{
    for (size_t i = 0; i < logs->list.count; i++) {
        struct log_entry *entry = logs->list.by_age[i];
        bool is_prunable = true;
        struct error ignored;

        if (!entry->is_link && entry->bytes > 0 &&
            (entry->bytes >= SMALL_LOG_BYTES || logs->list.count - i <= FEW_LOGS))
            prunable_is(logs, entry, INT64_MAX, &is_prunable, &ignored);
        for (size_t j = 0; is_prunable && j < ARRAY_SIZE(remedies); j++) {
            if (prunable_may_be(logs, entry, prunable_limit(remedies[j].days * DAY_MS))) {
                freed[j].logs++;
                freed[j].bytes += entry->bytes;
            }
        }
    }
}

static struct unsettled measure_kept(const struct prunable *logs,
                                     struct usage freed[ARRAY_SIZE(remedies)])
{
    struct unsettled unsettled = {0};

    for (size_t i = 0; i < logs->kept->count; i++) {
        const struct pending *pending = &logs->kept->items[i];
        const struct log_entry *log = log_list_find(&logs->list, pending->id);

        for (size_t j = 0; j < ARRAY_SIZE(remedies); j++)
            if (prunable_is_spent(pending, prunable_limit(remedies[j].days * DAY_MS)))
                freed[j].bytes += pending->bytes;
        if (!pending->waiting)
            continue;
        unsettled.usage.logs++;
        unsettled.usage.bytes += pending->bytes + (log ? log->bytes : 0);
        if (!unsettled.largest || pending->bytes > unsettled.largest->bytes)
            unsettled.largest = pending;
    }
    return unsettled;
}

/* The mildest that frees half, and leaves a folder that is not large. */
static size_t choose_remedy(const char *state, const struct usage freed[ARRAY_SIZE(remedies)])
{
    const struct usage *all = &freed[LAST_REMEDY];

    for (size_t i = 0; i < LAST_REMEDY; i++) {
        struct usage left = {all->logs - freed[i].logs, all->bytes - freed[i].bytes};

        if (freed[i].bytes > left.bytes && left.bytes < LARGE_BYTES && left.logs < LARGE_COUNT &&
            (!is_large(state, left) || is_full(state)))
            return i;
    }
    return LAST_REMEDY;
}

static void advise_on_projects(const struct projects_usage *projects, struct buffer *advice)
{
    const char *mark = strchr(projects->largest, ' ') ? "'" : "";

    buffer_printf(advice,
                  "`fwctl prune --project %s%s%s` removes that project's history and caches, and "
                  "frees ",
                  mark, projects->largest, mark);
    describe_size(advice, projects->bytes);
    buffer_append_string(advice, " or more");
}

static void advise(const char *state, bool is_disk_full,
                   const struct usage freed[ARRAY_SIZE(remedies)], struct unsettled unsettled,
                   struct buffer *advice)
{
    size_t remedy = choose_remedy(state, freed);
    uint64_t home_bytes = 0;
    bool lacks_room =
        is_disk_full || (freed[LAST_REMEDY].bytes + unsettled.usage.bytes < LARGE_BYTES &&
                         freed[LAST_REMEDY].logs + unsettled.usage.logs < LARGE_COUNT);
    AUTO_FREE char *home = lacks_room ? homes_find_largest(state, &home_bytes) : NULL;
    struct projects_usage projects = {0};

    if (lacks_room)
        homes_measure_projects(state, &projects);
    buffer_printf(advice, is_disk_full ? "the disk of %s is full; " : "%s has grown large; ",
                  state);
    if (projects.bytes > home_bytes &&
        projects.bytes > MAX(freed[LAST_REMEDY].bytes, unsettled.usage.bytes)) {
        advise_on_projects(&projects, advice);
    } else if (home_bytes > MAX(freed[LAST_REMEDY].bytes, unsettled.usage.bytes)) {
        buffer_printf(advice, "`fwctl prune --home %s` removes that kept home, and frees ", home);
        describe_size(advice, home_bytes);
        buffer_append_string(advice, " or more");
    } else if (unsettled.largest && unsettled.usage.bytes > freed[LAST_REMEDY].bytes) {
        describe_size(advice, unsettled.usage.bytes);
        buffer_printf(advice,
                      " is kept for %ju sandbox%s whose changes wait; `%s` shows the largest, and "
                      "`fwctl discard %s` drops them and frees ",
                      (uintmax_t)unsettled.usage.logs, unsettled.usage.logs == 1 ? "" : "es",
                      unsettled.largest->command, unsettled.largest->id);
        describe_size(advice, unsettled.largest->bytes);
    } else if (freed[remedy].bytes > 0) {
        buffer_printf(advice, "`%s` removes the logs of %ju ended sandbox%s, and frees ",
                      remedies[remedy].command, (uintmax_t)freed[remedy].logs,
                      freed[remedy].logs == 1 ? "" : "es");
        describe_size(advice, freed[remedy].bytes);
    } else {
        buffer_printf(advice,
                      "no ended sandbox's log takes any of it, so remove other files, or end a "
                      "live sandbox and then run `%s`",
                      remedies[LAST_REMEDY].command);
    }
}

static enum space check(const char *state, const struct pendings *kept, bool is_disk_full,
                        size_t *count, struct buffer *advice)
{
    CLEANUP(pendings_free) struct pendings own = {0};
    CLEANUP(prunable_free) struct prunable logs = {.kept = kept ?: &own, .is_hurried = true};
    struct usage all = {0}, freed[ARRAY_SIZE(remedies)] = {0};
    struct unsettled unsettled;
    struct error ignored;

    if (!log_list_load(&logs.list, &ignored) || (!kept && !pendings_load(&own, true, &ignored)))
        return SPACE_ENOUGH;
    all.logs = logs.list.count;
    *count = logs.list.count + LOGS_PER_KEPT * logs.kept->count;
    for (size_t i = 0; i < logs.kept->count; i++)
        all.bytes += logs.kept->items[i].bytes;
    for (size_t i = 0; i < logs.list.count; i++)
        all.bytes += logs.list.items[i].bytes;
    if (!is_disk_full && !is_large(state, all))
        return SPACE_ENOUGH;
    measure(&logs, freed);
    unsettled = measure_kept(&logs, freed);
    all = (struct usage){freed[LAST_REMEDY].logs + unsettled.usage.logs,
                         freed[LAST_REMEDY].bytes + unsettled.usage.bytes};
    if (!is_disk_full && !is_large(state, all))
        return SPACE_ENOUGH;
    is_disk_full = is_disk_full || is_full(state);
    advise(state, is_disk_full, freed, unsettled, advice);
    return is_disk_full ? SPACE_FULL : SPACE_LARGE;
}

enum space space_check(const struct pendings *kept, struct buffer *advice)
{
    struct error ignored;
    AUTO_FREE char *state = folder_state(&ignored);
    size_t count;
    enum space space = state ? check(state, kept, is_full(state), &count, advice) : SPACE_ENOUGH;
    struct projects_usage projects;

    if (!state || space != SPACE_ENOUGH)
        return space;
    /* Caches have too many files to be measured at a start. */
    homes_measure_projects(state, &projects);
    if (!is_large(state, (struct usage){.bytes = projects.total}))
        return SPACE_ENOUGH;
    buffer_printf(advice, "%s has grown large; ", state);
    advise_on_projects(&projects, advice);
    return SPACE_LARGE;
}

void space_warn(void)
{
    AUTO_BUFFER struct buffer advice = buffer_make(SPACE_ADVICE_MAX);
    struct error ignored;
    AUTO_FREE char *state = folder_state(&ignored);
    AUTO_FREE char *stamp = state ? folder_join(state, STAMP) : NULL;
    struct stat status;
    size_t count = 0;

    if (!stamp || (stat(stamp, &status) == 0 && llabs(time(NULL) - status.st_mtime) < STAMP_LIFE_S))
        return;
    has_said_full = check(state, NULL, false, &count, &advice) == SPACE_FULL;
    if (buffer_length(&advice) > 0)
        say("%s", buffer_string(&advice));
    if (count > FEW_LOGS && mknod(stamp, S_IFREG | 0600, 0) < 0)
        utimensat(AT_FDCWD, stamp, NULL, AT_SYMLINK_NOFOLLOW);
}

void space_warn_if_full(void)
{
    AUTO_BUFFER struct buffer advice = buffer_make(SPACE_ADVICE_MAX);
    struct error ignored;
    AUTO_FREE char *state = folder_state(&ignored);
    bool is_disk_full = state && is_full(state);
    size_t count;

    if (is_disk_full && !has_said_full && check(state, NULL, true, &count, &advice) == SPACE_FULL)
        say("%s", buffer_string(&advice));
    has_said_full = is_disk_full;
}
