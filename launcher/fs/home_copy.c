/*
 * filesystem.copy. The files are read while the plan is made, with links followed, and init writes
 * them into the scratch space.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/credential.h"
#include "base/fd.h"
#include "base/tree.h"
#include "launcher/fs/globs.h"
#include "launcher/fs/steps.h"

enum {
    COPY_MIB_MAX = 64,
    COPY_FILES_MAX = 10000,
    NOTICES_MAX = 5,
};

/* One entry of the list. */
struct copying {
    struct view *view;
    bool is_own;      /* the user's own policy names it, and not a preset or a project's */
    struct plan plan; /* joins the view's only if it is whole */
    size_t bytes, left_out;
    bool is_too_large;
};

struct ancestor {
    const char *real;
    const struct ancestor *parent;
};

/* A glob is searched for only in what is mounted, and so is a hidden file's other name. */
static bool is_hidden(const struct view *view, const char *path, const char *real)
{
    struct stat status, hidden;

    if (lstat(real, &status) < 0 || globs_match(view->hide_globs, path, S_ISDIR(status.st_mode)) ||
        globs_match(view->hide_globs, real, S_ISDIR(status.st_mode)))
        return true;
    for (size_t i = 0; S_ISREG(status.st_mode) && status.st_nlink > 1 && i < view->plan.count; i++)
        if (view->plan.mounts[i].kind == MOUNT_HIDE &&
            lstat(view->plan.mounts[i].path, &hidden) == 0 && stat_is_same_file(&status, &hidden))
            return true;
    return false;
}

static bool is_named_as_credential(const char *path, struct cursor content)
{
    const char *mark = credential_mark_of_file(path_name(path));

    return mark && (!mark[0] || (content.length > 0 &&
                                 memmem(content.data, content.length, mark, strlen(mark))));
}

static bool is_settings(const char *path)
{
    static const char *const endings[] = {".json", ".jsonc", ".toml", ".yaml", ".yml",
                                          ".ini",  ".conf",  ".cfg",  "rc",    "config"};
    struct cursor name = cursor_from_string(path);

    for (size_t i = 0; i < ARRAY_SIZE(endings); i++)
        if (cursor_skip_suffix(&name, endings[i]))
            return true;
    return false;
}

static void copy_file(struct copying *copying, const char *path,
                      const struct resolved_path *resolved, bool is_named)
{
    AUTO_BUFFER struct buffer content = buffer_make((COPY_MIB_MAX << 20) + 1);
    AUTO_CLOSE int fd = path_open(AT_FDCWD, resolved->real);
    const struct launch *launch = copying->view->launch;
    const char *mark = strpbrk(path, " \t\"&()*;<>?[\\`|") ? "'" : "";
    struct cursor bytes;
    struct stat status;
    struct error cause;

    if (!path_read_located(fd, &content, &cause)) {
        if (fstat(fd, &status) == 0 && status.st_size > COPY_MIB_MAX << 20)
            copying->is_too_large = true;
        else
            notice_printf(launch, "not copying %s: %s", path, cause.message);
        return;
    }
    bytes = buffer_view(&content);
    if (!(copying->is_own && is_named) &&
        (is_named_as_credential(path, bytes) || is_named_as_credential(resolved->real, bytes) ||
         (!copying->is_own && credential_in_text(bytes, is_settings(path))))) {
        if (copying->left_out++ < NOTICES_MAX)
            notice_printf(launch,
                          "not copying %s: it may hold a credential; to copy it: --copy %s%s%s",
                          path, mark, path, mark);
        return;
    }
    copying->bytes += bytes.length;
    plan_add_file(&copying->plan, MOUNT_PRIVATE, path, bytes, resolved->mode | S_IRUSR | S_IWUSR);
}

/* A clone among the copied files, such as a skill, has links that are its author's. */
static bool leaves_clone(const struct ancestor *folder, const char *real)
{
    const struct ancestor *entry = folder;
    char top[PATH_MAX], above[PATH_MAX], dot_git[PATH_MAX];

    while (entry->parent)
        entry = entry->parent;
    snprintf(top, sizeof(top), "%s", folder->real);
    path_parent(entry->real, above);
    for (; !path_is_within(real, top) && !path_is_within(above, top); path_parent(top, top))
        if (path_join(top, ".git", dot_git) && access(dot_git, F_OK) == 0)
            return true;
    return false;
}

