/*
 * Carries out a plan. Each entry is made as a detached mount, given its flags, and only then moved
 * into place. Both ends are opened without following links, so a link that has appeared since the
 * plan was made is an error and not a detour.
 *
 * The work is done on a stage: a tmpfs that holds the new root, the scratch space and the files
 * that we write. It goes away with the old root, in the only unmount here, since each one waits for
 * an RCU grace period. What the workload sees of it is read-only.
 */
#include "launcher/fs/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/syscalls.h"
#include "launcher/fs/scratch.h"

/* It exists on every host, and no plan takes anything from it. */
#define STAGE "/proc"

/* All containers of a host share one pool of terminals, by default of 3,072. */
#define PTYS_MAX "256"

enum {
    WRITABLE = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
    READ_ONLY = WRITABLE | MOUNT_ATTR_RDONLY,
    /* A device can be written through a read-only mount; its owner and mode cannot be changed. */
    DEVICE = MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY,
};

struct stage {
    const struct plan *plan;
    int folder;
    unsigned file_count;
    int *denials;
    int scratch;
};

/* The working directory is the new root. */
static const char *inside(const struct mount *mount)
{
    return mount->path + 1;
}

static bool add_flags(int tree, unsigned flags, unsigned recursive)
{
    struct mount_attr attributes = {.attr_set = flags};

    return sys_mount_setattr(tree, "", AT_EMPTY_PATH | recursive, &attributes,
                             sizeof(attributes)) == 0;
}

