/*
 * A cover is put on a name, and a file can have several. Symbolic links all end at the real path.
 * Bind mounts are found in the mount table, and hard links by searching what is granted.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/mountinfo.h"
#include "launcher/fs/steps.h"

enum {
    TABLE_MAX = 64 << 20,
    DEPTH_MAX = 128
};

/* A line of mountinfo; see proc(5). */
struct host_mount {
    char device[32];
    char root[PATH_MAX]; /* within its filesystem */
    char point[PATH_MAX];
    bool is_cut; /* one of those did not fit */
};

static bool copy_path(struct view *view, struct cursor escaped, char path[PATH_MAX])
{
    AUTO_BUFFER struct buffer plain = buffer_make(TABLE_MAX);

    mountinfo_unescape(escaped, &plain);
    view->plan.failed |= plain.failed;
    return snprintf(path, PATH_MAX, "%s", buffer_string(&plain)) < PATH_MAX;
}

static bool take_mount(struct view *view, struct cursor *table, struct host_mount *mount)
{
    struct mountinfo fields;
    struct cursor line;

    if (!cursor_take_field(table, '\n', &line))
        return false;
    if (!mountinfo_parse(line, &fields) ||
        !cursor_to_string(fields.device, mount->device, sizeof(mount->device))) {
        view_fail(view, "cannot hide files: the list of mounts is malformed");
        return false;
    }
    mount->is_cut = !copy_path(view, fields.root, mount->root);
    mount->is_cut |= !copy_path(view, fields.point, mount->point);
    return true;
}

/* `path`, which is within `from`, as it would be within `to`. */
static bool rebase(struct view *view, const char *path, const char *from, const char *to,
                   char result[PATH_MAX])
{
    const char *rest = path + strlen(from);

    if (rest[0] ? path_join(to, rest + (rest[0] == '/'), result)
                : snprintf(result, PATH_MAX, "%s", to) < PATH_MAX)
        return true;
    view_check(view, "hide what is mounted at", to, ENAMETOOLONG);
    return false;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool examine(struct view *view, const char *path, struct stat *status)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!view_find_checked(view, "hide what is in", &resolved, "/", path))
        return false;
    if (lstat(path, status) == 0)
        return true;
    view_check(view, "hide", path, errno);
    return false;
}

/* The check is for a mount that another has since covered. */
static void hide_if_same(struct view *view, const char *alias, const char *path)
{
    struct stat ours, theirs;

    if (examine(view, path, &ours) && examine(view, alias, &theirs) && is_same_file(&ours, &theirs))
        plan_hide(&view->plan, alias, ours.st_mode);
}

/* Hides what other mounts of the same filesystem show of `path`, which `home` holds. */
static void hide_aliases(struct view *view, struct cursor table, const struct host_mount *home,
                         const char *path)
{
    char inner[PATH_MAX], other[PATH_MAX];
    struct host_mount mount;

    if (!rebase(view, path, home->point, home->root, inner))
        return;
    while (take_mount(view, &table, &mount)) {
        if (strcmp(mount.device, home->device) != 0)
            continue;
        if (mount.is_cut)
            view_check(view, "hide what is mounted at", mount.point, ENAMETOOLONG);
        else if (path_is_within(inner, mount.root) &&
                 rebase(view, inner, mount.root, mount.point, other))
            hide_if_same(view, other, path);
        else if (path_is_within(mount.root, inner) && rebase(view, mount.root, inner, path, other))
            hide_if_same(view, mount.point, other);
    }
}

struct search {
    struct stat file;
    struct strings names;
    struct strings closed; /* folders that may hold more names, and cannot be searched for them */
    bool failed;
};

static bool find_names(struct search *search, const char *path, unsigned depth);

/* False if there may be more in the folder than was seen. */
static bool search_folder(struct search *search, const char *path, unsigned depth)
{
    AUTO_FOLDER DIR *folder = depth < DEPTH_MAX && access(path, X_OK) == 0 ? opendir(path) : NULL;
    const struct dirent *entry;
    char child[PATH_MAX];

    while ((entry = path_next_entry(folder)))
        if (!path_join(path, entry->d_name, child) || !find_names(search, child, depth + 1))
            return false;
    return folder && errno == 0;
}

/* False, with errno, if it cannot be told what is at `path`. */
static bool find_names(struct search *search, const char *path, unsigned depth)
{
    struct stat status;

    if (lstat(path, &status) < 0)
        return path_is_absent(errno);
    if (is_same_file(&status, &search->file))
        search->failed |= !strings_add(&search->names, path);
    /* A workload can enter a folder that it cannot list, and open one that it owns. */
    if (S_ISDIR(status.st_mode) && !search_folder(search, path, depth) &&
        (status.st_uid == geteuid() || access(path, X_OK) == 0 || errno != EACCES))
        search->failed |= !strings_add(&search->closed, path);
    return true;
}

static void search_free(struct search *search)
{
    strings_free(&search->names);
    strings_free(&search->closed);
}

