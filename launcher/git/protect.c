/*
 * Finds the git folders and checkouts in the writable trees. Each leads to the other, and both ways
 * are followed, since a workload can rewrite .gitmodules.
 */
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/fs/protect.h"

/* gitrepository-layout(5). commondir tells git to find its config and hooks elsewhere. */
static const char *const in_git_folder[] = {"config", "config.worktree", "commondir", "hooks"};
static const char *const in_worktree_folder[] = {"config.worktree", "commondir", "gitdir"};

/* With HEAD, these make git take a folder for a bare repository. */
static const char *const in_bare_folder[] = {"objects", "refs", "commondir"};

/* The parts of a git folder that are not searched for more git folders. */
static const char *const bulk[] = {"objects", "refs", "logs", "lfs", "rr-cache", "worktrees"};

static void protect_tree(struct git_scan *scan, const char *tree, unsigned depth);
static void protect_git_folder(struct git_scan *scan, const char *folder, unsigned depth);

static void protect_each(struct view *view, const char *folder, const char *const *names,
                         size_t count)
{
    for (size_t i = 0; i < count; i++)
        protect_path(view, folder, names[i]);
}

static bool has(struct git_scan *scan, const char *folder, const char *name)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    return git_scan_find(scan, &resolved, folder, name);
}

static void protect_checkout(struct git_scan *scan, const char *folder, const char *path,
                             unsigned depth)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};

    if (git_scan_find(scan, &resolved, folder, path) &&
        plan_find(&scan->view->plan, MOUNT_WRITE, resolved.real) &&
        has(scan, resolved.real, ".git"))
        protect_tree(scan, resolved.real, depth + 1);
}

/* Protects each checkout that the file `name` in `folder` gives as `setting`. */
static void protect_checkouts(struct git_scan *scan, const char *folder, const char *name,
                              const char *setting, unsigned depth)
{
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    AUTO_RESOLVED_PATH struct resolved_path file;
    struct gitconfig config;
    char path[PATH_MAX];

    if (!git_scan_find(scan, &file, folder, name) || S_ISDIR(file.mode) ||
        !git_locate(scan->view, folder, name, path) || !git_scan_read(scan, path, false, &text))
        return;
    config = gitconfig_make(buffer_view(&text));
    while (git_scan_next_setting(scan, path, &config, (const char *[]){setting, NULL}))
        protect_checkout(scan, folder, config.value, depth);
}

static void protect_worktrees(struct git_scan *scan, const char *git_folder, unsigned depth)
{
    AUTO_RESOLVED_PATH struct resolved_path parent;
    AUTO_FOLDER DIR *folder = git_scan_find(scan, &parent, git_folder, "worktrees")
                                  ? git_scan_open(scan, parent.real)
                                  : NULL;
    char path[PATH_MAX];

    while (git_scan_next(scan, folder, parent.real, path) &&
           git_scan_step(scan, parent.real, depth)) {
        AUTO_RESOLVED_PATH struct resolved_path file = {0};

        protect_each(scan->view, path, in_worktree_folder, ARRAY_SIZE(in_worktree_folder));
        if (!has(scan, path, "gitdir"))
            continue;
        git_follow(scan->view, path, "gitdir", "", &file);
        if (file.real[0]) {
            path_parent(file.real, path);
            protect_checkout(scan, "/", path, depth);
        }
    }
}

static bool is_bulk(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(bulk); i++)
        if (strcmp(name, bulk[i]) == 0)
            return true;
    return false;
}

/*
 * A submodule's name may have slashes, so its git folder is at any depth. The search goes on past a
 * config, which a workload could put in a folder on the way.
 */
static void protect_modules(struct git_scan *scan, const char *parent, unsigned depth)
{
    AUTO_FOLDER DIR *folder = NULL;
    bool is_module = has(scan, parent, "config");
    const struct dirent *entry;
    char path[PATH_MAX];

    if (!git_scan_step(scan, parent, depth))
        return;
    if (is_module)
        protect_git_folder(scan, parent, depth + 1);
    folder = git_scan_open(scan, parent);
    while ((entry = git_scan_next(scan, folder, parent, path))) {
        if (entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
            continue;
        if (!is_module || !is_bulk(entry->d_name) || has(scan, path, "config"))
            protect_modules(scan, path, depth + 1);
    }
}

static void protect_git_folder(struct git_scan *scan, const char *folder, unsigned depth)
{
    if (!git_scan_visit(scan, &scan->git_folders, folder, depth))
        return;
    protect_each(scan->view, folder, in_git_folder, ARRAY_SIZE(in_git_folder));
    protect_worktrees(scan, folder, depth);
    protect_checkouts(scan, folder, "config", "core.worktree", depth);
}

/* A repository's git folder holds those of its submodules, to any depth. */
static void protect_repository(struct git_scan *scan, const char *folder, unsigned depth)
{
    AUTO_RESOLVED_PATH struct resolved_path modules = {0};

    if (!plan_find(&scan->view->plan, MOUNT_WRITE, folder) ||
        strings_contain(&scan->git_folders, folder))
        return;
    protect_git_folder(scan, folder, depth);
    if (git_scan_find(scan, &modules, folder, "modules") && modules.links.count == 0)
        protect_modules(scan, modules.real, depth + 1);
}

/* Where .git is missing or damaged, git tries the folder itself as a bare repository. */
static void protect_bare(struct git_scan *scan, const char *tree, unsigned depth)
{
    protect_watch(scan->view, tree, "HEAD");
    if (!has(scan, tree, "HEAD"))
        return;
    /* Not git_is_valid, since a workload can spoil HEAD in one run and mend it in the next. */
    if (has(scan, tree, "objects") && has(scan, tree, "refs")) {
        protect_repository(scan, tree, depth);
        protect_settings(scan, tree, tree);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(in_bare_folder); i++)
        protect_watch(scan->view, tree, in_bare_folder[i]);
}

static void protect_tree(struct git_scan *scan, const char *tree, unsigned depth)
{
    AUTO_RESOLVED_PATH struct resolved_path own = {0};
    AUTO_RESOLVED_PATH struct resolved_path named = {0};
    struct view *view = scan->view;
    char folder[PATH_MAX];

    if (!git_scan_visit(scan, &scan->trees, tree, depth) || !git_locate(view, tree, ".git", folder))
        return;
    protect_each(view, folder, in_git_folder, ARRAY_SIZE(in_git_folder));
    if (git_scan_find(scan, &own, "/", folder) && S_ISDIR(own.mode)) {
        if (git_is_valid(own.real))
            view->plan.failed |= !strings_add(&view->git_folders, own.real);
        protect_repository(scan, own.real, depth);
        protect_settings(scan, own.real, tree);
    } else if (git_follow_file(view, tree, &named)) {
        protect_repository(scan, named.real, depth);
        protect_settings(scan, named.real, tree);
    }
    protect_bare(scan, tree, depth);
    /* `git status` enters each checked-out submodule, and obeys whatever its .git leads to. */
    protect_checkouts(scan, tree, ".gitmodules", "submodule.*.path", depth);
}

void protect_repositories(struct view *view)
{
    struct git_scan scan = {.view = view};

    if (view->repository)
        protect_repository(&scan, view->repository, 0);
    for (size_t i = 0, count = view->plan.count; i < count; i++) {
        struct mount tree = view->plan.mounts[i];

        if (tree.kind == MOUNT_WRITE && S_ISDIR(tree.mode))
            protect_tree(&scan, tree.path, 0);
    }
    strings_free(&scan.trees);
    strings_free(&scan.git_folders);
}
