/*
 * Files in a writable tree that something outside the sandbox will later obey or run. Those that
 * exist are made read-only. The rest cannot be, short of leaving placeholders in the user's
 * project, so they are looked for again at the end.
 */
#include <errno.h>
#include <sys/stat.h>

#include "base/json.h"
#include "launcher/changes/kept.h"
#include "launcher/fs/globs.h"
#include "launcher/fs/steps.h"

enum {
    NAMED_MATCHES_MAX = 50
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
    bool is_blocked = resolved->problem && (plan_find(&view->plan, MOUNT_WRITE, resolved->found) ||
                                            plan_find(&view->plan, MOUNT_OVERLAY, resolved->found));

    /* A loop stays one, since its links are protected. */
    if (resolved->problem == ENAMETOOLONG || (is_blocked && resolved->problem != ELOOP))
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

/* `granted` is how many of the plan's entries may be trees. */
static bool protect_named(struct view *view, size_t granted, const char *path, const char *written,
                          struct error *error)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!view_find(view, &resolved, "/", path) && resolved.problem == ENAMETOOLONG)
        return error_set(error, "cannot protect %.512s: the path is too long", written);
    protect_resolved(view, &resolved);
    /* What is writable beneath it is so by an entry of its own, which needs its own cover. */
    for (size_t i = 0; i < granted && !resolved.problem; i++) {
        struct mount tree = view->plan.mounts[i];

        if ((tree.kind == MOUNT_WRITE || tree.kind == MOUNT_OVERLAY) &&
            path_is_within(tree.path, resolved.real))
            plan_add(&view->plan, MOUNT_PROTECT, tree.path, tree.mode);
    }
    return true;
}

static bool protect_written(struct view *view, struct error *error)
{
    struct globs *globs = view->protect_globs = calloc(1, sizeof(*globs));
    size_t granted = view->plan.count;

    if (!globs)
        return error_no_memory(error);
    globs_expand(view, &view->launch->policy->filesystem.protect, "protect", "protecting", globs);
    if (!view_is_sound(view, error))
        return false;
    for (size_t i = 0; i < globs->spellings.count; i++)
        protect_watch(view, "/", globs->spellings.items[i]);
    for (size_t i = 0; i < globs->plain_count; i++)
        if (!protect_named(view, granted, globs->plain[i].path, globs->plain[i].written, error))
            return false;
    for (size_t i = 0; i < globs->matches.paths.count; i++) {
        const char *path = globs->matches.paths.items[i];

        if (!protect_named(view, granted, path, path, error))
            return false;
    }
    return true;
}

bool protect_plan(struct view *view, struct error *error)
{
    const struct strings *inputs = &view->launch->policy->inputs;

    /* In a review's copy they are writable, and applied only when named. */
    for (size_t i = 0; i < inputs->count; i++)
        if (view->launch->policy->filesystem.workspace != WORKSPACE_REVIEW)
            protect_path(view, "/", inputs->items[i]);
    for (const char *const *path = view->launch->protect; path && *path; path++)
        protect_path(view, "/", *path);
    return protect_written(view, error);
}

/* `kind` is that of the trees to look in: MOUNT_WRITE, or MOUNT_COPY with their `copy`. */
static void report_matches(const struct view *view, enum mount_kind kind, int copy,
                           struct buffer *json)
{
    CLEANUP(globs_free_matches) struct glob_matches now = {0};
    const struct globs *globs = view->protect_globs;
    size_t count = 0;

    if (!globs_search(view, globs, copy, &now))
        notice_printf(view->launch, "warning: not every folder could be searched for new matches "
                                    "of filesystem.protect");
    for (size_t i = 0; i < now.paths.count + now.closed.count; i++) {
        bool is_closed = i >= now.paths.count;
        const char *path = is_closed ? now.closed.items[i - now.paths.count] : now.paths.items[i];

        if (paths_find_above(&globs->matches.paths, path) || !plan_find(&view->plan, kind, path) ||
            (kind == MOUNT_WRITE && strings_contain(&view->absent, path)) ||
            ++count > NAMED_MATCHES_MAX)
            continue;
        json_add_string(json, NULL, path);
        notice_printf(view->launch, "%s %s filesystem.protect; look at it before you %s", path,
                      is_closed ? "was closed while the sandbox ran, and may hold new matches of"
                                : "appeared while the sandbox ran, and matches",
                      kind == MOUNT_COPY ? "apply the changes" : "use this folder");
    }
    if (count > NAMED_MATCHES_MAX)
        notice_printf(view->launch, "and %zu more matches of filesystem.protect appeared",
                      count - NAMED_MATCHES_MAX);
}

void protect_report(const struct view *view, const struct strings *held, struct buffer *json)
{
    json_open_array(json, "appeared");
    for (size_t i = 0; i < held->count; i++)
        json_add_string(json, NULL, held->items[i]);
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
    if (view->protect_globs)
        report_matches(view, MOUNT_WRITE, -1, json);
    if (view->protect_globs && plan_find(&view->plan, MOUNT_COPY, view->workspace))
        report_matches(view, MOUNT_COPY, view->launch->kept->tree, json);
    json_close_array(json);
}
