#include "launcher/git/tracked.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "launcher/git/index.h"

enum {
    INDEX_MAX = 1 << 30,
    SHA1_SIZE = 20,
    SHA256_SIZE = 32,
};

bool tracked_find_top(const char *folder, char top[PATH_MAX])
{
    char dot_git[PATH_MAX];
    struct stat status;

    snprintf(top, PATH_MAX, "%s", folder);
    for (; top[1]; path_parent(top, top))
        if (path_join(top, ".git", dot_git) && lstat(dot_git, &status) == 0)
            return true;
    return false;
}

/* A workload may have written the index. */
static bool is_plain(const char *path)
{
    struct cursor rest = cursor_from_string(path), name;

    while (cursor_take_field(&rest, '/', &name))
        if (name.length == 0 || cursor_equals(name, ".") || cursor_equals(name, ".."))
            return false;
    return path_name(path)[0];
}

bool tracked_visit(const char *git_folder, const char *top,
                   void (*visit)(void *context, const char *path, mode_t mode), void *context)
{
    AUTO_FOLDER DIR *folder = opendir(git_folder);
    const struct dirent *entry;
    struct index_reader reader;
    char path[PATH_MAX];
    struct error cause;

    while ((entry = path_next_entry(folder))) {
        AUTO_BUFFER struct buffer file = buffer_make(INDEX_MAX);
        AUTO_CLOSE int fd = -1;

        if (strcmp(entry->d_name, "index") != 0 &&
            strncmp(entry->d_name, "sharedindex.", strlen("sharedindex.")) != 0)
            continue;
        fd = path_open(dirfd(folder), entry->d_name);
        if (!path_read_located(fd, &file, &cause) ||
            (!index_open(&reader, buffer_view(&file), SHA1_SIZE) &&
             !index_open(&reader, buffer_view(&file), SHA256_SIZE)))
            return false;
        while (index_next(&reader))
            if (is_plain(reader.path) && path_join(top, reader.path, path))
                visit(context, path, reader.fields[INDEX_MODE]);
    }
    return folder && errno == 0;
}
