/*
 * Programs that are installed outside the system's folders. A program needs more than its own file,
 * yet the folder around it may be a home or a project. So that folder is shown whole only when it
 * is recognised as an installation, and otherwise just the parts that installations have.
 */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/fs/steps.h"

/* Under the home folder. Their shims and links reach all over them, and into the companions. */
static const struct manager {
    const char *folder;
    const char *companions[5];
} managers[] = {
    {".asdf", {".tool-versions"}},
    {".bun", {NULL}},
    {".cargo/bin", {".rustup"}},
    {".ghcup", {NULL}},
    {".goenv", {NULL}},
    {".jenv", {NULL}},
    {".local/bin",
     {".local/lib", ".local/pipx/venvs", ".local/share/pipx/venvs", ".local/share/uv/python",
      ".local/share/uv/tools"}},
    {".local/share/fnm", {NULL}},
    {".local/share/mise", {NULL}},
    {".nodenv", {NULL}},
    {".nvm", {NULL}},
    {".opam", {NULL}},
    {".pyenv", {NULL}},
    {".rbenv", {NULL}},
    {".rustup", {NULL}},
    {".rvm", {NULL}},
    {".sdkman", {NULL}},
    {".volta", {NULL}},
};

/* Beside bin: a Python environment, conda, Homebrew, Go, a JDK, Node. */
static const char *const markers[] = {
    "pyvenv.cfg", "conda-meta", "Cellar", "pkg/tool", "lib/jvm.cfg", "include/node",
};

static const char *const parts[] = {"lib", "lib64", "libexec", "include", "share"};

static const char *const credentials[] = {
    "credentials", "credentials.toml", ".npmrc", "etc/npmrc", ".condarc",
    "pip.conf",    ".pypirc",          ".netrc", ".env",      ".git-credentials",
};

static bool has(const char *folder, const char *name)
{
    char path[PATH_MAX];

    return snprintf(path, sizeof(path), "%s/%s", folder, name) < PATH_MAX &&
           access(path, F_OK) == 0;
}

/* Whether a folder is, or holds, one that many unrelated things live in. */
static bool is_shared(const struct view *view, const char *folder)
{
    char parent[PATH_MAX];

    path_parent(folder, parent);
    if (view->host_home &&
        (path_is_within(view->host_home, folder) ||
         (strcmp(parent, view->host_home) == 0 && strcmp(path_name(folder), ".local") == 0)))
        return true;
    return strcmp(folder, "/") == 0 || strcmp(folder, "/var") == 0 || strcmp(folder, "/tmp") == 0 ||
           strcmp(folder, "/run") == 0;
}

static bool is_workloads(const struct view *view, const char *path)
{
    return path_is_within(path, view->workspace) || plan_find(&view->plan, MOUNT_WRITE, path);
}

static bool is_decided(const struct view *view, const char *path)
{
    const struct mount *installed = plan_find(&view->plan, MOUNT_INSTALLED, path);

    /* A home under /opt, say, is emptied. */
    if (installed && view->host_home && path_is_within(path, view->host_home) &&
        path_is_within(view->host_home, installed->path))
        installed = NULL;
    /* What is missing from /etc was left out on purpose. */
    return installed || path_is_within(path, "/etc") || is_workloads(view, path);
}

static void hide_credentials(struct view *view, const char *folder)
{
    if (is_workloads(view, folder))
        return;
    for (size_t i = 0; i < ARRAY_SIZE(credentials); i++)
        view_hide(view, folder, credentials[i]);
}

static void show(struct view *view, const char *folder, const char *name)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!view_find(view, &resolved, folder, name) || is_shared(view, resolved.real) ||
        view_escaping_link(view, &resolved))
        return;
    view_add_links(view, &resolved);
    if (is_decided(view, resolved.real))
        return;
    plan_add(&view->plan, MOUNT_INSTALLED, resolved.real, resolved.mode);
    hide_credentials(view, resolved.real);
}

static bool show_manager(struct view *view, const char *path)
{
    if (!view->host_home || !path_is_within(path, view->host_home))
        return false;
    path += strlen(view->host_home);
    for (size_t i = 0; path[0] && i < ARRAY_SIZE(managers); i++) {
        const struct manager *manager = &managers[i];

        if (!path_is_within(path + 1, manager->folder))
            continue;
        show(view, view->host_home, manager->folder);
        for (size_t j = 0; j < ARRAY_SIZE(manager->companions) && manager->companions[j]; j++)
            show(view, view->host_home, manager->companions[j]);
        return true;
    }
    return false;
}

static bool is_bin(const char *folder)
{
    return strcmp(path_name(folder), "bin") == 0 || strcmp(path_name(folder), "sbin") == 0;
}

