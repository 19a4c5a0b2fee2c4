/*
 * A mount point may lie in a kept home, which holds whatever an earlier workload left, and which
 * another may be changing now. The host's root is still ours, so no link is ever followed here.
 */
#include "launcher/fs/mountpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"

/* Opens the folder at an absolute path in the new root, and makes it if need be. */
static int open_folder(const char *path)
{
    AUTO_CLOSE int above = -1;
    int folder = path_open(AT_FDCWD, path[1] ? path + 1 : ".");
    char parent[PATH_MAX];

    if (folder >= 0 || errno != ENOENT || !path[1])
        return folder;
    path_parent(path, parent);
    above = open_folder(parent);
    if (above < 0 || (mkdirat(above, path_name(path), 0755) < 0 && errno != EEXIST))
        return -1;
    return path_open(above, path_name(path));
}

static bool make_link(int folder, const char *name, const char *destination)
{
    char present[PATH_MAX];
    ssize_t length = readlinkat(folder, name, present, sizeof(present));

    if (length >= 0 && cursor_equals(cursor_make(present, (size_t)length), destination))
        return true;
    return (length < 0 || unlinkat(folder, name, 0) == 0) &&
           symlinkat(destination, folder, name) == 0;
}

static bool make_seed(int folder, const char *name, const char *text)
{
    AUTO_CLOSE int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    return fd < 0 ? errno == EEXIST : fd_write_all(fd, cursor_from_string(text));
}

static bool make_node(int folder, const char *name, mode_t mode)
{
    struct stat status;

    if ((S_ISDIR(mode) ? mkdirat(folder, name, 0755) : mknodat(folder, name, S_IFREG | 0644, 0)) ==
        0)
        return true;
    return errno == EEXIST && fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(status.st_mode) == S_ISDIR(mode);
}

static bool make(int folder, const struct mount *mount)
{
    const char *name = path_name(mount->path);

    if (mount->kind == MOUNT_LINK)
        return make_link(folder, name, mount->text);
    if (mount->kind == MOUNT_SEED)
        return make_seed(folder, name, mount->text);
    return make_node(folder, name, mount->kind == MOUNT_HOME ? S_IFDIR : mount->mode);
}

bool mountpoint_make(const struct mount *mount, struct error *error)
{
    AUTO_CLOSE int folder = -1;
    char parent[PATH_MAX];

    path_parent(mount->path, parent);
    folder = open_folder(parent);
    if (folder >= 0 && make(folder, mount))
        return true;
    if (errno != EEXIST && errno != ELOOP && errno != ENOTDIR)
        return error_errno(error, "cannot make %s in the sandbox", mount->path);
    return mount->kind == MOUNT_SEED ||
           error_set(error,
                     "cannot make %s in the sandbox: something in the kept home is in its way; "
                     "remove that from %s",
                     mount->path, mount->kept_home ?: "the home's folder in fwctl's state");
}
