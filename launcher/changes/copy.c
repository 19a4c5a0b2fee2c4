#include "launcher/changes/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/changes/protected.h"

enum {
    REFRESHED_BYTES_MAX = 16 << 20
};

struct copying {
    struct copy *copy;
    struct error *error;
    char path[PATH_MAX];
};

struct tree_folder kept_enter_parent(const struct kept *kept, const char *path, bool is_saved)
{
    AUTO_CLOSE int saved = -1;

    if (!is_saved)
        return tree_enter_parent(kept->tree, kept_inside(path), true);
    mkdirat(kept->folder, "saved", 0700);
    saved = path_open(kept->folder, "saved");
    return saved < 0 ? (struct tree_folder){.fd = -1}
                     : tree_enter_parent(saved, kept_inside(path), true);
}

/* What has gone since its folder was listed is no loss. */
static bool fail(struct copying *copying)
{
    if (errno == EACCES)
        return strings_add(&copying->copy->unreadable, copying->path) ||
               error_no_memory(copying->error);
    return errno == ENOENT || error_errno(copying->error, "cannot copy %.512s to %s", copying->path,
                                          copying->copy->kept->path);
}

static bool record(struct copying *copying, const struct stat *real, const struct stat *copy,
                   const struct digest *digest, unsigned flags)
{
    struct base_file *file = kept_add(copying->copy->kept, copying->path);

    if (!file)
        return error_no_memory(copying->error);
    file->mode = real->st_mode;
    file->flags = flags;
    file->size = (uint64_t)copy->st_size;
    file->real = kept_stamp(real);
    file->copy = kept_stamp(copy);
    file->digest = *digest;
    return true;
}

static bool copy_entry(struct copying *copying, int from, int into, const char *name, mode_t type,
                       unsigned flags);

static bool copy_entries(struct copying *copying, DIR *folder, int into, unsigned flags)
{
    size_t length = strlen(copying->path);
    const struct dirent *entry;

    while ((entry = path_next_entry(folder))) {
        size_t extra = strlen(entry->d_name) + 1;

        if (length + extra >= PATH_MAX) {
            errno = ENAMETOOLONG;
            break;
        }
        copying->path[length] = '/';
        memcpy(copying->path + length + 1, entry->d_name, extra);
        if (!copy_entry(copying, dirfd(folder), into, entry->d_name, DTTOIF(entry->d_type), flags))
            return false;
        copying->path[length] = '\0';
    }
    return errno == 0 || fail(copying);
}

static bool copy_folder(struct copying *copying, int from, int into, const char *name,
                        enum copy_choice choice, unsigned flags)
{
    AUTO_FOLDER DIR *folder = choice == COPY_WHOLE ? tree_open_folder(from, name) : NULL;
    AUTO_CLOSE int made = -1;
    struct stat real;

    if ((choice == COPY_WHOLE && !folder) || !tree_stat(from, name, &real) ||
        (mkdirat(into, name, 0700) < 0 && errno != EEXIST) || (made = tree_open(into, name)) < 0)
        return fail(copying);
    return record(copying, &real, &real, &(struct digest){0}, flags) &&
           (!folder || copy_entries(copying, folder, made, flags)) &&
           ((fchmod(made, real.st_mode & ACCESSPERMS) == 0 &&
             futimens(made, (struct timespec[]){real.st_atim, real.st_mtim}) == 0) ||
            fail(copying));
}

static bool copy_entry(struct copying *copying, int from, int into, const char *name, mode_t type,
                       unsigned flags)
{
    struct copy *copy = copying->copy;
    struct digest digest = {0};
    struct stat real, made;
    enum copy_choice choice;

    if (!type && !tree_stat(from, name, &real))
        return fail(copying);
    type = type ?: real.st_mode & S_IFMT;
    choice = copy->choose ? copy->choose(copy->context, copying->path, type, &flags) : COPY_WHOLE;
    if (choice == COPY_NOTHING ||
        (choice == COPY_WHOLE && !S_ISDIR(type) && !S_ISREG(type) && !S_ISLNK(type)))
        return true;
    if (S_ISDIR(type))
        return copy_folder(copying, from, into, name, choice, flags);
    if (choice == COPY_EMPTY
            ? !tree_stat(from, name, &real) || mknodat(into, name, S_IFREG | 0600, 0) < 0
            : !tree_copy_file(from, name, into, name, &real, &digest))
        return fail(copying);
    return tree_stat(into, name, &made) ? record(copying, &real, &made, &digest, flags)
                                        : fail(copying);
}

