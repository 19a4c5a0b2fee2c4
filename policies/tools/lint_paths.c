/* Warnings about the paths that a policy grants. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "policies/load/loader.h"
#include "policies/tools/lint_private.h"

/* Sockets that run commands for their clients, by their last component and by their places. */
static const char *const runtime_sockets[] = {
    "buildkitd.sock",    "containerd.sock", "cri-dockerd.sock", "crio.sock",
    "docker-host.sock",  "docker.sock",     "libvirt-sock",     "podman.sock",
    "system_bus_socket", "unix.socket",
};

static const char *const runtime_paths[] = {
    "/run/buildkit", "/run/containerd",  "/run/crio",
    "/run/dbus",     "/run/docker.sock", "/run/libvirt",
    "/run/podman",   "/run/user",        "/var/run/docker.sock",
};

/* To write one of these, or a folder that holds it, is to change what runs outside later. */
static const char *const system_paths[] = {
    "/bin",  "/boot",    "/etc",     "/home",          "/lib",      "/opt",     "/root",
    "/sbin", "/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/sbin", "/var/lib", "/var/spool",
};

static const char *const home_paths[] = {
    ".bash_profile",
    ".bashrc",
    ".cargo/bin",
    ".config/autostart",
    ".config/fish",
    ".config/git",
    ".config/systemd",
    ".gitconfig",
    ".local/bin",
    ".profile",
    ".ssh/authorized_keys",
    ".ssh/config",
    ".zshenv",
    ".zshrc",
    "bin",
};

/* Paths here have no slash at the end, so the root is "". */
static bool holds(const char *folder, const char *path)
{
    struct cursor rest = cursor_from_string(path);

    return cursor_skip_prefix(&rest, folder) &&
           (cursor_at_end(&rest) || cursor_skip_prefix(&rest, "/"));
}

static void append_components(struct buffer *path, struct cursor text)
{
    struct cursor component;

    while (!path->failed && cursor_take_field(&text, '/', &component)) {
        if (cursor_equals(component, "..")) {
            const char *whole = buffer_string(path), *slash = strrchr(whole, '/');

            buffer_truncate(path, slash ? (size_t)(slash - whole) : 0);
        } else if (!cursor_at_end(&component) && !cursor_equals(component, ".")) {
            buffer_append_u8(path, '/');
            buffer_append_cursor(path, component);
        }
    }
}

/* By spelling alone, since a policy may be checked on a machine other than its own. */
static bool make_absolute(const struct lint *lint, const char *written, struct buffer *path)
{
    AUTO_BUFFER struct buffer expanded = buffer_make(PATH_MAX);

    if (lint->expand &&
        lint->expand(written, lint->home, lint->policy->project ?: lint->workspace, &expanded))
        written = buffer_string(&expanded);
    if (written[0] != '/') {
        if (!lint->workspace)
            return false;
        append_components(path, cursor_from_string(lint->workspace));
    }
    append_components(path, cursor_from_string(written));
    return !path->failed;
}

static bool is_session_bus(const char *path)
{
    struct cursor rest = cursor_from_string(path);

    if (!cursor_skip_prefix(&rest, "/run/user/"))
        return false;
    cursor_take_while(&rest, byte_is_digit);
    return cursor_at_end(&rest) || cursor_equals(rest, "/bus") ||
           cursor_equals(rest, "/systemd/private");
}

static const char *why_runtime(UNUSED const struct lint *lint, const char *path)
{
    const char *slash = strrchr(path, '/');
    bool is_runtime = is_session_bus(path);

    for (size_t i = 0; slash && i < ARRAY_SIZE(runtime_sockets); i++)
        is_runtime |= strcmp(slash + 1, runtime_sockets[i]) == 0;
    for (size_t i = 0; i < ARRAY_SIZE(runtime_paths); i++)
        is_runtime |= holds(path, runtime_paths[i]);
    return is_runtime ? "grants a runtime's socket, which can start programs outside the sandbox; "
                        "remove it"
                      : NULL;
}

