/*
 * A cover is put on a name, and a file can have several. Symbolic links all end at the real path.
 * Bind mounts are found in the mount table, and hard links by searching what is granted.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/mountinfo.h"
#include "launcher/view.h"

enum {
    TABLE_MAX = 64 << 20,
    DEPTH_MAX = 128
};

/* A line of mountinfo; see proc(5). */
struct host_mount {
    char device[32];
    char root[PATH_MAX]; /* within its filesystem */
    char point[PATH_MAX];
};

static bool take_mount(struct cursor *table, struct host_mount *mount)
{
    struct mountinfo fields;
    struct cursor line;

    while (cursor_take_field(table, '\n', &line))
        if (mountinfo_parse(line, &fields) &&
            cursor_to_string(fields.device, mount->device, sizeof(mount->device)) &&
            mountinfo_path(fields.root, mount->root) && mountinfo_path(fields.point, mount->point))
            return true;
    return false;
}

/* `path`, which is within `from`, as it would be within `to`. */
static bool rebase(const char *path, const char *from, const char *to, char result[PATH_MAX])
{
    const char *rest = path + strlen(from);

    if (!rest[0])
        return snprintf(result, PATH_MAX, "%s", to) < PATH_MAX;
    return path_join(to, rest + (rest[0] == '/'), result);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* The check is for a mount that another has since covered. */
static void hide_if_same(struct view *view, const char *alias, const char *path)
{
    struct stat ours, theirs;

    if (lstat(path, &ours) == 0 && lstat(alias, &theirs) == 0 && is_same_file(&ours, &theirs))
        plan_hide(&view->plan, alias, ours.st_mode);
}

/* Hides what other mounts of the same filesystem show of `path`, which `home` holds. */
static void hide_aliases(struct view *view, struct cursor table, const struct host_mount *home,
                         const char *path)
{
    char inner[PATH_MAX], other[PATH_MAX];
    struct host_mount mount;

    if (!rebase(path, home->point, home->root, inner))
        return;
    while (take_mount(&table, &mount)) {
        if (strcmp(mount.device, home->device) != 0)
            continue;
        if (path_is_within(inner, mount.root) && rebase(inner, mount.root, mount.point, other))
            hide_if_same(view, other, path);
        else if (path_is_within(mount.root, inner) && rebase(mount.root, inner, path, other))
            hide_if_same(view, mount.point, other);
    }
}

static void hide_in_every_mount(struct view *view, struct cursor table, const char *path,
                                mode_t mode)
{
    struct cursor rest = table;
    struct host_mount mount;

    plan_hide(&view->plan, path, mode);
    while (take_mount(&rest, &mount))
        if (path_is_within(path, mount.point))
            hide_aliases(view, table, &mount, path);
}

static void find_names(struct view *view, const char *path, const struct stat *file, unsigned depth,
                       struct strings *names)
{
    AUTO_FOLDER DIR *folder = NULL;
    const struct dirent *entry;
    char child[PATH_MAX];
    struct stat status;

    if (lstat(path, &status) < 0)
        return;
    if (is_same_file(&status, file))
        view->plan.failed |= !strings_add(names, path);
    if (S_ISDIR(status.st_mode) && depth < DEPTH_MAX)
        folder = opendir(path);
    while ((entry = path_next_entry(folder)))
        if (path_join(path, entry->d_name, child))
            find_names(view, child, file, depth + 1, names);
}

static void hide_hard_links(struct view *view, const char *path)
{
    CLEANUP(strings_free) struct strings names = {0};
    struct stat file;

    if (lstat(path, &file) < 0 || S_ISDIR(file.st_mode) || file.st_nlink < 2)
        return;
    for (size_t i = 0; i < view->plan.count; i++) {
        const struct mount *tree = &view->plan.mounts[i];

        if (tree->kind == MOUNT_READ || tree->kind == MOUNT_WRITE || tree->kind == MOUNT_OVERLAY)
            find_names(view, tree->path, &file, 0, &names);
    }
    for (size_t i = 0; i < names.count; i++)
        plan_hide(&view->plan, names.items[i], file.st_mode);
}

static bool hide(struct view *view, struct cursor table, const char *written, struct error *error)
{
    AUTO_ROUTE struct route route;

    view_find_written(view, &route, written, "hiding");
    if (route.problem == ENOENT || route.problem == ENOTDIR)
        return true;
    /* A folder that cannot be searched is hidden whole, since its owner could change its mode. */
    if (route.problem && route.problem != EACCES)
        return error_set(error, "cannot hide %s: %s", written, strerror(route.problem));
    if (path_is_within(view->workspace, route.found))
        return error_set(error, "cannot hide %s: it holds the working directory", written);
    /* Were a link changed, the next run would hide something else. */
    for (size_t i = 0; i < route.links.count; i++)
        plan_add(&view->plan, MOUNT_PROTECT, route.links.items[i], S_IFLNK);
    hide_in_every_mount(view, table, route.found, route.mode);
    hide_hard_links(view, route.found);
    return true;
}

bool hide_plan(struct view *view, struct error *error)
{
    const struct strings *paths = &view->launch->policy->filesystem.hide;
    AUTO_BUFFER struct buffer table = buffer_make(TABLE_MAX);

    if (paths->count > 0 && !file_read(AT_FDCWD, "/proc/self/mountinfo", &table, error))
        return false;
    for (size_t i = 0; i < paths->count; i++)
        if (!hide(view, buffer_view(&table), paths->items[i], error))
            return false;
    return true;
}