bool copy_tree_in(struct copy *copy, const char *path, unsigned flags, struct error *error)
{
    AUTO_LEAVE struct tree_folder into = kept_enter_parent(copy->kept, path, flags & BASE_WATCHED);
    struct copying copying = {.copy = copy, .error = error};
    AUTO_CLOSE int from = -1;

    if (into.fd < 0)
        return error_errno(error, "cannot copy %.512s to %s", path, copy->kept->path);
    path_parent(path, copying.path);
    from = tree_locate(AT_FDCWD, copying.path);
    memcpy(copying.path, path, strlen(path) + 1);
    return from < 0 ? fail(&copying)
                    : copy_entry(&copying, from, into.fd, path_name(path), 0, flags);
}

bool copy_save(const struct kept *kept, const char *path, struct error *error)
{
    AUTO_LEAVE struct tree_folder from = kept_enter_parent(kept, path, false);
    AUTO_LEAVE struct tree_folder into = kept_enter_parent(kept, path, true);

    return (from.fd >= 0 && into.fd >= 0 &&
            (tree_copy(from.fd, into.fd, path_name(path)) || errno == EEXIST)) ||
           error_errno(error, "cannot copy %.512s to %s", path, kept->path);
}

static void add_new_entries(struct kept *kept, const char *folder)
{
    AUTO_FOLDER DIR *real = tree_open_folder(AT_FDCWD, folder);
    const char *exception = protected_exception(folder);
    const struct dirent *entry;
    char path[PATH_MAX];

    while ((entry = path_next_entry(real)) && path_join(folder, entry->d_name, path)) {
        const struct base_file *base = kept_find(kept, path);
        struct copy copy = {.kept = kept};

        if ((!base || !base->mode) && !(exception && strcmp(entry->d_name, exception) == 0) &&
            !tree_stat(kept->tree, kept_inside(path), &(struct stat){0}))
            copy_tree_in(&copy, path, 0, &(struct error){0});
        strings_free(&copy.unreadable);
    }
}

/* In place, since the copy may be mounted by itself. */
static bool rewrite(const struct kept *kept, struct base_file *base, const struct stat *real)
{
    AUTO_BUFFER struct buffer content = buffer_make(REFRESHED_BYTES_MAX);
    AUTO_LEAVE struct tree_folder folder = kept_enter_parent(kept, base->path, false);
    AUTO_CLOSE int fd = openat(folder.fd, path_name(base->path),
                               O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat copy;

    if (fd < 0 || !tree_read(AT_FDCWD, base->path, &content) ||
        !fd_write_all(fd, buffer_view(&content)) ||
        ftruncate(fd, (off_t)buffer_length(&content)) < 0 ||
        fchmod(fd, real->st_mode & ACCESSPERMS) < 0 || fstat(fd, &copy) < 0)
        return false;
    base->mode = real->st_mode;
    base->size = buffer_length(&content);
    base->copy = kept_stamp(&copy);
    base->digest = digest_bytes(buffer_view(&content));
    return true;
}

static bool refresh_file(struct kept *kept, struct base_file *base, const struct stat *real,
                         bool is_mounted)
{
    struct stat copy;

    if (!tree_stat(kept->tree, kept_inside(base->path), &copy))
        return false;
    if (S_ISDIR(base->mode) && S_ISDIR(real->st_mode) && S_ISDIR(copy.st_mode))
        add_new_entries(kept, base->path);
    if (S_ISDIR(base->mode) || kept_stamp(&copy) != base->copy)
        return S_ISDIR(base->mode);
    if (S_ISREG(base->mode) && S_ISREG(real->st_mode))
        return rewrite(kept, base, real);
    if (real->st_mode || is_mounted ||
        !tree_remove(kept->tree, kept_inside(base->path), NULL, &(struct error){0}))
        return false;
    base->mode = 0;
    return true;
}

void copy_refresh(struct kept *kept, const char *path, bool *is_rebased)
{
    for (size_t i = 0; i < kept->file_count; i++) {
        struct base_file *base = kept->files[i];
        struct stat real = {0};

        if (!base->mode || base->flags || !path_is_within(base->path, path) ||
            (!tree_stat(AT_FDCWD, base->path, &real) && !path_is_absent(errno)) ||
            kept_stamp(&real) == base->real ||
            !refresh_file(kept, base, &real, strcmp(base->path, path) == 0))
            continue;
        base->real = kept_stamp(&real);
        *is_rebased = true;
    }
}
