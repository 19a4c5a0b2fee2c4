#include "fwctl/changes/transaction_plan.h"

#include <errno.h>
#include <fcntl.h>

#include "base/fd.h"
#include "fwctl/changes/select.h"
#include "launcher/changes/harmless.h"

enum {
    CONFIG_MAX = 4 << 20
};

static bool read_real(struct step *step, struct error *error)
{
    return version_read(step->path, &step->from) ||
           error_errno(error, "cannot read %.512s", step->path);
}

/* Earlier steps may move. */
static struct step *add_step(struct journal *journal, const char *path, unsigned flags,
                             struct error *error)
{
    struct step *step = journal_add(journal, path);

    if (!step) {
        error_no_memory(error);
        return NULL;
    }
    step->flags = flags;
    return read_real(step, error) ? step : NULL;
}

static bool set_base(struct version **base, struct version version, struct error *error)
{
    if (!*base && !(*base = malloc(sizeof(version))))
        return error_no_memory(error);
    **base = version;
    return true;
}

/* A new version of the step's file, which keeps its owner. */
static void set_target(struct step *step, mode_t mode, uint64_t size, struct digest digest)
{
    step->to = (struct version){.mode = mode,
                                .uid = step->from.mode ? step->from.uid : (uid_t)-1,
                                .gid = step->from.mode ? step->from.gid : (gid_t)-1,
                                .size = size,
                                .digest = digest};
}

/* Asked again of the version that the step will replace, which was read after the changes were. */
static bool is_base(const struct version *real, const struct version *base)
{
    if (!version_is_file(base))
        return (real->mode & S_IFMT) == (base->mode & S_IFMT);
    return (real->mode & (S_IFMT | ACCESSPERMS)) == base->mode &&
           (base->digest.text[0] ? strcmp(real->digest.text, base->digest.text) == 0
                                 : !base->stamp || real->stamp == base->stamp);
}

static bool add_change(struct journal *journal, const struct change *change, struct error *error)
{
    const struct base_file *file = kept_find(journal->kept, change->path);
    struct step *step = add_step(journal, change->path, 0, error);
    struct version base = {.mode = change->old_mode};

    if (!step)
        return false;
    step->flags =
        (change->is_ignored ? STEP_IGNORED : 0) | (change->protected_by ? STEP_PROTECTED : 0);
    set_target(step, change->new_mode, change->size, change->digest);
    if (file) {
        base.size = file->size;
        base.stamp = file->real;
        base.digest = file->digest;
    }
    if (!change->is_conflict && is_base(&step->from, &base))
        return true;
    step->flags |= STEP_EDITED;
    return set_base(&step->base_from, base, error);
}

static bool is_config(const struct kept *kept, const struct change *change)
{
    const char *repository = paths_find(&kept->repositories, change->path);
    const char *rest = repository ? change->path + strlen(repository) : "";

    return S_ISREG(change->new_mode) &&
           (strcmp(rest, "/config") == 0 || strcmp(rest, "/config.worktree") == 0);
}

/* What is absent is empty. */
static bool read_config(int directory, const char *path, struct buffer *text)
{
    return tree_read(directory, path, text) || path_is_absent(errno);
}

/* A configuration that cannot be read as a text goes on waiting, whole. */
static bool add_settings(struct journal *journal, const struct change *change, struct error *error)
{
    AUTO_BUFFER struct buffer base = buffer_make(CONFIG_MAX), copy = base, real = base;
    AUTO_BUFFER struct buffer carried = base, held = base;
    AUTO_CLOSE int saved = path_open(journal->kept->folder, "saved");
    const char *path = change->path;
    struct step *step;

    if ((saved >= 0 && !read_config(saved, kept_inside(path), &base)) ||
        !read_config(journal->kept->tree, kept_inside(path), &copy) ||
        !read_config(AT_FDCWD, path, &real))
        return true;
    harmless_carry(buffer_view(&base), buffer_view(&copy), buffer_view(&real), &carried, &held);
    if (carried.failed || held.failed ||
        (cursor_same(buffer_view(&carried), buffer_view(&real)) && !change->is_conflict &&
         !cursor_same(buffer_view(&carried), buffer_view(&held))))
        return true;
    step = add_step(journal, path, STEP_CARRIED, error);
    if (!step)
        return false;
    if (step->from.mode && !S_ISREG(step->from.mode)) {
        free(journal->steps[--journal->count].path);
        return true;
    }
    if (step->from.mode &&
        strcmp(step->from.digest.text, digest_bytes(buffer_view(&real)).text) != 0)
        return error_set(error, "%.512s has just changed; try again", path);
    set_target(step, step->from.mode ?: S_IFREG | 0644, buffer_length(&carried),
               digest_bytes(buffer_view(&carried)));
    step->texts = calloc(2, sizeof(struct buffer));
    if (!step->texts)
        return error_no_memory(error);
    step->texts[0] = carried;
    step->texts[1] = held;
    carried = held = (struct buffer){0};
    return true;
}

