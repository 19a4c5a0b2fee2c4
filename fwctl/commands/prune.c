/* `fwctl prune`: removes old logs, and links to logs, from the state folder and nowhere else. */
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/rotation.h"
#include "audit/verify_words.h"
#include "fwctl/commands/commands.h"
#include "fwctl/live.h"
#include "fwctl/past/list.h"
#include "fwctl/past/past.h"
#include "fwctl/say.h"
#include "policies/words.h"

static const char default_age[] = "30d";

struct pruning {
    struct past_list list;
    struct lives lives;
    struct stat *targets; /* of the links in `list` */
    size_t target_count;
    uint64_t age_ms;
    bool dry_run;
    uint64_t logs, bytes;
};

static void pruning_free(struct pruning *pruning)
{
    past_list_free(&pruning->list);
    lives_free(&pruning->lives);
    free(pruning->targets);
}

/* --log may name a file in the state folder, and that is still the user's own. */
static bool find_targets(struct pruning *pruning, struct error *error)
{
    for (size_t i = 0; i < pruning->list.count; i++) {
        struct stat status, *slot;

        if (!pruning->list.items[i].is_link || stat(pruning->list.items[i].path, &status) < 0)
            continue;
        slot = ARRAY_PUSH(pruning->targets, pruning->target_count);
        if (!slot)
            return error_no_memory(error);
        *slot = status;
    }
    return true;
}

static bool is_target(const struct pruning *pruning, const struct stat *file)
{
    for (size_t i = 0; i < pruning->target_count; i++)
        if (pruning->targets[i].st_dev == file->st_dev &&
            pruning->targets[i].st_ino == file->st_ino)
            return true;
    return false;
}

static int64_t milliseconds(struct timespec time)
{
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

/* A link is as old as its sandbox's start, and the file behind it may be in use by a later one. */
static int64_t ended_at(const struct past_entry *entry)
{
    json_auto_t *end = entry->is_link ? past_entry_record(entry, "end") : NULL;
    const char *time = json_string_value(json_object_get(end, "time"));
    struct tm calendar = {0};
    struct stat status;

    if (time && strptime(time, "%Y-%m-%dT%H:%M:%S", &calendar))
        return (int64_t)timegm(&calendar) * 1000;
    if (stat(entry->path, &status) == 0 && S_ISREG(status.st_mode))
        return milliseconds(status.st_mtim);
    return milliseconds(entry->modified);
}

static bool is_due(const struct pruning *pruning, const struct past_entry *entry)
{
    struct timespec now;
    struct stat status;
    int64_t limit;

    clock_gettime(CLOCK_REALTIME, &now);
    limit = milliseconds(now) - (int64_t)pruning->age_ms;
    if (milliseconds(entry->modified) > limit || past_entry_is_live(entry, &pruning->lives) ||
        ended_at(entry) > limit)
        return false;
    /* The lock shows a sandbox whose control socket is in another runtime folder. */
    return !past_is_locked(entry->path) &&
           (entry->is_link || (lstat(entry->path, &status) == 0 && !is_target(pruning, &status) &&
                               (status.st_size == 0 || past_entry_is_sandbox(entry))));
}

static bool remove_name(struct pruning *pruning, const char *path, struct error *error)
{
    struct stat status;

    if (lstat(path, &status) < 0 || (!pruning->dry_run && unlink(path) < 0))
        return errno == ENOENT || error_errno(error, "cannot remove %s", path);
    if (S_ISREG(status.st_mode))
        pruning->bytes += (uint64_t)status.st_size;
    show("%s", path);
    return true;
}

/* The name that lists it goes last, so that a failure leaves it to be tried again. */
static bool remove_entry(struct pruning *pruning, const struct past_entry *entry,
                         struct error *error)
{
    uint64_t oldest = 0, latest = 0;

    if (!entry->is_link)
        rotation_find(entry->path, &oldest, &latest);
    for (uint64_t number = oldest; number > 0 && number <= latest; number++) {
        char path[PATH_MAX + sizeof(".4294967295")];

        snprintf(path, sizeof(path), "%s.%" PRIu64, entry->path, number);
        if (!remove_name(pruning, path, error))
            return false;
    }
    pruning->logs++;
    return remove_name(pruning, entry->path, error);
}

static bool prune(struct pruning *pruning, struct error *error)
{
    /* In this order, a sandbox that starts meanwhile is live or is not listed. */
    if (!past_list_load(&pruning->list, error) || !lives_list(&pruning->lives, NULL, error) ||
        !find_targets(pruning, error))
        return false;
    for (size_t i = 0; i < pruning->list.count; i++)
        if (is_due(pruning, &pruning->list.items[i]) &&
            !remove_entry(pruning, &pruning->list.items[i], error))
            return false;
    return true;
}

int command_prune(const struct options *options)
{
    CLEANUP(pruning_free) struct pruning pruning = {.dry_run = options->dry_run};
    AUTO_BUFFER struct buffer size = buffer_make(64);
    const char *age = options->older_than ?: default_age;
    struct error error;

    /* A bare number is more likely meant as days than as the seconds that it would be. */
    if (!duration_parse(cursor_from_string(age), &pruning.age_ms) ||
        (pruning.age_ms > 0 && cursor_all(cursor_from_string(age), byte_is_digit))) {
        say("--older-than: \"%s\" is not a time; write one such as 12h or 30d", age);
        return EXIT_USAGE;
    }
    if (!prune(&pruning, &error)) {
        say("%s", error.message);
        return EXIT_FAILURE;
    }
    words_add_size(&size, pruning.bytes);
    fflush(stdout);
    say("%s the record of %" PRIu64 " sandbox%s that ended over %s ago (%s)",
        options->dry_run ? "would remove" : "removed", pruning.logs, pruning.logs == 1 ? "" : "es",
        age, buffer_string(&size));
    return EXIT_SUCCESS;
}
