#include "launcher/vm/modules.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"

enum {
    MODULE_MAX = 256 << 20,
    DEPTH_MAX = 32,
    INIT_COMPRESSED_FILE = 4, /* finit_module(2), from Linux 5.17 */
};

bool modules_read_file(const char *folder, const char *path, struct buffer *content,
                       struct error *error)
{
    AUTO_CLOSE int fd = -1;
    char whole[PATH_MAX];

    errno = EINVAL;
    if (!strstr(path, "..") && path_join(folder, path, whole))
        fd = path_open(AT_FDCWD, whole);
    return path_read_located(fd, content, error) ||
           error_wrap(error, "cannot read %s/%s", folder, path);
}

/* "kernel/fs/9p/9p.ko.xz" is "9p". */
static struct cursor name_of(struct cursor path)
{
    struct cursor name;

    while (cursor_take_until(&path, '/', &name))
        continue;
    return cursor_take_until(&path, '.', &name) ? name : path;
}

/* The next value of `key`, which ends with '=', among the strings of a module's .modinfo. */
static bool take_value(struct cursor *module, const char *key, struct cursor *value)
{
    const uint8_t *found;

    while (module->length > 0 && (found = memmem(module->data, module->length, key, strlen(key)))) {
        bool is_whole = found == module->data || found[-1] == '\0';

        cursor_skip(module, (size_t)(found - module->data) + strlen(key));
        if (cursor_take_until(module, '\0', value) && is_whole && !cursor_contains(*value, '\n'))
            return true;
    }
    return false;
}

void modules_describe(const char *path, struct cursor module, struct buffer *index)
{
    struct cursor rest = module, value, name;
    bool has_needs = take_value(&rest, "depends=", &value);

    buffer_printf(index, "%s:", path);
    while (has_needs && cursor_take_field(&value, ',', &name))
        buffer_printf(index, " %.*s", CURSOR_PRINT(name));
    buffer_append_u8(index, '\n');
    name = name_of(cursor_from_string(path));
    while (take_value(&module, "alias=", &value))
        if (!cursor_contains(value, ':'))
            buffer_printf(index, "alias %.*s %.*s\n", CURSOR_PRINT(value), CURSOR_PRINT(name));
}

/* One that is absent is left out, and so is named if it is needed. */
static bool describe_all(const char *folder, struct buffer *index, struct error *error)
{
    AUTO_BUFFER struct buffer order = buffer_make(MODULES_INDEX_MAX);
    AUTO_BUFFER struct buffer module = buffer_make(MODULE_MAX);
    const char *tail = strstr(folder, "/lib/modules/") ?: folder;
    size_t length = buffer_length(index);
    struct cursor lines, line;
    char path[PATH_MAX];

    if (!modules_read_file(folder, "modules.order", &order, error))
        return error_advise(error, "install or unpack the kernel's whole package");
    for (lines = buffer_view(&order); cursor_take_field(&lines, '\n', &line);) {
        buffer_truncate(&module, 0);
        if (cursor_to_string(line, path, sizeof(path)) &&
            modules_read_file(folder, path, &module, error))
            modules_describe(path, buffer_view(&module), index);
    }
    return buffer_length(index) > length || buffer_length(&order) == 0 ||
           error_set(error,
                     "the modules in %s are compressed or missing, and have no index; run `sudo "
                     "apt install kmod` and `sudo depmod -b %.*s/ %s`",
                     folder, (int)(tail - folder), folder, path_name(folder));
}

bool modules_read_index(const char *folder, struct buffer *index, struct error *error)
{
    AUTO_BUFFER struct buffer aliases = buffer_make(MODULES_INDEX_MAX);
    struct cursor lines, line;

    if (!modules_read_file(folder, "modules.builtin", index, error))
        return error_advise(error, "install or unpack the kernel's whole package");
    if (!modules_read_file(folder, "modules.alias", &aliases, error))
        return describe_all(folder, index, error);
    for (lines = buffer_view(&aliases); cursor_take_field(&lines, '\n', &line);)
        if (!cursor_contains(line, ':'))
            buffer_printf(index, "%.*s\n", CURSOR_PRINT(line));
    return modules_read_file(folder, "modules.dep", index, error) ||
           error_advise(error, "run `sudo depmod %s`", path_name(folder));
}

/* The kernel takes '-' and '_' for the same. */
static bool normalize(struct cursor name, char text[NAME_MAX])
{
    if (!cursor_to_string(name, text, NAME_MAX))
        return false;
    for (char *dash = text; (dash = strchr(dash, '-'));)
        *dash = '_';
    return true;
}

static bool resolve_name(struct cursor index, struct cursor name, struct strings *paths,
                         unsigned depth)
{
    char wanted[NAME_MAX], found[NAME_MAX], text[PATH_MAX];
    struct cursor lines = index, line, path, needed;

    if (depth == DEPTH_MAX || !normalize(name, wanted))
        return false;
    while (cursor_take_field(&lines, '\n', &line)) {
        bool is_built_in;

        if (!cursor_take_word(&line, &path) || cursor_equals(path, "alias"))
            continue;
        is_built_in = !cursor_skip_suffix(&path, ":");
        if (!normalize(name_of(path), found) || strcmp(found, wanted) != 0 ||
            !cursor_to_string(path, text, sizeof(text)))
            continue;
        if (is_built_in || strings_contain(paths, text))
            return true;
        while (cursor_take_word(&line, &needed))
            if (!resolve_name(index, name_of(needed), paths, depth + 1))
                return false;
        return strings_add(paths, text);
    }
    return false;
}

bool modules_resolve(struct cursor index, struct cursor name, struct strings *paths)
{
    char wanted[NAME_MAX], pattern[NAME_MAX];
    struct cursor lines = index, line, alias, module;
    bool is_found = false;

    if (resolve_name(index, name, paths, 0))
        return true;
    if (!normalize(name, wanted))
        return false;
    while (cursor_take_field(&lines, '\n', &line))
        if (cursor_skip_prefix(&line, "alias ") && cursor_take_word(&line, &alias) &&
            normalize(alias, pattern) && fnmatch(pattern, wanted, 0) == 0 &&
            cursor_take_word(&line, &module))
            is_found |= resolve_name(index, module, paths, 0);
    return is_found;
}

bool modules_load(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    int flags = strstr(path_name(path), ".ko.") ? INIT_COMPRESSED_FILE : 0;

    return fd >= 0 && (syscall(SYS_finit_module, fd, "", flags) == 0 || errno == EEXIST);
}
