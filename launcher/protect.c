/*
 * Files in a writable tree that something outside the sandbox will later obey or run. Those that
 * exist are made read-only. The rest cannot be, short of leaving placeholders in the user's
 * project, so they are looked for again at the end.
 */
#include <errno.h>
#include <sys/stat.h>

#include "base/json.h"
#include "launcher/notice.h"
#include "launcher/view.h"

/* From the top of each writable tree. commondir tells git to find its config and hooks elsewhere.
 */
static const char *const protected[] = {
    ".git/config", ".git/config.worktree", ".git/commondir", ".git/hooks", ".envrc",    ".vscode",
    ".idea",       ".devcontainer",        ".claude",        ".codex",     ".mcp.json",
};

static void protect(struct view *view, const char *folder, const char *path)
{
    AUTO_ROUTE struct route route;

    view_find(view, &route, folder, path);
    for (size_t i = 0; i < route.links.count; i++)
        plan_add(&view->plan, MOUNT_PROTECT, route.links.items[i], S_IFLNK);
    /*
     * What blocks the way is protected in its place: a .git that is a file names the real one, and
     * the owner of a folder that cannot be searched could change its mode.
     */
    if (route.problem == 0 || route.problem == ENOTDIR || route.problem == EACCES)
        plan_add(&view->plan, MOUNT_PROTECT, route.found, route.mode);
    else if (route.problem == ENOENT && plan_find(&view->plan, MOUNT_WRITE, route.real) &&
             !strings_contain(&view->absent, route.real))
        view->plan.failed |= !strings_add(&view->absent, route.real);
}

void protect_plan(struct view *view, const struct launch *launch)
{
    const struct strings *inputs = &launch->policy->inputs;

    for (size_t i = 0, count = view->plan.count; i < count; i++) {
        struct mount tree = view->plan.mounts[i];

        if (tree.kind == MOUNT_WRITE && S_ISDIR(tree.mode))
            for (size_t j = 0; j < ARRAY_SIZE(protected); j++)
                protect(view, tree.path, protected[j]);
    }
    for (size_t i = 0; i < inputs->count; i++)
        protect(view, "/", inputs->items[i]);
    for (const char *const *path = launch->protect; path && *path; path++)
        protect(view, "/", *path);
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
