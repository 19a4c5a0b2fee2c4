/*
 * `workspace: review`. The view was planned as if the workspace were writable; here a copy takes
 * its place. A large folder of git's objects, or one that git ignores, is an overlay and not a
 * copy.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/changes/compare.h"
#include "launcher/changes/git.h"
#include "launcher/changes/gitdir.h"
#include "launcher/changes/protected.h"
#include "launcher/git/git.h"
#include "launcher/git/index.h"
#include "launcher/hold/hold.h"

/* An overlay's own folder cannot be removed, so what costs little to copy is copied. */
enum {
    TINY_ENTRIES = 16,
    SMALL_ENTRIES = 512,
    SMALL_BYTES = 32 << 20,
    SMALL_ENTRIES_IN_ALL = 1024,
};

/* What a repository was at the start, for commits to be told from. */
static const char *const saved_of_git[] = {
    "HEAD",  "packed-refs", "refs",   "reftable",        "shallow",
    "index", "commondir",   "config", "config.worktree",
};

struct review {
    struct view *view;
    struct kept *kept;
    struct findings findings;
    struct strings links;  /* those that are protected */
    struct strings stores; /* of git's objects; copied last, so that no ref is ahead of them */
    size_t small_entries;
};

struct room {
    size_t entries;
    int64_t bytes;
};

static bool fits(int parent, const char *name, struct room *room)
{
    AUTO_FOLDER DIR *folder = tree_open_folder(parent, name);
    const struct dirent *entry;
    struct stat status;

    while ((entry = path_next_entry(folder)))
        if (room->entries-- == 0 || !tree_stat(dirfd(folder), entry->d_name, &status) ||
            (room->bytes -= status.st_size) < 0 ||
            (S_ISDIR(status.st_mode) && !fits(dirfd(folder), entry->d_name, room)))
            return false;
    return true;
}

static enum copy_choice choose_layer(struct review *review, const char *path, unsigned *flags)
{
    size_t entries = MAX(MIN(SMALL_ENTRIES, review->small_entries), TINY_ENTRIES);
    struct room room = {entries, SMALL_BYTES};

    if (fits(AT_FDCWD, path, &room)) {
        review->small_entries -= MIN(entries - room.entries, review->small_entries);
        return COPY_WHOLE;
    }
    *flags |= BASE_LAYER;
    return COPY_EMPTY;
}

/* Where git fails or is missing, nothing counts as ignored, and all is copied. */
static void mark_ignored(struct review *review, const char *checkout)
{
    AUTO_BUFFER struct buffer names = buffer_make(INT32_MAX);
    char relative[PATH_MAX], path[PATH_MAX];
    struct cursor rest, name;
    struct git_call call = {
        .folder = checkout,
        .arguments = GIT_LIST("ls-files", "-z", "-o", "-i", "--exclude-standard", "--directory"),
        .output = &names};
    struct base_file *file;
    struct error error;
    struct git git;

    if (!git_find(&git, review->kept, &error) || !git_run(&git, &call, &error))
        return;
    for (rest = buffer_view(&names); cursor_take_until(&rest, '\0', &name);) {
        cursor_skip_suffix(&name, "/");
        if (cursor_to_string(name, relative, sizeof(relative)) &&
            path_join(checkout, relative, path) && (file = kept_add(review->kept, path)))
            file->flags = BASE_IGNORED;
    }
}

static void note_folder(struct review *review, const char *path, bool is_ignored)
{
    AUTO_CLOSE int folder = tree_locate(AT_FDCWD, path);
    bool is_checkout = folder >= 0 && tree_stat(folder, ".git", &(struct stat){0});

    if (folder >= 0 && gitdir_is(folder, path_name(path)))
        hold_add(review->view, &review->findings.git_folders, path);
    if (is_checkout)
        hold_add(review->view, &review->findings.checkouts, path);
    if (is_checkout && !is_ignored)
        mark_ignored(review, path);
}

/* Whether a `write` entry names it, other than as the project. */
static bool stays_real(const struct view *view, const char *path)
{
    if (path_is_within(view->workspace, path) ||
        (view->repository && strcmp(path, view->repository) == 0))
        return false;
    for (size_t i = 0; i < view->launch->policy->filesystem.write.count; i++)
        if (!view->grants[i].resolved.problem && strcmp(view->grants[i].resolved.real, path) == 0)
            return true;
    return false;
}

static bool is_store(const struct review *review, const char *path)
{
    char parent[PATH_MAX];

    path_parent(path, parent);
    return (strcmp(path_name(path), "objects") == 0 || strcmp(path_name(path), "lfs") == 0) &&
           strings_contain(&review->findings.git_folders, parent);
}

static enum copy_choice choose(void *context, const char *path, mode_t type, unsigned *flags)
{
    struct review *review = context;
    const struct base_file *marked = kept_find(review->kept, path);
    bool is_top_of_ignored = marked && marked->flags & ~*flags & BASE_IGNORED;
    size_t length;

