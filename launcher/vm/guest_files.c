/*
 * The view is mounted twice. The cached mount is the root, and the paths that can change are bound
 * over it from the other, where each call goes to the host. 9p serves unlinked files badly, so the
 * temporary folders are the guest's own: in memory, or for root on the disk that also holds the
 * layer over the system.
 */
#include <errno.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/fs/scratch.h"
#include "launcher/vm/guest.h"
#include "launcher/vm/vm.h"

#define ROOT    "/new"
#define SYSTEM  "/system"
#define LIVE    "/live"
#define SCRATCH "/scratch"
#define DISK    "/dev/vda"
#define P9      "trans=virtio,version=9p2000.L,msize=512000,access=any,"

/* An engine's own layers cannot lie on an overlay. */
static const struct own_folder {
    const char *path;
    mode_t mode;
    bool is_for_root;
} own_folders[] = {
    {"/tmp", 01777, false},
    {"/var/tmp", 01777, false},
    {"/run", 0755, false},
    {"/dev/shm", 01777, false},
    {"/var/lib/docker", 0710, true},
    {"/var/lib/containerd", 0711, true},
    {"/var/lib/containers", 0755, true},
};

static const struct {
    const char *path, *destination;
} links[] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

struct guest_path guest_path(const char *folder, const char *path)
{
    struct guest_path whole;

    snprintf(whole.text, sizeof(whole.text), "%s%s", folder, path);
    return whole;
}

bool guest_mount(const char *type, const char *source, const char *path, unsigned long flags,
                 const char *options, struct error *error)
{
    if (access(path, F_OK) < 0 && !file_make_folders(path, 0755, error))
        return false;
    return mount(source, path, type, flags, options) == 0 ||
           error_errno(error, "cannot mount %s", path);
}

static bool bind_over(const char *source, const char *path, struct error *error)
{
    return guest_mount(NULL, source, guest_path(ROOT, path).text, MS_BIND, NULL, error);
}

static bool format_disk(struct error *error)
{
    pid_t child = fork();
    int status;

    if (child == 0) {
        if (mount("/dev", SYSTEM "/dev", NULL, MS_BIND, NULL) == 0 && chroot(SYSTEM) == 0)
            execle(VM_MKFS, VM_MKFS, "-qF", "-m0", "-b4096", "-O",
                   "^has_journal,^resize_inode,sparse_super2", "-E",
                   "nodiscard,lazy_itable_init,num_backup_sb=0", DISK, NULL, (char *[]){NULL});
        _exit(EXIT_FAILURE);
    }
    return (child > 0 && waitpid(child, &status, 0) == child && status == 0) ||
           error_set(error, "cannot format the disk with " VM_MKFS);
}

/* The view shows root's files as nobody's, so a set-id program such as mount would lose root. */
static bool mount_root(const struct guest *guest, struct error *error)
{
    bool has_virtiofs = guest->setup.has_virtiofs;
    char size[32];

    snprintf(size, sizeof(size), "size=%ju", (uintmax_t)guest->setup.scratch_bytes);
    if (!guest_mount(has_virtiofs ? "virtiofs" : "9p", VM_TAG_LIVE, LIVE, MS_NOSUID | MS_NODEV,
                     has_virtiofs ? NULL : P9 "cache=mmap", error) ||
        !guest_mount("9p", VM_TAG_SYSTEM, guest->setup.is_root ? SYSTEM : ROOT, MS_RDONLY,
                     P9 "cache=loose", error))
        return false;
    if (!guest->setup.is_root)
        return guest_mount("tmpfs", "tmpfs", SCRATCH, MS_NOSUID | MS_NODEV, size, error);
    return format_disk(error) && guest_mount("ext4", DISK, SCRATCH, 0, "noinit_itable", error) &&
           file_make_folders(SCRATCH "/upper", 0755, error) &&
           file_make_folders(SCRATCH "/work", 0755, error) &&
           guest_mount("overlay", "overlay", ROOT, MS_NOSUID,
                       "lowerdir=" SYSTEM ",upperdir=" SCRATCH "/upper,workdir=" SCRATCH
                       "/work,redirect_dir=on",
                       error);
}

/* Puts something of the view, such as a workspace in /tmp, into a folder of the guest's own. */
static bool show_again(const char *path, struct error *error)
{
    const struct guest_path source = guest_path(LIVE, path), place = guest_path(ROOT, path);
    char destination[PATH_MAX] = "";
    struct stat status;

    if (readlink(source.text, destination, sizeof(destination) - 1) > 0)
        return symlink(destination, place.text) == 0 || error_errno(error, "cannot make %s", path);
    if (lstat(source.text, &status) == 0 && !S_ISDIR(status.st_mode))
        mknod(place.text, S_IFREG, 0);
    return bind_over(source.text, path, error);
}

