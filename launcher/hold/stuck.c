#include "launcher/hold/stuck.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/changes/compare.h"
#include "launcher/changes/git.h"
#include "launcher/git/git.h"
#include "launcher/git/index.h"

enum {
    TEXT_MAX = 1 << 20,
    FILES_MAX = 1000,
    NAMED_MAX = 8,
    SMALL_INDEX = 256 << 10,
};

static struct stat look(const char *path)
{
    struct stat status = {0};

    tree_stat(AT_FDCWD, path, &status);
    return status;
}

static struct stat look_in_git(const struct stuck *stuck, const char *name)
{
    char path[PATH_MAX];

    return path_join(stuck->git_folder, name, path) ? look(path) : (struct stat){0};
}

/*
 * A private copy has another inode than the index remembers, so `git reset --hard` would replace
 * it. In a folder that does no harm, and is not worth the time that a large index takes.
 */
static void refresh_index(const struct stuck *stuck, const struct kept *kept, bool is_for_copies)
{
    AUTO_CLOSE int checkout = is_for_copies ? tree_locate(kept->tree, kept_inside(stuck->checkout))
                                            : tree_locate(AT_FDCWD, stuck->checkout);
    CLEANUP(strings_free) struct strings paths = {0};
    size_t length = strlen(stuck->checkout), limit = SMALL_INDEX;

    for (size_t i = 0; i < kept->covers.count; i++) {
        const struct base_file *base = kept_find(kept, kept->covers.items[i]);

        if (base && base->mode && path_is_within(base->path, stuck->checkout) &&
            base->path[length] && !path_is_within(base->path + length, "/.git") &&
            strings_add(&paths, base->path + length + 1) && !S_ISDIR(base->mode))
            limit = SIZE_MAX;
    }
    if (paths.count > 0 && kept_is_exposed(kept, stuck->git_folder))
        index_refresh(stuck->git_folder, limit, checkout, &paths);
}

void stuck_begin(struct stuck *stuck, struct view *view)
{
    AUTO_RESOLVED_PATH struct resolved_path folder = {0};
    const char *checkout = paths_find(&view->launch->kept->known_checkouts, view->workspace);

    if (!checkout || !git_find_folder(view, checkout, &folder) ||
        !(stuck->checkout = strdup(checkout)) || !(stuck->git_folder = strdup(folder.real)))
        return;
    stuck->reflog_size = look_in_git(stuck, "logs/HEAD").st_size;
    stuck->stash_size = look_in_git(stuck, "logs/refs/stash").st_size;
    refresh_index(stuck, view->launch->kept, true);
}

static bool is_object_name(struct cursor word)
{
    return cursor_all(word, byte_is_hex) && word.length >= 40;
}

/* "NEW OLD" for each move of HEAD that was no commit, and so had to change files. */
static void list_moves(const struct stuck *stuck, struct buffer *moves)
{
    AUTO_BUFFER struct buffer text = buffer_make(TEXT_MAX);
    AUTO_CLOSE int folder = tree_locate(AT_FDCWD, stuck->git_folder);
    AUTO_CLOSE int fd = tree_open(folder, "logs/HEAD");
    struct cursor rest, line, old, new, skipped;

    if (fd >= 0 && lseek(fd, stuck->reflog_size, SEEK_SET) >= 0)
        fd_read_all(fd, &text);
    for (rest = buffer_view(&text); cursor_take_until(&rest, '\n', &line);)
        if (cursor_take_word(&line, &old) && cursor_take_word(&line, &new) && is_object_name(old) &&
            is_object_name(new) && !cursor_same(old, new) &&
            !(cursor_take_until(&line, '\t', &skipped) && cursor_skip_prefix(&line, "commit")))
            buffer_printf(moves, "%.*s %.*s\n", CURSOR_PRINT(new), CURSOR_PRINT(old));
}

/* A merge that stopped half way moved nothing; it was of some branch. */
static void list_branches(const struct git *git, const struct stuck *stuck, struct buffer *moves)
{
    AUTO_BUFFER struct buffer tips = buffer_make(TEXT_MAX);
    struct git_call call = {
        .folder = stuck->checkout,
        .arguments = GIT_LIST("rev-list", "--no-walk=unsorted", "HEAD", "--branches", "--remotes"),
        .output = &tips};
    struct cursor rest, head, tip;

    git_run(git, &call, &(struct error){0});
    rest = buffer_view(&tips);
    if (cursor_take_until(&rest, '\n', &head))
        while (cursor_take_until(&rest, '\n', &tip))
            buffer_printf(moves, "%.*s %.*s\n", CURSOR_PRINT(tip), CURSOR_PRINT(head));
}