    *flags |= marked ? marked->flags : 0;
    if (hold_is_hidden(review->view, path) || (S_ISDIR(type) && stays_real(review->view, path))) {
        *flags |= BASE_HIDDEN;
        return COPY_EMPTY;
    }
    if (S_ISLNK(type) && (protected_find(path, &length) || protected_may_start(path_name(path)) ||
                          paths_find(&review->findings.git_folders, path)))
        hold_add(review->view, &review->links, path);
    if (!S_ISDIR(type))
        return COPY_WHOLE;
    if (is_store(review, path) && !strings_contain(&review->stores, path)) {
        hold_add(review->view, &review->stores, path);
        return COPY_NOTHING;
    }
    if ((is_top_of_ignored || is_store(review, path)) &&
        choose_layer(review, path, flags) == COPY_EMPTY)
        return COPY_EMPTY;
    note_folder(review, path, *flags & BASE_IGNORED);
    return COPY_WHOLE;
}

static bool save_repository(struct kept *kept, const char *folder, struct error *error)
{
    AUTO_FOLDER DIR *listing = tree_open_folder(kept->tree, kept_inside(folder));
    const struct dirent *entry;
    char path[PATH_MAX];

    while ((entry = path_next_entry(listing))) {
        bool is_saved = strncmp(entry->d_name, "sharedindex.", strlen("sharedindex.")) == 0;

        for (size_t i = 0; i < ARRAY_SIZE(saved_of_git); i++)
            is_saved |= strcmp(entry->d_name, saved_of_git[i]) == 0;
        if (is_saved && path_join(folder, entry->d_name, path) && !copy_save(kept, path, error))
            return false;
    }
    return errno == 0 || error_errno(error, "cannot list the copy of %.512s", folder);
}

static bool restamp(struct review *review, const char *checkout, struct error *error)
{
    AUTO_RESOLVED_PATH struct resolved_path folder = {0};
    struct base_file *index;
    char path[PATH_MAX];
    struct stat status;

    if (!git_find_folder(review->view, checkout, &folder) ||
        !path_join(folder.real, "index", path) || !(index = kept_find(review->kept, path)))
        return true;
    if (!index_restamp(review->kept->tree, folder.real, checkout, error))
        return false;
    if (tree_stat(review->kept->tree, kept_inside(path), &status))
        index->copy = kept_stamp(&status);
    return true;
}

/* Where each of `paths` leads, and the links on the way, are protected in the copy. */
static void name(struct review *review, const struct strings *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_RESOLVED_PATH struct resolved_path resolved;

        view_find(review->view, &resolved, review->view->workspace, paths->items[i]);
        for (size_t j = 0; j < resolved.links.count; j++)
            hold_add(review->view, &review->kept->named, resolved.links.items[j]);
        if (resolved.links.count == 0 || !path_is_within(review->view->workspace, resolved.real))
            hold_add(review->view, &review->kept->named, resolved.real);
    }
}

void hold_name_settings(struct kept *kept)
{
    struct view view = {.launch = &(struct launch){.kept = kept}, .workspace = kept->workspace};
    struct review review = {
        .view = &view,
        .kept = kept,
        .findings = {.checkouts = kept->checkouts, .git_folders = kept->repositories}};

    hold_list_settings(&view, &review.findings, &review.links);
    name(&review, &review.links);
    strings_free(&review.links);
}

static bool copy_trees(struct review *review, struct error *error)
{
    struct copy copy = {.kept = review->kept, .choose = choose, .context = review};
    const struct findings *findings = &review->findings;
    struct kept *kept = review->kept;
    char dot_git[PATH_MAX];
    bool ok = true;

    for (size_t i = 0; ok && i < kept->trees.count; i++) {
        const char *tree = kept->trees.items[i];

        /* It may be a subfolder of a repository. */
        if (path_is_within(kept->workspace, tree) && path_join(tree, ".git", dot_git) &&
            access(dot_git, F_OK) < 0)
            mark_ignored(review, tree);
        ok = copy_tree_in(&copy, tree, 0, error);
    }
    for (size_t i = 0; ok && i < review->stores.count; i++) {
        review->small_entries = SMALL_ENTRIES;
        ok = copy_tree_in(&copy, review->stores.items[i], 0, error);
    }
    for (size_t i = 0; ok && i < copy.unreadable.count; i++)
        notice_printf(review->view->launch, "the copy lacks %s, which you cannot read",
                      copy.unreadable.items[i]);
    strings_free(&copy.unreadable);
    for (size_t i = 0; ok && i < findings->checkouts.count; i++)
        ok = restamp(review, findings->checkouts.items[i], error);
    for (size_t i = 0; ok && i < findings->git_folders.count; i++)
        ok = save_repository(kept, findings->git_folders.items[i], error);
    return ok;
}