/* Adds the removal of all that is in the real folder `path`, and that no step has yet. */
static bool clear_folder(struct journal *journal, size_t sorted, const char *path,
                         struct error *error)
{
    AUTO_FOLDER DIR *folder = tree_open_folder(AT_FDCWD, path);
    const struct dirent *entry;
    char inner[PATH_MAX];

    while ((entry = path_next_entry(folder))) {
        struct step *step;

        if (!path_join(path, entry->d_name, inner))
            return error_set(error, "a path in %.512s is too long", path);
        step = journal_find(journal, sorted, inner)
                   ?: add_step(journal, inner, STEP_UNLISTED | STEP_IN_THE_WAY, error);
        if (!step)
            return false;
        step->to = (struct version){0};
        if (S_ISDIR(step->from.mode) && !clear_folder(journal, sorted, inner, error))
            return false;
    }
    return errno == 0 || error_errno(error, "cannot list %.512s", path);
}

/* A folder that still holds something stays. Its removal waits for as long as one in it does. */
static bool spare_folder(struct journal *journal, size_t sorted, struct step *step,
                         const struct changes *changes, struct error *error)
{
    AUTO_FOLDER DIR *folder = tree_open_folder(AT_FDCWD, step->path);
    const struct dirent *entry;
    bool stays = false, waits = false;
    char path[PATH_MAX];

    while ((entry = path_next_entry(folder))) {
        const struct step *inner =
            path_join(step->path, entry->d_name, path) ? journal_find(journal, sorted, path) : NULL;

        if (inner && !inner->to.mode)
            continue;
        stays = true;
        waits |= select_change(changes, path) && (!inner || inner->flags & STEP_UNLISTED);
    }
    if (errno != 0)
        return error_errno(error, "cannot list %.512s", step->path);
    if (!stays)
        return true;
    step->flags |= waits ? STEP_UNLISTED : 0;
    if (!step->base_to && !set_base(&step->base_to, step->to, error))
        return false;
    step->to = step->from;
    return true;
}

/* A parent needs a step if it is no folder, or if its mode must be lifted for a moment. */
static bool add_parent(struct journal *journal, const char *path, struct error *error)
{
    const struct base_file *base = kept_find(journal->kept, path);
    struct step *step;
    struct stat status;

    if (tree_stat(AT_FDCWD, path, &status) && S_ISDIR(status.st_mode) &&
        (status.st_mode & S_IRWXU) == S_IRWXU)
        return true;
    step = add_step(journal, path, STEP_UNLISTED, error);
    if (!step)
        return false;
    step->flags |= version_is_file(&step->from) ? STEP_NO_FOLDER : 0;
    if (S_ISDIR(step->from.mode))
        step->to = step->from;
    else
        set_target(step, S_IFDIR | (base && S_ISDIR(base->mode) ? base->mode & ACCESSPERMS : 0755),
                   0, (struct digest){0});
    return true;
}

static bool add_parents(struct journal *journal, size_t sorted, struct error *error)
{
    const char *previous = "";
    char parent[PATH_MAX];

    for (size_t i = 0; i < sorted; i++) {
        const char *path = journal->steps[i].path;

        if (!step_changes_anything(&journal->steps[i]))
            continue;
        /* What lies in one folder is sorted together, so a parent is met in one stretch. */
        for (path_parent(path, parent);
             parent[1] && paths_find(&journal->kept->trees, parent) &&
             (!path_is_within(previous, parent) || !strcmp(previous, parent));
             path_parent(parent, parent))
            if (!journal_find(journal, sorted, parent) && !add_parent(journal, parent, error))
                return false;
        previous = path;
    }
    return true;
}

