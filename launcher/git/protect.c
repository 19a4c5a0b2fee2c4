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

static void protect_tree(struct survey *survey, const char *tree, unsigned depth);
static void protect_git_folder(struct survey *survey, const char *folder, unsigned depth);

static void protect_each(struct view *view, const char *folder, const char *const *names,
                         size_t count)
{
    for (size_t i = 0; i < count; i++)
        protect_path(view, folder, names[i]);
}

static bool has(struct survey *survey, const char *folder, const char *name)
{
    AUTO_ROUTE struct route route;

    return survey_find(survey, &route, folder, name);
}

static void protect_checkout(struct survey *survey, const char *folder, const char *path,
                             unsigned depth)
{
    AUTO_ROUTE struct route route = {0};

    if (survey_find(survey, &route, folder, path) &&
        plan_find(&survey->view->plan, MOUNT_WRITE, route.real) && has(survey, route.real, ".git"))
        protect_tree(survey, route.real, depth + 1);
}

/* Protects each checkout that the file `name` in `folder` gives as `setting`. */
static void protect_checkouts(struct survey *survey, const char *folder, const char *name,
                              const char *setting, unsigned depth)
{
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    AUTO_ROUTE struct route file;
    struct gitconfig config;
    char path[PATH_MAX];

    if (!survey_find(survey, &file, folder, name) || S_ISDIR(file.mode) ||
        !git_locate(survey->view, folder, name, path) || !survey_read(survey, path, false, &text))
        return;
    config = gitconfig_make(buffer_view(&text));
    while (survey_next_setting(survey, path, &config, (const char *[]){setting, NULL}))
        protect_checkout(survey, folder, config.value, depth);
}

static void protect_worktrees(struct survey *survey, const char *git_folder, unsigned depth)
{
    AUTO_ROUTE struct route parent;
    AUTO_FOLDER DIR *folder = survey_find(survey, &parent, git_folder, "worktrees")
                                  ? survey_open(survey, parent.real)
                                  : NULL;
    char path[PATH_MAX];

    while (survey_next(survey, folder, parent.real, path) &&
           survey_step(survey, parent.real, depth)) {
        AUTO_ROUTE struct route file = {0};

        protect_each(survey->view, path, in_worktree_folder, ARRAY_SIZE(in_worktree_folder));
        if (!has(survey, path, "gitdir"))
            continue;
        git_follow(survey->view, path, "gitdir", "", &file);
        if (file.real[0]) {
            path_parent(file.real, path);
            protect_checkout(survey, "/", path, depth);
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
static void protect_modules(struct survey *survey, const char *parent, unsigned depth)
{
    AUTO_FOLDER DIR *folder = NULL;
    bool is_module = has(survey, parent, "config");
    const struct dirent *entry;
    char path[PATH_MAX];

    if (!survey_step(survey, parent, depth))
        return;
    if (is_module)
        protect_git_folder(survey, parent, depth + 1);
    folder = survey_open(survey, parent);
    while ((entry = survey_next(survey, folder, parent, path))) {
        if (entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
            continue;
        if (!is_module || !is_bulk(entry->d_name) || has(survey, path, "config"))
            protect_modules(survey, path, depth + 1);
    }
}

static void protect_git_folder(struct survey *survey, const char *folder, unsigned depth)
{
    if (!survey_visit(survey, &survey->git_folders, folder, depth))
        return;
    protect_each(survey->view, folder, in_git_folder, ARRAY_SIZE(in_git_folder));
    protect_worktrees(survey, folder, depth);
    protect_checkouts(survey, folder, "config", "core.worktree", depth);
}

/* A repository's git folder holds those of its submodules, to any depth. */
static void protect_repository(struct survey *survey, const char *folder, unsigned depth)
{
    AUTO_ROUTE struct route modules = {0};

    if (!plan_find(&survey->view->plan, MOUNT_WRITE, folder) ||
        strings_contain(&survey->git_folders, folder))
        return;
    protect_git_folder(survey, folder, depth);
    if (survey_find(survey, &modules, folder, "modules") && modules.links.count == 0)
        protect_modules(survey, modules.real, depth + 1);
}

/* Where .git is missing or damaged, git tries the folder itself as a bare repository. */
static void protect_bare(struct survey *survey, const char *tree, unsigned depth)
{
    protect_watch(survey->view, tree, "HEAD");
    if (!has(survey, tree, "HEAD"))
        return;
    /* Not git_is_valid, since a workload can spoil HEAD in one run and mend it in the next. */
    if (has(survey, tree, "objects") && has(survey, tree, "refs")) {
        protect_repository(survey, tree, depth);
        protect_settings(survey, tree, tree);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(in_bare_folder); i++)
        protect_watch(survey->view, tree, in_bare_folder[i]);
}

static void protect_tree(struct survey *survey, const char *tree, unsigned depth)
{
    AUTO_ROUTE struct route own = {0};
    AUTO_ROUTE struct route named = {0};
    struct view *view = survey->view;
    char folder[PATH_MAX];

    if (!survey_visit(survey, &survey->trees, tree, depth) ||
        !git_locate(view, tree, ".git", folder))
        return;
    protect_each(view, folder, in_git_folder, ARRAY_SIZE(in_git_folder));
    if (survey_find(survey, &own, "/", folder) && S_ISDIR(own.mode)) {
        if (git_is_valid(own.real))
            view->plan.failed |= !strings_add(&view->git_folders, own.real);
        protect_repository(survey, own.real, depth);
        protect_settings(survey, own.real, tree);
    } else if (git_follow_file(view, tree, &named)) {
        protect_repository(survey, named.real, depth);
        protect_settings(survey, named.real, tree);
    }
    protect_bare(survey, tree, depth);
    /* `git status` enters each checked-out submodule, and obeys whatever its .git leads to. */
    protect_checkouts(survey, tree, ".gitmodules", "submodule.*.path", depth);
}

void protect_repositories(struct view *view)
{
    struct survey survey = {.view = view};

    if (view->repository)
        protect_repository(&survey, view->repository, 0);
    for (size_t i = 0, count = view->plan.count; i < count; i++) {
        struct mount tree = view->plan.mounts[i];

        if (tree.kind == MOUNT_WRITE && S_ISDIR(tree.mode))
            protect_tree(&survey, tree.path, 0);
    }
    strings_free(&survey.trees);
    strings_free(&survey.git_folders);
}
