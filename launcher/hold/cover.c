/*
 * `workspace: write`. Each protected path that exists gets a private copy mounted over it. Where a
 * mount would get in the way of `rm -rf`, it is watched instead: saved now, and put back by the
 * sweep. The sweep also finds whatever does not exist yet.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/gitignore.h"
#include "launcher/changes/compare.h"
#include "launcher/changes/gitdir.h"
#include "launcher/changes/harmless.h"
#include "launcher/changes/protected.h"
#include "launcher/git/git.h"
#include "launcher/hold/hold.h"

#define GIT_COPIES "/run/fwctl/git"

struct covering {
    struct view *view;
    struct kept *kept;
    struct findings findings;
    struct strings queue; /* protected paths as they are spelt, links and all */
    unsigned git_copies;
    struct stat *linked; /* of the copied files that have other names */
    size_t linked_count;
};

/* A `write` entry at or beneath a protected path, unless it only stands for the project. */
static void lift(struct covering *covering, const char *protected)
{
    struct view *view = covering->view;

    for (size_t i = 0; i < view->launch->policy->filesystem.write.count; i++) {
        const char *path = view->grants[i].resolved.real;

        if (path[0] && path_is_within(path, protected) && !path_is_within(view->workspace, path) &&
            !plan_find(&view->plan, MOUNT_PROTECT, path) &&
            !strings_contain(&covering->kept->lifted, path)) {
            hold_add(view, &covering->kept->lifted, path);
            notice_printf(view->launch,
                          "%s is not protected, since it is granted for writing; programs outside "
                          "will obey what the command writes there",
                          path);
        }
    }
}

static void note_hard_links(struct covering *covering, const char *path)
{
    struct stat status, *slot;

    if (!tree_stat(AT_FDCWD, path, &status) || status.st_nlink < 2)
        return;
    slot = ARRAY_PUSH(covering->linked, covering->linked_count);
    if (slot)
        *slot = status;
    covering->view->plan.failed |= !slot;
}

static enum copy_choice choose(void *context, const char *path, mode_t type, unsigned *flags)
{
    struct covering *covering = context;
    const struct base_file *copied = kept_find(covering->kept, path);
    const char *exception;
    char parent[PATH_MAX];

    if (copied && copied->mode)
        return COPY_NOTHING;
    path_parent(path, parent);
    exception = protected_exception(parent);
    if (exception && S_ISDIR(type) && strcmp(path_name(path), exception) == 0) {
        hold_add(covering->view, &covering->kept->writable, path);
        plan_add(&covering->view->plan, MOUNT_WRITE, path, S_IFDIR);
    } else if (!hold_is_hidden(covering->view, path) &&
               !strings_contain(&covering->kept->lifted, path)) {
        if (S_ISLNK(type))
            hold_add(covering->view, &covering->queue, path);
        else if (S_ISREG(type))
            note_hard_links(covering, path);
        return COPY_WHOLE;
    }
    *flags |= BASE_HIDDEN;
    return COPY_EMPTY;
}

static bool is_ignored(const struct covering *covering, const char *path)
{
    const char *top = paths_find_outermost(&covering->findings.checkouts, path);
    char parent[PATH_MAX];

    path_parent(path, parent);
    return top && strcmp(parent, top) != 0 && !path_is_within(parent + strlen(top), "/.git") &&
           gitignore_has_folder(top, parent);
}

static bool is_config(const struct covering *covering, const char *path, mode_t mode)
{
    char parent[PATH_MAX];

    path_parent(path, parent);
    return S_ISREG(mode) && gitdir_is_config(path) &&
           strings_contain(&covering->findings.git_folders, parent);
}

/* Git replaces its configuration by a rename, but follows a link to do so. */
static void redirect(struct covering *covering, const char *path)
{
    char folder[PATH_MAX], place[64], destination[PATH_MAX];
    struct error error;

    path_parent(path, folder);
    snprintf(place, sizeof(place), GIT_COPIES "/%u", covering->git_copies++);
    path_join(place, path_name(path), destination);
    plan_add_text(&covering->view->plan, MOUNT_COPY, place, folder);
    plan_add_text(&covering->view->plan, MOUNT_REDIRECT, path, destination);
    if (!copy_save(covering->kept, path, &error))
        view_fail(covering->view, "%s", error.message);
}

/* No pin keeps the folders above a cover in place, so the sweep must tell if one was swapped. */
static void remember_parent(struct covering *covering, const char *path)
{
    struct base_file *file;
    char parent[PATH_MAX];
    struct stat status;

    path_parent(path, parent);
    file = kept_add(covering->kept, parent);
    covering->view->plan.failed |= !file;
    if (file && !file->mode && tree_stat(AT_FDCWD, parent, &status))
        file->real = status.st_ino;
}

