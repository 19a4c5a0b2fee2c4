/*
 * Whether the workload can read or change what a path leads to. The path is walked as we see it.
 * Each thing on the way is then named by its place in its file system, and looked for under every
 * read-write mount that the workload has, since a read-only mount protects one view of a file and
 * not the file.
 *
 * Every function here returns true for "it can", which is also the answer when we cannot tell.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "fwctl/hazards/private.h"

enum {
    LINKS_MAX = 40 /* as in the kernel; see path_resolution(7) */
};

struct search {
    pid_t pid;
    struct mount_table ours;
    struct mount_table theirs;
    unsigned links;
    struct error *how;
};

struct place {
    dev_t device;
    char path[PATH_MAX]; /* from the top of the file system */
};

/* A file at one of the workload's paths. */
struct visible_file {
    char path[PATH_MAX];
    struct statx status;
    bool has_acl;
};

static bool cannot_tell(struct search *search, const char *path)
{
    return !error_errno(search->how, "cannot tell who can write %s", path);
}

static bool examine(const char *path, struct statx *status)
{
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
              STATX_BASIC_STATS | STATX_MNT_ID, status) < 0)
        return false;
    errno = ENOSYS;
    return status->stx_mask & STATX_MNT_ID;
}

/* Moves `path`, which is within `from`, to the same spot within `to`. */
static bool rebase(const char *path, const char *from, const char *to, char result[PATH_MAX])
{
    const char *rest = path + strlen(from);

    rest += *rest == '/';
    errno = ENAMETOOLONG;
    return snprintf(result, PATH_MAX, "%s%s%s", to, *rest && to[1] ? "/" : "", rest) < PATH_MAX;
}

/* `path` has no link before its last component. */
static bool find_place(const struct search *search, const char *path, struct place *place)
{
    const struct mount_entry *mount;
    struct statx status;

    if (!examine(path, &status))
        return false;
    mount = mount_table_find(&search->ours, status.stx_mnt_id);
    errno = ESTALE;
    if (!mount || mount->root[0] != '/' || !path_is_within(path, mount->point))
        return false;
    place->device = mount->device;
    return rebase(path, mount->point, mount->root, place->path);
}

static bool shows_writable(const struct mount_entry *mount, const struct place *place)
{
    return mount->is_writable && mount->device == place->device &&
           path_is_within(place->path, mount->root);
}

static bool look(const struct search *search, const struct mount_entry *mount, const char *place,
                 struct visible_file *file)
{
    char path[PATH_MAX + sizeof(struct proc_path)];

    if (!rebase(place, mount->root, mount->point, file->path))
        return false;
    snprintf(path, sizeof(path), "%s%s",
             search->pid ? hazards_proc_path(search->pid, "root").text : "", file->path);
    file->has_acl = lgetxattr(path, "system.posix_acl_access", NULL, 0) >= 0 ||
                    (errno != ENODATA && errno != ENOTSUP);
    return examine(path, &file->status);
}

static bool is_workloads(const struct search *search, const struct visible_file *file)
{
    return search->pid || (file->status.stx_uid != 0 && file->status.stx_uid != geteuid());
}

/* With an access control list, the group's bits are the most that any entry grants; see acl(5). */
static bool is_open(struct search *search, const struct visible_file *file)
{
    const struct statx *status = &file->status;

    if (search->pid)
        return !error_set(search->how, "%s is on a read-write mount of the workload's", file->path);
    if (is_workloads(search, file))
        return !error_set(search->how, "%s belongs to uid %u", file->path, status->stx_uid);
    if (S_ISLNK(status->stx_mode))
        return false;
    if (status->stx_mode & S_IWOTH)
        return !error_set(search->how, "anyone can write %s", file->path);
    if (status->stx_mode & S_IWGRP && status->stx_gid != 0)
        return !error_set(search->how, "group %u can write %s", status->stx_gid, file->path);
    if (status->stx_mode & S_IWGRP && file->has_acl)
        return !error_set(search->how, "an access control list opens %s", file->path);
    return false;
}

static bool can_modify(struct search *search, const struct place *place)
{
    for (size_t i = 0; i < search->theirs.count; i++) {
        const struct mount_entry *mount = &search->theirs.entries[i];
        struct visible_file file;

        if (!shows_writable(mount, place))
            continue;
        if (!look(search, mount, place->path, &file)) {
            if (!path_is_absent(errno))
                return cannot_tell(search, file.path);
        } else if (file.status.stx_mnt_id == mount->id && is_open(search, &file)) {
            return true;
        }
    }
    return false;
}

static bool can_replace_under(struct search *search, const struct mount_entry *mount,
                              const struct place *parent, const struct place *place)
{
    struct visible_file folder, entry;

    if (!look(search, mount, parent->path, &folder))
        return !path_is_absent(errno) && cannot_tell(search, folder.path);
    if (folder.status.stx_mnt_id != mount->id || !is_open(search, &folder))
        return false;
    if (!look(search, mount, place->path, &entry))
        return true;
    /* A mount point cannot be renamed, and nor can another's file in a sticky folder. */
    return entry.status.stx_mnt_id == mount->id &&
           (!(folder.status.stx_mode & S_ISVTX) || is_workloads(search, &folder) ||
            (is_workloads(search, &entry) && is_open(search, &entry)));
}

