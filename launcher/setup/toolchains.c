/*
 * Programs that are installed outside the system's folders. A program needs more than its own file,
 * yet the folder around it may be a home or a project. So that folder is shown whole only when it
 * is recognised as an installation, and otherwise just the parts that installations have.
 */
#include "launcher/setup/toolchains.h"
#include "launcher/fs/globs.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const parts[] = {"lib", "lib64", "libexec", "include", "share"};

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
           strcmp(folder, "/var/tmp") == 0 || strcmp(folder, "/run") == 0;
}

bool toolchains_is_workloads(const struct view *view, const char *path)
{
    return path_is_within(path, view->workspace) || plan_find(&view->plan, MOUNT_WRITE, path) ||
           plan_find(&view->plan, MOUNT_COPY, path);
}

static bool is_decided(const struct view *view, const char *path)
{
    const struct mount *installed = plan_find(&view->plan, MOUNT_INSTALLED, path);

    /* A home under /opt, say, is emptied. */
    if (installed && view->host_home && path_is_within(path, view->host_home) &&
        path_is_within(view->host_home, installed->path))
        installed = NULL;
    /* What is missing from /etc was left out on purpose. */
    return installed || path_is_within(path, "/etc") || toolchains_is_workloads(view, path);
}

static void hide_credentials(struct view *view, const char *folder)
{
    char name[PATH_MAX];

    if (toolchains_is_workloads(view, folder))
        return;
    for (const struct tool *tool = tools; tool->name; tool++)
        FOR_EACH_WORD(name, tool->credentials)
            view_hide(view, folder, name);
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
    if (S_ISDIR(resolved.mode))
        hide_credentials(view, resolved.real);
}

void toolchains_show_folders(struct view *view, const struct tool *tool)
{
    char place[PATH_MAX], path[PATH_MAX];

    FOR_EACH_WORD(place, tool->folders)
        if (tools_locate(place, view->host_home, path))
            show(view, "/", path);
}

static bool show_manager(struct view *view, const char *path)
{
    char place[PATH_MAX], folder[PATH_MAX];
    bool is_managed = false;

    for (const struct tool *tool = tools; tool->name; tool++) {
        const char *places = tool->folders;

        if (tools_next_word(&places, place) && tools_locate(place, view->host_home, folder) &&
            path_is_within(path, folder) && !is_shared(view, folder)) {
            toolchains_show_folders(view, tool);
            is_managed = true;
        }
    }
    return is_managed;
}

static bool is_bin(const char *folder)
{
    const char *name = path_name(folder);

    return strcmp(name, "bin") == 0 || strcmp(name, "sbin") == 0 || strcmp(name, "condabin") == 0;
}

static void show_installation(struct view *view, const char *bin)
{
    char prefix[PATH_MAX], parent[PATH_MAX], marker[PATH_MAX];

    path_parent(bin, prefix);
    path_parent(prefix, parent);
    if (is_shared(view, prefix))
        return;
    /* Where ~/.cargo itself is not shown, the credentials in it are the carried ones. */
    if (strcmp(parent, view->host_home ?: "") != 0 || view_shows(view, prefix))
        hide_credentials(view, prefix);
    for (const struct tool *tool = tools; tool->name; tool++) {
        FOR_EACH_WORD(marker, tool->markers) {
            if (has(prefix, marker)) {
                show(view, "/", prefix);
                return;
            }
        }
    }
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        if (has(prefix, parts[i]))
            show(view, prefix, parts[i]);
}

void toolchains_show_bin(struct view *view, const char *folder)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!view_find(view, &resolved, "/", folder) || !S_ISDIR(resolved.mode) ||
        view_escaping_link(view, &resolved))
        return;
    view_add_links(view, &resolved);
    if (resolved.links.count > 0)
        show_manager(view, folder);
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
        !toolchains_is_workloads(view, resolved.real) && !view_escaping_link(view, &resolved))
        folder = opendir(resolved.real);
    while ((entry = path_next_entry(folder))) {
        AUTO_RESOLVED_PATH struct resolved_path tool = {0};

        if (entry->d_type != DT_REG && view_find(view, &tool, resolved.real, entry->d_name) &&
            S_ISREG(tool.mode) && access(tool.real, X_OK) == 0 &&
            !plan_find(&view->plan, MOUNT_HIDE, tool.real))
            show(view, resolved.real, entry->d_name);
    }
}

void toolchains_show(struct view *view, const char *path)
{
    show(view, "/", path);
    add_linked_tools(view, path);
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

    for_each_folder(view, search_path, toolchains_show_bin);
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
            toolchains_is_workloads(view, resolved.real))
            script = program;
    }
    /* Last, since a program that is already shown would not bring its installation. */
    for_each_folder(view, search_path, add_linked_tools);
}
