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
#include "launcher/fs/globs.h"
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

/* A hidden file that has other names. */
struct linked {
    dev_t device;
    ino_t inode;
    char *path;
};

/* A glob may match thousands of files, so the plan is changed, and searched, once for them all. */
struct hiding {
    struct view *view;
    struct buffer table; /* of mounts */
    struct plan covers;  /* not yet in the view's plan */
    struct linked *linked;
    size_t linked_count;
    struct strings closed; /* folders that may hold more names, and cannot be searched for them */
};

static void hiding_free(struct hiding *hiding)
{
    buffer_free(&hiding->table);
    plan_free(&hiding->covers);
    for (size_t i = 0; i < hiding->linked_count; i++)
        free(hiding->linked[i].path);
    free(hiding->linked);
    strings_free(&hiding->closed);
}

/* plan_hide goes through the whole plan, so it gets only the covers that have entries beneath. */
static void add_covers(struct hiding *hiding)
{
    CLEANUP(strings_free) struct strings paths = {0};
    CLEANUP(strings_free) struct strings occupied = {0};
    struct plan *plan = &hiding->view->plan, *covers = &hiding->covers;

    for (size_t i = 0; i < covers->count; i++)
        plan->failed |= !strings_add(&paths, covers->mounts[i].path);
    paths_sort(&paths);
    for (size_t i = 0; i < plan->count; i++) {
        const char *above = paths_find_above(&paths, plan->mounts[i].path);

        plan->failed |= above && !strings_add(&occupied, above);
    }
    paths_sort(&occupied);
    for (size_t i = 0; i < covers->count; i++) {
        const struct mount *cover = &covers->mounts[i];

        if (paths_find_above(&occupied, cover->path))
            plan_hide(plan, cover->path, cover->mode);
        else
            plan_add(plan, MOUNT_HIDE, cover->path, cover->mode);
    }
    plan->failed |= covers->failed;
    plan_free(covers);
}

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
static void hide_if_same(struct hiding *hiding, const char *alias, const char *path)
{
    struct view *view = hiding->view;
    struct stat ours, theirs;

    if (strcmp(alias, path) != 0 && examine(view, path, &ours) && examine(view, alias, &theirs) &&
        stat_is_same_file(&ours, &theirs))
        plan_add(&hiding->covers, MOUNT_HIDE, alias, ours.st_mode);
}

/* Hides what other mounts of the same filesystem show of `path`, which `home` holds. */
static void hide_aliases(struct hiding *hiding, const struct host_mount *home, const char *path)
{
    struct cursor table = buffer_view(&hiding->table);
    struct view *view = hiding->view;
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
            hide_if_same(hiding, other, path);
        else if (path_is_within(mount.root, inner) && rebase(view, mount.root, inner, path, other))
            hide_if_same(hiding, mount.point, other);
    }
}