static bool check_step(const struct kept *kept, const struct step *step, struct error *error)
{
    const struct base_file *base = kept_find(kept, step->path);
    AUTO_CLOSE int fd = -1;
    char parent[PATH_MAX];
    struct statx status;

    path_parent(step->path, parent);
    if (!paths_find(&kept->trees, step->path))
        return error_set(error, "%.512s is outside what the sandbox could write", step->path);
    if (!step_changes_anything(step) || (S_ISDIR(step->from.mode) && S_ISDIR(step->to.mode)))
        return true;
    if (!paths_find(&kept->trees, parent))
        return error_set(error, "%.512s is no longer the folder that the sandbox worked in",
                         step->path);
    if (base && base->flags & BASE_HIDDEN)
        return error_set(error, "%.512s is hidden, and is in the way; move it first", step->path);
    if (version_is_file(&step->from) && !step->from.digest.text[0])
        return error_set(error,
                         "%.512s is no file, link or folder, and is in the way; move it first",
                         step->path);
    fd = step->from.mode ? tree_locate(AT_FDCWD, step->path) : -1;
    if (fd >= 0 && statx(fd, "", AT_EMPTY_PATH, 0, &status) == 0 &&
        status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return error_set(error, "%.512s is a mount point; unmount it first", step->path);
    return true;
}

static int compare_steps(const void *left, const void *right)
{
    return strcmp(((const struct step *)left)->path, ((const struct step *)right)->path);
}

static void sort_steps(struct journal *journal, size_t sorted)
{
    if (journal->count > sorted)
        qsort(journal->steps, journal->count, sizeof(struct step), compare_steps);
}

/* Adds what the steps so far need of the folders that they are in, or that they remove. */
static bool complete(struct journal *journal, const struct changes *changes, struct error *error)
{
    size_t sorted = journal->count;

    for (size_t i = sorted; i-- > 0;) {
        struct step *step = &journal->steps[i];

        if (S_ISDIR(step->from.mode) && !step->to.mode &&
            !spare_folder(journal, sorted, step, changes, error))
            return false;
        if (S_ISDIR(step->from.mode) && version_is_file(&step->to) &&
            !clear_folder(journal, sorted, step->path, error))
            return false;
    }
    sort_steps(journal, sorted);
    sorted = journal->count;
    if (!add_parents(journal, sorted, error))
        return false;
    sort_steps(journal, sorted);
    for (size_t i = 0; i < journal->count; i++)
        if (!check_step(journal->kept, &journal->steps[i], error))
            return false;
    return true;
}

bool plan_apply(struct journal *journal, const struct changes *changes, const bool *is_taken,
                bool carries, struct error *error)
{
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = &changes->items[i];

        if (is_taken[i] ? !add_change(journal, change, error)
                        : carries && is_config(journal->kept, change) &&
                              !add_settings(journal, change, error))
            return false;
    }
    journal->level = journal_levels(journal->kept) + 1;
    return complete(journal, changes, error);
}

static bool reverse_step(struct step *step, struct error *error)
{
    const struct step applied = *step;

    if (!read_real(step, error))
        return false;
    step->flags &= ~(unsigned)STEP_CONFLICT;
    step->to = applied.from;
    free(step->base_to);
    step->base_to = STEAL(step->base_from);
    if (!step_changes_anything(&applied)) {
        step->to = step->from;
        return step->base_to || set_base(&step->base_to, applied.from, error);
    }
    if (!version_same(&step->from, &applied.to) && !version_same(&step->from, &applied.from))
        step->flags |= STEP_EDITED;
    return true;
}

bool plan_undo(struct journal *journal, struct error *error)
{
    if (!journal_load(journal, journal_undo_folder(journal_levels(journal->kept)).text, error))
        return false;
    fd_close(&journal->folder);
    journal->is_undo = true;
    journal->phase = JOURNAL_STAGING;
    for (size_t i = 0; i < journal->count; i++) {
        journal->steps[i].origin = (unsigned)i;
        if (!reverse_step(&journal->steps[i], error))
            return false;
    }
    return complete(journal, &(struct changes){0}, error);
}