/* The latest stash, and the commit that its files had to go back to. */
static void list_stash(const struct git *git, const struct stuck *stuck, struct buffer *moves)
{
    AUTO_BUFFER struct buffer ids = buffer_make(TEXT_MAX);
    struct git_call call = {.folder = stuck->checkout,
                            .arguments = GIT_LIST("rev-parse", "refs/stash", "refs/stash^"),
                            .output = &ids};
    struct cursor rest, stash;

    git_run(git, &call, &(struct error){0});
    rest = buffer_view(&ids);
    if (cursor_take_until(&rest, '\n', &stash))
        buffer_printf(moves, "%.*s %.*s", CURSOR_PRINT(stash), CURSOR_PRINT(rest));
}

/* Adds those in the checkout, relative to it. The folders of private copies follow git. */
static void list_mount_points(const struct stuck *stuck, const struct plan *plan,
                              struct strings *paths)
{
    size_t length = strlen(stuck->checkout);

    for (size_t i = 0; i < plan->count && paths->count < FILES_MAX; i++) {
        const struct mount *mount = &plan->mounts[i];

        if ((mount->kind == MOUNT_PROTECT || mount->kind == MOUNT_HIDE ||
             (mount->kind == MOUNT_COPY && !S_ISDIR(mount->mode))) &&
            path_is_within(mount->path, stuck->checkout) && mount->path[length] &&
            !path_is_within(mount->path + length, "/.git"))
            strings_add(paths, mount->path + length + 1);
    }
}

static void tell(const struct view *view, struct strings *told, const char *path,
                 const char *consequence)
{
    if (!strings_contain(told, path) && strings_add(told, path))
        notice_printf(view->launch,
                      "%s is protected, so it cannot be removed or replaced in the sandbox%s; do "
                      "that outside, or use --workspace review",
                      path, consequence);
}

/* Tells of each mount point that differs between the two commits of a line of `moves`. */
static void tell_differences(const struct stuck *stuck, const struct view *view,
                             const struct git *git, struct cursor moves, const char *consequence,
                             struct strings *told)
{
    static const char *const command[] = {"diff-tree",   "--stdin",        "-r", "-z",
                                          "--name-only", "--no-commit-id", "--"};
    CLEANUP(strings_free) struct strings arguments = {0};
    AUTO_BUFFER struct buffer names = buffer_make(TEXT_MAX);
    struct git_call call = {.folder = stuck->checkout,
                            .environment = GIT_LIST("GIT_LITERAL_PATHSPECS=1"),
                            .input = moves,
                            .output = &names};
    char path[PATH_MAX];
    struct cursor rest, name;

    for (size_t i = 0; i < ARRAY_SIZE(command); i++)
        strings_add(&arguments, command[i]);
    list_mount_points(stuck, &view->plan, &arguments);
    call.arguments = (const char *const *)arguments.items;
    if (moves.length > 0 && arguments.count > ARRAY_SIZE(command))
        git_run(git, &call, &(struct error){0});
    for (rest = buffer_view(&names); cursor_take_until(&rest, '\0', &name);)
        if (path_join(stuck->checkout, (const char *)name.data, path))
            tell(view, told, path, consequence);
}

static void tell_of_git(const struct stuck *stuck, const struct view *view, bool has_failed,
                        struct strings *told)
{
    AUTO_BUFFER struct buffer moves = buffer_make(TEXT_MAX);
    const struct kept *kept = view->launch->kept;
    struct stat original_head = look_in_git(stuck, "ORIG_HEAD");
    bool has_merged = has_failed && kept_has_changed_since(&original_head, kept->started);
    bool has_stashed = look_in_git(stuck, "logs/refs/stash").st_size > stuck->stash_size;
    struct git git;

    list_moves(stuck, &moves);
    if ((buffer_length(&moves) == 0 && !has_merged && !has_stashed) ||
        !git_find(&git, kept, &(struct error){0}))
        return;
    tell_differences(stuck, view, &git, buffer_view(&moves),
                     ": it did not follow HEAD, so check `git status` and the new commits", told);
    buffer_truncate(&moves, 0);
    if (has_stashed)
        list_stash(&git, stuck, &moves);
    tell_differences(stuck, view, &git, buffer_view(&moves), ", as `git stash` needs to", told);
    buffer_truncate(&moves, 0);
    if (has_merged)
        list_branches(&git, stuck, &moves);
    tell_differences(stuck, view, &git, buffer_view(&moves), ", as a merge may need to", told);
}