static void copy_path(struct copying *copying, const char *path, const struct ancestor *parent)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    AUTO_FOLDER DIR *folder = NULL;
    struct view *view = copying->view;
    const struct dirent *entry;
    char child[PATH_MAX];

    if (!view_find_source(view, &resolved, "/", path) || path_is_within(resolved.real, "/proc") ||
        is_hidden(view, path, resolved.real)) {
        if (resolved.problem && (!path_is_absent(resolved.problem) || (copying->is_own && !parent)))
            notice_printf(view->launch, "not copying %s: %s", path, strerror(resolved.problem));
        else if (!resolved.problem && view_escaping_link(view, &resolved))
            notice_printf(view->launch, "not copying %s: a workload may have made the link %s",
                          path, view_escaping_link(view, &resolved));
        return;
    }
    /* A link back up would copy without end, and bring along all that lies beside the folder. */
    for (const struct ancestor *above = parent; above; above = above->parent)
        if (path_is_within(above->real, resolved.real))
            return;
    if (parent && leaves_clone(parent, resolved.real)) {
        notice_printf(view->launch, "not copying %s: it is a link out of a clone, to %s", path,
                      resolved.real);
    } else if (S_ISREG(resolved.mode)) {
        copy_file(copying, path, &resolved, !parent);
    } else if (S_ISDIR(resolved.mode)) {
        plan_add(&copying->plan, MOUNT_PRIVATE, path, S_IFDIR | 0700);
        if (!(folder = opendir(resolved.real)))
            notice_printf(view->launch, "not copying %s: %m", path);
    }
    copying->is_too_large |=
        copying->bytes > COPY_MIB_MAX << 20 || copying->plan.count > COPY_FILES_MAX;
    while (!copying->is_too_large && (entry = path_next_entry(folder)))
        if ((copying->is_own || strcmp(entry->d_name, ".git") != 0) &&
            path_join(path, entry->d_name, child))
            copy_path(copying, child, &(struct ancestor){resolved.real, parent});
}

/* The kept home's own entries in a folder that is copied stay in sight, and stay kept. */
static void show_kept(struct view *view, const struct plan *copy, const char *path)
{
    AUTO_FOLDER DIR *folder = NULL;
    const struct dirent *entry;
    char kept[PATH_MAX], inner[PATH_MAX], source[PATH_MAX];
    struct stat status;

    plan_add(&view->plan, MOUNT_SCRATCH, path, S_IFDIR | 0700);
    if (path_join(view->kept_home, home_relative(view, path), kept))
        folder = tree_open_folder(AT_FDCWD, kept);
    while ((entry = path_next_entry(folder))) {
        if (!path_join(path, entry->d_name, inner) || !path_join(kept, entry->d_name, source) ||
            !tree_stat(AT_FDCWD, source, &status))
            continue;
        if (plan_find_at(copy, MOUNT_PRIVATE, inner))
            notice_printf(view->launch, "the copy of %s covers the kept home's own, %s", inner,
                          source);
        else
            plan_add_file(&view->plan, MOUNT_HOME, inner, cursor_from_string(source),
                          status.st_mode);
    }
}

static void copy(struct view *view, const char *path, bool is_own)
{
    struct copying copying = {view, is_own, .bytes = view->copied_bytes};

    copy_path(&copying, path, NULL);
    if (copying.left_out > NOTICES_MAX)
        notice_printf(view->launch, "nor %zu more such files in %s", copying.left_out - NOTICES_MAX,
                      path);
    if (copying.is_too_large) {
        struct error error;

        error_set(&error,
                  "%.512s: copies are limited to %d MiB in all, and to %d files each; show it with "
                  "--read, or copy a part",
                  path, COPY_MIB_MAX, COPY_FILES_MAX);
        if (is_own)
            view_fail(view, "cannot copy %s", error.message);
        else
            notice_printf(view->launch, "not copying %s", error.message);
    } else if (copying.plan.count > 0) {
        if (view->kept_home && S_ISDIR(copying.plan.mounts[0].mode) &&
            !plan_find(&view->plan, MOUNT_PRIVATE, path))
            show_kept(view, &copying.plan, path);
        view->copied_bytes = copying.bytes;
        plan_take(&view->plan, &copying.plan);
    }
    view->plan.failed |= copying.plan.failed;
    plan_free(&copying.plan);
}

void home_copy(struct view *view, const char *name)
{
    char path[PATH_MAX];

    if (view->host_home && path_join(view->host_home, name, path))
        copy(view, path, false);
}

static bool is_own(const struct policy *policy, const struct pattern *entry)
{
    return !entry->is_presets && !(policy->project && entry->layer == policy->project_layer);
}

void home_plan_copies(struct view *view)
{
    const struct policy *policy = view->launch->policy;
    const struct patterns *entries = &policy->filesystem.copy;
    CLEANUP(strings_free) struct strings own = {0};
    CLEANUP(strings_free) struct strings others = {0};
    char path[PATH_MAX];

    for (size_t i = 0; view->host_home && i < entries->count; i++)
        if (home_locate(view, entries->items[i].text, "copy", path))
            view->plan.failed |=
                !strings_add(is_own(policy, &entries->items[i]) ? &own : &others, path);
    paths_sort(&own);
    paths_sort(&others);
    for (size_t i = 0; i < own.count; i++)
        copy(view, own.items[i], true);
    for (size_t i = 0; i < others.count; i++)
        if (!paths_find_above(&own, others.items[i]))
            copy(view, others.items[i], false);
}