/* `path` exists, and has no link before its last component. */
static void cover(struct covering *covering, const char *path, mode_t mode, bool is_watched)
{
    struct copy copy = {.kept = covering->kept, .choose = choose, .context = covering};
    const struct base_file *copied = kept_find(covering->kept, path);
    struct view *view = covering->view;
    struct error error;

    if (!kept_is_exposed(covering->kept, path) || path_is_within(view->workspace, path))
        return;
    is_watched = copied && copied->mode ? copied->flags & BASE_WATCHED
                                        : is_watched || is_ignored(covering, path);
    if (!copy_tree_in(&copy, path, is_watched ? BASE_WATCHED : 0, &error))
        view_fail(view, "%s", error.message);
    if (copy.unreadable.count > 0 || !(S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode)))
        plan_add(&view->plan, MOUNT_PROTECT, path, mode);
    else if (is_watched)
        return;
    else if (is_config(covering, path, mode))
        redirect(covering, path);
    else
        plan_add(&view->plan, MOUNT_COPY, path, mode);
    hold_add(view, &covering->kept->covers, path);
    remember_parent(covering, path);
    strings_free(&copy.unreadable);
}

/* Covers where a path leads, and each link on the way. */
static void follow(struct covering *covering, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    struct view *view = covering->view;
    struct kept *kept = covering->kept;
    bool is_writable;

    view_find(view, &resolved, "/", path);
    is_writable = paths_find(&kept->writable, resolved.found);
    /* A loop stays one, since its links are covered. */
    if (resolved.problem == ENAMETOOLONG || (is_writable && resolved.problem != ELOOP))
        view_check(view, "protect", resolved_path_obstacle(&resolved), resolved.problem);
    lift(covering, resolved.real);
    for (size_t i = 0; i < resolved.links.count; i++)
        cover(covering, resolved.links.items[i], S_IFLNK, false);
    if (!is_writable || view->failed || resolved.problem == ELOOP)
        return;
    if (resolved.problem == EACCES) {
        plan_add(&view->plan, MOUNT_PROTECT, resolved.found, resolved.mode);
        hold_add(view, &kept->covers, resolved.found);
    } else if (!path_is_within(view->workspace, resolved.real)) {
        hold_add(view, &kept->named, resolved.real);
        if (!resolved.problem)
            cover(covering, resolved.real, resolved.mode, false);
    } else if (resolved.links.count == 0 && kept_is_exposed(kept, resolved.real)) {
        notice_printf(view->launch,
                      "all of %s is read-only, since core.hooksPath names it; give the hooks a "
                      "folder of their own",
                      resolved.real);
        plan_add(&view->plan, MOUNT_PROTECT, resolved.real, S_IFDIR);
        hold_add(view, &kept->covers, resolved.real);
    }
}

/* A cover is put on a name, so a protected file's other names beneath `path` need their own. */
static void cover_hard_links(struct covering *covering, char path[PATH_MAX])
{
    CLEANUP(strings_free) struct strings names = {0};
    size_t length = strlen(path);
    struct stat status;

    if (!tree_list(AT_FDCWD, path, &names) && errno != EACCES)
        view_check(covering->view, "search for hard links in", path, errno);
    for (size_t name = 0; name < names.count; name++) {
        if (snprintf(path + length, PATH_MAX - length, "/%s", names.items[name]) >=
                (int)(PATH_MAX - length) ||
            !tree_stat(AT_FDCWD, path, &status))
            continue;
        if (S_ISDIR(status.st_mode))
            cover_hard_links(covering, path);
        for (size_t i = 0; status.st_nlink > 1 && i < covering->linked_count; i++) {
            if (stat_is_same_file(&status, &covering->linked[i])) {
                follow(covering, path);
                break;
            }
        }
    }
    path[length] = '\0';
}

static void cover_in(struct covering *covering, const char *folder, const char *name,
                     bool is_watched)
{
    char path[PATH_MAX];
    struct stat status;

    if (!path_join(folder, name, path))
        view_check(covering->view, "protect", folder, ENAMETOOLONG);
    else if (lstat(path, &status) < 0)
        view_check(covering->view, "protect", errno == EACCES ? folder : path, errno);
    else if (!S_ISDIR(status.st_mode))
        cover(covering, path, status.st_mode, is_watched);
}

static bool has_entries(const char *path)
{
    AUTO_FOLDER DIR *folder = tree_open_folder(AT_FDCWD, path);

    return path_next_entry(folder);
}

