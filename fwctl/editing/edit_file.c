#include "fwctl/editing/edit_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "fwctl/layers.h"
#include "policies/load/loader.h"

#define ACL "system.posix_acl_access"

/* A new file under a passing name, which is removed unless it was renamed. */
struct draft {
    int folder;
    int fd;
    char name[32];
};

int edit_file_lock(struct error *error)
{
    AUTO_FREE char *path = folder_in_state("edit.lock", error);
    AUTO_CLOSE int fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600) : -1;

    if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) == 0)
        return fd_steal(&fd);
    if (path)
        error_errno(error, "cannot lock %s", path);
    return -1;
}

/* These load with no trust, so a link that a workload planted must not lead an edit there. */
static bool is_a_layers_file(const char *path)
{
    AUTO_FREE char *config = folder_config();
    AUTO_FREE char *own = config ? folder_join(config, LAYERS_PROJECT_FILE) : NULL;
    AUTO_FREE char *real_own = own ? realpath(own, NULL) : NULL;
    AUTO_FREE char *real_system = realpath(LAYERS_SYSTEM_POLICY, NULL);

    return (real_own && strcmp(path, real_own) == 0) ||
           (real_system && strcmp(path, real_system) == 0);
}

static bool is_a_layers_name(const char *path)
{
    AUTO_FREE char *config = folder_config();
    AUTO_FREE char *real = config ? realpath(config, NULL) : NULL;
    AUTO_FREE char *own = real ? folder_join(real, LAYERS_PROJECT_FILE) : NULL;

    return (own && strcmp(path, own) == 0) || strcmp(path, LAYERS_SYSTEM_POLICY) == 0;
}

static bool follow_link(struct edit_file *file, const struct stat *link, bool is_named,
                        struct error *error)
{
    size_t folder_length = (size_t)(path_name(file->path) - file->path);

    file->target = realpath(file->path, NULL);
    if (!file->target)
        return error_errno(error, "cannot follow the link %s", file->name);
    if (strncmp(file->target, file->path, folder_length) == 0 ||
        (is_named && (link->st_uid == geteuid() || link->st_uid == 0) &&
         (is_a_layers_name(file->path) || !is_a_layers_file(file->target))))
        return true;
    return error_set(error, "%s is a link to %s; if you mean that file, name it with --policy",
                     file->name, file->target);
}

static bool locate(struct edit_file *file, bool is_named, struct error *error)
{
    AUTO_FREE char *copy = strdup(file->name);
    AUTO_FREE char *folder = copy ? realpath(dirname(copy), NULL) : NULL;
    struct stat status;

    if (!folder)
        return error_errno(error, "cannot find the folder of %s", file->name);
    file->path = folder_join(folder, path_name(file->name));
    if (!file->path)
        return error_no_memory(error);
    if (lstat(file->path, &status) == 0 && S_ISLNK(status.st_mode))
        return follow_link(file, &status, is_named, error);
    file->target = strdup(file->path);
    return file->target || error_no_memory(error);
}

