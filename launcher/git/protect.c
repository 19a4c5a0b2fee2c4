/*
 * One scan for everything that git obeys in the writable trees. Git folders and checkouts lead to
 * each other, and both ways are followed, since a workload can rewrite .gitmodules. The scan is
 * bounded, and what cannot be searched to its end stops the launch.
 */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/gitconfig.h"
#include "launcher/git/git.h"

#define DOING "protect git's files in"

enum {
    STEP_BYTES = 32 << 10,
    STEPS_MAX = 8192,
    DEPTH_MAX = 64
};

struct git_scan {
    struct view *view;
    struct strings trees, git_folders; /* those already visited */
    unsigned steps;
};

/* Counts one step, taken at `depth`. False once the view has failed. */
static bool git_scan_step(struct git_scan *scan, const char *path, unsigned depth)
{
    if (++scan->steps > STEPS_MAX || depth > DEPTH_MAX)
        view_fail(scan->view,
                  "cannot protect git's files: there are too many submodules, worktrees or "
                  "includes, or they nest too deeply, at %s",
                  path);
    return !scan->view->failed;
}

/* Counts a step, and says whether `path` is new to `seen`, which it joins. */
static bool git_scan_visit(struct git_scan *scan, struct strings *seen, const char *path,
                           unsigned depth)
{
    if (!git_scan_step(scan, path, depth) || strings_contain(seen, path))
        return false;
    scan->view->plan.failed |= !strings_add(seen, path);
    return !scan->view->plan.failed;
}

/* What lies outside the writable trees needs no protection. Another user's folder gets it whole. */
static void meet_obstacle(struct git_scan *scan, const char *path, int problem)
{
    if (!plan_find(&scan->view->plan, MOUNT_WRITE, path))
        return;
    view_check(scan->view, DOING, path, problem);
    if (problem == EACCES)
        protect_path(scan->view, "/", path);
}

/* In this and the next two, a closed folder is never taken to be an empty one. */
static bool git_scan_find(struct git_scan *scan, struct resolved_path *resolved, const char *folder,
                          const char *path)
{
    if (!view_find(scan->view, resolved, folder, path))
        meet_obstacle(scan, resolved_path_obstacle(resolved), resolved->problem);
    return resolved->problem == 0;
}

static DIR *git_scan_open(struct git_scan *scan, const char *path)
{
    DIR *folder = opendir(path);

    /* Even outside the writable trees, a folder of hooks may hold links into them. */
    if (!folder && errno == EACCES)
        meet_obstacle(scan, path, errno);
    else if (!folder)
        view_check(scan->view, DOING, path, errno);
    return folder;
}

static const struct dirent *git_scan_next(struct git_scan *scan, DIR *folder, const char *parent,
                                          char path[PATH_MAX])
{
    const struct dirent *entry = view_next_entry(scan->view, DOING, folder, parent);

    if (entry && !path_join(parent, entry->d_name, path))
        view_check(scan->view, DOING, parent, ENAMETOOLONG);
    return scan->view->failed ? NULL : entry;
}

static bool git_scan_read(struct git_scan *scan, const char *path, bool is_optional,
                          struct buffer *text)
{
    if (!git_read(scan->view, path, is_optional, text))
        return false;
    scan->steps += buffer_length(text) / STEP_BYTES;
    return true;
}

/* Moves to the next setting of `file` that matches one of `names`, whose values are paths. */
static bool git_scan_next_setting(struct git_scan *scan, const char *file, struct gitconfig *config,
                                  const char *const *names)
{
    while (gitconfig_next(config)) {
        const char *const *name = names;

        while (*name && !gitconfig_is(config, *name))
            name++;
        if (!*name)
            continue;
        if (config->is_cut || config->is_ambiguous)
            view_fail(scan->view, "cannot follow %.128s in %.512s: %s", config->name, file,
                      config->is_cut ? "the path is too long"
                                     : "versions of git differ on its blanks; put it in quotes");
        return git_scan_step(scan, file, 0);
    }
    if (config->failed)
        view_fail(scan->view, "cannot read git's file %.512s: a name in it is too long", file);
    return false;
}

