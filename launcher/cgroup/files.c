#include "launcher/cgroup/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/mountinfo.h"

enum {
    TEXT_MAX = 16 << 20,
    FILE_PATH_MAX = PATH_MAX + NAME_MAX + 1,
};

const char *const cgroup_controller_names[CGROUP_CONTROLLERS] = {"memory", "cpu", "pids",
                                                                 "cpuacct"};

static bool list_has(struct cursor list, uint8_t separator, const char *name)
{
    struct cursor item;

    while (cursor_take_field(&list, separator, &item))
        if (cursor_equals(item, name))
            return true;
    return false;
}

/* cgroups(7): each line is ID:CONTROLLERS:PATH, and v2's has no controllers. */
static bool find_membership(struct cursor membership, const char *controller, bool *is_v2,
                            struct cursor *path)
{
    struct cursor line, id, controllers;

    *is_v2 = false;
    while (cursor_take_field(&membership, '\n', &line)) {
        if (!cursor_take_until(&line, ':', &id) || !cursor_take_until(&line, ':', &controllers))
            continue;
        if (list_has(controllers, ',', controller)) {
            *is_v2 = false;
            *path = line;
            return true;
        }
        if (cursor_at_end(&controllers)) {
            *is_v2 = true;
            *path = line;
        }
    }
    return *is_v2;
}

static bool read_mount(struct cursor line, const char *controller, bool is_v2,
                       char root[static PATH_MAX], char point[static PATH_MAX])
{
    struct mountinfo mount;

    return mountinfo_parse(line, &mount) &&
           cursor_equals(mount.type, is_v2 ? "cgroup2" : "cgroup") &&
           (is_v2 || list_has(mount.type_options, ',', controller)) &&
           mountinfo_path(mount.root, root) && mountinfo_path(mount.point, point);
}

/* What is left of `path` below `root`: nothing, or "/NAME...". */
static bool skip_root(struct cursor *path, const char *root)
{
    struct cursor rest, name;

    cursor_skip_suffix(path, "/");
    if (strcmp(root, "/") != 0 && !cursor_skip_prefix(path, root))
        return false;
    rest = *path;
    /* A cgroup outside our cgroup namespace is shown as "/..". */
    return cursor_at_end(&rest) ||
           (cursor_skip_prefix(&rest, "/") && cursor_take_field(&rest, '/', &name) &&
            !cursor_equals(name, ".."));
}

bool cgroup_locate(struct cursor membership, struct cursor mountinfo, const char *controller,
                   struct cgroup_folder *folder)
{
    char root[PATH_MAX], point[PATH_MAX];
    struct cursor path, line;
    bool found = false;

    if (!find_membership(membership, controller, &folder->is_v2, &path))
        return false;
    /* The last one wins, since it may cover an earlier one. */
    while (cursor_take_field(&mountinfo, '\n', &line)) {
        struct cursor rest = path;

        if (!read_mount(line, controller, folder->is_v2, root, point) || !skip_root(&rest, root))
            continue;
        folder->mount_length = strlen(point);
        found = snprintf(folder->path, PATH_MAX, "%s%.*s", point, CURSOR_PRINT(rest)) < PATH_MAX;
    }
    return found;
}

bool cgroup_find(pid_t pid, enum cgroup_controller controller, struct cgroup_folder *folder,
                 struct error *error)
{
    AUTO_BUFFER struct buffer membership = buffer_make(TEXT_MAX);
    AUTO_BUFFER struct buffer mounts = buffer_make(TEXT_MAX);
    const char *name = cgroup_controller_names[controller];
    char path[32] = "/proc/self/cgroup";

    if (pid)
        snprintf(path, sizeof(path), "/proc/%d/cgroup", pid);
    return file_read(AT_FDCWD, path, &membership, error) &&
           file_read(AT_FDCWD, "/proc/self/mountinfo", &mounts, error) &&
           (cgroup_locate(buffer_view(&membership), buffer_view(&mounts), name, folder) ||
            error_set(error, "no cgroup with the %s controller is mounted", name));
}

bool cgroup_descend(struct cgroup_folder *folder, const char *name, struct error *error)
{
    size_t length = strlen(folder->path);

    if (length + 1 + strlen(name) >= PATH_MAX)
        return error_set(error, "the cgroup's path is too long");
    snprintf(folder->path + length, PATH_MAX - length, "/%s", name);
    return true;
}

bool cgroup_ascend(struct cgroup_folder *folder)
{
    char *slash = strrchr(folder->path + folder->mount_length, '/');

    if (slash)
        *slash = '\0';
    return slash != NULL;
}

static const char *join(const struct cgroup_folder *folder, const char *file,
                        char path[static FILE_PATH_MAX])
{
    snprintf(path, FILE_PATH_MAX, "%s/%s", folder->path, file);
    return path;
}

bool cgroup_access(const struct cgroup_folder *folder, const char *file, int mode)
{
    char path[FILE_PATH_MAX];

    return access(join(folder, file, path), mode) == 0;
}

struct cursor cgroup_read(const struct cgroup_folder *folder, const char *file, struct buffer *text)
{
    char path[FILE_PATH_MAX];
    struct error error;

    buffer_free(text);
    *text = buffer_make(TEXT_MAX);
    if (file_read(AT_FDCWD, join(folder, file, path), text, &error))
        return cursor_trim(buffer_view(text));
    text->failed = error.code != ENOENT;
    return cursor_make(NULL, 0);
}

bool cgroup_read_number(const struct cgroup_folder *folder, const char *file, const char *key,
                        uint64_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    struct cursor words = cgroup_read(folder, file, &text), word;

    while (key && cursor_take_word(&words, &word) && !cursor_equals(word, key))
        continue;
    return cursor_take_word(&words, &word) && cursor_to_number(word, 10, UINT64_MAX, value);
}

unsigned cgroup_read_controllers(const struct cgroup_folder *folder, const char *file)
{
    AUTO_BUFFER struct buffer text = {0};
    struct cursor list = cgroup_read(folder, file, &text);
    unsigned controllers = 0;

    for (unsigned i = 0; i < CGROUP_CONTROLLERS; i++)
        if (list_has(list, ' ', cgroup_controller_names[i]))
            controllers |= CGROUP_BIT(i);
    return controllers;
}

bool cgroup_write(const struct cgroup_folder *folder, const char *file, const char *text,
                  struct error *error)
{
    char path[FILE_PATH_MAX];

    return file_write(AT_FDCWD, join(folder, file, path), text, error);
}

bool cgroup_write_number(const struct cgroup_folder *folder, const char *file, uint64_t value,
                         struct error *error)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, value);
    return cgroup_write(folder, file, text, error);
}

bool cgroup_enter(const struct cgroup_folder *folder, pid_t pid, struct error *error)
{
    if (mkdir(folder->path, 0755) < 0 && errno != EEXIST)
        return error_errno(error, "cannot make %s", folder->path);
    return cgroup_write_number(folder, "cgroup.procs", (uint64_t)pid, error);
}