static bool mount_own(const struct guest *guest, const struct own_folder *own, struct error *error)
{
    AUTO_FOLDER DIR *folder = opendir(guest_path(LIVE, own->path).text);
    const struct guest_path source = guest_path(SCRATCH, own->path);
    const struct dirent *entry;
    char path[PATH_MAX];

    if (!file_make_folders(source.text, 0755, error) || !bind_over(source.text, own->path, error))
        return false;
    if (chmod(source.text, own->mode) < 0 ||
        (!guest->setup.is_root && chown(source.text, guest->setup.uid, guest->setup.gid) < 0))
        return error_errno(error, "cannot make %s", own->path);
    while ((entry = path_next_entry(folder)))
        if (path_join(own->path, entry->d_name, path) && !show_again(path, error))
            return false;
    return true;
}

/* QEMU makes no socket over 9p. GnuPG puts its own here, if it can, and not in the home. */
static bool make_runtime_folder(const struct guest *guest, struct error *error)
{
    uid_t uid = guest->setup.is_root ? 0 : guest->setup.uid;
    char path[64];

    snprintf(path, sizeof(path), ROOT "/run/user/%u", uid);
    /* A grant may have brought the host's. */
    if (access(ROOT "/run/user", F_OK) == 0)
        return true;
    return (mkdir(ROOT "/run/user", 0755) == 0 && mkdir(path, 0700) == 0 &&
            chown(path, uid, guest->setup.is_root ? 0 : guest->setup.gid) == 0) ||
           error_errno(error, "cannot make /run/user/%u", uid);
}

/* A socket of the host's does not work in the guest, so one that leads over the link covers it. */
static bool mount_socket(struct guest *guest, uint32_t index, struct error *error)
{
    const char *path = guest->lists[VM_LIST_SOCKETS].items[index];
    AUTO_CLOSE int fd = socket(AF_UNIX, vm_socket_type(path) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), SCRATCH "/socket-%u", index);
    if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        chmod(address.sun_path, 0666) < 0)
        return error_errno(error, "cannot make the socket %s", path);
    link_listen(&guest->link, fd_steal(&fd), VM_TARGET_SOCKETS + index);
    return bind_over(address.sun_path, path, error);
}

static bool mount_kernels_own(const struct guest *guest, struct error *error)
{
    unsigned long flags = MS_NOSUID | MS_NOEXEC | (guest->setup.is_root ? 0 : MS_RDONLY);

    return bind_over("/dev", "/dev", error) &&
           guest_mount("devpts", "devpts", ROOT "/dev/pts", 0, "ptmxmode=666", error) &&
           guest_mount("sysfs", "sysfs", ROOT "/sys", flags, NULL, error) &&
           guest_mount("cgroup2", "cgroup2", ROOT "/sys/fs/cgroup", flags, NULL, error);
}

bool guest_mount_files(struct guest *guest, struct error *error)
{
    const struct strings *live = &guest->lists[VM_LIST_LIVE];
    bool ok = mount_root(guest, error) && mount_kernels_own(guest, error);

    for (size_t i = 0; ok && i < ARRAY_SIZE(own_folders); i++)
        if (guest->setup.is_root || !own_folders[i].is_for_root)
            ok = mount_own(guest, &own_folders[i], error);
    ok = ok && make_runtime_folder(guest, error);
    /* Before the live paths, so that none of it can land on the host. */
    ok = ok && (!guest->setup.is_root || guest_equip_root(guest, ROOT, error));
    guest->scratch = path_open(AT_FDCWD, SCRATCH);
    for (size_t i = 0; ok && i < live->count; i++)
        ok = bind_over(guest_path(LIVE, live->items[i]).text, live->items[i], error);
    for (uint32_t i = 0; ok && i < guest->lists[VM_LIST_SOCKETS].count; i++)
        ok = mount_socket(guest, i, error);
    for (size_t i = 0; ok && i < ARRAY_SIZE(links); i++)
        ok = symlink(links[i].destination, guest_path(ROOT, links[i].path).text) == 0 ||
             error_errno(error, "cannot make %s", links[i].path);
    if (!ok)
        return false;
    /* As switch_root(8) does, since an engine cannot pivot_root away from an initramfs. */
    return (chdir(ROOT) == 0 && mount(".", "/", NULL, MS_MOVE, NULL) == 0 && chroot(".") == 0) ||
           error_errno(error, "cannot change to the new root");
}

bool guest_is_full(const struct guest *guest)
{
    struct statvfs status;

    return fstatvfs(guest->scratch, &status) == 0 && scratch_is_full(&status);
}
