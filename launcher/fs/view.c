#include "launcher/fs/view.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/fs/globs.h"

bool view_fail(struct view *view, const char *format, ...)
{
    va_list arguments;

    if (view->failed)
        return false;
    view->failed = true;
    va_start(arguments, format);
    vsnprintf(view->failure.message, sizeof(view->failure.message), format, arguments);
    va_end(arguments);
    return false;
}

bool view_is_sound(const struct view *view, struct error *error)
{
    if (view->failed) {
        *error = view->failure;
        return false;
    }
    return !view->plan.failed || error_no_memory(error);
}

void view_check(struct view *view, const char *doing, const char *obstacle, int problem)
{
    struct stat status;

    if (problem == 0 || path_is_absent(problem))
        return;
    /* The name is cut so that the cause is not. */
    if (problem != EACCES)
        view_fail(view, "cannot %s %.512s: %s", doing, obstacle, strerror(problem));
    else if (plan_find(&view->plan, MOUNT_WRITE, obstacle) &&
             (lstat(obstacle, &status) < 0 || status.st_uid == geteuid()))
        view_fail(view,
                  "cannot %s %.512s: %s; a workload may have closed it; open it with chmod u+rx",
                  doing, obstacle, strerror(problem));
}

bool view_find_checked(struct view *view, const char *doing, struct resolved_path *resolved,
                       const char *folder, const char *path)
{
    if (!view_find(view, resolved, folder, path))
        view_check(view, doing, resolved_path_obstacle(resolved), resolved->problem);
    return resolved->problem == 0;
}

const struct dirent *view_next_entry(struct view *view, const char *doing, DIR *folder,
                                     const char *path)
{
    const struct dirent *entry = path_next_entry(folder);

    if (folder && !entry && errno)
        view_fail(view, "cannot %s %.512s: %s", doing, path, strerror(errno));
    return entry;
}

void view_hide(struct view *view, const char *folder, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    char whole[PATH_MAX];

    /* Nearly all are absent, which one call shows. */
    if (path_join(folder, path, whole) && access(whole, F_OK) < 0 && path_is_absent(errno))
        return;
    if (view_find_checked(view, "hide", &resolved, folder, path))
        view_add(view, MOUNT_HIDE, &resolved);
}

bool view_find(struct view *view, struct resolved_path *resolved, const char *folder,
               const char *path)
{
    if (!path_resolve(resolved, folder, path)) {
        view->plan.failed = true;
        resolved->problem = ENOMEM;
    }
    return resolved->problem == 0;
}

bool view_find_written(struct view *view, struct resolved_path *resolved, const char *written,
                       const char *doing)
{
    AUTO_BUFFER struct buffer path = buffer_make(PATH_MAX);
    bool has_values = path_expand(written, view->host_home,
                                  view->launch->policy->project ?: view->workspace, &path);
    const char *expanded = buffer_string(&path);

    if (has_values && !path.failed) {
        view_find(view, resolved, view->workspace, expanded);
        return true;
    }
    if (!has_values)
        notice_printf(view->launch, "not %s %s: a variable in it has no value", doing, written);
    *resolved = (struct resolved_path){.problem = has_values ? ENAMETOOLONG : ENOENT};
    return false;
}

bool view_find_source(struct view *view, struct resolved_path *resolved, const char *folder,
                      const char *path)
{
    return view_find(view, resolved, folder, path) && !view_escaping_link(view, resolved) &&
           !plan_find(&view->plan, MOUNT_HIDE, resolved->real);
}

bool view_read(struct view *view, const char *folder, const char *path, struct buffer *content)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    AUTO_CLOSE int fd = -1;
    struct error cause;

    if (!view_find_source(view, &resolved, folder, path))
        return false;
    /* No link is followed, so one that has appeared since the check leads nowhere. */
    fd = path_open(AT_FDCWD, resolved.real);
    if (path_read_located(fd, content, &cause))
        return true;
    if (cause.code != EACCES && cause.code != EISDIR)
        notice_printf(view->launch, "not using %s: %s", resolved.real, cause.message);
    return false;
}

void view_add_links(struct view *view, const struct resolved_path *resolved)
{
    char destination[PATH_MAX];

    for (size_t i = 0; i < resolved->links.count; i++) {
        ssize_t length = readlink(resolved->links.items[i], destination, sizeof(destination) - 1);

        if (length > 0) {
            destination[length] = '\0';
            plan_add_text(&view->plan, MOUNT_LINK, resolved->links.items[i], destination);
        }
    }
}

void view_add(struct view *view, enum mount_kind kind, const struct resolved_path *resolved)
{
    plan_add(&view->plan, kind, resolved->real, resolved->mode);
    if (kind != MOUNT_HIDE)
        view_add_links(view, resolved);
}

bool view_add_path(struct view *view, enum mount_kind kind, const char *folder, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!view_find(view, &resolved, folder, path))
        return false;
    view_add(view, kind, &resolved);
    return true;
}

const char *view_escaping_link(const struct view *view, const struct resolved_path *resolved)
{
    for (size_t i = 0; i < view->plan.count; i++) {
        const struct mount *tree = &view->plan.mounts[i];

        if ((tree->kind != MOUNT_WRITE && strcmp(tree->path, view->workspace) != 0) ||
            path_is_within(resolved->real, tree->path))
            continue;
        for (size_t j = 0; j < resolved->links.count; j++)
            if (path_is_within(resolved->links.items[j], tree->path))
                return resolved->links.items[j];
    }
    return NULL;
}

/*
 * The plan alone cannot tell: when a protected file is replaced from outside, as editors do, the
 * kernel drops the mount that was on it. What the workload opened then, it can write ever after.
 */
static bool is_writable(const struct view *view, int root, const char *path)
{
    AUTO_CLOSE int fd = -1;
    struct statvfs status;

    if (!plan_find(&view->plan, MOUNT_WRITE, path))
        return false;
    for (size_t i = 0; i < view->plan.count; i++)
        if (view->plan.mounts[i].has_lapsed && path_is_within(path, view->plan.mounts[i].path))
            return true;
    fd = path_open(root, path + 1);
    return fd < 0 || fstatvfs(fd, &status) < 0 || !(status.f_flag & ST_RDONLY);
}

bool view_can_write(const struct view *view, int root, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!path_resolve(&resolved, view->workspace, path))
        return true;
    for (size_t i = 0; i < resolved.links.count; i++)
        if (is_writable(view, root, resolved.links.items[i]))
            return true;
    return is_writable(view, root, resolved.found);
}

void view_free(struct view *view)
{
    plan_free(&view->plan);
    for (size_t i = 0; i < view->grant_count; i++)
        resolved_path_free(&view->grants[i].resolved);
    free(view->grants);
    strings_free(&view->devices);
    free(view->workspace);
    free(view->home);
    free(view->host_home);
    free(view->repository);
    free(view->checkout);
    free(view->kept_home);
    free(view->project_home);
    if (view->hide_globs)
        globs_free(view->hide_globs);
    free(view->hide_globs);
    strings_free(&view->absent);
    if (view->protect_globs)
        globs_free(view->protect_globs);
    free(view->protect_globs);
}
