#include "fwctl/changes/transaction_step.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/changes/copy.h"

enum {
    FSYNC_STEPS_MAX = 64, /* for more, one syncfs is cheaper, though it waits for others' files */
};

/* A name in a folder that is held open, so that no link can be put on the way to it. */
struct place {
    struct tree_folder folder;
    char name[NAME_MAX + 1];
};

#define AUTO_PLACE CLEANUP(leave)

static void leave(struct place *place)
{
    tree_leave(&place->folder);
}

static struct version *old_version(struct move move)
{
    return move.is_back ? &move.step->to : &move.step->from;
}

static struct version *new_version(struct move move)
{
    return move.is_back ? &move.step->from : &move.step->to;
}

static bool has_slot(const struct step *step)
{
    return step_changes_anything(step) &&
           (version_is_file(&step->from) || version_is_file(&step->to));
}

static struct journal_name numbered(struct move move, const char *suffix)
{
    struct journal_name name;

    snprintf(name.text, sizeof(name.text), "%td%s", move.step - move.journal->steps, suffix);
    return name;
}

static struct place enter(const char *path)
{
    struct place place = {.folder = tree_enter_parent(AT_FDCWD, path, false)};
    struct stat status;

    snprintf(place.name, sizeof(place.name), "%s", path_name(path));
    if (place.folder.fd >= 0 && fstat(place.folder.fd, &status) == 0 && !S_ISDIR(status.st_mode)) {
        leave(&place);
        errno = ENOTDIR;
    }
    return place;
}

static struct place enter_slot(struct move move)
{
    const struct journal *journal = move.journal;
    const char *path = move.step->path;
    char parent[PATH_MAX];
    struct place place;

    for (;;) {
        const struct step *above;

        path_parent(path, parent);
        above = journal_find(journal, journal->count, parent);
        if (!above || (S_ISDIR(above->from.mode) && S_ISDIR(above->to.mode)))
            break;
        path = above->path;
    }
    place = enter(path);
    snprintf(place.name, sizeof(place.name), ".fwctl-%" PRIx64 "-%s", journal->token,
             numbered(move, "").text);
    return place;
}

/* What is absent has the mode 0. Call it straight after entering, which may have set errno. */
static bool look(const struct place *place, struct stat *status)
{
    *status = (struct stat){0};
    return (place->folder.fd >= 0 && tree_stat(place->folder.fd, place->name, status)) ||
           path_is_absent(errno);
}

static bool holds(const struct place *place, const struct stat *status,
                  const struct version *version)
{
    struct digest digest;

    if (!version_is_file(version))
        return (status->st_mode & S_IFMT) == (version->mode & S_IFMT);
    return status->st_mode &&
           (kept_stamp(status) == version->stamp ||
            (status->st_mode == version->mode && (uint64_t)status->st_size == version->size &&
             tree_digest(place->folder.fd, place->name, &digest) &&
             strcmp(digest.text, version->digest.text) == 0));
}

/* Rolling back leaves what the user has changed, and goes on. */
static bool has_changed(struct move move, struct error *error)
{
    if (move.is_back)
        return true;
    error_set(error, "conflict: %.512s changed meanwhile", move.step->path);
    error->code = ESTALE;
    return false;
}

static bool fail(struct move move, const char *verb, struct error *error)
{
    return error_errno(error, "cannot %s %.512s", verb, move.step->path);
}

/* Only root can give a file away, but a member can give it to a group. */
static bool set_owner(int directory, const char *name, const struct version *version)
{
    const int flags = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;

    if (version->uid == (uid_t)-1 ||
        fchownat(directory, name, version->uid, version->gid, flags) == 0)
        return true;
    (void)!fchownat(directory, name, (uid_t)-1, version->gid, flags);
    return false;
}

