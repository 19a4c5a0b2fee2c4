/* The paths that the user hands to the workload, and those that are refused. */
#include <errno.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/account.h"
#include "base/folders.h"
#include "launcher/changes/protected.h"
#include "launcher/fs/steps.h"

/* The host's versions of these hold its processes, devices and sockets. */
static bool is_reserved(const char *path)
{
    return strcmp(path, "/") == 0 || strcmp(path, "/dev") == 0 || strcmp(path, "/run") == 0 ||
           path_is_within(path, "/proc");
}

static bool holds_home(struct view *view, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    struct account account;

    /* $HOME may have been pointed elsewhere, and the real home is no less precious for it. */
    view_find(view, &resolved, "/", account_by_uid(geteuid(), &account) ? account.home : "/");
    return strcmp(resolved.real, path) == 0 ||
           (view->host_home && path_is_within(view->host_home, path));
}

/* Character devices that would undo the sandbox. The numbers are from the kernel's devices.txt. */
static const struct {
    unsigned major, first_minor, last_minor;
    const char *why;
} refused_devices[] = {
    {1, 1, 2, "it holds the machine's memory"},
    {1, 4, 4, "it drives the machine's hardware"},
    {202, 0, UINT_MAX, "it drives the machine's hardware"},
    {21, 0, UINT_MAX, "it reaches a whole disk"},
    {4, 0, 63, "it is the machine's console"},
    {5, 1, 1, "it is the machine's console"},
    {7, 0, UINT_MAX, "it is the machine's console"},
    {5, 2, 2, "the sandbox has its own terminals"},
    {136, 0, UINT_MAX, "the sandbox has its own terminals"},
};

static const char *why_not_a_device(const char *path)
{
    struct stat status;

    if (lstat(path, &status) < 0)
        return strerror(errno);
    if (S_ISBLK(status.st_mode))
        return "a block device gives every file on it; mount it, and grant that folder";
    if (S_ISDIR(status.st_mode))
        return "it is a folder; for the devices in it, add /*";
    if (!S_ISCHR(status.st_mode))
        return "it is not a device; use filesystem.read, write or sockets";
    for (size_t i = 0; i < ARRAY_SIZE(refused_devices); i++)
        if (major(status.st_rdev) == refused_devices[i].major &&
            minor(status.st_rdev) >= refused_devices[i].first_minor &&
            minor(status.st_rdev) <= refused_devices[i].last_minor)
            return refused_devices[i].why;
    return NULL;
}

static bool check_device(struct view *view, const char *path, struct error *error)
{
    const char *why = why_not_a_device(path);

    if (why)
        return error_set(error, "cannot grant %s under filesystem.devices: %s", path, why);
    if (access(path, R_OK) < 0 && access(path, W_OK) < 0)
        notice_printf(view->launch, "%s will not open, inside or outside: %s; join its group", path,
                      strerror(errno));
    return true;
}

static bool add_grant(struct view *view, enum mount_kind kind, struct grant *grant,
                      struct error *error)
{
    const struct resolved_path *resolved = &grant->resolved;

    if (!view_find_written(view, &grant->resolved, grant->written, "granting") &&
        resolved->problem == ENOENT)
        return true;
    if (!ceiling_check_grant(view, kind, grant->written, resolved, error))
        return false;
    if (resolved->problem == 0) {
        if (kind == MOUNT_SOCKET && !S_ISSOCK(resolved->mode))
            return error_set(error, "cannot grant %s under filesystem.sockets: it is not a socket",
                             grant->written);
        if (kind == MOUNT_DEVICE && !check_device(view, resolved->real, error))
            return false;
        if (kind != MOUNT_DEVICE && (S_ISCHR(resolved->mode) || S_ISBLK(resolved->mode)) &&
            !plan_find(&view->plan, MOUNT_DEVICE, resolved->real))
            notice_printf(view->launch, "%s is a device, and opens only with --device %s",
                          grant->written, grant->written);
        if (is_reserved(resolved->real))
            return error_set(error,
                             "cannot grant %s: the sandbox has its own %s; name what is "
                             "needed more exactly",
                             grant->written, resolved->real);
        view_add(view, kind, resolved);
    } else if (resolved->problem == ENOENT || resolved->problem == ENOTDIR) {
        /* Naming a protected path lifts its protection, whether it exists or not. */
        if (kind != MOUNT_WRITE || !plan_find(&view->plan, MOUNT_WRITE, resolved->real) ||
            !protected_find(resolved->real, &(size_t){0}))
            notice_printf(view->launch, "not granting %s: it does not exist", grant->written);
    } else {
        return error_set(error, "cannot grant %s: %s", grant->written, strerror(resolved->problem));
    }
    return true;
}

static bool add_grants(struct view *view, enum mount_kind kind, const struct strings *paths,
                       struct error *error)
{
    for (size_t i = 0; i < paths->count; i++) {
        struct grant *grant = ARRAY_PUSH(view->grants, view->grant_count);

        if (!grant)
            return error_no_memory(error);
        grant->written = paths->items[i];
        if (!add_grant(view, kind, grant, error))
            return false;
    }
    return true;
}