static void cover_git_folder(struct covering *covering, const char *folder)
{
    AUTO_RESOLVED_PATH struct resolved_path file = {0};
    struct view *view = covering->view;
    bool is_outside = hold_find_outside_worktree(view, folder, &file);
    char parent[PATH_MAX];
    /* A worktree that is in view, but for the workspace, can be removed inside. */
    bool is_watched;

    is_watched = gitdir_is_linked(folder) && !is_outside;
    if (is_watched && file.real[0]) {
        path_parent(file.real, parent);
        is_watched = strcmp(parent, view->workspace) != 0;
    }
    if (is_outside)
        view_add(view, MOUNT_INSTALLED, &file);
    hold_add(view, &covering->kept->known_repositories, folder);
    cover_in(covering, folder, "commondir", is_watched);
    for (const struct harmless_file *row = harmless_files; row->path; row++) {
        if (path_join(folder, row->path, parent))
            lift(covering, parent);
        cover_in(covering, folder, row->path, is_watched || !gitdir_is_config(row->path));
    }
    for (const char *const *name = gitdir_obeyed; *name; name++)
        if (path_join(folder, *name, parent) && (name == gitdir_obeyed || has_entries(parent)))
            hold_add(view, &covering->queue, parent);
}

/* Git rewrites and removes a submodule's .git file, so only one at the top of a tree is covered. */
static void cover_checkout(struct covering *covering, const char *checkout)
{
    AUTO_RESOLVED_PATH struct resolved_path folder = {0};
    struct view *view = covering->view;
    bool is_top = strings_contain(&covering->kept->writable, checkout) ||
                  strcmp(checkout, view->workspace) == 0;

    hold_add(view, &covering->kept->known_checkouts, checkout);
    cover_in(covering, checkout, ".git", !is_top);
    if (git_find_folder(view, checkout, &folder) && is_top)
        plan_add(&view->plan, MOUNT_PIN, folder.real, S_IFDIR);
    if (folder.real[0])
        hold_add(view, &covering->kept->known_repositories, folder.real);
    for (size_t i = 0; i < folder.links.count; i++)
        cover(covering, folder.links.items[i], S_IFLNK, false);
}

static void list_trees_and_covers(struct view *view, struct kept *kept)
{
    for (size_t i = 0; i < view->plan.count; i++) {
        if (view->plan.mounts[i].kind == MOUNT_WRITE && S_ISDIR(view->plan.mounts[i].mode)) {
            hold_add(view, &kept->trees, view->plan.mounts[i].path);
            hold_add(view, &kept->writable, view->plan.mounts[i].path);
        }
    }
    for (size_t i = 0; i < view->plan.count; i++) {
        const struct mount *mount = &view->plan.mounts[i];
        bool is_tree = strings_contain(&kept->writable, mount->path);

        if (paths_find(&kept->writable, mount->path) &&
            (mount->kind == MOUNT_PROTECT || mount->kind == MOUNT_OVERLAY ||
             mount->kind == MOUNT_COPY ||
             (!is_tree && (mount->kind == MOUNT_HIDE || mount->kind == MOUNT_READ))))
            view->plan.failed |= !strings_add(&kept->covers, mount->path);
    }
}

/* A path that does not exist yet can be lifted too. */
static void lift_built_in(struct covering *covering)
{
    const struct view *view = covering->view;

    for (size_t i = 0; i < view->launch->policy->filesystem.write.count; i++) {
        const char *path = view->grants[i].resolved.real;
        const char *tree = paths_find_outermost(&covering->kept->trees, path);
        size_t length;

        if (tree && protected_find(path + strlen(tree), &length))
            lift(covering, path);
    }
}

bool hold_protected(struct view *view, struct error *error)
{
    struct covering covering = {.view = view, .kept = view->launch->kept};
    const struct findings *findings = &covering.findings;
    char tree[PATH_MAX];

    list_trees_and_covers(view, covering.kept);
    if (covering.kept->writable.count == 0)
        return view_is_sound(view, error);
    lift_built_in(&covering);
    hold_search(&covering.kept->writable, &covering.findings);
    /* What is too deep to search is too deep to have been covered; the sweep tells of it. */
    if (findings->failure.message[0] && findings->failure.code != ENAMETOOLONG)
        view_fail(view, "%s", findings->failure.message);
    hold_list_built_in(covering.kept, findings, &covering.queue, &view->plan.failed);
    hold_list_settings(view, findings, &covering.queue);
    for (size_t i = 0; i < findings->git_folders.count && !view->failed; i++)
        cover_git_folder(&covering, findings->git_folders.items[i]);
    for (size_t i = 0; i < findings->checkouts.count && !view->failed; i++)
        cover_checkout(&covering, findings->checkouts.items[i]);
    for (size_t i = 0; i < covering.queue.count && !view->failed; i++)
        follow(&covering, covering.queue.items[i]);
    for (size_t i = 0; i < findings->git_links.count && !view->failed; i++)
        cover(&covering, findings->git_links.items[i], S_IFLNK, true);
    for (size_t i = 0; covering.linked_count > 0 && i < covering.kept->writable.count; i++) {
        snprintf(tree, sizeof(tree), "%s", covering.kept->writable.items[i]);
        cover_hard_links(&covering, tree);
    }
    free(covering.linked);
    findings_free(&covering.findings);
    strings_free(&covering.queue);
    return view_is_sound(view, error);
}