/* `path` had no links when it was checked, and none that appears since is followed. */
static int open_folder_of(const char *path)
{
    struct cursor rest = cursor_from_string(path), part;
    int folder = open("/", O_PATH | O_CLOEXEC);
    char name[NAME_MAX + 1];

    cursor_skip_prefix(&rest, "/");
    while (folder >= 0 && cursor_take_until(&rest, '/', &part)) {
        AUTO_CLOSE int parent = fd_steal(&folder);

        if (cursor_to_string(part, name, sizeof(name)))
            folder = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    return folder;
}

static int open_target(const struct edit_file *file)
{
    return openat(file->folder, path_name(file->target),
                  O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW | O_NONBLOCK);
}

bool edit_file_open(struct edit_file *file, const char *name, bool is_named, struct error *error)
{
    AUTO_CLOSE int fd = -1;

    *file =
        (struct edit_file){.name = name, .folder = -1, .content = buffer_make(POLICY_BYTES_MAX)};
    if (!locate(file, is_named, error))
        return false;
    file->folder = open_folder_of(file->target);
    if (file->folder < 0)
        return error_errno(error, "cannot open the folder of %s", name);
    fd = open_target(file);
    if (fd < 0 && errno == ENOENT)
        return true;
    if (fd < 0 || fstat(fd, &file->status) < 0)
        return error_errno(error, "cannot read %s", name);
    if (!S_ISREG(file->status.st_mode))
        return error_set(error, "%s is not a regular file, so it cannot be edited", name);
    file->exists = true;
    return fd_read_all(fd, &file->content) || error_errno(error, "cannot read %s", name);
}

void edit_file_close(struct edit_file *file)
{
    if (file->name)
        fd_close(&file->folder);
    free(file->path);
    free(file->target);
    buffer_free(&file->content);
    *file = (struct edit_file){0};
}

static bool draft_write(struct draft *draft, mode_t mode, struct cursor bytes)
{
    unsigned long long number;

    if (getrandom(&number, sizeof(number), 0) != sizeof(number))
        return false;
    snprintf(draft->name, sizeof(draft->name), ".fwctl-%016llx", number);
    draft->fd = openat(draft->folder, draft->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return draft->fd >= 0 && fd_write_all(draft->fd, bytes);
}

static void draft_discard(struct draft *draft)
{
    if (draft->fd >= 0)
        unlinkat(draft->folder, draft->name, 0);
    fd_close(&draft->fd);
}

/* The draft lies beside the file as it was named, since that is where its relative paths start. */
struct policy *edit_file_try(const struct edit_file *file, struct cursor bytes, struct error *error)
{
    AUTO_CLOSE int folder = open_folder_of(file->path);
    CLEANUP(draft_discard) struct draft draft = {.folder = folder, .fd = -1};
    char path[PATH_MAX], *paths[] = {path, NULL};

    if (folder < 0 || !draft_write(&draft, 0600, bytes)) {
        error_errno(error, "cannot write in the folder of %s", file->name);
        return NULL;
    }
    snprintf(path, sizeof(path), "%.*s%s", (int)(path_name(file->path) - file->path), file->path,
             draft.name);
    return policy_load(&(struct strings){paths, 1}, NULL, 0, error);
}

static bool copy_access(const struct edit_file *file, int to)
{
    AUTO_CLOSE int from = open_target(file);
    char acl[4096];
    ssize_t length = fgetxattr(from, ACL, acl, sizeof(acl));

    if (length < 0 && errno == ERANGE)
        return false;
    if (length < 0)
        fremovexattr(to, ACL); /* the folder may have handed one down */
    return fchown(to, file->status.st_uid, file->status.st_gid) == 0 &&
           (length < 0 || fsetxattr(to, ACL, acl, (size_t)length, 0) == 0) &&
           fchmod(to, file->status.st_mode & ALLPERMS) == 0;
}

/* The lock binds no text editor, and no other user. */
static bool is_unchanged(const struct edit_file *file)
{
    AUTO_BUFFER struct buffer now = buffer_make(POLICY_BYTES_MAX);
    AUTO_CLOSE int fd = open_target(file);

    if (fd < 0)
        return !file->exists && errno == ENOENT;
    return file->exists && fd_read_all(fd, &now) &&
           cursor_same(buffer_view(&now), buffer_view(&file->content));
}

bool edit_file_replace(const struct edit_file *file, struct cursor bytes, struct error *error)
{
    CLEANUP(draft_discard) struct draft draft = {.folder = file->folder, .fd = -1};
    const char *name = path_name(file->target);

    if ((file->exists && faccessat(file->folder, name, W_OK, 0) < 0) ||
        !draft_write(&draft, file->exists ? 0600 : 0666, bytes) || fsync(draft.fd) < 0)
        return error_errno(error, "cannot write %s", file->name);
    if (file->exists && !copy_access(file, draft.fd))
        return error_errno(error, "cannot keep the owner and mode of %s", file->name);
    if (!is_unchanged(file)) {
        error_set(error, "another program is changing %s; try again", file->name);
        error->code = EAGAIN;
        return false;
    }
    if (renameat(file->folder, draft.name, file->folder, name) < 0)
        return error_errno(error, "cannot replace %s", file->name);
    fd_close(&draft.fd);
    return true;
}
