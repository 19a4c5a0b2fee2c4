/* The part of the view that is the same for every workload, but for /etc. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/fs/steps.h"
#include "launcher/workload/opener.h"

/* Where /usr is merged, most of these are links, and come out as links. */
static const char *const installed[] = {
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/nix",
};

static const char *const devices[] = {
    "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty",
};

static const struct {
    enum mount_kind kind;
    mode_t mode;
    const char *path;
} fresh[] = {
    {MOUNT_SCRATCH, S_IFDIR | 01777, "/tmp"}, {MOUNT_SCRATCH, S_IFDIR | 0755, "/run"},
    {MOUNT_FRAME, S_IFDIR, "/run/fwctl"},     {MOUNT_DENIALS, S_IFREG, LAUNCHER_DENIALS_PATH},
    {MOUNT_FRAME, S_IFDIR, "/dev"},           {MOUNT_SCRATCH, S_IFDIR | 01777, "/dev/shm"},
    {MOUNT_DEVPTS, S_IFDIR, "/dev/pts"},      {MOUNT_PROC, S_IFDIR, "/proc"},
    {MOUNT_SEAL, S_IFDIR, "/proc/sys"},       {MOUNT_SYSFS, S_IFDIR, "/sys"},
};

static const struct {
    const char *path, *destination;
} links[] = {
    {"/dev/fd", "/proc/self/fd"},       {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"}, {"/dev/stderr", "/proc/self/fd/2"},
    {"/dev/ptmx", "pts/ptmx"},
};

/*
 * Root owns all that /proc says of the kernel. With no capability at all it could write
 * sysrq-trigger, read what is kept from other users, and change modes for the whole host.
 */
static void plan_proc_for_root(struct view *view)
{
    AUTO_FOLDER DIR *folder = opendir("/proc");
    const struct dirent *entry;
    char path[PATH_MAX];
    struct stat status;

    if (!folder)
        view_fail(view, "cannot list /proc: %s", strerror(errno));
    /* Processes are listed last. */
    while ((entry = view_next_entry(view, "list", folder, "/proc")) &&
           !byte_is_digit((uint8_t)entry->d_name[0])) {
        snprintf(path, sizeof(path), "/proc/%s", entry->d_name);
        if (lstat(path, &status) < 0)
            view_check(view, "protect", path, errno);
        else if (!S_ISLNK(status.st_mode))
            plan_add(&view->plan, status.st_mode & S_IROTH ? MOUNT_SEAL : MOUNT_HIDE, path,
                     status.st_mode);
    }
}

/* Without its database, dpkg says that nothing is installed. Its locks are left out. */
static const char *const installed_in_var[] = {
    "/var/lib/dpkg/status",
    "/var/lib/dpkg/info",
};

/* Either of the first two may be a link, and paths that were granted through it must lead on. */
void system_plan_var(struct view *view)
{
    AUTO_RESOLVED_PATH struct resolved_path run = {0};
    AUTO_RESOLVED_PATH struct resolved_path tmp = {0};

    view_find(view, &run, "/", "/var/run");
    view_add_links(view, &run);
    plan_add(&view->plan, MOUNT_SCRATCH,
             view_find(view, &tmp, "/", "/var/tmp") ? tmp.real : "/var/tmp", S_IFDIR | 01777);
    if (tmp.problem == 0)
        view_add_links(view, &tmp);
    for (size_t i = 0; i < ARRAY_SIZE(installed_in_var); i++)
        view_add_path(view, MOUNT_INSTALLED, "/", installed_in_var[i]);
}

static void plan_opener(struct view *view)
{
    char program[PATH_MAX];

    if (realpath("/proc/self/exe", program))
        plan_add_file(&view->plan, MOUNT_PROGRAM, OPENER_PATH, cursor_from_string(program),
                      S_IFREG);
    else
        view_fail(view, "cannot find fwctl's own file, for xdg-open: %s", strerror(errno));
}

void system_plan(struct view *view)
{
    for (size_t i = 0; i < ARRAY_SIZE(installed); i++)
        view_add_path(view, MOUNT_INSTALLED, "/", installed[i]);
    for (size_t i = 0; i < ARRAY_SIZE(fresh); i++)
        plan_add(&view->plan, fresh[i].kind, fresh[i].path, fresh[i].mode);
    for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
        view_add_path(view, MOUNT_DEVICE, "/", devices[i]);
    for (size_t i = 0; i < ARRAY_SIZE(links); i++)
        plan_add_text(&view->plan, MOUNT_LINK, links[i].path, links[i].destination);
    for (size_t i = 0; i < ARRAY_SIZE(view->launch->sockets); i++)
        if (view->launch->sockets[i].source)
            plan_add_file(&view->plan, MOUNT_SOCKET, view->launch->sockets[i].path,
                          cursor_from_string(view->launch->sockets[i].source), S_IFSOCK);
    if (view->launch->id && view->launch->policy->browser.count > 0)
        plan_opener(view);
    if (geteuid() == 0)
        plan_proc_for_root(view);
    /* It names the keys on the caller's keyrings. */
    if (access("/proc/keys", F_OK) == 0 || errno != ENOENT)
        plan_add_text(&view->plan, MOUNT_TEXT, "/proc/keys", "");
}

bool system_gives_device(const char *path)
{
    for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
        if (strcmp(path, devices[i]) == 0)
            return true;
    return strcmp(path, "/dev/pts") == 0;
}
