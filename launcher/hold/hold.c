#include "launcher/hold/hold.h"

#include <errno.h>
#include <fcntl.h>

#include "launcher/changes/compare.h"
#include "launcher/changes/protected.h"
#include "launcher/git/git.h"

static bool set_text(char **field, const char *text)
{
    if (!text || text == *field)
        return true;
    free(*field);
    return (*field = strdup(text)) != NULL;
}

static bool begin(struct view *view, bool is_review, struct error *error)
{
    const struct launch *launch = view->launch;
    struct kept *kept = launch->kept;

    if (!(kept->path ? kept_resume : kept_create)(kept, launch->id, error))
        return false;
    kept->is_review = is_review;
    free(STEAL(kept->log));
    if (!set_text(&kept->name, launch->name) || !set_text(&kept->log, launch->log) ||
        !set_text(&kept->workspace, kept->workspace ? NULL : view->workspace))
        return error_no_memory(error);
    return kept_save_about(kept, error);
}

bool hold_plan(struct view *view, struct error *error)
{
    const struct launch *launch = view->launch;
    bool is_review = launch->policy->filesystem.workspace == WORKSPACE_REVIEW;
    bool is_new = launch->kept && !launch->kept->path;

    if (!launch->kept || (!is_review && !plan_has(&view->plan, MOUNT_WRITE)))
        return true;
    if (!launch->only_reads_kept && !begin(view, is_review, error))
        return false;
    view->plan.kept = launch->kept->path;
    view->plan.only_reads_kept = launch->only_reads_kept;
    if (is_review && !hold_workspace(view, is_new, error))
        return false;
    return launch->only_reads_kept ||
           (hold_protected(view, error) && kept_save_base(launch->kept, error));
}

void hold_add(struct view *view, struct strings *list, const char *path)
{
    if (!strings_contain(list, path))
        view->plan.failed |= !strings_add(list, path);
}

bool hold_is_hidden(const struct view *view, const char *path)
{
    return plan_find(&view->plan, MOUNT_HIDE, path) || plan_find(&view->plan, MOUNT_SOCKET, path);
}

void hold_search(const struct strings *trees, struct findings *findings)
{
    for (size_t i = 0; i < trees->count; i++)
        if (paths_find_outermost(trees, trees->items[i]) == trees->items[i])
            walk_tree(trees->items[i], findings);
}

static bool counts_at_any_depth(const struct kept *kept, const struct findings *findings,
                                const char *path)
{
    for (size_t i = 0; i < kept->trees.count; i++) {
        const char *tree = kept->trees.items[i];

        if (path_is_within(path, tree) &&
            (path_is_within(kept->workspace, tree) || path + strlen(tree) + 1 == path_name(path) ||
             strings_contain(&findings->checkouts, tree)))
            return true;
    }
    return false;
}

void hold_list_built_in(const struct kept *kept, const struct findings *findings,
                        struct strings *paths, bool *failed)
{
    for (size_t i = 0; i < findings->names.count; i++) {
        const char *path = findings->names.items[i];
        const char *tree = paths_find_outermost(&kept->trees, path);
        AUTO_FOLDER DIR *folder = NULL;
        const struct dirent *entry;
        char inner[PATH_MAX];
        struct stat status;
        size_t length;

        if (!counts_at_any_depth(kept, findings, path) || protected_is_exempt(path + strlen(tree)))
            continue;
        if (protected_find(path + strlen(tree), &length) ||
            (tree_stat(AT_FDCWD, path, &status) && S_ISLNK(status.st_mode))) {
            *failed |= !strings_add(paths, path);
            continue;
        }
        folder = tree_open_folder(AT_FDCWD, path);
        while ((entry = path_next_entry(folder)))
            if (path_join(path, entry->d_name, inner) &&
                protected_find(inner + strlen(tree), &length))
                *failed |= !strings_add(paths, inner);
        *failed |= errno == ENOMEM || errno == EIO || errno == EMFILE;
    }
}

void hold_list_settings(struct view *view, const struct findings *findings, struct strings *paths)
{
    if (findings->checkouts.count == 0)
        git_find_settings(view, NULL, NULL, paths);
    for (size_t i = 0; i < findings->checkouts.count; i++) {
        AUTO_RESOLVED_PATH struct resolved_path folder = {0};
        const char *checkout = findings->checkouts.items[i];

        if (git_find_folder(view, checkout, &folder))
            git_find_settings(view, folder.real, checkout, paths);
    }
    /* A bare repository runs its hooks in its own folder. */
    for (size_t i = 0; i < findings->git_folders.count; i++) {
        const char *folder = findings->git_folders.items[i];

        if (strcmp(path_name(folder), ".git") != 0)
            git_find_settings(view, folder, folder, paths);
    }
}

bool hold_find_outside_worktree(struct view *view, const char *git_folder,
                                struct resolved_path *file)
{
    /* What is wrong with another worktree's files is no reason to stop. */
    struct view lenient = {.launch = view->launch};

    return git_find_worktree(&lenient, git_folder, file) &&
           !paths_find(&view->launch->kept->trees, file->real);
}
