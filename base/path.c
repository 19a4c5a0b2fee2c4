#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/fd.h"

enum {
    LINKS_MAX = 40 /* as in the kernel; see path_resolution(7) */
};

bool path_is_within(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);

    return strncmp(path, folder, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

void path_parent(const char *path, char parent[PATH_MAX])
{
    size_t length = MAX((size_t)(path_name(path) - path) - 1, 1);

    memmove(parent, path, length);
    parent[length] = '\0';
}

/* Takes one step by spelling alone. False if the result is too long. */
static bool step(char path[PATH_MAX], struct cursor name)
{
    size_t length = path[1] ? strlen(path) : 0;

    if (cursor_equals(name, "..")) {
        path_parent(path, path);
    } else if (name.length > 0 && !cursor_equals(name, ".")) {
        if (length + 1 + name.length >= PATH_MAX)
            return false;
        snprintf(path + length, PATH_MAX - length, "/%.*s", CURSOR_PRINT(name));
    }
    return true;
}

static bool walk(struct resolved_path *resolved, const char *path);

static bool follow(struct resolved_path *resolved)
{
    char destination[PATH_MAX];
    ssize_t length = readlink(resolved->real, destination, sizeof(destination) - 1);

    if (length < 0 || resolved->links.count == LINKS_MAX) {
        resolved->problem = length < 0 ? errno : ELOOP;
        return true;
    }
    destination[length] = '\0';
    if (!strings_add(&resolved->links, resolved->real))
        return false;
    path_parent(resolved->real, resolved->real);
    return walk(resolved, destination);
}

static bool walk(struct resolved_path *resolved, const char *path)
{
    struct cursor rest = cursor_from_string(path), name;
    struct stat status;

    if (path[0] == '/') {
        memcpy(resolved->real, "/", sizeof("/"));
        memcpy(resolved->found, "/", sizeof("/"));
        resolved->mode = S_IFDIR;
    }
    while (cursor_take_field(&rest, '/', &name)) {
        if (!step(resolved->real, name))
            resolved->problem = ENAMETOOLONG;
        if (resolved->problem || name.length == 0)
            continue;
        if (lstat(resolved->real, &status) < 0) {
            resolved->problem = errno;
        } else if (!S_ISLNK(status.st_mode)) {
            memcpy(resolved->found, resolved->real, strlen(resolved->real) + 1);
            resolved->mode = status.st_mode;
        } else if (!follow(resolved)) {
            return false;
        }
    }
    return true;
}

bool path_resolve(struct resolved_path *resolved, const char *folder, const char *path)
{
    resolved->problem = 0;
    resolved->links = (struct strings){0};
    return (path[0] == '/' || walk(resolved, folder)) && walk(resolved, path);
}

void resolved_path_free(struct resolved_path *resolved)
{
    strings_free(&resolved->links);
}

const char *resolved_path_obstacle(const struct resolved_path *resolved)
{
    return resolved->problem == EACCES ? resolved->found : resolved->real;
}

static bool is_name_byte(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '_';
}

/* `text` starts after the '$', which stands for itself if no name follows. */
static const char *take_variable(struct cursor *text, const char *project)
{
    struct cursor rest = *text;
    bool braced = cursor_skip_prefix(&rest, "{");
    struct cursor word = cursor_take_while(&rest, is_name_byte);
    char name[256];

    if (word.length == 0 || (braced && !cursor_skip_prefix(&rest, "}")))
        return "$";
    *text = rest;
    if (cursor_equals(word, PATH_PROJECT))
        return project;
    return cursor_to_string(word, name, sizeof(name)) ? getenv(name) : NULL;
}

bool path_expand(const char *written, const char *home, const char *project, struct buffer *path)
{
    struct cursor text = cursor_from_string(written), plain;

    if (path_is_within(written, "~")) {
        if (!home)
            return false;
        buffer_append_string(path, home);
        cursor_skip(&text, 1);
    }
    while (cursor_take_until(&text, '$', &plain)) {
        const char *value = take_variable(&text, project);

        /* Were it empty, "$NAME/etc" would grant /etc. */
        if (!value || !value[0])
            return false;
        buffer_append_cursor(path, plain);
        buffer_append_string(path, value);
    }
    buffer_append_cursor(path, text);
    return true;
}

void path_close_folder(DIR **folder)
{
    if (*folder)
        closedir(*folder);
}

const struct dirent *path_next_entry(DIR *folder)
{
    const struct dirent *entry;

    if (!folder)
        return NULL;
    do {
        errno = 0;
        entry = readdir(folder);
    } while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    return entry;
}

bool path_join(const char *folder, const char *name, char path[PATH_MAX])
{
    return snprintf(path, PATH_MAX, "%s/%s", strcmp(folder, "/") == 0 ? "" : folder, name) <
           PATH_MAX;
}

bool path_is_absent(int problem)
{
    return problem == ENOENT || problem == ENOTDIR;
}

static bool fail_with(int problem, struct error *cause)
{
    error_set(cause, "%s", strerror(problem));
    cause->code = problem;
    return false;
}

bool path_read(const char *path, struct buffer *content, struct error *cause)
{
    AUTO_CLOSE int fd = -1;
    struct stat status;

    if (stat(path, &status) < 0)
        return fail_with(errno, cause);
    if (S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3))
        return true;
    if (S_ISDIR(status.st_mode))
        return fail_with(EISDIR, cause);
    if (!S_ISREG(status.st_mode))
        return error_set(cause, "it is not a regular file");
    fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd >= 0 && fd_read_all(fd, content))
        return true;
    if (errno == EFBIG)
        return error_set(cause, "it is larger than %u MiB", (unsigned)content->limit >> 20);
    return fail_with(errno, cause);
}

bool path_read_located(int fd, struct buffer *content, struct error *cause)
{
    char path[32];

    if (fd < 0)
        return fail_with(errno, cause);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return path_read(path, content, cause);
}

int path_open(int directory, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                           .resolve = RESOLVE_NO_SYMLINKS};

    return (int)syscall(SYS_openat2, directory, path, &how, sizeof(how));
}

bool path_passes_through(const char *path, const char *folder)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    char here[PATH_MAX] = "/";

    if ((path[0] != '/' && !getcwd(here, sizeof(here))) || !path_resolve(&resolved, here, path))
        return true;
    for (size_t i = 0; i < resolved.links.count; i++)
        if (path_is_within(resolved.links.items[i], folder))
            return true;
    return path_is_within(resolved.found, folder);
}
