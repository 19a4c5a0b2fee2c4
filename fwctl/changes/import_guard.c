#include "fwctl/changes/import_guard.h"

#include <errno.h>
#include <fcntl.h>

#include "launcher/changes/compare.h"
#include "launcher/changes/protected.h"

enum {
    COMPARED_MAX = 16 << 20
};

/* `path` is absolute, and `top` is the length of its checkout's. */
static bool needs_naming(const struct import_guard *guard, const char *path, size_t top)
{
    const struct kept *kept = guard->real->confined->kept;
    const char *name = guard->named ? paths_find(guard->named, path) : NULL;
    const char *setting = paths_find(&kept->named, path);
    size_t length;

    if (protected_find(path + top, &length))
        length += top;
    else if (setting || protected_may_start(path_name(path)))
        length = strlen(setting ?: path);
    else
        return false;
    return !paths_find(&kept->lifted, path) && (!name || strlen(name) < length);
}

/* `id` is empty for a removal. */
static bool guard_path(struct import_guard *guard, const char *relative, const char *id,
                       struct error *error)
{
    const char *top = git_repository_name(guard->real->repository);
    AUTO_BUFFER struct buffer content = buffer_make(COMPARED_MAX);
    char path[PATH_MAX], real[PATH_MAX] = "";

    if (path_join(top, relative, path)) {
        if (!needs_naming(guard, path, strlen(top)))
            return true;
        if (!tree_read(AT_FDCWD, path, &content))
            real[0] = path_is_absent(errno) ? '\0' : '?';
        else if (!git_ask_line(guard->real, GIT_LIST("hash-object", "--no-filters", "--stdin"),
                               buffer_view(&content), real, error))
            return false;
        if (strcmp(real, id) == 0)
            return true;
    }
    memcpy(guard->refused, relative, strlen(relative) + 1);
    return true;
}

bool import_guard_entry(struct import_guard *guard, const char *name, const char *value,
                        struct error *error)
{
    struct cursor stages = git_entry_stages(value), mode;
    struct git_id id;

    guard->refused[0] = '\0';
    if (!value[0])
        return guard_path(guard, name + 1, "", error);
    while (git_entry_take_stage(&stages, &mode, &id))
        if (!guard_path(guard, name + 1, id.text, error))
            return false;
    return true;
}

bool import_guard_commits(struct import_guard *guard, const char *old, const char *new,
                          struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(GIT_LISTING_MAX);
    char empty[PATH_MAX], path[PATH_MAX];
    struct git_call call = {.arguments =
                                GIT_LIST("diff-tree", "-r", "-z", "--ignore-submodules=none",
                                         old[0] ? old : empty, new[0] ? new : empty, "--"),
                            .output = &text};
    struct cursor rest, record, name, field;

    guard->refused[0] = '\0';
    if (strcmp(old, new) == 0)
        return true;
    if ((!(old[0] && new[0]) &&
         !git_ask_line(guard->real, GIT_LIST("hash-object", "-t", "tree", "--stdin"),
                       (struct cursor){0}, empty, error)) ||
        !git_ask(guard->real, &call, error))
        return false;
    /* ":MODE MODE ID ID STATUS", and the path. */
    for (rest = buffer_view(&text); !guard->refused[0] && cursor_take_until(&rest, '\0', &record) &&
                                    cursor_take_until(&rest, '\0', &name);) {
        struct git_id id = {0};

        for (int i = 0; i < 4; i++)
            cursor_take_field(&record, ' ', &field);
        if (!cursor_equals(record, "D"))
            cursor_to_string(field, id.text, sizeof(id.text));
        if (!cursor_to_string(name, path, sizeof(path)))
            return error_set(error, "a commit has a path that is too long");
        if (!guard_path(guard, path, id.text, error))
            return false;
    }
    return true;
}
