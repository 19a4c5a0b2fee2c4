#include "launcher/hold/stuck.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "launcher/changes/compare.h"
#include "launcher/changes/git.h"
#include "launcher/git/git.h"

enum {
    TEXT_MAX = 1 << 20,
    FILES_MAX = 1000,
};

static struct stat look(const char *path)
{
    struct stat status = {0};

    tree_stat(AT_FDCWD, path, &status);
    return status;
}

static struct timespec git_changed(const char *reflog)
{
    char folder[PATH_MAX];

    path_parent(reflog, folder);
    path_parent(folder, folder);
    return look(folder).st_ctim;
}

void stuck_begin(struct stuck *stuck, struct view *view)
{
    AUTO_RESOLVED_PATH struct resolved_path folder = {0};
    const char *checkout = paths_find(&view->launch->kept->known_checkouts, view->workspace);

    if (!checkout || !git_find_folder(view, checkout, &folder))
        return;
    stuck->checkout = strdup(checkout);
    stuck->reflog = stuck->checkout ? folder_join(folder.real, "logs/HEAD") : NULL;
    if (stuck->reflog) {
        stuck->reflog_size = look(stuck->reflog).st_size;
        stuck->git_changed = git_changed(stuck->reflog);
    }
}

static bool is_object_name(struct cursor word)
{
    return cursor_all(word, byte_is_hex) && word.length >= 40;
}

/* "NEW OLD" for each move of HEAD that was no commit, and so had to change files. */
static void list_moves(const struct stuck *stuck, struct buffer *moves)
{
    AUTO_BUFFER struct buffer text = buffer_make(TEXT_MAX);
    AUTO_CLOSE int fd = tree_open(AT_FDCWD, stuck->reflog);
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

void stuck_report(const struct stuck *stuck, const struct view *view, bool has_command_failed)
{
    static const char *const command[] = {"diff-tree",   "--stdin",        "-r", "-z",
                                          "--name-only", "--no-commit-id", "--"};
    CLEANUP(strings_free) struct strings arguments = {0}, told = {0};
    AUTO_BUFFER struct buffer moves = buffer_make(TEXT_MAX);
    AUTO_BUFFER struct buffer names = buffer_make(TEXT_MAX);
    struct timespec changed;
    struct cursor rest, name;
    struct git git;
    bool has_moved;

    if (!stuck->reflog)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(command); i++)
        strings_add(&arguments, command[i]);
    list_mount_points(stuck, &view->plan, &arguments);
    changed = git_changed(stuck->reflog);
    if (arguments.count <= ARRAY_SIZE(command) ||
        (changed.tv_sec == stuck->git_changed.tv_sec &&
         changed.tv_nsec == stuck->git_changed.tv_nsec) ||
        !git_find(&git, view->launch->kept, &(struct error){0}))
        return;
    list_moves(stuck, &moves);
    has_moved = buffer_length(&moves) > 0;
    if (has_command_failed)
        list_branches(&git, stuck, &moves);
    if (buffer_length(&moves) > 0)
        git_run(&git,
                &(struct git_call){.folder = stuck->checkout,
                                   .arguments = (const char *const *)arguments.items,
                                   .environment = GIT_LIST("GIT_LITERAL_PATHSPECS=1"),
                                   .input = buffer_view(&moves),
                                   .output = &names},
                &(struct error){0});
    for (rest = buffer_view(&names); cursor_take_until(&rest, '\0', &name);) {
        const char *path = (const char *)name.data;

        if (strings_contain(&told, path) || !strings_add(&told, path))
            continue;
        notice_printf(view->launch,
                      "%s is protected, so git cannot replace or remove it in the sandbox, and it "
                      "%s; %suse --workspace review, or switch and merge outside",
                      path, has_moved ? "did not follow HEAD" : "differs between branches",
                      has_moved ? "see `git status` and `git log -p` for it, and next time " : "");
    }
}

void stuck_free(struct stuck *stuck)
{
    free(stuck->checkout);
    free(stuck->reflog);
}