/* Where the new version is, relative to the descriptor that is returned. */
static int find_source(struct move move, char path[PATH_MAX])
{
    const struct journal *journal = move.journal;

    if (journal->is_undo && !move.is_back) {
        snprintf(path, PATH_MAX, "%s/%u", journal_undo_folder(journal->level).text,
                 move.step->origin);
        return journal->kept->folder;
    }
    if (move.is_back || move.step->flags & STEP_CARRIED) {
        snprintf(path, PATH_MAX, "%s", numbered(move, move.is_back ? "" : ".carried").text);
        return journal->folder;
    }
    snprintf(path, PATH_MAX, "%s", kept_inside(move.step->path));
    return journal->kept->tree;
}

static bool fill_slot(struct move move, const struct place *slot, struct error *error)
{
    struct version *version = new_version(move);
    const int into = slot->folder.fd;
    char source[PATH_MAX];
    struct digest digest;
    struct stat status;
    mode_t mode;

    if (into < 0)
        return path_is_absent(errno) ? has_changed(move, error) : fail(move, "write", error);
    if (!tree_copy_file(find_source(move, source), source, into, slot->name, &status, &digest) ||
        (!digest.text[0] && !tree_digest(into, slot->name, &digest)))
        return fail(move, "write", error);
    if ((status.st_mode & S_IFMT) != (version->mode & S_IFMT) ||
        strcmp(digest.text, version->digest.text) != 0)
        return error_set(error, "the kept copy of %.512s has changed", move.step->path);
    /* Only a real file that comes back has a set-id bit, and it keeps that only with its owner. */
    mode = version->mode & (set_owner(into, slot->name, version) ? ALLPERMS : ACCESSPERMS);
    if ((mode != (status.st_mode & ACCESSPERMS) &&
         fchmodat(into, slot->name, mode, AT_SYMLINK_NOFOLLOW) < 0) ||
        utimensat(into, slot->name, NULL, AT_SYMLINK_NOFOLLOW) < 0 || !look(slot, &status))
        return fail(move, "write", error);
    version->stamp = kept_stamp(&status);
    return true;
}