struct settings {
    struct git_scan *scan;
    const char *tree;
    struct strings files; /* those already read */
};

static void protect_hooks(struct git_scan *scan, const char *start, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path hooks;
    AUTO_FOLDER DIR *folder = NULL;
    const struct dirent *entry;
    char hook[PATH_MAX];

    if (git_scan_find(scan, &hooks, start, path))
        folder = git_scan_open(scan, hooks.real);
    protect_resolved(scan->view, &hooks);
    while ((entry = git_scan_next(scan, folder, hooks.real, hook)))
        if (entry->d_type != DT_REG && git_scan_step(scan, hooks.real, 0))
            protect_path(scan->view, "/", hook);
}

/* A condition that is false now may be true later, as onbranch is after a checkout. */
static const char *const followed[] = {"core.hookspath", "include.path", "includeif.*.path", NULL};

static void read_settings(struct settings *settings, const char *start, const char *name,
                          bool is_optional, unsigned depth)
{
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    AUTO_RESOLVED_PATH struct resolved_path folder = {0};
    struct git_scan *scan = settings->scan;
    char file[PATH_MAX], path[PATH_MAX];
    struct gitconfig config;

    if (!git_locate(scan->view, start, name, path))
        return;
    /* Includes start beside the name, and not where it leads: each link to a file is a new one. */
    path_parent(path, file);
    git_scan_find(scan, &folder, "/", file);
    if (!path_join(folder.real, path_name(path), file))
        view_check(scan->view, "read git's file", path, ENAMETOOLONG);
    if (!git_scan_visit(scan, &settings->files, file, depth) ||
        !git_scan_read(scan, file, is_optional, &text))
        return;
    config = gitconfig_make(buffer_view(&text));
    while (git_scan_next_setting(scan, file, &config, followed)) {
        if (gitconfig_is(&config, "core.hookspath")) {
            if (git_locate(scan->view, settings->tree, config.value, path))
                protect_hooks(scan, "/", path);
        } else if (git_locate(scan->view, folder.real, config.value, path)) {
            protect_path(scan->view, "/", path);
            read_settings(settings, "/", path, gitconfig_is(&config, "includeif.*.path"),
                          depth + 1);
        }
    }
}

/* Git obeys more than its own folder: included files, another folder of hooks, links to hooks. */
static void protect_settings(struct git_scan *scan, const char *git_folder, const char *tree)
{
    AUTO_RESOLVED_PATH struct resolved_path named = {0};
    const char *base = getenv("XDG_CONFIG_HOME");
    struct settings settings = {.scan = scan, .tree = tree};
    const char *common =
        git_follow(scan->view, git_folder, "commondir", "", &named) ? named.real : git_folder;

    protect_path(scan->view, common, "config");
    protect_hooks(scan, common, "hooks");
    read_settings(&settings, common, "config", false, 0);
    read_settings(&settings, git_folder, "config.worktree", false, 0);
    /* A relative core.hooksPath in the user's own configuration names a folder in every checkout.
     */
    read_settings(&settings, "/etc", "gitconfig", false, 0);
    read_settings(&settings, "/", "~/.gitconfig", true, 0);
    if (base && base[0] == '/')
        read_settings(&settings, base, "git/config", true, 0);
    else
        read_settings(&settings, "/", "~/.config/git/config", true, 0);
    strings_free(&settings.files);
}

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
        bool is_bulk = false;

        if (entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
            continue;
        for (size_t i = 0; i < ARRAY_SIZE(bulk); i++)
            is_bulk |= strcmp(entry->d_name, bulk[i]) == 0;
        if (!is_module || !is_bulk || has(scan, path, "config"))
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

void git_protect(struct view *view)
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

void git_report_damage(const struct view *view)
{
    for (size_t i = 0; i < view->git_folders.count; i++)
        if (!git_is_valid(view->git_folders.items[i]))
            notice_printf(view->launch,
                          "%s is no longer a valid git folder, so git may obey files that the "
                          "sandbox wrote beside it; look before you run git here, and set "
                          "safe.bareRepository=explicit in your own git configuration",
                          view->git_folders.items[i]);
}