static int copy_tree(int directory, const char *path, unsigned flags)
{
    AUTO_CLOSE int source = path_open(directory, path);
    AUTO_CLOSE int tree = -1;

    if (source < 0)
        return -1;
    tree = sys_open_tree(source, "",
                         OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
    return tree >= 0 && add_flags(tree, flags, AT_RECURSIVE) ? fd_steal(&tree) : -1;
}

/* `options` is a name, its value or NULL, and so on, up to a NULL name. */
static int new_filesystem(const char *type, const char *const *options, unsigned flags)
{
    AUTO_CLOSE int context = sys_fsopen(type, FSOPEN_CLOEXEC);

    if (context < 0 || sys_fsconfig(context, FSCONFIG_SET_STRING, "source", type, 0) < 0)
        return -1;
    for (; options && options[0]; options += 2)
        if (sys_fsconfig(context, options[1] ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, options[0],
                         options[1], 0) < 0)
            return -1;
    if (sys_fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return sys_fsmount(context, FSMOUNT_CLOEXEC, flags);
}

static bool attach(int tree, int directory, const char *path)
{
    AUTO_CLOSE int point = path_open(directory, path);

    return point >= 0 && sys_move_mount(tree, "", point, "",
                                        MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

static bool put_on_stage(const struct stage *stage, int tree, const char *name)
{
    return tree >= 0 && mkdirat(stage->folder, name, 0700) == 0 &&
           attach(tree, stage->folder, name);
}

static int new_tmpfs(mode_t mode)
{
    char text[16];

    snprintf(text, sizeof(text), "%o", mode & ALLPERMS);
    return new_filesystem("tmpfs", (const char *[]){"mode", text, NULL}, WRITABLE);
}

static int new_scratch_space(uint64_t bytes)
{
    char size[32], inodes[32];

    snprintf(size, sizeof(size), "%" PRIu64, bytes);
    snprintf(inodes, sizeof(inodes), "%" PRIu64, scratch_inodes(bytes));
    return new_filesystem("tmpfs", (const char *[]){"size", size, "nr_inodes", inodes, NULL},
                          WRITABLE);
}

/* overlayfs takes paths, and gives ':' and ',' a meaning, so each layer is named on the stage. */
static int new_overlay(const struct stage *stage, const struct mount *mount, const char *name)
{
    AUTO_CLOSE int tree = copy_tree(AT_FDCWD, mount->path, READ_ONLY);
    char lower[64], upper[64], work[64];
    const char *options[] = {"lowerdir", lower,       "upperdir", upper, "workdir",
                             work,       "userxattr", NULL,       NULL};
    struct stat status;

    snprintf(lower, sizeof(lower), STAGE "/lower-%s", name);
    snprintf(upper, sizeof(upper), STAGE "/scratch/%s", name);
    snprintf(work, sizeof(work), STAGE "/scratch/work-%s", name);
    if (!put_on_stage(stage, tree, path_name(lower)) || fstat(tree, &status) < 0 ||
        mkdir(upper, status.st_mode & ALLPERMS) < 0 || mkdir(work, 0700) < 0)
        return -1;
    return new_filesystem("overlay", options, WRITABLE);
}

/* Init has the right to open whatever the workload closed on the way. */
static int new_copy(const struct plan *plan, const char *path)
{
    AUTO_CLOSE int kept = path_open(AT_FDCWD, plan->kept);
    AUTO_CLOSE int tree = kept < 0 ? -1 : path_open(kept, "tree");

    return tree < 0 ? -1 : copy_tree(tree, path + 1, plan->only_reads_kept ? READ_ONLY : WRITABLE);
}

/*
 * Its upper layer is its place in the kept copy. It is volatile, or else the sandbox's end would
 * wait for the whole of that filesystem to be written out.
 */
static int new_layer(const struct stage *stage, const struct mount *mount, const char *name)
{
    AUTO_CLOSE int tree = copy_tree(AT_FDCWD, mount->path, READ_ONLY);
    AUTO_CLOSE int copy = new_copy(stage->plan, mount->path);
    char lower[64], upper[64], both[128], place[2 * PATH_MAX], work[PATH_MAX + 64];
    const char *options[] = {"userxattr", NULL, "lowerdir", lower, "upperdir", upper,
                             "workdir",   both, "volatile", NULL,  NULL};

    snprintf(lower, sizeof(lower), STAGE "/lower-%s", name);
    snprintf(upper, sizeof(upper), STAGE "/upper-%s", name);
    if (copy < 0 || !put_on_stage(stage, tree, path_name(lower)))
        return -1;
    if (stage->plan->only_reads_kept) {
        snprintf(both, sizeof(both), "%s:%s", upper, lower);
        return put_on_stage(stage, copy, path_name(upper))
                   ? new_filesystem("overlay",
                                    (const char *[]){"userxattr", NULL, "lowerdir", both, NULL},
                                    READ_ONLY)
                   : -1;
    }
    /* These two must be on one mount, so they are named by links. */
    snprintf(place, sizeof(place), "%s/tree%s", stage->plan->kept, mount->path);
    snprintf(work, sizeof(work), "%s/work", stage->plan->kept);
    mkdir(work, 0700);
    snprintf(work, sizeof(work), "%s/work/%s", stage->plan->kept, name);
    snprintf(both, sizeof(both), STAGE "/work-%s", name);
    if (mkdir(work, 0700) < 0 || symlink(work, both) < 0 || symlink(place, upper) < 0)
        return -1;
    return new_filesystem("overlay", options, WRITABLE);
}

static int new_link(struct stage *stage, const char *destination)
{
    char name[16];

    snprintf(name, sizeof(name), "%u", stage->file_count++);
    return symlinkat(destination, stage->folder, name) == 0
               ? copy_tree(stage->folder, name, READ_ONLY)
               : -1;
}

/*
 * `writer`, unless it is NULL, keeps the descriptor that wrote the file. The file cannot be run,
 * but has the entry's x bit, since git would commit its loss.
 */
static int new_file(struct stage *stage, const struct mount *mount, int *writer)
{
    AUTO_CLOSE int fd = -1;
    char name[16];

    snprintf(name, sizeof(name), "%u", stage->file_count++);
    fd = openat(stage->folder, name, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC,
                0444 | (mount->mode & S_IXUSR));
    if (fd < 0 || !fd_write_all(fd, cursor_make(mount->text, mount->length)))
        return -1;
    if (writer)
        *writer = fd_steal(&fd);
    return copy_tree(stage->folder, name, READ_ONLY | MOUNT_ATTR_NOEXEC);
}

/*
 * A sysfs of our own lists the sandbox's network devices and not the host's. The kernel refuses one
 * where a container has masked part of /sys, and then the masked one will do.
 */
static int new_sysfs(void)
{
    int tree = new_filesystem("sysfs", NULL, READ_ONLY | MOUNT_ATTR_NOEXEC);

    return tree >= 0 || errno != EPERM ? tree : copy_tree(AT_FDCWD, "/sys", READ_ONLY);
}

static bool is_frame(const struct mount *mount)
{
    return mount->kind == MOUNT_FRAME || (mount->kind == MOUNT_HIDE && S_ISDIR(mount->mode));
}

static int make_tree(struct stage *stage, const struct mount *mount, size_t index)
{
    int layered;

    switch (mount->kind) {
    case MOUNT_INSTALLED:
        layered = mount->has_layer ? new_overlay(stage, mount, scratch_name(index).text) : -1;
        return layered >= 0 ? layered : copy_tree(AT_FDCWD, mount->path, READ_ONLY);
    case MOUNT_READ:
    case MOUNT_PROTECT:
        return copy_tree(AT_FDCWD, mount->path, READ_ONLY);
    case MOUNT_SOCKET:
    case MOUNT_PROGRAM:
        return copy_tree(AT_FDCWD, mount->text ?: mount->path, READ_ONLY);
    case MOUNT_WRITE:
        return copy_tree(AT_FDCWD, mount->path, WRITABLE);
    case MOUNT_PIN:
        return copy_tree(AT_FDCWD, inside(mount), WRITABLE);
    case MOUNT_COPY:
        return new_copy(stage->plan, mount->text ?: mount->path);
    case MOUNT_LAYER:
        return new_layer(stage, mount, scratch_name(index).text);
    case MOUNT_REDIRECT:
        return new_link(stage, mount->text);
    case MOUNT_HOME:
    case MOUNT_PROJECT:
        return copy_tree(AT_FDCWD, mount->text, WRITABLE);
    case MOUNT_OVERLAY:
        return new_overlay(stage, mount, scratch_name(index).text);
    case MOUNT_DEVICE:
        return copy_tree(AT_FDCWD, mount->path, DEVICE);
    case MOUNT_SEAL:
        return copy_tree(AT_FDCWD, inside(mount), READ_ONLY);
    case MOUNT_FRAME:
    case MOUNT_HIDE:
        return is_frame(mount) ? new_tmpfs(0755) : new_file(stage, mount, NULL);
    case MOUNT_SCRATCH:
        if (mkdirat(stage->scratch, scratch_name(index).text, mount->mode & ALLPERMS) < 0)
            return -1;
        return copy_tree(stage->scratch, scratch_name(index).text, WRITABLE);
    case MOUNT_TEXT:
        return new_file(stage, mount, NULL);
    case MOUNT_DENIALS:
        return new_file(stage, mount, stage->denials);
    case MOUNT_PROC:
        return new_filesystem("proc", NULL, WRITABLE | MOUNT_ATTR_NOEXEC);
    case MOUNT_SYSFS:
        return new_sysfs();
    case MOUNT_DEVPTS:
        return new_filesystem("devpts", (const char *[]){"ptmxmode", "666", "max", PTYS_MAX, NULL},
                              MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
    case MOUNT_SEED:
    case MOUNT_FRESH:
    case MOUNT_PRIVATE:
    case MOUNT_LINK:
        break;
    }
    errno = EINVAL;
    return -1;
}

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

/*
 * Makes an entry's place; for a link or a seed, the thing itself. It may lie in a kept home, which
 * holds whatever an earlier workload left, and which another may be changing now.
 */
static bool make_mountpoint(const struct mount *mount, struct error *error)
{
    const char *name = path_name(mount->path);
    AUTO_CLOSE int folder = -1;
    char parent[PATH_MAX];

    path_parent(mount->path, parent);
    folder = open_folder(parent);
    if (folder >= 0 &&
        (mount->kind == MOUNT_LINK ? make_link(folder, name, mount->text)
         : mount->kind == MOUNT_SEED
             ? make_seed(folder, name, mount->text)
             : make_node(folder, name,
                         mount->kind == MOUNT_COPY && mount->text ? S_IFDIR : mount->mode)))
        return true;
    if (errno != EEXIST && errno != ELOOP && errno != ENOTDIR)
        return error_errno(error, "cannot make %s in the sandbox", mount->path);
    return mount->kind == MOUNT_SEED ||
           error_set(error,
                     "cannot make %s in the sandbox: something in the kept home is in its way; "
                     "remove that from %s",
                     mount->path, mount->kept_home ?: "the home's folder in fwctl's state");
}

static bool write_private(const struct mount *mount, struct error *error)
{
    const char *name = path_name(mount->path);
    AUTO_CLOSE int folder = -1, fd = -1;
    char path[PATH_MAX];

    if (S_ISDIR(mount->mode))
        return make_mountpoint(mount, error);
    if (path_join(mount->kept_home ? PLAN_PRIVATE : "/", mount->path + 1, path)) {
        path_parent(path, path);
        folder = open_folder(path);
    }
    /* A project's folder may have the last run's. */
    if (folder >= 0 && (unlinkat(folder, name, 0) == 0 || errno == ENOENT))
        fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                    mount->mode & ACCESSPERMS);
    if (fd >= 0 && fd_write_all(fd, cursor_make(mount->text, mount->length)))
        return true;
    error_errno(error, "cannot copy %s into the sandbox", mount->path);
    return error->code == ENOSPC && error_advise(error, "raise limits.disk, or --disk");
}

static bool apply(struct stage *stage, const struct mount *mount, size_t index, struct error *error)
{
    AUTO_CLOSE int tree = -1;

    if (mount_is_private(mount))
        return true;
    if (mount->needs_point && !make_mountpoint(mount, error))
        return false;
    if (mount->kind == MOUNT_LINK || mount->kind == MOUNT_SEED)
        return true;
    tree = make_tree(stage, mount, index);
    if (tree >= 0 && attach(tree, AT_FDCWD, inside(mount)))
        return true;
    error_errno(error, "cannot mount %s in the sandbox", mount->path);
    if (mount->kind == MOUNT_PROC && error->code == EPERM)
        error_advise(error, "parts of this /proc are masked, as in Docker; " ADVICE_IN_DOCKER);
    if (error->code == ENOSPC)
        error_advise(error, "each hidden or protected path takes a mount, up to the kernel's "
                            "fs.mount-max; name a folder in place of its files");
    if (mount->kind == MOUNT_OVERLAY)
        error_advise(error, "an overlay needs overlayfs, and a folder with no mounts inside it");
    if (mount->kind == MOUNT_LAYER)
        error_advise(error,
                     "review needs overlayfs for this folder, no mounts inside it, and a state "
                     "folder on a local disk; XDG_STATE_HOME chooses that");
    if (error->code == EACCES && geteuid() == 0)
        error_advise(error, "inside, root has no right to other users' files; run as their owner");
    return false;
}

static bool close_frame(const char *path, struct error *error)
{
    AUTO_CLOSE int frame = path_open(AT_FDCWD, path);

    return (frame >= 0 && add_flags(frame, READ_ONLY, 0)) ||
           error_errno(error, "cannot make /%s read-only in the sandbox", path);
}

static bool build(struct stage *stage, const struct plan *plan, struct error *error)
{
    for (size_t i = 0; i < plan->count; i++)
        if (!apply(stage, &plan->mounts[i], i, error))
            return false;
    /* Only now is PLAN_PRIVATE mounted. */
    for (size_t i = 0; i < plan->count; i++)
        if (mount_is_private(&plan->mounts[i]) && !write_private(&plan->mounts[i], error))
            return false;
    for (size_t i = 0; i < plan->count; i++)
        if (is_frame(&plan->mounts[i]) && !close_frame(inside(&plan->mounts[i]), error))
            return false;
    /* pivot_root(2), NOTES: the old root ends up on top of the new one, and is taken off. */
    return close_frame(".", error) &&
           ((syscall(SYS_pivot_root, ".", ".") == 0 && umount2(".", MNT_DETACH) == 0) ||
            error_errno(error, "cannot change to the sandbox's root"));
}

static bool open_stage(struct stage *stage, uint64_t scratch_bytes)
{
    AUTO_CLOSE int root = -1;

    /* Private, or what the host mounts later would show up, writable, in read-only trees. */
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return false;
    stage->folder = new_tmpfs(0700);
    if (stage->folder < 0 || !attach(stage->folder, AT_FDCWD, STAGE))
        return false;
    stage->scratch = new_scratch_space(scratch_bytes);
    if (!put_on_stage(stage, stage->scratch, "scratch"))
        return false;
    root = new_tmpfs(0755);
    return put_on_stage(stage, root, "root") && fchdir(root) == 0;
}

bool mounts_apply(const struct plan *plan, int *denials, int *scratch, struct error *error)
{
    struct stage stage = {.plan = plan, .folder = -1, .scratch = -1};
    mode_t mask = umask(0);
    bool ok;

    stage.denials = denials;
    ok = (open_stage(&stage, plan->scratch_bytes) ||
          error_errno(error, "cannot mount the sandbox's root")) &&
         build(&stage, plan, error);
    *scratch = stage.scratch;
    fd_close(&stage.folder);
    umask(mask);
    return ok;
}

/* A frame is read-only by its mount alone, so it can be written through another. */
static bool add_mountpoint(const struct mount *mount)
{
    struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};
    struct error error;
    int root;

    if (make_mountpoint(mount, &error) || error.code != EROFS)
        return true;
    root = sys_open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE);
    return sys_mount_setattr(root, "", AT_EMPTY_PATH, &writable, sizeof(writable)) == 0 &&
           fchdir(root) == 0 && make_mountpoint(mount, &error);
}

/* The sandbox has none of the host's files to mount, so the mount is made first, beside it. */
static bool mend(const struct plan *plan, const struct mount *mount, int users, int mounts)
{
    struct stage stage = {.plan = plan};
    int tree;

    umask(0);
    if (setns(users, CLONE_NEWUSER) < 0)
        return false;
    if (mount->needs_point)
        return setns(mounts, CLONE_NEWNS) == 0 && add_mountpoint(mount);
    if (unshare(CLONE_NEWNS) < 0 || !open_stage(&stage, plan->scratch_bytes))
        return false;
    tree = make_tree(&stage, mount, 0);
    return tree >= 0 && (!is_frame(mount) || add_flags(tree, READ_ONLY, 0)) &&
           setns(mounts, CLONE_NEWNS) == 0 && attach(tree, AT_FDCWD, inside(mount));
}

bool mounts_mend(const struct plan *plan, const struct mount *mount, int user_namespace,
                 int mount_namespace, struct error *error)
{
    pid_t child = fork();
    int status = 0;

    if (child == 0)
        _exit(mend(plan, mount, user_namespace, mount_namespace) ? 0 : errno ?: EIO);
    if (child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child) {
        if (status == 0)
            return true;
        errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    }
    return error_errno(error, "cannot mount it again");
}