/* A `write` entry that holds the workspace stands for the project, and is reviewed with it. */
static void list_trees(struct view *view, struct kept *kept)
{
    const char *top = view->workspace;

    for (size_t i = 0; i < view->plan.count; i++)
        if (view->plan.mounts[i].kind == MOUNT_WRITE &&
            path_is_within(top, view->plan.mounts[i].path))
            top = view->plan.mounts[i].path;
    hold_add(view, &kept->trees, top);
    if (view->repository && !path_is_within(view->repository, top) &&
        plan_find(&view->plan, MOUNT_WRITE, view->repository))
        hold_add(view, &kept->trees, view->repository);
}

static bool make_copy(struct view *view, struct error *error)
{
    struct review review = {
        .view = view, .kept = view->launch->kept, .small_entries = SMALL_ENTRIES_IN_ALL};
    AUTO_CLOSE int changes = openat(review.kept->folder, "..", O_RDONLY | O_CLOEXEC);
    bool ok;

    /* `apply` holds it exclusively, so the copy has none of one, or all. */
    flock(changes, LOCK_SH);
    list_trees(view, review.kept);
    ok = view_is_sound(view, error) && copy_trees(&review, error);
    if (ok) {
        hold_list_settings(view, &review.findings, &review.links);
        name(&review, &review.links);
        name(&review, &view->launch->policy->inputs);
        name(&review, &view->absent);
    }
    review.kept->repositories = review.findings.git_folders;
    review.kept->checkouts = review.findings.checkouts;
    strings_free(&review.links);
    strings_free(&review.stores);
    return ok && view_is_sound(view, error);
}

/* The trees that a review copied have a folder in the base; those that are writable have none. */
static bool is_copy(const struct kept *kept, const char *tree)
{
    const struct base_file *top = kept_find(kept, tree);

    return top && top->mode && !(top->flags & BASE_HIDDEN);
}

static bool is_copied(const struct kept *kept, const char *path)
{
    const char *tree = paths_find(&kept->trees, path);

    return tree && is_copy(kept, tree);
}

static bool has_mount_point(const struct kept *kept, const char *path, mode_t mode)
{
    const struct base_file *above = NULL;
    char parent[PATH_MAX];
    struct stat status;

    if (tree_stat(kept->tree, kept_inside(path), &status))
        return S_ISDIR(status.st_mode) == S_ISDIR(mode) && !S_ISCHR(status.st_mode);
    for (path_parent(path, parent); parent[1] && !above; path_parent(parent, parent))
        above = kept_find(kept, parent);
    return above && above->flags & BASE_LAYER;
}

/* What stood for the real trees gives way to the copy, and so does what the copy has lost. */
static bool is_replaced(const struct mount *mount, const void *context)
{
    const struct view *view = context;
    const struct kept *kept = view->launch->kept;

    return is_copied(kept, mount->path) &&
           ((mount->kind == MOUNT_WRITE && !stays_real(view, mount->path)) ||
            !has_mount_point(kept, mount->path, mount->mode));
}

static void plan_copy(struct view *view, const struct kept *kept)
{
    struct plan *plan = &view->plan;
    struct stat status;

    for (size_t i = 0; i < kept->file_count; i++) {
        const struct base_file *file = kept->files[i];

        if (file->flags & BASE_HIDDEN && !hold_is_hidden(view, file->path) &&
            !stays_real(view, file->path))
            plan_hide(plan, file->path, file->mode);
        /* Whoever only reads has none of the policy's hiding, and needs only git's objects. */
        else if (file->flags & BASE_LAYER && !plan_find(plan, MOUNT_HIDE, file->path) &&
                 (!plan->only_reads_kept || paths_find(&kept->repositories, file->path)) &&
                 tree_stat(AT_FDCWD, file->path, &status) && S_ISDIR(status.st_mode))
            plan_add(plan, MOUNT_LAYER, file->path, S_IFDIR);
    }
    plan_remove_if(plan, is_replaced, view);
    for (size_t i = 0; i < kept->trees.count; i++)
        if (is_copy(kept, kept->trees.items[i]))
            plan_add(plan, MOUNT_COPY, kept->trees.items[i], S_IFDIR);
    for (size_t i = 0; i < kept->repositories.count; i++) {
        AUTO_RESOLVED_PATH struct resolved_path file = {0};

        if (hold_find_outside_worktree(view, kept->repositories.items[i], &file))
            view_add(view, MOUNT_INSTALLED, &file);
    }
}

bool hold_workspace(struct view *view, bool is_new, struct error *error)
{
    const struct strings *inputs = &view->launch->policy->inputs;
    struct kept *kept = view->launch->kept;

    if (is_new && !make_copy(view, error))
        return false;
    /* Those in the copy are writable, and applied only when named. */
    for (size_t i = 0; i < inputs->count; i++) {
        AUTO_RESOLVED_PATH struct resolved_path input;

        view_find(view, &input, "/", inputs->items[i]);
        if (!is_copied(kept, input.real))
            protect_resolved(view, &input);
    }
    plan_copy(view, kept);
    /* The overlays' work folders, which a volatile one leaves unfit for another mount. */
    return view->plan.only_reads_kept || tree_remove(kept->folder, "work", NULL, error);
}