/* A pattern stands for the devices that it matches, which may be none. */
static bool expand_devices(const struct strings *entries, struct strings *paths)
{
    bool ok = true;

    for (size_t i = 0; ok && i < entries->count; i++) {
        glob_t found = {0};
        struct stat status;

        if (!strpbrk(entries->items[i], "*?[")) {
            ok = strings_add(paths, entries->items[i]);
            continue;
        }
        ok = glob(entries->items[i], 0, NULL, &found) != GLOB_NOSPACE;
        for (size_t j = 0; ok && j < found.gl_pathc; j++)
            if (stat(found.gl_pathv[j], &status) == 0 &&
                (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)))
                ok = strings_add(paths, found.gl_pathv[j]);
        globfree(&found);
    }
    return ok;
}

/* The project is the workspace made wider, so it has that mode, and is never the home. */
static void add_project(struct view *view, const char *project)
{
    if (is_reserved(project) || holds_home(view, project))
        notice_printf(view->launch,
                      "not granting $" PATH_PROJECT ": %s holds more than a project; run `fwctl "
                      "init` in the project's own folder",
                      project);
    else
        plan_add(&view->plan, view->workspace_kind, project, S_IFDIR);
}

bool grants_check_links(const struct view *view, struct error *error)
{
    for (size_t i = 0; i < view->grant_count; i++) {
        const struct grant *grant = &view->grants[i];
        const char *link =
            grant->resolved.problem ? NULL : view_escaping_link(view, &grant->resolved);

        if (link)
            return error_set(error,
                             "cannot grant %s: the link %s leads out of a writable folder, so a "
                             "workload may have made it; if you mean %s, grant that",
                             grant->written, link, grant->resolved.real);
    }
    return true;
}

static bool overlaps(const struct resolved_path *folder, const char *path)
{
    for (size_t i = 0; i < folder->links.count; i++)
        if (path_is_within(folder->links.items[i], path))
            return true;
    return path_is_within(folder->real, path) || path_is_within(path, folder->real);
}

/* Keeps one of fwctl's folders from being written and, if it is secret, read. */
static bool guard(struct view *view, const char *folder, const char *role, bool secret,
                  struct error *error)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    view_find(view, &resolved, "/", folder);
    if (secret)
        view_hide(view, "/", folder);
    for (size_t i = 0; i < view->plan.count; i++) {
        const struct mount *grant = &view->plan.mounts[i];

        if (grant->kind == MOUNT_WRITE && overlaps(&resolved, grant->path))
            return error_set(error,
                             "%s cannot be writable: the workload could change fwctl's %s in %s; "
                             "choose a narrower folder",
                             grant->path, role, folder);
        if ((grant->kind == MOUNT_READ || grant->kind == MOUNT_OVERLAY ||
             grant->kind == MOUNT_SOCKET) &&
            secret && path_is_within(grant->path, resolved.real))
            return error_set(error, "cannot grant %s: it is part of fwctl's %s", grant->path, role);
    }
    return true;
}

bool grants_guard(struct view *view, struct error *error)
{
    AUTO_FREE char *state = folder_state(error);
    AUTO_FREE char *runtime = state ? folder_runtime(error) : NULL;
    AUTO_FREE char *config = folder_config();

    return runtime && guard(view, state, "state", true, error) &&
           guard(view, runtime, "control sockets", true, error) &&
           guard(view, "/etc/fwctl", "configuration", false, error) &&
           (!config || guard(view, config, "configuration", false, error));
}

bool grants_plan(struct view *view, struct error *error)
{
    const struct filesystem_policy *policy = &view->launch->policy->filesystem;

    if (is_reserved(view->workspace))
        return error_set(error, "%s cannot be the working directory; run from a project's folder",
                         view->workspace);
    if (holds_home(view, view->workspace))
        return error_set(error,
                         "the working directory %s would hand over your whole home folder; "
                         "run from a project's folder",
                         view->workspace);
    view->workspace_kind = policy->workspace == WORKSPACE_READ      ? MOUNT_READ
                           : policy->workspace == WORKSPACE_OVERLAY ? MOUNT_OVERLAY
                                                                    : MOUNT_WRITE;
    plan_add(&view->plan, view->workspace_kind, view->workspace, S_IFDIR);
    if (policy->grants_project && view->launch->policy->project)
        add_project(view, view->launch->policy->project);
    if (!expand_devices(&policy->devices, &view->devices))
        return error_no_memory(error);
    return ceiling_check_view(view, error) &&
           add_grants(view, MOUNT_DEVICE, &view->devices, error) &&
           add_grants(view, MOUNT_WRITE, &policy->write, error) &&
           add_grants(view, MOUNT_READ, &policy->read, error) &&
           add_grants(view, MOUNT_SOCKET, &policy->sockets, error);
}
