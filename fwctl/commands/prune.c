/* `fwctl prune`: removes old logs, and links to logs, from the state folder and nowhere else. */
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/verify_words.h"
#include "fwctl/commands/commands.h"
#include "fwctl/past/prunable.h"
#include "fwctl/say.h"
#include "policies/words.h"

static const char default_age[] = "30d";

struct pruning {
    struct prunable logs;
    struct lives lives;
    int64_t limit;
    bool dry_run;
    uint64_t count, bytes;
    bool has_failed;
};

static void pruning_free(struct pruning *pruning)
{
    prunable_free(&pruning->logs);
    lives_free(&pruning->lives);
}

/* What cannot be removed does not keep the rest. */
static void note_failure(struct pruning *pruning, const struct error *error)
{
    say("%s", error->message);
    pruning->has_failed = true;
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
    struct rotated_files rotated = rotation_select(&pruning->logs.list.rotated, entry->path, 0);

    for (size_t i = 0; !entry->is_link && i < rotated.count; i++)
        if (!remove_name(pruning, rotation_path(entry->path, rotated.items[i].number).text, error))
            return false;
    if (!remove_name(pruning, entry->path, error))
        return false;
    pruning->count++;
    return true;
}

/* On a full disk there may be no runtime folder, and then no sandbox has a socket in it. */
static bool list_lives(struct pruning *pruning, struct error *error)
{
    return lives_list(&pruning->lives, NULL, error) || error->code == ENOSPC ||
           error->code == EDQUOT;
}

static bool prune(struct pruning *pruning, struct error *error)
{
    /* In this order, a sandbox that starts meanwhile is live or is not listed. */
    if (!past_list_load(&pruning->logs.list, error) || !list_lives(pruning, error))
        return false;
    for (size_t i = 0; i < pruning->logs.list.count; i++) {
        struct past_entry *entry = pruning->logs.list.by_age[i];
        bool is_due;

        if (!past_entry_is_live(entry, &pruning->lives) &&
            (!prunable_is(&pruning->logs, entry, pruning->limit, &is_due, error) ||
             (is_due && !remove_entry(pruning, entry, error))))
            note_failure(pruning, error);
    }
    return true;
}

int command_prune(const struct options *options)
{
    CLEANUP(pruning_free) struct pruning pruning = {.dry_run = options->dry_run};
    AUTO_BUFFER struct buffer size = buffer_make(64);
    const char *age = options->older_than ?: default_age;
    struct error error;
    uint64_t age_ms;

    /* A bare number is more likely meant as days than as the seconds that it would be. */
    if (!duration_parse(cursor_from_string(age), &age_ms) ||
        (age_ms > 0 && cursor_all(cursor_from_string(age), byte_is_digit))) {
        say("--older-than: \"%s\" is not a time; write one such as 12h or 30d", age);
        return EXIT_USAGE;
    }
    pruning.limit = prunable_limit(age_ms);
    if (!prune(&pruning, &error)) {
        say("%s", error.message);
        return EXIT_FAILURE;
    }
    words_add_size(&size, pruning.bytes);
    fflush(stdout);
    say("%s the record of %" PRIu64 " sandbox%s that ended over %s ago (%s)",
        options->dry_run ? "would remove" : "removed", pruning.count,
        pruning.count == 1 ? "" : "es", age, buffer_string(&size));
    return pruning.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
