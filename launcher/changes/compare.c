#include "launcher/changes/compare.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/changes/gitdir.h"
#include "launcher/changes/protected.h"

#define HOLES_MAX (INT64_C(4) << 30)
#define LINKS_MAX 128

struct comparison {
    struct kept *kept;
    struct changes *changes;
    struct strings git_folders; /* in tree/, new ones too */
    struct error *error;
    char path[PATH_MAX];
};

static bool is_carried(mode_t mode)
{
    return S_ISREG(mode) || S_ISLNK(mode) || S_ISDIR(mode);
}

/* A terabyte of them costs a workload nothing, and would take hours to hash. */
static bool is_mostly_holes(const struct stat *status)
{
    return status->st_size - status->st_blocks * S_BLKSIZE > HOLES_MAX;
}

/* No set-id or sticky bit is ever copied or applied. */
static mode_t plain(mode_t mode)
{
    return mode & (S_IFMT | ACCESSPERMS);
}

static bool has_digest(int directory, const char *path, const struct digest *wanted)
{
    struct digest digest;

    return tree_digest(directory, path, &digest) && strcmp(digest.text, wanted->text) == 0;
}

bool base_matches(const struct base_file *base, const struct stat *real)
{
    if (S_ISDIR(base->mode) || !base->mode)
        return (real->st_mode & S_IFMT) == (base->mode & S_IFMT);
    if (plain(real->st_mode) != plain(base->mode) || (uint64_t)real->st_size != base->size)
        return false;
    return base->digest.text[0] ? has_digest(AT_FDCWD, base->path, &base->digest)
                                : kept_stamp(real) == base->real;
}

static bool real_has(const struct change *change, const struct stat *real)
{
    if (!change->new_mode || S_ISDIR(change->new_mode))
        return S_ISDIR(change->old_mode) && change->new_mode
                   ? plain(real->st_mode) == change->new_mode
                   : (real->st_mode & S_IFMT) == (change->new_mode & S_IFMT);
    return plain(real->st_mode) == change->new_mode && (uint64_t)real->st_size == change->size &&
           has_digest(AT_FDCWD, change->path, &change->digest);
}

/* `base` is NULL for a new path, and for one in a layer, of which only the time is known. */
static bool add(struct comparison *comparison, struct change change, const struct base_file *base,
                bool is_in_layer)
{
    struct changes *changes = comparison->changes;
    struct stat real = {0};
    struct change *slot;

    if (!tree_stat(AT_FDCWD, change.path, &real) && !path_is_absent(errno))
        return error_errno(comparison->error, "cannot look at %.512s", change.path);
    change.old_mode = plain(base ? base->mode : is_in_layer ? real.st_mode : 0);
    if (real_has(&change, &real))
        return true;
    if (base)
        change.is_conflict = !base_matches(base, &real);
    else if (is_in_layer)
        change.is_conflict =
            !S_ISDIR(real.st_mode) && kept_has_changed_since(&real, comparison->kept->started);
    else
        change.is_conflict = real.st_mode != 0;
    change.is_ignored = base ? base->flags & BASE_IGNORED : is_in_layer && real.st_mode;
    change.path = strdup(change.path);
    slot = change.path ? ARRAY_PUSH(changes->items, changes->count) : NULL;
    if (slot)
        *slot = change;
    else
        free(change.path);
    return slot || error_no_memory(comparison->error);
}

