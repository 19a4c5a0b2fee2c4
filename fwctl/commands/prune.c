/* `fwctl prune`: removes what is old and spent, or a kept home, from the state folder. */
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/read/describe.h"
#include "base/folders.h"
#include "base/path.h"
#include "base/units.h"
#include "fwctl/commands/commands.h"
#include "fwctl/logs/homes.h"
#include "fwctl/logs/prunable.h"
#include "fwctl/logs/sandbox_log.h"
#include "fwctl/say.h"
#include "fwctl/trusted.h"
#include "launcher/changes/compare.h"

static const char default_age[] = "30d";

struct pruning {
    struct prunable logs;
    struct pendings kept;
    struct instances instances;
    int64_t limit;
    bool dry_run;
    uint64_t count, bytes;
    size_t applied, waiting; /* kept changes that were removed; and old ones that had to stay */
    bool has_failed;
};

static void pruning_free(struct pruning *pruning)
{
    prunable_free(&pruning->logs);
    pendings_free(&pruning->kept);
    instances_free(&pruning->instances);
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
static bool remove_entry(struct pruning *pruning, const struct log_entry *entry,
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
static bool list_instances(struct pruning *pruning, struct error *error)
{
    return instances_list(&pruning->instances, NULL, error) || error->code == ENOSPC ||
           error->code == EDQUOT;
}

/* Since it was listed, an `undo` or a --resume may have come. Nor is the summary alone trusted. */
static bool remove_applied(struct pruning *pruning, const struct pending *pending, bool *is_gone,
                           struct error *error)
{
    CLEANUP(changes_free) struct changes changes = {0};
    CLEANUP(pending_free) struct pending now = {0};
    CLEANUP(kept_close) struct kept kept = {0};

    if (!kept_open(&kept, pending->folder, error))
        return false;
    pending_read(pending->folder, &now);
    if (!now.id[0] || !prunable_is_spent(&now, pruning->limit))
        return true;
    if (!changes_find(&kept, &changes, error))
        return false;
    if (changes.count > 0) {
        pruning->waiting++;
        return true;
    }
    if (!pruning->dry_run && !kept_remove(&kept, error))
        return false;
    show("%s", kept.path);
    pruning->bytes += pending->bytes;
    pruning->applied++;
    return *is_gone = true;
}

static void prune_changes(struct pruning *pruning)
{
    for (size_t i = 0; i < pruning->kept.count; i++) {
        struct pending *pending = &pruning->kept.items[i];
        bool is_gone = false;
        struct error error;

        pruning->waiting += pending->waiting && !pending->is_live &&
                            prunable_is_old(pending->modified, pruning->limit);
        if (prunable_is_spent(pending, pruning->limit) &&
            !remove_applied(pruning, pending, &is_gone, &error))
            note_failure(pruning, &error);
        pending->is_staying = !is_gone;
    }
}

/* These are only caches, so they are not listed. */
static bool prune_cache(struct pruning *pruning, const char *name, struct error *error)
{
    CLEANUP(strings_free) struct strings names = {0};
    AUTO_FREE char *folder = folder_in_state(name, error);

    if (!folder || !folder_list(folder, &names, error))
        return false;
    for (size_t i = 0; !pruning->dry_run && i < names.count; i++) {
        char path[PATH_MAX];
        struct stat status;

        if (path_join(folder, names.items[i], path) && lstat(path, &status) == 0 &&
            S_ISREG(status.st_mode) && prunable_is_old(status.st_mtim, pruning->limit) &&
            unlink(path) < 0 && errno != ENOENT)
            return error_errno(error, "cannot remove %s", path);
    }
    return true;
}

static bool prune_logs(struct pruning *pruning, struct error *error)
{
    /* In this order, a sandbox that starts meanwhile is live or is not listed. */
    if (!log_list_load(&pruning->logs.list, error) || !list_instances(pruning, error) ||
        !pendings_load(&pruning->kept, false, error))
        return false;
    pruning->logs.kept = &pruning->kept;
    prune_changes(pruning);
    if (!prune_cache(pruning, "scans", error) || !prune_cache(pruning, "initramfs", error))
        note_failure(pruning, error);
    for (size_t i = 0; i < pruning->logs.list.count; i++) {
        struct log_entry *entry = pruning->logs.list.by_age[i];
        bool is_due;

        if (!log_entry_is_live(entry, &pruning->instances) &&
            (!prunable_is(&pruning->logs, entry, pruning->limit, &is_due, error) ||
             (is_due && !remove_entry(pruning, entry, error))))
            note_failure(pruning, error);
    }
    return true;
}

static bool prune_trust(struct pruning *pruning, struct error *error)
{
    CLEANUP(strings_free) struct strings names = {0};
    AUTO_FREE char *folder = folder_in_state("trust", error);

    if (!folder || !folder_list(folder, &names, error))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = folder_join(folder, names.items[i]);
        bool is_stale;

        if (!path)
            return error_no_memory(error);
        if (!trusted_is_stale(path, &is_stale, error) ||
            (is_stale && !remove_name(pruning, path, error)))
            note_failure(pruning, error);
    }
    return true;
}

/* A sandbox that does not answer, or is of an older fwctl, does not say which home it has. */
static bool check_unused(const struct instances *instances, const char *name, struct error *error)
{
    for (size_t i = 0; i < instances->count; i++) {
        const struct instance *instance = &instances->items[i];
        const char *home = json_string_value(json_object_get(instance->facts, "home"));

        if (!home || strcmp(home, name) == 0)
            return error_set(error, "the sandbox %s %s using the home %s; end it first",
                             instance->id, home ? "is" : "may be", name);
    }
    return true;
}

static bool is_log_of_one(const struct instances *instances, const char *path)
{
    struct stat file, log;

    for (size_t i = 0; i < instances->count; i++) {
        const char *name = json_string_value(json_object_get(instances->items[i].facts, "log"));

        if (name && stat(name, &log) == 0 && stat(path, &file) == 0 &&
            stat_is_same_file(&log, &file))
            return true;
    }
    return false;
}

/* A sandbox whose control socket is in another runtime folder shows only by its log's lock. */
static bool check_all_listed(const struct pruning *pruning, struct error *error)
{
    for (size_t i = 0; i < pruning->logs.list.count; i++) {
        const struct log_entry *entry = &pruning->logs.list.items[i];
        bool is_locked;

        if (!log_is_locked(entry->path, &is_locked, error))
            return false;
        if (is_locked && !is_log_of_one(&pruning->instances, entry->path))
            return error_set(error,
                             "a sandbox with another XDG_RUNTIME_DIR is writing %s, and may be "
                             "using the home; end it first",
                             entry->path);
    }
    return true;
}

static bool prune_homes(struct pruning *pruning, const struct strings *names, struct error *error)
{
    CLEANUP(strings_free) struct strings kept = {0};
    AUTO_FREE char *folder = folder_in_state("homes", error);
    char state[PATH_MAX];

    if (!folder || !folder_list(folder, &kept, error) ||
        !log_list_load(&pruning->logs.list, error) || !list_instances(pruning, error))
        return false;
    for (size_t i = 0; i < names->count; i++) {
        if (!strings_contain(&kept, names->items[i]))
            return error_set(error, "there is no kept home \"%s\" in %s", names->items[i], folder);
        if (!check_unused(&pruning->instances, names->items[i], error))
            return false;
    }
    if (!check_all_listed(pruning, error))
        return false;
    for (size_t i = 0; i < kept.count; i++) {
        AUTO_FREE char *path = folder_join(folder, kept.items[i]);

        if (!path)
            return error_no_memory(error);
        if (!strings_contain(names, kept.items[i]))
            continue;
        path_parent(folder, state);
        if (!homes_remove_parts(state, kept.items[i], pruning->dry_run, &pruning->bytes, error) ||
            !homes_remove(path, pruning->dry_run, &pruning->bytes, error))
            return false;
        show("%s", path);
        pruning->count++;
    }
    return true;
}

static bool prune_projects(struct pruning *pruning, const struct strings *paths,
                           struct error *error)
{
    AUTO_FREE char *state = folder_state(error);
    char folder[PATH_MAX];

    for (size_t i = 0; state && i < paths->count; i++) {
        if (!homes_remove_project(state, paths->items[i], pruning->dry_run, &pruning->bytes, folder,
                                  error))
            return false;
        show("%s", folder);
        pruning->count++;
    }
    return state != NULL;
}

/* `what` was removed, or else logs were. */
static void say_result(const struct pruning *pruning, const char *age, const char *what)
{
    const char *verb = pruning->dry_run ? "would remove" : "removed";
    AUTO_BUFFER struct buffer size = buffer_make(64);

    describe_size(&size, pruning->bytes);
    fflush(stdout);
    if (what)
        say("%s %" PRIu64 " %s%s (%s)", verb, pruning->count, what, plural(pruning->count),
            buffer_string(&size));
    else
        say("%s the record of %" PRIu64 " sandbox%s that ended over %s ago (%s)", verb,
            pruning->count, pruning->count == 1 ? "" : "es", age, buffer_string(&size));
    if (pruning->applied > 0)
        say("that includes what `fwctl undo` needs for %zu of them", pruning->applied);
    if (pruning->waiting > 0)
        say("kept %zu sandbox%s whose changes wait, logs included; `fwctl status --all` lists "
            "them, and `fwctl apply` or `fwctl discard` settles each",
            pruning->waiting, pruning->waiting == 1 ? "" : "es");
}

int command_prune(const struct options *options)
{
    CLEANUP(pruning_free) struct pruning pruning = {.dry_run = options->dry_run};
    const char *age = options->older_than ?: default_age;
    bool has_homes = options->homes.count > 0, has_projects = options->projects.count > 0;
    struct error error;
    uint64_t age_ms;

    /* A bare number is more likely meant as days than as the seconds that it would be. */
    if (!duration_parse(cursor_from_string(age), &age_ms) ||
        (age_ms > 0 && cursor_all(cursor_from_string(age), byte_is_digit))) {
        say("--older-than: \"%s\" is not a time; write one such as 12h or 30d", age);
        return EXIT_USAGE;
    }
    if (has_homes && (options->older_than || options->trust)) {
        say("--home removes that home and nothing else; give it without --older-than and --trust");
        return EXIT_USAGE;
    }
    if (has_projects && (options->older_than || options->trust || has_homes)) {
        say("--project removes what is kept for that project and nothing else; give it without "
            "--older-than, --trust and --home");
        return EXIT_USAGE;
    }
    pruning.limit = prunable_limit(age_ms);
    if (has_projects ? !prune_projects(&pruning, &options->projects, &error)
        : has_homes
            ? !prune_homes(&pruning, &options->homes, &error)
            : !prune_logs(&pruning, &error) || (options->trust && !prune_trust(&pruning, &error)))
        return command_fail(EXIT_FAILURE, &error);
    say_result(&pruning, age, has_projects ? "project folder" : has_homes ? "kept home" : NULL);
    return pruning.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
