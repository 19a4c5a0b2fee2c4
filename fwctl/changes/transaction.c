#include "fwctl/changes/transaction.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "fwctl/changes/import.h"
#include "fwctl/changes/record.h"
#include "fwctl/changes/transaction_step.h"
#include "fwctl/say.h"
#include "launcher/signals.h"

enum {
    RESERVE_BYTES = 16384, /* for `about`, and for each step its line in the base: */
    RESERVE_BYTES_PER_STEP = 160,
};

enum {
    PASS_CHILDREN_FIRST = 1 << 0,
    PASS_BACK = 1 << 1,
    PASS_MAY_STOP = 1 << 2, /* at a signal */
};

static const int stop_signals[] = {SIGHUP, SIGINT, SIGTERM};

/* Returns the mask to go back to. */
static sigset_t block_signals(void)
{
    sigset_t stops, before;

    sigemptyset(&stops);
    for (size_t i = 0; i < ARRAY_SIZE(stop_signals); i++)
        if (!signals_caller_ignores(stop_signals[i]))
            sigaddset(&stops, stop_signals[i]);
    sigprocmask(SIG_BLOCK, &stops, &before);
    return before;
}

static void restore_signals(const sigset_t *mask)
{
    sigprocmask(SIG_SETMASK, mask, NULL);
}

static bool check_not_stopped(struct error *error)
{
    sigset_t pending;

    sigpending(&pending);
    for (size_t i = 0; i < ARRAY_SIZE(stop_signals); i++) {
        errno = EINTR;
        if (sigismember(&pending, stop_signals[i]))
            return error_errno(error, "stopped");
    }
    return true;
}

static const char *command_of(const struct journal *journal)
{
    return journal->is_undo ? "undo" : "apply";
}

static bool each_step(struct journal *journal, bool (*act)(struct move, struct error *),
                      unsigned how, struct error *error)
{
    for (size_t i = 0; i < journal->count; i++) {
        size_t index = how & PASS_CHILDREN_FIRST ? journal->count - 1 - i : i;

        if ((how & PASS_MAY_STOP && !check_not_stopped(error)) ||
            !act((struct move){journal, &journal->steps[index], how & PASS_BACK}, error))
            return false;
    }
    return true;
}

static bool move_all(struct journal *journal, unsigned how, struct error *error)
{
    bool moves_refs_back = journal->is_undo ? !(how & PASS_BACK) : how & PASS_BACK;

    return each_step(journal, step_remove, how | PASS_CHILDREN_FIRST, error) &&
           each_step(journal, step_place, how, error) &&
           each_step(journal, step_set_folder_mode, how | PASS_CHILDREN_FIRST, error) &&
           steps_sync(journal, error) &&
           (moves_refs_back ? import_back : import_forward)(journal->kept,
                                                            buffer_view(&journal->refs), error);
}

/* A kill may have left a read-only folder writable, even after its mode was set. */
static bool clear_slots(struct journal *journal, struct error *error)
{
    unsigned how = PASS_CHILDREN_FIRST | (journal->phase == JOURNAL_DONE ? 0 : PASS_BACK);
    char rescued[PATH_MAX];

    if (!each_step(journal, step_clear, how, error) ||
        !each_step(journal, step_set_folder_mode, how, error))
        return false;
    step_rescue_folder(journal, rescued);
    if (access(rescued, F_OK) == 0)
        say("copies of the files that were overwritten are in %s", rescued);
    return steps_sync(journal, error);
}

static bool roll_back(struct journal *journal, struct error *error)
{
    return (journal->phase == JOURNAL_STAGING || move_all(journal, PASS_BACK, error)) &&
           clear_slots(journal, error) && journal_remove(journal->kept, JOURNAL_OPEN_FOLDER, error);
}