static bool holds_startup_file(const char *home, const char *path)
{
    char inside[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(home_paths); i++) {
        snprintf(inside, sizeof(inside), "%s/%s", home, home_paths[i]);
        if (holds(path, inside))
            return true;
    }
    return false;
}

static const char *why_broad(const struct lint *lint, const char *path)
{
    AUTO_BUFFER struct buffer home = buffer_make(PATH_MAX);

    if (lint->home && make_absolute(lint, lint->home, &home)) {
        if (holds(path, buffer_string(&home)))
            return "makes all of your home writable; name the folders that you need, or keep a "
                   "home with filesystem.home";
        if (holds_startup_file(buffer_string(&home), path))
            return "lets the workload change what you run later, outside the sandbox; grant less, "
                   "or move it to read";
    }
    for (size_t i = 0; i < ARRAY_SIZE(system_paths); i++)
        if (holds(path, system_paths[i]))
            return "makes a system folder writable; name the folders that you need";
    if (lint->workspace && holds(path, lint->workspace) && strcmp(path, lint->workspace) != 0)
        return "makes all that lies beside the workspace writable; name the folders that you need";
    return NULL;
}

static const struct path_check {
    const char *key;
    size_t offset;
    const char *name;
    const char *(*why)(const struct lint *lint, const char *path);
} checks[] = {
    {"write", offsetof(struct filesystem_policy, write), "broad-write", why_broad},
    {"write", offsetof(struct filesystem_policy, write), "runtime-socket", why_runtime},
    {"read", offsetof(struct filesystem_policy, read), "runtime-socket", why_runtime},
    {"sockets", offsetof(struct filesystem_policy, sockets), "runtime-socket", why_runtime},
};

/* 0 if it is not there, or if `file` is a preset, a pipe or a file of rules. */
static unsigned find_line(const char *file, const char *section, const char *key, const char *path)
{
    AUTO_BUFFER struct buffer bytes = buffer_make(POLICY_BYTES_MAX);
    AUTO_BUFFER struct buffer text = buffer_make(2 * POLICY_BYTES_MAX);
    AUTO_CLOSE int fd = preset_from_source(file) ? -1 : source_open(file);
    AUTO_NODE struct node root = {0};
    const struct node *list;
    struct position fault;
    struct error ignored;

    if (fd < 0 || lseek(fd, 0, SEEK_SET) < 0 || !fd_read_all(fd, &bytes) ||
        !source_decode(buffer_view(&bytes), &text, &ignored) ||
        !node_parse(buffer_view(&text), &root, &fault, &ignored))
        return 0;
    list = node_member(node_member(&root, section), key);
    for (size_t i = 0; list && i < list->count; i++)
        if (cursor_equals(node_text(&list->children[i]), path))
            return list->children[i].position.line;
    return 0;
}

struct lint_warning lint_at_item(const struct lint *lint, const char *section, const char *key,
                                 const char *item, const char *name)
{
    const struct strings *sources = &lint->policy->sources;
    struct lint_warning warning = {.source = key, .name = name};

    for (size_t i = 0; i < sources->count && !warning.line; i++)
        if ((warning.line = find_line(sources->items[i], section, key, item)))
            warning.source = sources->items[i];
    return warning;
}

static void check_path(struct lint *lint, const struct path_check *check, const char *written)
{
    AUTO_BUFFER struct buffer path = buffer_make(PATH_MAX);
    char target[PATH_MAX];
    const char *why;

    if (!make_absolute(lint, written, &path))
        return;
    why = check->why(lint, buffer_string(&path));
    if (!why && realpath(buffer_string(&path), target))
        why = check->why(lint, strcmp(target, "/") == 0 ? "" : target);
    if (why)
        lint_warn(lint, lint_at_item(lint, "filesystem", check->key, written, check->name), "%s %s",
                  written, why);
}

void lint_paths(struct lint *lint)
{
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
        const struct strings *paths =
            (const void *)((const char *)&lint->policy->filesystem + checks[i].offset);

        for (size_t j = 0; j < paths->count; j++)
            check_path(lint, &checks[i], paths->items[j]);
    }
}
