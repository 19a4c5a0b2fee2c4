#include "base/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"

#define DRAFT ".fwctl-draft"

enum {
    DEPTH_MAX = 128, /* each level holds descriptors */
    READ_FLAGS = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
    HASHED_BYTES_MAX = 4 << 20,
};

struct fd_path {
    char text[32];
};

static struct fd_path fd_path(int fd)
{
    struct fd_path path;

    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

/* Takes `fd`, and gives its owner the `rights` that are missing. */
static struct tree_folder force(int fd, mode_t rights)
{
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || S_ISLNK(status.st_mode) ||
        (status.st_mode & rights) == rights)
        return (struct tree_folder){.fd = fd};
    status.st_mode &= ALLPERMS;
    return (struct tree_folder){fd, status.st_mode,
                                chmod(fd_path(fd).text, status.st_mode | rights) == 0};
}

void tree_leave(struct tree_folder *folder)
{
    int problem = errno;

    if (folder->is_forced)
        chmod(fd_path(folder->fd).text, folder->mode);
    errno = problem;
    folder->is_forced = false;
    fd_close(&folder->fd);
}

/* "." for a bare name. */
static bool split(const char *path, char parent[PATH_MAX])
{
    if (strlen(path) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    if (strchr(path, '/'))
        path_parent(path, parent);
    else
        memcpy(parent, ".", sizeof("."));
    return true;
}

static int locate_parent(int directory, const char *path)
{
    char parent[PATH_MAX];

    if (!strchr(path, '/') && directory != AT_FDCWD)
        return fcntl(directory, F_DUPFD_CLOEXEC, 0);
    return split(path, parent) ? tree_locate(directory, parent) : -1;
}

int tree_locate(int directory, const char *path)
{
    AUTO_LEAVE struct tree_folder parent = {.fd = -1};
    int fd = path_open(directory, path);

    if (fd < 0 && errno == ELOOP)
        errno = ENOTDIR;
    if (fd >= 0 || errno != EACCES || strcmp(path, ".") == 0 || strcmp(path, "/") == 0)
        return fd;
    parent = force(locate_parent(directory, path), S_IXUSR);
    return parent.fd < 0 ? -1 : path_open(parent.fd, path_name(path));
}

bool tree_stat(int directory, const char *path, struct stat *status)
{
    AUTO_CLOSE int fd = -1;

    if (!strchr(path, '/') && fstatat(directory, path, status, AT_SYMLINK_NOFOLLOW) == 0)
        return true;
    fd = tree_locate(directory, path);
    return fd >= 0 && fstat(fd, status) == 0;
}

static int open_checked(int directory, const char *path, struct stat *status)
{
    struct open_how how = {.flags = READ_FLAGS, .resolve = RESOLVE_NO_SYMLINKS};
    AUTO_CLOSE int fd = (int)syscall(SYS_openat2, directory, path, &how, sizeof(how));

    if (fd < 0 && errno == EACCES) {
        AUTO_LEAVE struct tree_folder file = force(tree_locate(directory, path), S_IRUSR);

        fd = file.fd < 0 ? -1 : open(fd_path(file.fd).text, READ_FLAGS);
    }
    if (fd < 0 || fstat(fd, status) < 0)
        return -1;
    if (S_ISREG(status->st_mode) || S_ISDIR(status->st_mode))
        return fd_steal(&fd);
    errno = ENXIO;
    return -1;
}

int tree_open(int directory, const char *path)
{
    return open_checked(directory, path, &(struct stat){0});
}

DIR *tree_open_folder(int directory, const char *path)
{
    AUTO_CLOSE int fd = tree_open(directory, path);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);

    if (folder)
        fd_steal(&fd);
    else if (errno == ELOOP || errno == ENXIO)
        errno = ENOTDIR;
    return folder;
}

static bool read_link(int directory, const char *path, struct stat *status,
                      char destination[PATH_MAX])
{
    AUTO_CLOSE int link = tree_locate(directory, path);
    ssize_t length = link < 0 ? -1 : readlinkat(link, "", destination, PATH_MAX - 1);

    if (length < 0 || fstat(link, status) < 0)
        return false;
    destination[length] = '\0';
    return true;
}

bool tree_list(int directory, const char *path, struct strings *names)
{
    AUTO_FOLDER DIR *folder = tree_open_folder(directory, path);
    const struct dirent *entry;

    while ((entry = path_next_entry(folder)))
        if (!strings_add(names, entry->d_name))
            return false;
    return errno == 0;
}