static int compare_linked(const void *left, const void *right)
{
    const struct linked *a = left, *b = right;

    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

static bool find_names(struct hiding *hiding, const char *path, unsigned depth);

/* False if there may be more in the folder than was seen. */
static bool search_folder(struct hiding *hiding, const char *path, unsigned depth)
{
    AUTO_FOLDER DIR *folder = depth < DEPTH_MAX && access(path, X_OK) == 0 ? opendir(path) : NULL;
    const struct dirent *entry;
    char child[PATH_MAX];

    while ((entry = path_next_entry(folder)))
        if (!path_join(path, entry->d_name, child) || !find_names(hiding, child, depth + 1))
            return false;
    return folder && errno == 0;
}

/* False, with errno, if it cannot be told what is at `path`. */
static bool find_names(struct hiding *hiding, const char *path, unsigned depth)
{
    struct stat status;

    if (lstat(path, &status) < 0)
        return path_is_absent(errno);
    if (bsearch(&(struct linked){status.st_dev, status.st_ino, NULL}, hiding->linked,
                hiding->linked_count, sizeof(struct linked), compare_linked))
        plan_add(&hiding->covers, MOUNT_HIDE, path, status.st_mode);
    /* A workload can enter a folder that it cannot list, and open one that it owns. */
    if (S_ISDIR(status.st_mode) && !search_folder(hiding, path, depth) &&
        (status.st_uid == geteuid() || access(path, X_OK) == 0 || errno != EACCES))
        hiding->covers.failed |= !strings_add(&hiding->closed, path);
    return true;
}

static bool hide_hard_links(struct hiding *hiding, struct error *error)
{
    struct view *view = hiding->view;
    const char *path;

    if (hiding->linked_count == 0 || view->plan.failed)
        return true;
    path = hiding->linked[0].path;
    qsort(hiding->linked, hiding->linked_count, sizeof(struct linked), compare_linked);
    for (size_t i = 0; i < view->plan.count; i++) {
        const struct mount *tree = &view->plan.mounts[i];

        if ((tree->kind == MOUNT_READ || tree->kind == MOUNT_WRITE ||
             tree->kind == MOUNT_OVERLAY) &&
            !find_names(hiding, tree->path, 0))
            view_check(view, "search for hard links in", tree->path, errno);
    }
    for (size_t i = 0; i < hiding->closed.count; i++) {
        const char *folder = hiding->closed.items[i];

        if (path_is_within(view->workspace, folder))
            return error_set(error, "cannot hide %s: %s cannot be searched for its hard links",
                             path, folder);
        notice_printf(view->launch, "hiding all of %s: it cannot be searched for hard links to %s",
                      folder, path);
        plan_add(&hiding->covers, MOUNT_HIDE, folder, S_IFDIR);
    }
    add_covers(hiding);
    return true;
}

static void note_hard_links(struct hiding *hiding, const char *path)
{
    struct linked *linked;
    struct stat status;

    if (!examine(hiding->view, path, &status) || S_ISDIR(status.st_mode) || status.st_nlink < 2)
        return;
    linked = ARRAY_PUSH(hiding->linked, hiding->linked_count);
    if (linked)
        *linked = (struct linked){status.st_dev, status.st_ino, strdup(path)};
    hiding->covers.failed |= !linked || !linked->path;
}

static bool hide_resolved(struct hiding *hiding, const struct resolved_path *resolved,
                          const char *written, struct error *error)
{
    struct cursor table = buffer_view(&hiding->table);
    struct view *view = hiding->view;
    struct host_mount mount;
    struct stat status;

    if (path_is_absent(resolved->problem)) {
        notice_printf(view->launch, "not hiding %s: it does not exist", written);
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
    plan_add(&hiding->covers, MOUNT_HIDE, resolved->found, resolved->mode);
    while (take_mount(view, &table, &mount))
        if (path_is_within(resolved->found, mount.point))
            hide_aliases(hiding, &mount, resolved->found);
    note_hard_links(hiding, resolved->found);
    return true;
}

static bool hide(struct hiding *hiding, const struct plain_path *plain, struct error *error)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    view_find(hiding->view, &resolved, "/", plain->path);
    return (plain->is_spare && path_is_absent(resolved.problem)) ||
           hide_resolved(hiding, &resolved, plain->written, error);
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

static bool hide_secret(struct hiding *hiding, const char *file, struct error *error)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    struct view *view = hiding->view;

    view_find(view, &resolved, "/", file);
    if (!resolved.problem && is_shown(&view->plan, resolved.found))
        notice_printf(view->launch,
                      "warning: the secret %s is hidden only until it is replaced, since the "
                      "command can see its folder; keep it elsewhere, or rewrite it only in place",
                      file);
    return hide_resolved(hiding, &resolved, file, error);
}

bool hide_plan(struct view *view, struct error *error)
{
    const struct patterns *patterns = &view->launch->policy->filesystem.hide;
    const struct secrets *secrets = &view->launch->policy->secrets;
    CLEANUP(hiding_free) struct hiding hiding = {view, .table = buffer_make(TABLE_MAX)};
    struct globs *globs;

    if (patterns->count + secrets->count == 0)
        return true;
    if (!(globs = view->hide_globs = calloc(1, sizeof(*globs))))
        return error_no_memory(error);
    globs_expand(view, patterns, "hide", "hiding", globs);
    if (!view_is_sound(view, error) ||
        !file_read(AT_FDCWD, "/proc/self/mountinfo", &hiding.table, error))
        return false;
    for (size_t i = 0; i < globs->spellings.count; i++)
        protect_watch(view, "/", globs->spellings.items[i]);
    for (size_t i = 0; i < globs->plain_count; i++)
        if (!hide(&hiding, &globs->plain[i], error))
            return false;
    for (size_t i = 0; i < globs->matches.paths.count; i++) {
        char *path = globs->matches.paths.items[i];

        if (!hide(&hiding, &(struct plain_path){path, path, false}, error))
            return false;
    }
    add_covers(&hiding);
    for (size_t i = 0; i < secrets->count; i++)
        if (secrets->items[i].file && !hide_secret(&hiding, secrets->items[i].file, error))
            return false;
    add_covers(&hiding);
    return hide_hard_links(&hiding, error);
}
