#include "launcher/view.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"

#define SPARE_HOME "/home/sandbox"

bool view_find(struct view *view, struct route *route, const char *folder, const char *path)
{
    if (!route_find(route, folder, path)) {
        view->plan.failed = true;
        route->problem = ENOMEM;
    }
    return route->problem == 0;
}

void view_add_links(struct view *view, const struct route *route)
{
    char destination[PATH_MAX];

    for (size_t i = 0; i < route->links.count; i++) {
        ssize_t length = readlink(route->links.items[i], destination, sizeof(destination) - 1);

        if (length > 0) {
            destination[length] = '\0';
            plan_add_text(&view->plan, MOUNT_LINK, route->links.items[i], destination);
        }
    }
}

void view_add(struct view *view, enum mount_kind kind, const struct route *route)
{
    plan_add(&view->plan, kind, route->real, route->mode);
    if (kind != MOUNT_HIDE)
        view_add_links(view, route);
}

bool view_add_path(struct view *view, enum mount_kind kind, const char *folder, const char *path)
{
    AUTO_ROUTE struct route route;

    if (!view_find(view, &route, folder, path))
        return false;
    view_add(view, kind, &route);
    return true;
}

const char *view_escaping_link(const struct view *view, const struct route *route)
{
    for (size_t i = 0; i < view->plan.count; i++) {
        const struct mount *tree = &view->plan.mounts[i];

        if (tree->kind != MOUNT_WRITE || path_is_within(route->real, tree->path))
            continue;
        for (size_t j = 0; j < route->links.count; j++)
            if (path_is_within(route->links.items[j], tree->path))
                return route->links.items[j];
    }
    return NULL;
}

/* Service accounts have homes such as /, /bin and /usr/sbin, which an empty one must not cover. */
static bool can_be_emptied(const struct view *view, const struct route *home)
{
    const struct mount *system = plan_find(&view->plan, MOUNT_INSTALLED, home->real);
    const char *name = path_name(home->real);

    if (!name[0] || (!home->problem && !S_ISDIR(home->mode)) || home->problem == ENOTDIR ||
        path_is_within(home->real, "/proc") || strcmp(home->real, "/dev") == 0)
        return false;
    return !system || (!home->problem && strcmp(system->path, home->real) != 0 &&
                       strcmp(name, "bin") != 0 && strcmp(name, "sbin") != 0);
}

static void plan_home(struct view *view)
{
    AUTO_FREE char *home = folder_home();
    AUTO_ROUTE struct route route;

    view_find(view, &route, "/", home ? home : "/");
    if (home && can_be_emptied(view, &route)) {
        view->home = STEAL(home);
        view->host_home = strdup(route.real);
        view->plan.failed |= !view->host_home;
        view_add_links(view, &route);
    } else {
        view->home = strdup(SPARE_HOME);
    }
    view->plan.failed |= !view->home;
    plan_add(&view->plan, MOUNT_SCRATCH, view->host_home ? view->host_home : SPARE_HOME,
             S_IFDIR | 0700);
}

bool view_begin(struct view *view, const struct launch *launch, struct error *error)
{
    view->workspace = getcwd(NULL, 0);
    if (!view->workspace)
        return error_errno(error, "cannot find the working directory");
    system_plan(view);
    plan_home(view);
    if (!etc_plan(view, launch->resolv_conf, error) || !grants_plan(view, launch, error))
        return false;
    protect_plan(view, launch);
    return !view->plan.failed || error_no_memory(error);
}

bool view_finish(struct view *view, const struct command *command, const char *search_path,
                 struct error *error)
{
    toolchains_plan(view, command, search_path);
    return plan_settle(&view->plan) || error_no_memory(error);
}

/*
 * The plan alone cannot tell: when a protected file is replaced from outside, as editors do, the
 * kernel drops the mount that was on it.
 */
static bool is_writable(const struct view *view, int root, const char *path)
{
    AUTO_CLOSE int fd = -1;
    struct statvfs status;

    if (!plan_find(&view->plan, MOUNT_WRITE, path))
        return false;
    fd = path_open(root, path + 1);
    return fd < 0 || fstatvfs(fd, &status) < 0 || !(status.f_flag & ST_RDONLY);
}

bool view_can_write(const struct view *view, int root, const char *path)
{
    AUTO_ROUTE struct route route;

    if (!route_find(&route, view->workspace, path))
        return true;
    for (size_t i = 0; i < route.links.count; i++)
        if (is_writable(view, root, route.links.items[i]))
            return true;
    return is_writable(view, root, route.found);
}

void view_describe(UNUSED const struct view *view, UNUSED int scratch, UNUSED struct buffer *json)
{
}

void view_report(const struct view *view, const struct launch *launch, UNUSED int scratch,
                 struct buffer *json)
{
    protect_report(view, launch, json);
}

void view_free(struct view *view)
{
    plan_free(&view->plan);
    free(view->workspace);
    free(view->home);
    free(view->host_home);
    strings_free(&view->absent);
}
