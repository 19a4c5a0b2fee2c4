/*
 * filesystem.per_project: parts of the home that last, apart for each project and each kept home.
 * In the state folder they are projects/ID/HOME/PATH, and projects/ID/.path names the project.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/tree.h"
#include "launcher/fs/steps.h"

/* A home that is a checkout, of dotfiles, is not the project of each folder in it. */
static bool is_project(const struct view *view, const char *folder)
{
    return folder && folder[1] && !(view->host_home && path_is_within(view->host_home, folder));
}

static void find_project(const struct view *view, char project[PATH_MAX])
{
    const char *top = view->repository ?: view->checkout;

    if (!is_project(view, top))
        top = view->launch->policy->project;
    snprintf(project, PATH_MAX, "%s", is_project(view, top) ? top : view->workspace);
    if (strcmp(path_name(project), ".git") == 0)
        path_parent(project, project);
}

/* `prune` leaves a project alone while its .path is locked. */
static bool open_project(struct view *view, struct error *error)
{
    AUTO_FREE char *projects = folder_in_state("projects", error);
    AUTO_FREE char *folder = NULL, *real = NULL;
    char project[PATH_MAX], id[17], record[PATH_MAX];

    if (!projects)
        return false;
    find_project(view, project);
    snprintf(id, sizeof(id), "%.16s", digest_bytes(cursor_from_string(project)).text);
    if (!(folder = folder_join(projects, id)))
        return error_no_memory(error);
    if (!file_make_folders(folder, 0700, error))
        return false;
    if (!(real = realpath(folder, NULL)) || !path_join(real, ".path", record) ||
        (view->project_lock = open(record, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0 ||
        flock(view->project_lock, LOCK_SH) < 0 ||
        !fd_write_all(view->project_lock, cursor_from_string(project)))
        return error_errno(error, "cannot write in %s", folder);
    view->project_home = folder_join(real, view->launch->policy->filesystem.home ?: "ephemeral");
    return view->project_home || error_no_memory(error);
}

static mode_t guess_type(const struct view *view, const char *name)
{
    const char *homes[] = {view->project_home, view->kept_home, view->host_home};
    struct cursor last = cursor_from_string(path_name(name));
    char path[PATH_MAX];
    struct stat status;

    for (size_t i = 0; i < ARRAY_SIZE(homes); i++)
        if (homes[i] && path_join(homes[i], name, path) && stat(path, &status) == 0)
            return S_ISDIR(status.st_mode) ? S_IFDIR : S_IFREG;
    return cursor_skip(&last, 1) &&
                   (cursor_contains(last, '.') || cursor_skip_suffix(&last, "_history"))
               ? S_IFREG
               : S_IFDIR;
}

static void keep(struct view *view, const char *written)
{
    struct cursor text = cursor_from_string(written);
    char path[PATH_MAX], source[PATH_MAX];
    struct error error;

    /* What the host's own folder lacks has no place to be mounted on. */
    if (!home_locate(view, written, "keep", path) ||
        (plan_find(&view->plan, MOUNT_INSTALLED, path) &&
         !plan_find(&view->plan, MOUNT_INSTALLED, home_place(view)) && access(path, F_OK) < 0))
        return;
    /* A full disk must not stop a job, but a kept home would show the files to every project. */
    if (!view->project_home && !open_project(view, &error)) {
        fd_close(&view->project_lock);
        if (view->kept_home)
            view_fail(view, "cannot keep %.512s: %s", written, error.message);
        else
            notice_printf(view->launch, "not keeping %s: %s", written, error.message);
    } else if (!path_join(view->project_home, home_relative(view, path), source)) {
        view_fail(view, "cannot keep %.512s: the path is too long", written);
    } else {
        plan_add_file(&view->plan, MOUNT_PROJECT, path, cursor_from_string(source),
                      cursor_skip_suffix(&text, "/") ? S_IFDIR
                                                     : guess_type(view, home_relative(view, path)));
    }
}

void home_keep(struct view *view, const char *name)
{
    char written[PATH_MAX];

    if (path_join("~", name, written))
        keep(view, written);
}

void home_plan_per_project(struct view *view)
{
    const struct patterns *entries = &view->launch->policy->filesystem.per_project;

    for (size_t i = 0; i < entries->count; i++)
        keep(view, entries->items[i].text);
}

static bool has_content(const char *path)
{
    AUTO_FOLDER DIR *folder = NULL;
    struct stat status;

    if (!tree_stat(AT_FDCWD, path, &status))
        return false;
    if (!S_ISDIR(status.st_mode))
        return status.st_size > 0;
    folder = tree_open_folder(AT_FDCWD, path);
    return !folder || path_next_entry(folder);
}

/*
 * A mount alone would not do for what a kept home holds there: a workload can rename the folder
 * above it, and the next one finds it uncovered. So it is moved out, to earlier/HOME/N/PATH.
 */
static bool move_out(struct view *view, const char *name, struct error *error)
{
    AUTO_FREE char *earlier = NULL;
    char from[PATH_MAX], to[PATH_MAX];

    if (!path_join(view->kept_home, name, from) || !has_content(from))
        return true;
    if (!(earlier = folder_in_state("earlier", error)))
        return false;
    for (unsigned number = 1;; number++) {
        AUTO_LEAVE struct tree_folder source = tree_enter_parent(AT_FDCWD, from, false);
        AUTO_LEAVE struct tree_folder target = {.fd = -1};
        AUTO_CLOSE int top = -1;

        snprintf(to, sizeof(to), "%s/%s/%u", earlier, view->launch->policy->filesystem.home,
                 number);
        if (!file_make_folders(to, 0700, error))
            return false;
        /* What was moved here before is a workload's, links and all. */
        top = open(to, O_PATH | O_CLOEXEC);
        if (top >= 0 && (tree_stat(top, name, &(struct stat){0}) || errno == ENOTDIR))
            continue;
        if (top >= 0)
            target = tree_enter_parent(top, name, true);
        if (source.fd < 0 || target.fd < 0 || !tree_move(source.fd, target.fd, path_name(name)))
            return error_errno(error, "cannot move %s into %s", from, to);
        notice_printf(
            view->launch,
            "~/%s is now kept apart for each project; what all of them shared is in %s/%s, "
            "and this project's goes in %s/%s",
            name, to, name, view->project_home, name);
        return true;
    }
}

static void adopt_entry(const char *from, const char *into, const char *name)
{
    AUTO_CLOSE int source = path_open(AT_FDCWD, from);
    AUTO_CLOSE int target = source < 0 ? -1 : path_open(AT_FDCWD, into);

    if (target >= 0)
        tree_move(source, target, name);
}

/*
 * Agents name a project's history for its path, with dashes or as a hash. Such an entry of what was
 * moved out comes back when its project next runs.
 */
static void adopt(const struct view *view, const struct mount *mount)
{
    char state[PATH_MAX], top[PATH_MAX], folder[PATH_MAX], dashed[PATH_MAX];

    snprintf(dashed, sizeof(dashed), "%s", view->workspace);
    for (char *byte = dashed; *byte; byte++)
        if (!byte_is_letter((uint8_t)*byte) && !byte_is_digit((uint8_t)*byte))
            *byte = '-';
    path_parent(view->kept_home, state);
    path_parent(state, state);
    for (unsigned number = 1;; number++) {
        snprintf(top, sizeof(top), "%s/earlier/%s/%u", state, view->launch->policy->filesystem.home,
                 number);
        if (access(top, F_OK) < 0 || !path_join(top, home_relative(view, mount->path), folder))
            return;
        adopt_entry(folder, mount->text, dashed);
        adopt_entry(folder, mount->text, digest_bytes(cursor_from_string(view->workspace)).text);
    }
}

bool home_open_per_project(struct view *view, const struct mount *mount, struct error *error)
{
    AUTO_LEAVE struct tree_folder folder = tree_enter_parent(AT_FDCWD, mount->text, true);
    const char *name = path_name(mount->text);

    if (folder.fd < 0 ||
        ((S_ISDIR(mount->mode) ? mkdirat(folder.fd, name, 0700)
                               : mknodat(folder.fd, name, S_IFREG | 0600, 0)) < 0 &&
         errno != EEXIST))
        return error_errno(error, "cannot make %s", mount->text);
    if (!view->kept_home)
        return true;
    if (!move_out(view, home_relative(view, mount->path), error))
        return false;
    adopt(view, mount);
    return true;
}
