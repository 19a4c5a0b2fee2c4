/*
 * Files in a writable tree that something outside the sandbox will later obey or run. Those that
 * exist are made read-only. The rest cannot be, short of leaving placeholders in the user's
 * project, so they are looked for again at the end.
 */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "launcher/gitconfig.h"
#include "launcher/notice.h"
#include "launcher/view.h"

enum {
    DEPTH_MAX = 8
};

/* From the top of each writable tree. */
static const char *const protected[] = {
    ".envrc", ".vscode", ".idea", ".devcontainer", ".claude", ".codex", ".mcp.json",
};

/* gitrepository-layout(5). commondir tells git to find its config and hooks elsewhere. */
static const char *const in_git_folder[] = {"config", "config.worktree", "commondir", "hooks"};
static const char *const in_worktree_folder[] = {"config.worktree", "commondir", "gitdir"};

static void protect_route(struct view *view, const struct route *route)
{
    for (size_t i = 0; i < route->links.count; i++)
        plan_add(&view->plan, MOUNT_PROTECT, route->links.items[i], S_IFLNK);
    /*
     * What blocks the way is protected in its place: a .git that is a file names the real one, and
     * the owner of a folder that cannot be searched could change its mode.
     */
    if (route->problem == 0 || route->problem == ENOTDIR || route->problem == EACCES)
        plan_add(&view->plan, MOUNT_PROTECT, route->found, route->mode);
    else if (route->problem == ENOENT && plan_find(&view->plan, MOUNT_WRITE, route->real) &&
             !strings_contain(&view->absent, route->real))
        view->plan.failed |= !strings_add(&view->absent, route->real);
}

static void protect(struct view *view, const char *folder, const char *path)
{
    AUTO_ROUTE struct route route;

    view_find(view, &route, folder, path);
    protect_route(view, &route);
}

static void protect_each(struct view *view, const char *folder, const char *const *names,
                         size_t count)
{
    for (size_t i = 0; i < count; i++)
        protect(view, folder, names[i]);
}

static void protect_worktrees(struct view *view, const char *git_folder)
{
    char parent[PATH_MAX], path[PATH_MAX];
    AUTO_FOLDER DIR *folder = path_join(git_folder, "worktrees", parent) ? opendir(parent) : NULL;
    const struct dirent *entry;

    while ((entry = path_next_entry(folder)))
        if (path_join(parent, entry->d_name, path))
            protect_each(view, path, in_worktree_folder, ARRAY_SIZE(in_worktree_folder));
}

static void protect_modules(struct view *view, const char *parent, unsigned depth);

static void protect_git_folder(struct view *view, const char *folder, unsigned depth)
{
    char modules[PATH_MAX];
    struct stat status;

    protect_each(view, folder, in_git_folder, ARRAY_SIZE(in_git_folder));
    protect_worktrees(view, folder);
    if (path_join(folder, "modules", modules) && lstat(modules, &status) == 0 &&
        S_ISDIR(status.st_mode))
        protect_modules(view, modules, depth + 1);
}

/* A submodule's name may have slashes, so its git folder is at any depth. */
static void protect_modules(struct view *view, const char *parent, unsigned depth)
{
    AUTO_FOLDER DIR *folder = depth < DEPTH_MAX ? opendir(parent) : NULL;
    char path[PATH_MAX], config[PATH_MAX];
    const struct dirent *entry;

    while ((entry = path_next_entry(folder))) {
        if (entry->d_type == DT_LNK || !path_join(parent, entry->d_name, path) ||
            !path_join(path, "config", config))
            continue;
        if (access(config, F_OK) == 0)
            protect_git_folder(view, path, depth);
        else
            protect_modules(view, path, depth + 1);
    }
}

static void protect_repository(struct view *view, const char *tree, unsigned depth);

/* `git status` enters each checked-out submodule, and obeys whatever its .git leads to. */
static void protect_submodules(struct view *view, const char *tree, unsigned depth)
{
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    struct gitconfig config;
    char path[PATH_MAX];

    if (depth == DEPTH_MAX || !view_read(view, tree, ".gitmodules", &text))
        return;
    config = gitconfig_make(buffer_view(&text));
    while (gitconfig_next(&config)) {
        AUTO_ROUTE struct route route = {0};

        if (gitconfig_is(&config, "submodule", "path") &&
            view_find(view, &route, tree, config.value) && path_is_within(route.real, tree) &&
            strcmp(route.real, tree) != 0 && path_join(route.real, ".git", path) &&
            access(path, F_OK) == 0)
            protect_repository(view, route.real, depth + 1);
    }
}

static void protect_repository(struct view *view, const char *tree, unsigned depth)
{
    AUTO_ROUTE struct route named = {0};
    char folder[PATH_MAX];

    if (path_join(tree, ".git", folder))
        protect_git_folder(view, folder, 0);
    if (git_follow_file(view, tree, &named))
        protect_each(view, named.real, in_git_folder, ARRAY_SIZE(in_git_folder));
    protect_submodules(view, tree, depth);
}

static bool protect_written(struct view *view, const char *written, struct error *error)
{
    AUTO_ROUTE struct route route;

    if (view_find_written(view, &route, written, "protecting")) {
        protect_route(view, &route);
        /* What is writable beneath it is so by an entry of its own, which needs its own cover. */
        for (size_t i = 0, count = view->plan.count; i < count && !route.problem; i++) {
            struct mount tree = view->plan.mounts[i];

            if ((tree.kind == MOUNT_WRITE || tree.kind == MOUNT_OVERLAY) &&
                path_is_within(tree.path, route.real))
                plan_add(&view->plan, MOUNT_PROTECT, tree.path, tree.mode);
        }
    }
    return route.problem != ENAMETOOLONG ||
           error_set(error, "cannot protect %s: the path is too long", written);
}

bool protect_plan(struct view *view, const struct launch *launch, struct error *error)
{
    const struct strings *inputs = &launch->policy->inputs;
    const struct strings *written = &launch->policy->filesystem.protect;

    for (size_t i = 0, count = view->plan.count; i < count; i++) {
        struct mount tree = view->plan.mounts[i];

        if (tree.kind != MOUNT_WRITE || !S_ISDIR(tree.mode))
            continue;
        if (view->repository && path_is_within(view->repository, tree.path))
            protect_git_folder(view, view->repository, 0);
        protect_each(view, tree.path, protected, ARRAY_SIZE(protected));
        protect_repository(view, tree.path, 0);
    }
    for (size_t i = 0; i < inputs->count; i++)
        protect(view, "/", inputs->items[i]);
    for (const char *const *path = launch->protect; path && *path; path++)
        protect(view, "/", *path);
    for (size_t i = 0; i < written->count; i++)
        if (!protect_written(view, written->items[i], error))
            return false;
    return true;
}

void protect_report(const struct view *view, const struct launch *launch, struct buffer *json)
{
    json_open_array(json, "appeared");
    for (size_t i = 0; i < view->absent.count; i++) {
        const char *path = view->absent.items[i];
        struct stat status;

        if (lstat(path, &status) < 0 && errno == ENOENT)
            continue;
        json_add_string(json, NULL, path);
        notice_printf(launch,
                      "%s appeared while the sandbox ran; look at it before you use this folder, "
                      "since programs outside obey it",
                      path);
    }
    json_close_array(json);
}
