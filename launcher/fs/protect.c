/*
 * Files in a writable tree that something outside the sandbox will later obey or run. Those that
 * exist are made read-only. The rest cannot be, short of leaving placeholders in the user's
 * project, so they are looked for again at the end.
 */
#include <errno.h>
#include <sys/stat.h>

#include "base/json.h"
#include "launcher/fs/steps.h"

/* From the top of each writable tree. */
static const char *const protected[] = {
    ".envrc", ".vscode", ".idea", ".devcontainer", ".claude", ".codex", ".mcp.json",
};

static void watch_resolved(struct view *view, const struct resolved_path *resolved)
{
    if (resolved->problem == ENOENT && plan_find(&view->plan, MOUNT_WRITE, resolved->real) &&
        !strings_contain(&view->absent, resolved->real))
        view->plan.failed |= !strings_add(&view->absent, resolved->real);
}

void protect_watch(struct view *view, const char *folder, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    view_find_checked(view, "protect", &resolved, folder, path);
    watch_resolved(view, &resolved);
}

void protect_resolved(struct view *view, const struct resolved_path *resolved)
{
    bool is_writable = plan_find(&view->plan, MOUNT_WRITE, resolved->found) ||
                       plan_find(&view->plan, MOUNT_OVERLAY, resolved->found);

    /* A loop stays one, since its links are protected. */
    if (resolved->problem == ENAMETOOLONG || (is_writable && resolved->problem != ELOOP))
        view_check(view, "protect", resolved_path_obstacle(resolved), resolved->problem);
    for (size_t i = 0; i < resolved->links.count; i++)
        plan_add(&view->plan, MOUNT_PROTECT, resolved->links.items[i], S_IFLNK);
    /*
     * What blocks the way is protected in its place: a .git that is a file names the real one, and
     * the owner of a folder that cannot be searched could open it during the run.
     */
    if (resolved->problem == 0 || resolved->problem == ENOTDIR || resolved->problem == EACCES)
        plan_add(&view->plan, MOUNT_PROTECT, resolved->found, resolved->mode);
    watch_resolved(view, resolved);
}

void protect_path(struct view *view, const char *folder, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    view_find(view, &resolved, folder, path);
    protect_resolved(view, &resolved);
}

static bool protect_written(struct view *view, const char *written, struct error *error)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (view_find_written(view, &resolved, written, "protecting")) {
        protect_resolved(view, &resolved);
        /* What is writable beneath it is so by an entry of its own, which needs its own cover. */
        for (size_t i = 0, count = view->plan.count; i < count && !resolved.problem; i++) {
            struct mount tree = view->plan.mounts[i];

            if ((tree.kind == MOUNT_WRITE || tree.kind == MOUNT_OVERLAY) &&
                path_is_within(tree.path, resolved.real))
                plan_add(&view->plan, MOUNT_PROTECT, tree.path, tree.mode);
        }
    }
    return resolved.problem != ENAMETOOLONG ||
           error_set(error, "cannot protect %s: the path is too long", written);
}

bool protect_plan(struct view *view, struct error *error)
{
    const struct strings *inputs = &view->launch->policy->inputs;
    const struct patterns *written = &view->launch->policy->filesystem.protect;

    for (size_t i = 0, count = view->plan.count; i < count; i++) {
        struct mount tree = view->plan.mounts[i];

        if (tree.kind != MOUNT_WRITE || !S_ISDIR(tree.mode))
            continue;
        for (size_t j = 0; j < ARRAY_SIZE(protected); j++)
            protect_path(view, tree.path, protected[j]);
    }
    for (size_t i = 0; i < inputs->count; i++)
        protect_path(view, "/", inputs->items[i]);
    for (const char *const *path = view->launch->protect; path && *path; path++)
        protect_path(view, "/", *path);
    for (size_t i = 0; i < written->count; i++)
        if (!protect_written(view, written->items[i].text, error))
            return false;
    return true;
}

void protect_report(const struct view *view, struct buffer *json)
{
    json_open_array(json, "appeared");
    for (size_t i = 0; i < view->absent.count; i++) {
        const char *path = view->absent.items[i];
        struct stat status;

        if (lstat(path, &status) < 0 && errno == ENOENT)
            continue;
        json_add_string(json, NULL, path);
        notice_printf(view->launch,
                      "%s appeared while the sandbox ran; look at it before you use this folder, "
                      "since programs outside obey it",
                      path);
    }
    json_close_array(json);
}