/* Holds the room that the new base will need, so that a full disk shows before any change. */
static bool reserve_room(const struct journal *journal, struct error *error)
{
    AUTO_CLOSE int fd = openat(journal->folder, "reserve", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    struct stat base;
    off_t size = RESERVE_BYTES;

    for (size_t i = 0; i < journal->count; i++)
        size += RESERVE_BYTES_PER_STEP + (off_t)strlen(journal->steps[i].path);
    return (fd >= 0 && tree_stat(journal->kept->folder, "base", &base) &&
            (errno = posix_fallocate(fd, 0, size + base.st_size)) == 0) ||
           error_errno(error, "cannot write in %s", journal->kept->path);
}

static bool stage(struct journal *journal, struct error *error)
{
    return journal_save(journal, error) && reserve_room(journal, error) &&
           each_step(journal, step_stage, PASS_MAY_STOP, error) && steps_sync(journal, error) &&
           check_not_stopped(error) && journal_advance(journal, JOURNAL_STAGED, error);
}

static bool write_record(const struct journal *journal, struct recorder *recorder,
                         struct error *error)
{
    CLEANUP(strings_free) struct strings paths = {0}, protected = {0};

    for (size_t i = 0; i < journal->count; i++) {
        const struct step *step = &journal->steps[i];

        if (step_changes_anything(step) &&
            (!strings_add(&paths, step->path) ||
             (step->flags & STEP_PROTECTED && !strings_add(&protected, step->path))))
            return error_no_memory(error);
    }
    return recorder_write(recorder,
                          &(struct taken){journal->hash.text, &paths, &protected,
                                          &journal->ref_names, journal->is_forced},
                          error) ||
           error_wrap(error, "the %s is done, but the log has no record of it",
                      command_of(journal));
}

/* Without a summary the changes would not be listed, and `prune` would take them. */
static bool save_summary(struct waiting *waiting, struct error *error)
{
    if (waiting_find(waiting, error))
        return waiting_save_summary(waiting, error);
    say("%s", error->message);
    free(waiting->kept.summary);
    waiting->kept.summary = strdup("changes");
    return waiting->kept.summary ? kept_save_about(&waiting->kept, error) : error_no_memory(error);
}

/* For a journal that is done. All of this may be repeated. */
static bool update_kept(struct journal *journal, struct waiting *waiting, struct error *error)
{
    const struct kept *kept = journal->kept;

    unlinkat(journal->folder, "reserve", 0);
    return clear_slots(journal, error) && each_step(journal, step_rebase, 0, error) &&
           kept_save_base(kept, error) && save_summary(waiting, error) &&
           (fsync(kept->folder) == 0 || error_errno(error, "cannot write in %s", kept->path));
}

static bool close_journal(const struct journal *journal, struct error *error)
{
    const struct kept *kept = journal->kept;
    struct journal_name undo = journal_undo_folder(journal->level);

    if (journal->is_undo)
        return journal_remove(kept, undo.text, error) &&
               journal_remove(kept, JOURNAL_OPEN_FOLDER, error);
    return renameat(kept->folder, JOURNAL_OPEN_FOLDER, kept->folder, undo.text) == 0 ||
           error_errno(error, "cannot write in %s", kept->path);
}

static bool leave_open(const struct journal *journal, struct error *error)
{
    return error_advise(error, "mend that, and `fwctl diff %s` will %s the %s", journal->kept->id,
                        journal->phase == JOURNAL_DONE ? "finish" : "finish or roll back",
                        command_of(journal));
}

/* A kill between the record and the end repeats the record, which is better than losing it. */
static bool finish(struct journal *journal, struct waiting *waiting, struct recorder *recorder,
                   struct error *error)
{
    bool is_recorded;

    if (!update_kept(journal, waiting, error))
        return leave_open(journal, error);
    is_recorded = !recorder || write_record(journal, recorder, error);
    return (close_journal(journal, error) || leave_open(journal, error)) && is_recorded;
}

static bool check_conflicts(const struct journal *journal, struct error *error)
{
    size_t count = 0;

    for (size_t i = 0; !journal->is_forced && i < journal->count; i++) {
        const struct step *step = &journal->steps[i];
        const char *cause = step->flags & STEP_IN_THE_WAY  ? "is in a folder that must give way"
                            : step->flags & STEP_NO_FOLDER ? "is no longer a folder"
                            : journal->is_undo             ? "has changed since the apply"
                                                           : "has also changed outside";

        if (step->flags & STEP_CONFLICT) {
            say("conflict: %s %s", step->path, cause);
            count++;
        }
    }
    return count == 0 ||
           error_set(error, "nothing was written; to overwrite %s, and keep a copy, add --force",
                     count == 1 ? "that file" : "those files");
}

bool transaction_commit(struct journal *journal, struct waiting *waiting, struct error *error)
{
    CLEANUP(recorder_close) struct recorder recorder = {0};
    struct error cause;
    sigset_t mask;

    if (!check_conflicts(journal, error) ||
        !recorder_open(&recorder, journal->kept, journal->is_undo ? RECORD_UNDO : RECORD_APPLY,
                       error))
        return false;
    if (getrandom(&journal->token, sizeof(journal->token), 0) < 0)
        return error_errno(error, "cannot get random bytes");
    mask = block_signals();
    if (stage(journal, &cause) && move_all(journal, PASS_MAY_STOP, &cause))
        journal_advance(journal, JOURNAL_DONE, &cause);
    /* A signal is too late now, and stays blocked so that the command can say what it did. */
    if (journal->phase == JOURNAL_DONE)
        return finish(journal, waiting, &recorder, error);
    if (!roll_back(journal, error)) {
        say("%s", cause.message);
        return leave_open(journal, error);
    }
    if (cause.code == EINTR)
        say("stopped; nothing was changed");
    restore_signals(&mask);
    *error = cause;
    return error_advise(error, "nothing was changed");
}

static bool has_open_folder(int directory, const char *kept)
{
    char path[PATH_MAX];

    return path_join(kept, JOURNAL_OPEN_FOLDER, path) && faccessat(directory, path, F_OK, 0) == 0;
}

bool transaction_can_undo(const struct kept *kept)
{
    return journal_levels(kept) > 0;
}

static int open_changes(struct error *error)
{
    AUTO_FREE char *path = folder_in_state("changes", error);
    int fd = path ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    if (path && fd < 0)
        error_errno(error, "cannot open %s", path);
    return fd;
}

/* One lock serves all workspaces, since they may nest; and no workload can reach this one. */
static int lock_changes(struct error *error)
{
    AUTO_CLOSE int fd = open_changes(error);

    if (fd >= 0 && flock(fd, LOCK_EX) < 0) {
        error_errno(error, "cannot lock the kept changes");
        return -1;
    }
    return fd_steal(&fd);
}

/* Takes the real files of a loaded journal to one end or the other. At the old, it is removed. */
static bool settle(struct journal *journal, struct error *error)
{
    if (journal->phase == JOURNAL_STAGED &&
        !(move_all(journal, 0, error) && journal_advance(journal, JOURNAL_DONE, error)))
        say("%s", error->message);
    if (journal->phase != JOURNAL_DONE && !roll_back(journal, error))
        return leave_open(journal, error);
    say("%s an %s of sandbox %s that was cut short",
        journal->phase == JOURNAL_DONE ? "finishing" : "rolled back", command_of(journal),
        path_name(journal->kept->path));
    return true;
}

static bool recover(struct waiting *waiting, struct error *error)
{
    CLEANUP(journal_free) struct journal journal = journal_make(&waiting->kept);
    CLEANUP(recorder_close) struct recorder recorder = {0};
    AUTO_CLOSE int lock = lock_changes(error);
    CLEANUP(restore_signals) UNUSED sigset_t mask = block_signals();
    bool has_log;

    if (lock < 0)
        return false;
    if (!journal_load(&journal, JOURNAL_OPEN_FOLDER, error))
        return error->code == ENOENT && journal_remove(journal.kept, JOURNAL_OPEN_FOLDER, error);
    /* Its disk may only be unmounted, and then the journal is needed yet. */
    if (!tree_stat(AT_FDCWD, journal.kept->workspace, &(struct stat){0})) {
        error_errno(error, "cannot find %.512s", journal.kept->workspace);
        return error_advise(error, "if it is gone for good: fwctl discard %s", journal.kept->id);
    }
    if (!settle(&journal, error))
        return false;
    if (journal.phase != JOURNAL_DONE)
        return true;
    has_log =
        recorder_open(&recorder, journal.kept, journal.is_undo ? RECORD_UNDO : RECORD_APPLY, error);
    if (!has_log)
        say("the log will have no record of it: %s", error->message);
    return finish(&journal, waiting, has_log ? &recorder : NULL, error);
}

bool transaction_recover(struct kept *kept, struct error *error)
{
    struct waiting waiting = {.kept = *kept};
    bool is_recovered =
        kept->is_live || !has_open_folder(kept->folder, ".") || recover(&waiting, error);

    *kept = waiting.kept;
    waiting.kept = (struct kept){0};
    waiting_close(&waiting);
    return is_recovered;
}

bool transaction_abandon(struct kept *kept, struct error *error)
{
    CLEANUP(journal_free) struct journal journal = journal_make(kept);
    AUTO_CLOSE int lock = -1;

    if (!journal_load(&journal, JOURNAL_OPEN_FOLDER, error)) {
        if (error->code != ENOENT)
            say("the workspace may be half changed, and files named .fwctl-* in it hold the rest");
        return true;
    }
    lock = lock_changes(error);
    return lock >= 0 && settle(&journal, error) &&
           (journal.phase != JOURNAL_DONE || clear_slots(&journal, error));
}

static bool list_open(int changes, struct strings *open, struct error *error)
{
    CLEANUP(strings_free) struct strings ids = {0};

    if (!kept_list(&ids, error))
        return false;
    for (size_t i = 0; i < ids.count; i++)
        if (has_open_folder(changes, ids.items[i]) && !strings_add(open, ids.items[i]))
            return error_no_memory(error);
    return true;
}

static bool recover_each(const struct strings *ids)
{
    bool are_recovered = true;

    for (size_t i = 0; i < ids->count; i++) {
        CLEANUP(kept_close) struct kept kept = {0};
        struct error error;

        if (kept_open(&kept, ids->items[i], &error) && transaction_recover(&kept, &error) &&
            !kept.is_live)
            continue;
        if (!kept.is_live)
            say("an apply or undo of sandbox %s is unfinished: %s", ids->items[i], error.message);
        are_recovered = false;
    }
    return are_recovered;
}

void transaction_recover_all(void)
{
    CLEANUP(strings_free) struct strings ids = {0};
    struct error error;
    AUTO_CLOSE int changes = open_changes(&error);

    if (changes >= 0 && !list_open(changes, &ids, &error))
        say("%s", error.message);
    recover_each(&ids);
}

/*
 * A journal that is open under the lock has lost its process. A kept folder's lock comes before
 * this one, so this one is given up meanwhile. What cannot be recovered does not hold up the rest.
 */
int transaction_lock(struct error *error)
{
    for (bool may_recover = true;;) {
        CLEANUP(strings_free) struct strings ids = {0};
        AUTO_CLOSE int lock = lock_changes(error);

        if (lock < 0 || !list_open(lock, &ids, error))
            return -1;
        if (ids.count == 0 || !may_recover)
            return fd_steal(&lock);
        fd_close(&lock);
        may_recover = recover_each(&ids);
    }
}