bool tree_read(int directory, const char *path, struct buffer *content)
{
    AUTO_CLOSE int fd = tree_open(directory, path);
    char destination[PATH_MAX];

    if (fd >= 0)
        return fd_read_all(fd, content);
    if (errno != ELOOP || !read_link(directory, path, &(struct stat){0}, destination))
        return false;
    buffer_append_string(content, destination);
    errno = EFBIG;
    return !content->failed;
}

bool tree_digest(int directory, const char *path, struct digest *digest)
{
    AUTO_CLOSE int fd = tree_open(directory, path);
    char destination[PATH_MAX];

    if (fd >= 0)
        return digest_file(fd, digest);
    if (errno != ELOOP || !read_link(directory, path, &(struct stat){0}, destination))
        return false;
    *digest = digest_bytes(cursor_from_string(destination));
    return true;
}

struct tree_folder tree_enter_parent(int directory, const char *path, bool make)
{
    int fd = locate_parent(directory, path);
    char parent[PATH_MAX];

    if (fd < 0 && errno == ENOENT && make && split(path, parent) && strcmp(parent, ".") != 0) {
        AUTO_LEAVE struct tree_folder above = tree_enter_parent(directory, parent, true);

        if (above.fd >= 0 && (mkdirat(above.fd, path_name(parent), 0700) == 0 || errno == EEXIST))
            fd = path_open(above.fd, path_name(parent));
    }
    return force(fd, S_IRWXU);
}

static bool copy_content(int from, int to, const struct stat *status, struct digest *digest)
{
    AUTO_BUFFER struct buffer content = buffer_make(2 * HASHED_BYTES_MAX);
    off_t start = 0;

    if (digest && status->st_size <= HASHED_BYTES_MAX) {
        if (!fd_read_all(from, &content))
            return false;
        *digest = digest_bytes(buffer_view(&content));
        return fd_write_all(to, buffer_view(&content));
    }
    if (digest)
        *digest = (struct digest){0};
    if (ioctl(to, FICLONE, from) == 0)
        return true;
    /* Not copy_file_range, which refuses to go from one filesystem to another. */
    while ((start = lseek(from, start, SEEK_DATA)) >= 0) {
        off_t end = lseek(from, start, SEEK_HOLE);
        ssize_t count;

        if (end < 0 || lseek(to, start, SEEK_SET) < 0 ||
            (count = TEMP_FAILURE_RETRY(sendfile(to, from, &start, (size_t)(end - start)))) < 0)
            return false;
        if (count == 0)
            return true;
    }
    return errno == ENXIO && ftruncate(to, lseek(from, 0, SEEK_END)) == 0;
}

bool tree_copy_file(int directory, const char *path, int into, const char *name,
                    struct stat *status, struct digest *digest)
{
    AUTO_CLOSE int from = open_checked(directory, path, status), to = -1;
    char destination[PATH_MAX];