static size_t depth_of(const char *path)
{
    size_t depth = 0;

    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

/* Calls `visit` with comparison->path extended by each name in the folder there. */
static bool each_entry(struct comparison *comparison, DIR *folder, unsigned flags,
                       bool (*visit)(struct comparison *, int, const char *, unsigned))
{
    size_t length = strlen(comparison->path), depth = depth_of(comparison->path);
    const struct dirent *entry;

    while (folder && (entry = path_next_entry(folder))) {
        size_t extra = strlen(entry->d_name) + 1;

        if (length + extra >= PATH_MAX || depth >= CHANGE_DEPTH_MAX) {
            if (!strings_add(&comparison->changes->left_out, comparison->path))
                return error_no_memory(comparison->error);
            continue;
        }
        comparison->path[length] = '/';
        memcpy(comparison->path + length + 1, entry->d_name, extra);
        if (!visit(comparison, dirfd(folder), entry->d_name, flags))
            return false;
        comparison->path[length] = '\0';
    }
    /* A live workload may have removed it meanwhile. */
    return errno == 0 || path_is_absent(errno) ||
           error_errno(comparison->error, "cannot list %.512s", comparison->path);
}

enum {
    IN_LAYER = 1 << 0, /* of an overlay: what is absent is unchanged, and a device is a removal */
    IN_OPAQUE = 1 << 1 /* in a folder of that which was removed and made again */
};

/* The real file at comparison->path, and all beneath it, is gone unless tree/ has it. */
static bool remove_from_layer(struct comparison *comparison, UNUSED int parent,
                              UNUSED const char *name, UNUSED unsigned flags)
{
    AUTO_FOLDER DIR *folder = NULL;
    const char *path = comparison->path;
    struct stat status;

    if (gitdir_is_state(&comparison->kept->repositories, path) ||
        (tree_stat(comparison->kept->tree, kept_inside(path), &status) && !S_ISCHR(status.st_mode)))
        return true;
    if (!add(comparison, (struct change){.path = comparison->path}, NULL, true))
        return false;
    folder = tree_open_folder(AT_FDCWD, path);
    return each_entry(comparison, folder, 0, remove_from_layer);
}

static bool remove_real_entries(struct comparison *comparison)
{
    AUTO_FOLDER DIR *folder = tree_open_folder(AT_FDCWD, comparison->path);

    return each_entry(comparison, folder, 0, remove_from_layer);
}

static bool is_unchanged(const struct base_file *base, const struct change *change)
{
    return base && change->new_mode == plain(base->mode) &&
           (S_ISDIR(base->mode) || strcmp(change->digest.text, base->digest.text) == 0);
}

static bool compare_entry(struct comparison *comparison, int parent, const char *name,
                          unsigned flags);

static bool compare_folder(struct comparison *comparison, int parent, const char *name,
                           unsigned flags)
{
    AUTO_FOLDER DIR *folder = tree_open_folder(parent, name);

    if (!folder)
        return path_is_absent(errno) ||
               error_errno(comparison->error, "cannot list %.512s", comparison->path);
    if (gitdir_is(dirfd(folder), name) && !strings_add(&comparison->git_folders, comparison->path))
        return error_no_memory(comparison->error);
    if (flags & IN_LAYER && fgetxattr(dirfd(folder), "user.overlay.opaque", NULL, 0) > 0)
        flags |= IN_OPAQUE;
    return (!(flags & IN_OPAQUE) || remove_real_entries(comparison)) &&
           each_entry(comparison, folder, flags, compare_entry);
}

static bool is_emptied(const struct comparison *comparison, int parent, const char *name)
{
    AUTO_FOLDER DIR *real = tree_open_folder(AT_FDCWD, comparison->path);
    AUTO_CLOSE int upper = tree_locate(parent, name);
    const struct dirent *entry;
    struct stat status;

    while ((entry = path_next_entry(real)))
        if (!tree_stat(upper, entry->d_name, &status) || !S_ISCHR(status.st_mode))
            return false;
    return real;
}

static bool compare_entry(struct comparison *comparison, int parent, const char *name,
                          unsigned flags)
{
    struct base_file *base = kept_find(comparison->kept, comparison->path);
    struct change change = {.path = comparison->path};
    struct stat status;

    if (gitdir_is_state(&comparison->kept->repositories, change.path) ||
        (base && base->flags & BASE_HIDDEN && !S_ISDIR(base->mode)))
        return true;
    if (!tree_stat(parent, name, &status))
        return path_is_absent(errno) ||
               error_errno(comparison->error, "cannot look at the copy of %.512s", change.path);
    if (S_ISCHR(status.st_mode) && flags & IN_LAYER)
        return base || remove_from_layer(comparison, parent, name, flags);
    if (base)
        base->is_seen = true;
    if (!is_carried(status.st_mode) ||
        (is_mostly_holes(&status) && !(base && kept_stamp(&status) == base->copy)))
        return strings_add(&comparison->changes->left_out, change.path) ||
               error_no_memory(comparison->error);
    comparison->kept->bytes += (uint64_t)status.st_blocks * S_BLKSIZE;
    change.new_mode = plain(status.st_mode);
    if (!S_ISDIR(status.st_mode)) {
        if (base && kept_stamp(&status) == base->copy && change.new_mode == plain(base->mode))
            return true;
        if (!tree_digest(parent, name, &change.digest))
            return path_is_absent(errno) ||
                   error_errno(comparison->error, "cannot read the copy of %.512s", change.path);
        change.size = (uint64_t)status.st_size;
    }
    if (!is_unchanged(base, &change) && !add(comparison, change, base, flags & IN_LAYER))
        return false;
    if (base && base->flags & BASE_LAYER)
        flags |= IN_LAYER;
    if (!S_ISDIR(status.st_mode))
        return !(flags & IN_LAYER) || remove_real_entries(comparison);
    return compare_folder(comparison, parent, name, flags) &&
           (!base || !(base->flags & BASE_LAYER) || !is_emptied(comparison, parent, name) ||
            strings_add(&comparison->changes->emptied, change.path) ||
            error_no_memory(comparison->error));
}

/* As `git worktree remove` leaves it. Its HEAD and index go with it. */
static bool is_in_removed_worktree(const struct kept *kept, const char *path)
{
    const char *folder = paths_find(&kept->repositories, path);

    return folder && gitdir_is_linked(folder) &&
           !tree_stat(kept->tree, kept_inside(folder), &(struct stat){0});
}

static bool add_removals(struct comparison *comparison)
{
    for (size_t i = 0; i < comparison->kept->file_count; i++) {
        struct base_file *base = comparison->kept->files[i];

        if (base->is_seen || !base->mode || base->flags & (BASE_WATCHED | BASE_HIDDEN) ||
            depth_of(base->path) > CHANGE_DEPTH_MAX ||
            (gitdir_is_state(&comparison->kept->repositories, base->path) &&
             !is_in_removed_worktree(comparison->kept, base->path)))
            continue;
        memcpy(comparison->path, base->path, strlen(base->path) + 1);
        if (!add(comparison, (struct change){.path = base->path}, base, false) ||
            (base->flags & BASE_LAYER && !remove_real_entries(comparison)))
            return false;
    }
    return true;
}

/* As against reviewed: the real tree was writable, so only what is protected comes to tree/. */
static bool is_held(const struct kept *kept, const char *path)
{
    const char *tree = paths_find(&kept->trees, path);

    return !tree || strings_contain(&kept->writable, tree);
}

/*
 * Through a link to the state folder, what was not applied would be in the workspace after all.
 * Each name on the way may end up as the copy's or as the real one, so both are followed. Too many
 * links count as a yes.
 */
static bool may_lead_to_state(const struct kept *kept, const char *from, struct cursor rest,
                              unsigned *links_left)
{
    char way[PATH_MAX], text[NAME_MAX + 1], next[PATH_MAX];
    struct cursor name;

    snprintf(way, sizeof(way), "%s", cursor_skip_prefix(&rest, "/") ? "/" : from);
    while (cursor_take_field(&rest, '/', &name)) {
        if (cursor_equals(name, ".."))
            path_parent(way, way);
        if (name.length == 0 || cursor_equals(name, ".") || cursor_equals(name, ".."))
            continue;
        if (!cursor_to_string(name, text, sizeof(text)) || !path_join(way, text, next))
            return false;
        for (int is_copy = 0; is_copy <= 1; is_copy++) {
            AUTO_BUFFER struct buffer onward = buffer_make(INT32_MAX);
            const char *path = is_copy ? kept_inside(next) : next;
            int directory = is_copy ? kept->tree : AT_FDCWD;
            struct stat status;

            if (!tree_stat(directory, path, &status) || !S_ISLNK(status.st_mode))
                continue;
            if (*links_left == 0 || !tree_read(directory, path, &onward))
                return true;
            --*links_left;
            buffer_printf(&onward, "/%.*s", CURSOR_PRINT(rest));
            if (onward.failed || may_lead_to_state(kept, way, buffer_view(&onward), links_left))
                return true;
        }
        memcpy(way, next, strlen(next) + 1);
    }
    return kept_is_in_state(kept, way);
}

/* `rest` is its path in a git folder. An LFS object is named for its hash, and never changes. */
static bool is_git_data(const char *rest, const struct change *change)
{
    if (path_is_within(rest, "/lfs"))
        return S_ISDIR(change->new_mode) ||
               (S_ISREG(change->new_mode) && strcmp(path_name(rest), change->digest.text) == 0);
    if (strcmp(rest, "/info") == 0)
        return S_ISDIR(change->new_mode);
    return S_ISREG(change->new_mode) &&
           (strcmp(rest, "/info/exclude") == 0 || strcmp(rest, "/info/sparse-checkout") == 0);
}

static const char *find_protector(const struct comparison *comparison, const struct change *change)
{
    const struct kept *kept = comparison->kept;
    const char *path = change->path, *tree = paths_find_outermost(&kept->trees, path);
    const char *git_folder = paths_find(&comparison->git_folders, path);
    const struct protected_path *row;
    size_t length;

    if (paths_find(&kept->lifted, path))
        return NULL;
    if (git_folder && strings_contain(&kept->repositories, git_folder) &&
        is_git_data(path + strlen(git_folder), change))
        return NULL;
    row = protected_find(path + (tree ? strlen(tree) : 0), &length);
    if (row)
        return row->tool;
    if (git_folder || paths_find(&kept->repositories, path) ||
        paths_find(&kept->known_repositories, path) || strcasecmp(path_name(path), ".git") == 0)
        return "git";
    /* A link that is named .github decides what .github/hooks is. */
    if (paths_find(&kept->named, path) || is_held(kept, path) ||
        (S_ISLNK(change->new_mode) &&
         (protected_may_start(path_name(path)) ||
          may_lead_to_state(kept, "/", cursor_from_string(path), &(unsigned){LINKS_MAX}))))
        return "a tool's settings";
    return NULL;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(((const struct change *)left)->path, ((const struct change *)right)->path);
}

/* A file of a layer that was applied is in the base too, so its removal is found twice. */
static void sort_without_repeats(struct changes *changes)
{
    size_t count = 1;

    if (changes->count == 0)
        return;
    qsort(changes->items, changes->count, sizeof(*changes->items), compare_paths);
    for (size_t i = 1; i < changes->count; i++) {
        if (compare_paths(&changes->items[count - 1], &changes->items[i]) == 0)
            free(changes->items[i].path);
        else
            changes->items[count++] = changes->items[i];
    }
    changes->count = count;
}

bool changes_is_leaf(const struct changes *changes, size_t index)
{
    const char *path = changes->items[index].path;
    size_t length = strlen(path);

    for (size_t i = index + 1;
         i < changes->count && strncmp(changes->items[i].path, path, length) == 0; i++)
        if (changes->items[i].path[length] == '/')
            return false;
    return true;
}

/* The folders on the way to a private copy are no change, though the real ones have gone. */
static void drop_scaffolding(const struct kept *kept, struct changes *changes)
{
    for (size_t i = changes->count; i-- > 0;) {
        struct change *change = &changes->items[i];

        if (!change->old_mode && S_ISDIR(change->new_mode) && is_held(kept, change->path) &&
            changes_is_leaf(changes, i)) {
            free(change->path);
            memmove(change, change + 1, (--changes->count - i) * sizeof(*change));
        }
    }
}

bool changes_find(struct kept *kept, struct changes *changes, struct error *error)
{
    AUTO_FOLDER DIR *folder = tree_open_folder(kept->folder, "tree");
    struct comparison comparison = {.kept = kept, .changes = changes, .error = error};
    bool is_done;

    if (!folder)
        return error_errno(error, "cannot list %s/tree", kept->path);
    kept->bytes = 0;
    for (size_t i = 0; i < kept->file_count; i++) {
        kept->files[i]->is_seen = false;
        if (gitdir_is_state(&kept->repositories, kept->files[i]->path))
            kept->bytes += kept->files[i]->size;
    }
    is_done = each_entry(&comparison, folder, 0, compare_entry) && add_removals(&comparison);
    sort_without_repeats(changes);
    drop_scaffolding(kept, changes);
    for (size_t i = 0; i < changes->count; i++)
        changes->items[i].protected_by = find_protector(&comparison, &changes->items[i]);
    strings_free(&comparison.git_folders);
    return is_done;
}

void changes_free(struct changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        free(changes->items[i].path);
    free(changes->items);
    strings_free(&changes->left_out);
    strings_free(&changes->emptied);
    *changes = (struct changes){0};
}