static bool hide_hard_links(struct view *view, const char *path, struct error *error)
{
    CLEANUP(search_free) struct search search = {0};

    if (!examine(view, path, &search.file) || S_ISDIR(search.file.st_mode) ||
        search.file.st_nlink < 2)
        return true;
    for (size_t i = 0; i < view->plan.count; i++) {
        const struct mount *tree = &view->plan.mounts[i];

        if ((tree->kind == MOUNT_READ || tree->kind == MOUNT_WRITE ||
             tree->kind == MOUNT_OVERLAY) &&
            !find_names(&search, tree->path, 0))
            view_check(view, "search for hard links in", tree->path, errno);
    }
    view->plan.failed |= search.failed;
    for (size_t i = 0; i < search.names.count; i++)
        plan_hide(&view->plan, search.names.items[i], search.file.st_mode);
    for (size_t i = 0; i < search.closed.count; i++) {
        const char *folder = search.closed.items[i];

        if (path_is_within(view->workspace, folder))
            return error_set(error, "cannot hide %s: %s cannot be searched for its hard links",
                             path, folder);
        notice_printf(view->launch, "hiding all of %s: it cannot be searched for hard links to %s",
                      folder, path);
        plan_hide(&view->plan, folder, S_IFDIR);
    }
    return true;
}

static bool hide_resolved(struct view *view, struct cursor table,
                          const struct resolved_path *resolved, const char *written,
                          struct error *error)
{
    struct cursor rest = table;
    struct host_mount mount;
    struct stat status;

    if (resolved->problem == ENOENT || resolved->problem == ENOTDIR) {
        notice_printf(view->launch, "not hiding %s: it does not exist%s", written,
                      strpbrk(written, "*?[") ? ", and globs are not expanded" : "");
        return true;
    }
    /* A workload could have closed it, so that the file in it cannot be matched to its hard links.
     */
    if (resolved->problem == EACCES && plan_find(&view->plan, MOUNT_WRITE, resolved->found) &&
        lstat(resolved->found, &status) == 0 && status.st_uid == geteuid())
        return error_set(error, "cannot hide %s: %s cannot be entered; open it with chmod u+rx",
                         written, resolved->found);
    /* A folder that cannot be searched is hidden whole, since its owner could change its mode. */
    if (resolved->problem && resolved->problem != EACCES)
        return error_set(error, "cannot hide %s: %s", written, strerror(resolved->problem));
    if (path_is_within(view->workspace, resolved->found))
        return error_set(error, "cannot hide %s: it holds the working directory", written);
    /* Were a link changed, the next run would hide something else. */
    for (size_t i = 0; i < resolved->links.count; i++)
        plan_add(&view->plan, MOUNT_PROTECT, resolved->links.items[i], S_IFLNK);
    plan_hide(&view->plan, resolved->found, resolved->mode);
    while (take_mount(view, &rest, &mount))
        if (path_is_within(resolved->found, mount.point))
            hide_aliases(view, table, &mount, resolved->found);
    return hide_hard_links(view, resolved->found, error);
}

static bool hide(struct view *view, struct cursor table, const char *written, struct error *error)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!view_find_written(view, &resolved, written, "hiding") && resolved.problem == ENOENT)
        return true;
    return hide_resolved(view, table, &resolved, written, error);
}

/* When a file is renamed over, the kernel drops the mount that covered it. */
static bool is_shown(const struct plan *plan, const char *path)
{
    static const enum mount_kind kinds[] = {MOUNT_WRITE, MOUNT_READ, MOUNT_OVERLAY,
                                            MOUNT_INSTALLED};

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (plan_find(plan, kinds[i], path))
            return !plan_find(plan, MOUNT_HIDE, path);
    return false;
}

static bool hide_secret(struct view *view, struct cursor table, const char *file,
                        struct error *error)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    view_find(view, &resolved, "/", file);
    if (!resolved.problem && is_shown(&view->plan, resolved.found))
        notice_printf(view->launch,
                      "warning: the secret %s is hidden only until it is replaced, since the "
                      "command can see its folder; keep it elsewhere, or rewrite it only in place",
                      file);
    return hide_resolved(view, table, &resolved, file, error);
}

bool hide_plan(struct view *view, struct error *error)
{
    const struct patterns *paths = &view->launch->policy->filesystem.hide;
    const struct secrets *secrets = &view->launch->policy->secrets;
    AUTO_BUFFER struct buffer table = buffer_make(TABLE_MAX);

    if (paths->count + secrets->count > 0 &&
        !file_read(AT_FDCWD, "/proc/self/mountinfo", &table, error))
        return false;
    for (size_t i = 0; i < paths->count; i++)
        if (!hide(view, buffer_view(&table), paths->items[i].text, error))
            return false;
    for (size_t i = 0; i < secrets->count; i++)
        if (secrets->items[i].file &&
            !hide_secret(view, buffer_view(&table), secrets->items[i].file, error))
            return false;
    return true;
}