/* As `rm -r` leaves it. */
static bool has_only_covers(const struct kept *kept, const char *folder)
{
    struct stat status = look(folder);
    AUTO_FOLDER DIR *listing =
        kept_has_changed_since(&status, kept->started) ? tree_open_folder(AT_FDCWD, folder) : NULL;
    const struct dirent *entry;
    char path[PATH_MAX];

    while ((entry = path_next_entry(listing)))
        if (!path_join(folder, entry->d_name, path) || !strings_contain(&kept->covers, path))
            return false;
    return listing;
}

/* `git worktree remove` stops at the first mount point, and removes the git folder all the same. */
static bool is_in_broken_checkout(const struct view *view, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path folder = {0};
    const char *checkout = paths_find(&view->launch->kept->known_checkouts, path);
    struct view lenient = {.launch = view->launch};
    struct stat status;

    if (!checkout || path_is_within(view->workspace, checkout))
        return false;
    status = look(checkout);
    return kept_has_changed_since(&status, view->launch->kept->started) &&
           !git_find_folder(&lenient, checkout, &folder);
}

/* The path itself, and not one beneath it. */
static bool mentions(char *const *command, const char *path)
{
    for (; command && *command; command++)
        for (const char *at = *command; (at = strstr(at, path)); at++)
            if (at[strlen(path)] != '/')
                return true;
    return false;
}

/* A private folder that had entries, and has none now. */
static bool was_emptied(const struct kept *kept, const char *path)
{
    AUTO_FOLDER DIR *copy = tree_open_folder(kept->tree, kept_inside(path));
    AUTO_FOLDER DIR *real = copy ? tree_open_folder(AT_FDCWD, path) : NULL;

    return real && !path_next_entry(copy) && path_next_entry(real);
}

/* These leave no trace of the file that stopped them. */
static void tell_of_tidying(const struct stuck *stuck, const struct view *view,
                            char *const *command, const struct strings *told)
{
    static const char *const verbs[] = {"clean", "stash", "reset", "restore", "checkout"};
    AUTO_BUFFER struct buffer names = buffer_make(TEXT_MAX);
    CLEANUP(strings_free) struct strings paths = {0};
    bool is_tidying = false;
    char path[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
        is_tidying |= mentions(command, "git") && mentions(command, verbs[i]);
    if (is_tidying)
        list_mount_points(stuck, &view->plan, &paths);
    for (size_t i = paths.count; i-- > 0;)
        if (path_join(stuck->checkout, paths.items[i], path) && strings_contain(told, path))
            strings_remove(&paths, i);
    for (size_t i = 0; i < MIN(paths.count, NAMED_MAX); i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", paths.items[i]);
    if (paths.count > 0)
        notice_printf(view->launch,
                      "if git found a file busy: %s%s cannot be removed or replaced in the "
                      "sandbox; do that outside, or use --workspace review",
                      buffer_string(&names), paths.count > NAMED_MAX ? " and others" : "");
}

void stuck_report(const struct stuck *stuck, const struct view *view, char *const *failed_command)
{
    CLEANUP(strings_free) struct strings told = {0};
    const struct kept *kept = view->launch->kept;
    char parent[PATH_MAX];

    if (stuck->git_folder) {
        refresh_index(stuck, kept, false);
        tell_of_git(stuck, view, failed_command, &told);
    }
    for (size_t i = 0; i < view->plan.count; i++) {
        const struct mount *mount = &view->plan.mounts[i];

        if (mount->kind != MOUNT_COPY || !strings_contain(&kept->covers, mount->path) ||
            path_is_within(view->workspace, mount->path))
            continue;
        path_parent(mount->path, parent);
        if ((!strings_contain(&kept->writable, parent) && has_only_covers(kept, parent)) ||
            was_emptied(kept, mount->path) || is_in_broken_checkout(view, mount->path) ||
            (path_is_within(mount->path, view->workspace) &&
             mentions(failed_command, mount->path + strlen(view->workspace) + 1)))
            tell(view, &told, mount->path, "");
    }
    if (stuck->checkout)
        tell_of_tidying(stuck, view, failed_command, &told);
}

void stuck_free(struct stuck *stuck)
{
    free(stuck->checkout);
    free(stuck->git_folder);
}