static void show_installation(struct view *view, const char *bin)
{
    char prefix[PATH_MAX];

    path_parent(bin, prefix);
    if (is_shared(view, prefix))
        return;
    hide_credentials(view, prefix);
    for (size_t i = 0; i < ARRAY_SIZE(markers); i++) {
        if (has(prefix, markers[i])) {
            show(view, "/", prefix);
            return;
        }
    }
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        if (has(prefix, parts[i]))
            show(view, prefix, parts[i]);
}

static void add_search_folder(struct view *view, const char *folder)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!view_find(view, &resolved, "/", folder) || !S_ISDIR(resolved.mode) ||
        view_escaping_link(view, &resolved))
        return;
    view_add_links(view, &resolved);
    if (!show_manager(view, resolved.real) && is_decided(view, resolved.real))
        return;
    if (is_bin(resolved.real))
        show_installation(view, resolved.real);
    show(view, "/", resolved.real);
}

static void add_program(struct view *view, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    char folder[PATH_MAX];
    char *modules;

    if (!view_find(view, &resolved, view->workspace, path))
        return;
    path_parent(resolved.real, folder);
    /* A Python environment in the workspace links to its interpreter; nothing else may lead out. */
    if (view_escaping_link(view, &resolved) && !is_bin(folder))
        return;
    view_add_links(view, &resolved);
    if (is_decided(view, resolved.real))
        return;
    show_manager(view, resolved.real);
    modules = strstr(folder, "/node_modules/");
    if (modules) {
        modules[strlen("/node_modules")] = '\0';
        show(view, "/", folder);
    } else if (is_bin(folder)) {
        show_installation(view, folder);
    }
    plan_add(&view->plan, MOUNT_INSTALLED, resolved.real, resolved.mode);
}

/* The interpreter of a Python environment is a link, and looks for the environment beside that. */
static void add_surroundings(struct view *view, const char *program)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    char folder[PATH_MAX];

    view_find(view, &resolved, view->workspace, program);
    for (size_t i = 0; i < resolved.links.count; i++) {
        path_parent(resolved.links.items[i], folder);
        if (is_bin(folder) && !is_decided(view, folder) && !view_escaping_link(view, &resolved))
            show_installation(view, folder);
    }
}

/* Installers put a link on PATH and the tool elsewhere. Only the file that it names is shown. */
static void add_linked_tools(struct view *view, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    AUTO_FOLDER DIR *folder = NULL;
    const struct dirent *entry;

    if (view_find(view, &resolved, "/", path) && view->host_home &&
        path_is_within(resolved.real, view->host_home) && !is_shared(view, resolved.real) &&
        !is_workloads(view, resolved.real) && !view_escaping_link(view, &resolved))
        folder = opendir(resolved.real);
    while ((entry = path_next_entry(folder))) {
        AUTO_RESOLVED_PATH struct resolved_path tool = {0};

        if (entry->d_type != DT_REG && view_find(view, &tool, resolved.real, entry->d_name) &&
            S_ISREG(tool.mode) && access(tool.real, X_OK) == 0 &&
            !plan_find(&view->plan, MOUNT_HIDE, tool.real))
            show(view, resolved.real, entry->d_name);
    }
}

static void for_each_folder(struct view *view, const char *search_path,
                            void (*add)(struct view *, const char *))
{
    struct cursor folders = cursor_from_string(search_path), entry;
    char folder[PATH_MAX];

    while (cursor_take_field(&folders, ':', &entry))
        if (cursor_to_string(entry, folder, sizeof(folder)) && folder[0] == '/')
            add(view, folder);
}

void toolchains_plan(struct view *view, const struct command *command, const char *search_path)
{
    const char *script = NULL; /* the latest program that a workload could have written */

    for_each_folder(view, search_path, add_search_folder);
    for (size_t i = 0; i < command->programs.count; i++) {
        const char *program = command->programs.items[i];
        size_t first = view->plan.count;
        AUTO_RESOLVED_PATH struct resolved_path resolved;

        add_surroundings(view, program);
        add_program(view, program);
        for (size_t j = first; script && j < view->plan.count; j++)
            if (view->plan.mounts[j].kind == MOUNT_INSTALLED)
                notice_printf(view->launch, "showing %s, which the #! line of %s brings in",
                              view->plan.mounts[j].path, script);
        if (view_find(view, &resolved, view->workspace, program) &&
            is_workloads(view, resolved.real))
            script = program;
    }
    /* Last, since a program that is already shown would not bring its installation. */
    for_each_folder(view, search_path, add_linked_tools);
}