static bool can_replace(struct search *search, const struct place *place)
{
    struct place parent = {.device = place->device};

    path_parent(place->path, parent.path);
    for (size_t i = 0; place->path[1] && i < search->theirs.count; i++)
        if (shows_writable(&search->theirs.entries[i], &parent) &&
            can_replace_under(search, &search->theirs.entries[i], &parent, place))
            return true;
    return false;
}

/* Whether `entry`, which is in `folder` or could be made there, can come to mean something else. */
static bool can_redirect(struct search *search, const char *folder, const char *entry)
{
    struct place parent, place;

    if (!find_place(search, folder, &parent) || !rebase(entry, folder, parent.path, place.path))
        return cannot_tell(search, entry);
    place.device = parent.device;
    return can_replace(search, &place);
}

/* A file that is mounted by itself has a folder elsewhere, from which it is mounted next time. */
static bool can_change_file(struct search *search, const char *path)
{
    struct place place;

    if (!find_place(search, path, &place))
        return cannot_tell(search, path);
    return can_modify(search, &place) || can_replace(search, &place);
}

static bool walk(struct search *search, char at[PATH_MAX], const char *path);

static bool follow(struct search *search, char at[PATH_MAX], const char *link)
{
    char destination[PATH_MAX];
    ssize_t length = readlink(link, destination, sizeof(destination) - 1);

    if (++search->links > LINKS_MAX)
        errno = ELOOP;
    if (length < 0 || search->links > LINKS_MAX)
        return cannot_tell(search, link);
    destination[length] = '\0';
    return walk(search, at, destination);
}

/* Leaves `at` empty if there is no such entry. */
static bool step(struct search *search, char at[PATH_MAX], struct cursor name)
{
    char entry[PATH_MAX];
    struct statx status;

    errno = ENAMETOOLONG;
    if (snprintf(entry, PATH_MAX, "%s/%.*s", at[1] ? at : "", CURSOR_PRINT(name)) >= PATH_MAX)
        return cannot_tell(search, at);
    if (can_redirect(search, at, entry))
        return true;
    if (!examine(entry, &status)) {
        at[0] = '\0';
        return !path_is_absent(errno) && cannot_tell(search, entry);
    }
    if (!S_ISDIR(status.stx_mode) && can_change_file(search, entry))
        return true;
    if (S_ISLNK(status.stx_mode))
        return follow(search, at, entry);
    memcpy(at, entry, strlen(entry) + 1);
    return false;
}

/* Not path_resolve, which forgets the folders that a ".." leaves; each of them could become a link.
 */
static bool walk(struct search *search, char at[PATH_MAX], const char *path)
{
    struct cursor rest = cursor_from_string(path), name;

    if (path[0] == '/')
        memcpy(at, "/", sizeof("/"));
    while (at[0] && cursor_take_field(&rest, '/', &name)) {
        if (cursor_equals(name, ".."))
            path_parent(at, at);
        else if (name.length > 0 && !cursor_equals(name, ".") && step(search, at, name))
            return true;
    }
    return false;
}

static void search_free(struct search *search)
{
    mount_table_free(&search->ours);
    mount_table_free(&search->theirs);
}

static bool sees_the_same(pid_t pid, const char *path)
{
    struct stat ours, theirs;
    struct statvfs file_system;
    AUTO_CLOSE int fd = hazards_locate(pid, path, &theirs);

    return fd >= 0 && stat(path, &ours) == 0 && stat_is_same_file(&ours, &theirs) &&
           fstatvfs(fd, &file_system) == 0 && !(file_system.f_flag & ST_RDONLY);
}

bool hazards_can_write(const struct hazard_scope *scope, const char *path, struct error *how)
{
    /* One that shares our files is judged as under plain `up`: its root could do anything. */
    bool is_shared =
        scope->pid && sees_the_same(scope->pid, "/") && sees_the_same(scope->pid, path);
    CLEANUP(search_free) struct search search = {.pid = is_shared ? 0 : scope->pid, .how = how};
    char at[PATH_MAX] = "/", start[PATH_MAX] = "/";

    if (!mount_table_load(&search.ours, 0, how) ||
        !mount_table_load(&search.theirs, search.pid, how))
        return !error_wrap(how, "cannot tell who can write %s", path);
    if (path[0] != '/' && !getcwd(start, sizeof(start)))
        return cannot_tell(&search, path);
    return walk(&search, at, start) || walk(&search, at, path);
}

/* `bit` is that of others. An owner can change the mode. For the group's bits, see is_open. */
static bool grants(const struct account *user, const char *path, mode_t bit)
{
    gid_t groups[256] = {user->gid};
    size_t count = 1 + account_groups(user->name, groups + 1, ARRAY_SIZE(groups) - 1);
    bool is_member = getxattr(path, "system.posix_acl_access", NULL, 0) >= 0;
    struct stat status;

    if (user->uid == 0 || stat(path, &status) < 0)
        return true;
    for (size_t i = 0; i < count; i++)
        is_member |= groups[i] == status.st_gid;
    return status.st_uid == user->uid || status.st_mode & bit ||
           (is_member && status.st_mode & bit << 3);
}

bool hazards_can_read(const struct account *user, const char *path)
{
    char at[PATH_MAX];

    if (!realpath(path, at))
        return !path_is_absent(errno);
    for (mode_t bit = S_IROTH; at[1]; bit = S_IXOTH, path_parent(at, at))
        if (!grants(user, at, bit))
            return false;
    return true;
}