    if (from < 0) {
        if (errno != ELOOP || !read_link(directory, path, status, destination))
            return false;
        if (digest)
            *digest = digest_bytes(cursor_from_string(destination));
        return symlinkat(destination, into, name) == 0 &&
               utimensat(into, name, (struct timespec[]){status->st_atim, status->st_mtim},
                         AT_SYMLINK_NOFOLLOW) == 0;
    }
    to = openat(into, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return to >= 0 && copy_content(from, to, status, digest) &&
           fchmod(to, status->st_mode & ACCESSPERMS) == 0 &&
           futimens(to, (struct timespec[]){status->st_atim, status->st_mtim}) == 0;
}

static bool copy_as(int from, const char *name, int into, const char *new_name, unsigned depth)
{
    AUTO_FOLDER DIR *folder = NULL;
    const struct dirent *entry;
    AUTO_CLOSE int made = -1;
    struct stat status;

    if (!tree_stat(from, name, &status))
        return false;
    if (!S_ISDIR(status.st_mode))
        return tree_copy_file(from, name, into, new_name, &status, NULL) ||
               (errno == ENXIO && depth > 0);
    errno = ELOOP;
    if (depth == DEPTH_MAX || mkdirat(into, new_name, 0700) < 0 ||
        (made = tree_open(into, new_name)) < 0 || !(folder = tree_open_folder(from, name)))
        return false;
    while ((entry = path_next_entry(folder)))
        if (!copy_as(dirfd(folder), entry->d_name, made, entry->d_name, depth + 1))
            return false;
    return errno == 0 && fchmod(made, status.st_mode & ACCESSPERMS) == 0;
}

static bool remove_quietly(int folder, const char *name)
{
    int problem = errno;
    bool is_removed = tree_remove(folder, name, NULL, &(struct error){0});

    errno = is_removed ? problem : errno;
    return is_removed;
}

/* Not renameat2, whose flags NFS lacks. */
static bool rename_to_new(int from, const char *name, int into, const char *new_name)
{
    if (!tree_stat(into, new_name, &(struct stat){0}))
        return renameat(from, name, into, new_name) == 0;
    errno = EEXIST;
    return false;
}

bool tree_copy(int from, int into, const char *name)
{
    if (remove_quietly(into, DRAFT) && copy_as(from, name, into, DRAFT, 0) &&
        rename_to_new(into, DRAFT, into, name))
        return true;
    remove_quietly(into, DRAFT);
    return false;
}

bool tree_move(int from, int into, const char *name)
{
    /* A folder's ".." is rewritten, which takes the right to write in it. */
    AUTO_LEAVE UNUSED struct tree_folder folder =
        force(openat(from, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), S_IWUSR);

    return rename_to_new(from, name, into, name) ||
           (errno == EXDEV && tree_copy(from, into, name) && remove_quietly(from, name));
}

bool tree_replace(int into, const char *name, struct cursor content, mode_t mode)
{
    AUTO_CLOSE int fd = remove_quietly(into, DRAFT)
                            ? openat(into, DRAFT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
                            : -1;

    if (fd >= 0 && fd_write_all(fd, content) && fchmod(fd, mode & ACCESSPERMS) == 0 &&
        renameat(into, DRAFT, into, name) == 0)
        return true;
    remove_quietly(into, DRAFT);
    return false;
}

struct removal {
    int top; /* the folder that is being emptied */
    uint64_t bytes;
    unsigned lifted;
    struct buffer path; /* for the error */
};

static bool remove_entry(struct removal *removal, int parent, const char *name, unsigned depth);

static bool empty_folder(struct removal *removal, int parent, const char *name, unsigned depth)
{
    AUTO_FOLDER DIR *folder = tree_open_folder(parent, name);
    size_t length = buffer_length(&removal->path);
    const struct dirent *entry;
    unsigned lifted;

    if (!folder)
        return false;
    if (depth == 0)
        removal->top = dirfd(folder);
    do {
        lifted = removal->lifted;
        rewinddir(folder);
        while ((entry = path_next_entry(folder))) {
            buffer_printf(&removal->path, "/%s", entry->d_name);
            if (!remove_entry(removal, dirfd(folder), entry->d_name, depth + 1))
                return false;
            buffer_truncate(&removal->path, length);
        }
    } while (errno == 0 && depth == 0 && lifted != removal->lifted);
    return errno == 0;
}

/* A folder that lies too deep is moved to the top, so that no depth runs out of descriptors. */
static bool remove_entry(struct removal *removal, int parent, const char *name, unsigned depth)
{
    struct statx status;
    char lifted[32];

    if (statx(parent, name, AT_SYMLINK_NOFOLLOW, STATX_MODE | STATX_BLOCKS, &status) < 0)
        return path_is_absent(errno);
    if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) {
        errno = EBUSY;
        return false;
    }
    removal->bytes += status.stx_blocks * S_BLKSIZE;
    if (!S_ISDIR(status.stx_mode))
        return unlinkat(parent, name, 0) == 0;
    if ((status.stx_mode & S_IRWXU) != S_IRWXU &&
        fchmodat(parent, name, S_IRWXU, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    while (depth == DEPTH_MAX) {
        snprintf(lifted, sizeof(lifted), "lifted-%u", removal->lifted++);
        if (renameat(parent, name, removal->top, lifted) == 0)
            return true;
        if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR)
            return false;
    }
    return empty_folder(removal, parent, name, depth) && unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

bool tree_remove(int directory, const char *path, uint64_t *bytes, struct error *error)
{
    AUTO_LEAVE struct tree_folder parent = tree_enter_parent(directory, path, false);
    struct removal removal = {.path = buffer_make(PATH_MAX + DEPTH_MAX * (NAME_MAX + 1))};
    bool is_removed;

    buffer_append_string(&removal.path, path);
    is_removed = parent.fd < 0 ? path_is_absent(errno)
                               : remove_entry(&removal, parent.fd, path_name(path), 0);
    if (bytes)
        *bytes += removal.bytes;
    if (!is_removed && errno == EBUSY)
        error_set(error, "%.512s is a mount; unmount it first", buffer_string(&removal.path));
    else if (!is_removed)
        error_errno(error, "cannot remove %.512s", buffer_string(&removal.path));
    buffer_free(&removal.path);
    return is_removed;
}