static bool write_text(struct move move, const char *suffix, const struct buffer *text)
{
    AUTO_CLOSE int fd = openat(move.journal->folder, numbered(move, suffix).text,
                               O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    return fd >= 0 && fd_write_all(fd, buffer_view(text)) &&
           fchmod(fd, move.step->to.mode & ACCESSPERMS) == 0 && fsync(fd) == 0;
}

bool step_stage(struct move move, struct error *error)
{
    struct step *step = move.step;
    struct stat status;

    if (step->texts && (!write_text(move, ".carried", &step->texts[0]) ||
                        !write_text(move, ".held", &step->texts[1])))
        return error_errno(error, "cannot write in %s", move.journal->kept->path);
    if (has_slot(step) && version_is_file(&step->from)) {
        AUTO_PLACE struct place real = enter(move.step->path);

        if (real.folder.fd < 0 || !tree_copy_file(real.folder.fd, real.name, move.journal->folder,
                                                  numbered(move, "").text, &status, NULL))
            return path_is_absent(errno) ? has_changed(move, error)
                                         : error_errno(error, "cannot copy %.512s to %s",
                                                       step->path, move.journal->kept->path);
        if (!look(&real, &status) || !holds(&real, &status, &step->from))
            return has_changed(move, error);
    }
    if (has_slot(step) && version_is_file(&step->to)) {
        AUTO_PLACE struct place slot = enter_slot(move);

        return fill_slot(move, &slot, error);
    }
    return true;
}

void step_rescue_folder(const struct journal *journal, char path[PATH_MAX])
{
    char state[PATH_MAX];

    path_parent(journal->kept->path, state);
    path_parent(state, state);
    snprintf(path, PATH_MAX, "%.3900s/overwritten/%" PRIx64, state, journal->token);
}

static bool rescue(struct move move, int directory, const char *source, struct error *error)
{
    AUTO_LEAVE struct tree_folder into = {.fd = -1};
    AUTO_CLOSE int top = -1, copy = -1;
    const char *name = path_name(move.step->path);
    char folder[PATH_MAX];

    step_rescue_folder(move.journal, folder);
    if (!file_make_folders(folder, 0700, error))
        return false;
    top = path_open(AT_FDCWD, folder);
    if (top >= 0)
        into = tree_enter_parent(top, kept_inside(move.step->path), true);
    if (into.fd < 0 || (unlinkat(into.fd, name, 0) < 0 && errno != ENOENT) ||
        !tree_copy_file(directory, source, into.fd, name, &(struct stat){0}, NULL) ||
        ((copy = tree_open(into.fd, name)) >= 0 && fsync(copy) < 0))
        return error_errno(error, "cannot copy %.512s to %s", move.step->path, folder);
    return true;
}

static bool empty_slot(struct move move, const struct place *slot, struct error *error)
{
    const struct step *step = move.step;
    enum journal_phase phase = move.journal->phase;
    struct stat status;
    bool is_spent;

    if (!look(slot, &status))
        return fail(move, "clear up after", error);
    if (!status.st_mode)
        return true;
    is_spent = phase == JOURNAL_STAGING || S_ISDIR(status.st_mode) ||
               (phase == JOURNAL_DONE && !(step->flags & STEP_CONFLICT) &&
                holds(slot, &status, &step->from)) ||
               holds(slot, &status, &step->to);
    if (!is_spent && !rescue(move, slot->folder.fd, slot->name, error))
        return false;
    return unlinkat(slot->folder.fd, slot->name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0) == 0 ||
           fail(move, "clear up after", error);
}

/* Where an edit kept a file from being rolled back, the backup may be all that is left of it. */
static bool rescue_backup(struct move move, struct error *error)
{
    AUTO_PLACE struct place real = enter(move.step->path);
    struct stat status;

    return (look(&real, &status) && holds(&real, &status, &move.step->from)) ||
           rescue(move, move.journal->folder, numbered(move, "").text, error);
}

bool step_clear(struct move move, struct error *error)
{
    if (has_slot(move.step)) {
        AUTO_PLACE struct place slot = enter_slot(move);
        struct stat status;

        if (!look(&slot, &status) || status.st_mode)
            return empty_slot(move, &slot, error);
        if (move.journal->phase == JOURNAL_STAGED && version_is_file(&move.step->from))
            return rescue_backup(move, error);
    }
    return true;
}

/* NFS and some others take no flags. The backup then stands in for the file that is replaced. */
static bool rename_place(const struct place *from, const struct place *to, unsigned flags)
{
    return renameat2(from->folder.fd, from->name, to->folder.fd, to->name, flags) == 0 ||
           (errno == EINVAL && renameat(from->folder.fd, from->name, to->folder.fd, to->name) == 0);
}

/* Whether the real file that has just come to the slot is the one that was `checked`. */
static bool is_as_checked(struct move move, const struct place *slot, const struct stat *checked)
{
    struct stat moved, expected = *checked;

    if (!look(slot, &moved) || !moved.st_mode)
        return true;
    expected.st_ctim = moved.st_ctim;
    if (moved.st_mode != checked->st_mode || kept_stamp(&moved) != kept_stamp(&expected))
        return false;
    old_version(move)->stamp = kept_stamp(&moved);
    return true;
}

static bool remove_folder(struct move move, struct error *error)
{
    AUTO_PLACE struct place real = enter(move.step->path);

    if ((real.folder.fd >= 0 && unlinkat(real.folder.fd, real.name, AT_REMOVEDIR) == 0) ||
        path_is_absent(errno))
        return true;
    return errno == ENOTEMPTY || errno == EEXIST ? has_changed(move, error)
                                                 : fail(move, "remove", error);
}

static bool remove_file(struct move move, struct error *error)
{
    AUTO_PLACE struct place real = enter(move.step->path), slot = {.folder.fd = -1};
    struct stat status, in_slot;

    if (!look(&real, &status))
        return fail(move, "remove", error);
    if (!status.st_mode || holds(&real, &status, new_version(move)))
        return true;
    slot = enter_slot(move);
    if (!look(&slot, &in_slot))
        return fail(move, "remove", error);
    /* It was removed before a kill, and the user has made another since. */
    if (in_slot.st_mode)
        return true;
    if (!holds(&real, &status, old_version(move)))
        return has_changed(move, error);
    if (!rename_place(&real, &slot, RENAME_NOREPLACE))
        return fail(move, "remove", error);
    if (is_as_checked(move, &slot, &status))
        return true;
    return rename_place(&slot, &real, RENAME_NOREPLACE) ? has_changed(move, error)
                                                        : fail(move, "put back", error);
}

bool step_remove(struct move move, struct error *error)
{
    if (S_ISDIR(old_version(move)->mode))
        return S_ISDIR(new_version(move)->mode) || remove_folder(move, error);
    return !old_version(move)->mode || version_is_file(new_version(move)) ||
           remove_file(move, error);
}

static bool place_folder(struct move move, struct error *error)
{
    AUTO_PLACE struct place real = enter(move.step->path);
    struct stat status;

    if (!look(&real, &status))
        return fail(move, "make", error);
    if (S_ISDIR(status.st_mode))
        return true;
    if (status.st_mode || real.folder.fd < 0)
        return has_changed(move, error);
    return mkdirat(real.folder.fd, real.name, S_IRWXU) == 0 || fail(move, "make", error);
}

static bool place_file(struct move move, struct error *error)
{
    AUTO_PLACE struct place real = enter(move.step->path), slot = {.folder.fd = -1};
    const struct version *old = old_version(move), *new = new_version(move);
    bool replaces = version_is_file(old);
    struct stat status, in_slot;

    if (!look(&real, &status))
        return fail(move, "write", error);
    if (real.folder.fd < 0)
        return has_changed(move, error);
    slot = enter_slot(move);
    if (!look(&slot, &in_slot))
        return fail(move, "write", error);
    if (replaces ? !holds(&real, &status, old) : status.st_mode != 0) {
        /* It may have been placed before a kill, and edited since. */
        bool was_placed = replaces ? holds(&slot, &in_slot, old) : !in_slot.st_mode;

        return was_placed || holds(&real, &status, new) || has_changed(move, error);
    }
    /* After a kill, `git clean` may have taken the slot. */
    if (!holds(&slot, &in_slot, new) &&
        (!empty_slot(move, &slot, error) || !fill_slot(move, &slot, error)))
        return false;
    if (!rename_place(&slot, &real, replaces ? RENAME_EXCHANGE : RENAME_NOREPLACE))
        return errno == EEXIST || errno == ENOENT ? has_changed(move, error)
                                                  : fail(move, "write", error);
    if (!replaces || is_as_checked(move, &slot, &status))
        return true;
    return rename_place(&slot, &real, RENAME_EXCHANGE) ? has_changed(move, error)
                                                       : fail(move, "put back", error);
}

bool step_place(struct move move, struct error *error)
{
    if (S_ISDIR(new_version(move)->mode))
        return S_ISDIR(old_version(move)->mode) || place_folder(move, error);
    return !new_version(move)->mode || !has_slot(move.step) || place_file(move, error);
}

/* A mode that this transaction cannot have left is the user's, and stays. */
bool step_set_folder_mode(struct move move, struct error *error)
{
    const struct version *old = old_version(move), *new = new_version(move);
    const mode_t others = S_IRWXG | S_IRWXO, found = S_ISDIR(old->mode) ? old->mode & others : 0;
    AUTO_CLOSE int fd = -1;
    struct stat status;
    char path[32];
    mode_t mode;

    if (!S_ISDIR(new->mode))
        return true;
    fd = tree_locate(AT_FDCWD, move.step->path);
    if (fd < 0 || fstat(fd, &status) < 0)
        return path_is_absent(errno) || fail(move, "look at", error);
    if (!S_ISDIR(status.st_mode) ||
        ((status.st_mode & others) != found && (status.st_mode & others) != (new->mode &others)))
        return true;
    if (!S_ISDIR(old->mode))
        set_owner(fd, "", new);
    mode = new->mode | (status.st_mode & (S_ISGID | S_ISVTX));
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return mode == status.st_mode || chmod(path, mode & ALLPERMS) == 0 ||
           fail(move, "change the mode of", error);
}

static bool move_into_kept(struct move move, int directory, const char *source, bool is_saved)
{
    AUTO_LEAVE struct tree_folder into =
        kept_enter_parent(move.journal->kept, move.step->path, is_saved);

    return into.fd >= 0 && (renameat(directory, source, into.fd, path_name(move.step->path)) == 0 ||
                            errno == ENOENT);
}

bool step_rebase(struct move move, struct error *error)
{
    const struct step *step = move.step;
    const struct version *version = step->base_to ?: &step->to;
    struct base_file *file;
    char source[PATH_MAX];

    if (step->flags & STEP_UNLISTED)
        return true;
    /* Not kept_rebase: an edit made after a kill must not pass for the sandbox's start. */
    file = kept_add(move.journal->kept, step->path);
    if (!file)
        return error_no_memory(error);
    file->mode = version->mode;
    file->flags |= step->flags & STEP_IGNORED ? BASE_IGNORED : 0;
    file->size = version->size;
    file->real = version->stamp;
    file->copy = 0;
    file->digest = version->digest;
    if (!(step->flags & STEP_CARRIED))
        return true;
    if (!version->mode)
        return snprintf(source, sizeof(source), "saved%s", step->path) >= PATH_MAX ||
               tree_remove(move.journal->kept->folder, source, NULL, error);
    return (move_into_kept(move, move.journal->folder, numbered(move, ".held").text, false) &&
            move_into_kept(move, find_source(move, source), source, true)) ||
           error_errno(error, "cannot write in %s", move.journal->kept->path);
}

/* A link cannot be opened, and is written with its folder. */
static bool sync_file(int directory, const char *name)
{
    AUTO_CLOSE int fd = tree_open(directory, name);

    return fd < 0 || fsync(fd) == 0;
}

static bool sync_step(struct move move, dev_t *synced)
{
    AUTO_PLACE struct place slot = enter_slot(move);
    AUTO_CLOSE int folder = -1;
    char parent[PATH_MAX];
    struct stat status;

    if (move.journal->count > FSYNC_STEPS_MAX) {
        if (slot.folder.fd < 0 || fstat(slot.folder.fd, &status) < 0 || status.st_dev == *synced)
            return true;
        *synced = status.st_dev;
        folder = tree_open(slot.folder.fd, ".");
        return folder >= 0 && syncfs(folder) == 0;
    }
    if (move.journal->phase == JOURNAL_STAGING)
        return sync_file(move.journal->folder, numbered(move, "").text) &&
               sync_file(slot.folder.fd, slot.name);
    path_parent(move.step->path, parent);
    return sync_file(AT_FDCWD, parent);
}

bool steps_sync(struct journal *journal, struct error *error)
{
    dev_t synced = 0;

    for (size_t i = 0; i < journal->count; i++) {
        struct move move = {.journal = journal, .step = &journal->steps[i]};

        if (step_changes_anything(move.step) &&
            !(S_ISDIR(move.step->from.mode) && S_ISDIR(move.step->to.mode)) &&
            !sync_step(move, &synced))
            return fail(move, "write", error);
    }
    return journal->phase != JOURNAL_STAGING ||
           (journal->count > FSYNC_STEPS_MAX ? syncfs : fsync)(journal->folder) == 0 ||
           error_errno(error, "cannot write in %s", journal->kept->path);
}
