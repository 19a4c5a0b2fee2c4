/* Git obeys more than its own folder: included files, another folder of hooks, links to hooks. */
#include <errno.h>

#include "launcher/fs/protect.h"

struct settings {
    struct git_scan *scan;
    const char *tree;
    struct strings files; /* those already read */
};

static void protect_hooks(struct git_scan *scan, const char *start, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path hooks;
    AUTO_FOLDER DIR *folder = NULL;
    const struct dirent *entry;
    char hook[PATH_MAX];

    if (git_scan_find(scan, &hooks, start, path))
        folder = git_scan_open(scan, hooks.real);
    protect_resolved(scan->view, &hooks);
    while ((entry = git_scan_next(scan, folder, hooks.real, hook)))
        if (entry->d_type != DT_REG && git_scan_step(scan, hooks.real, 0))
            protect_path(scan->view, "/", hook);
}

/* A condition that is false now may be true later, as onbranch is after a checkout. */
static const char *const followed[] = {"core.hookspath", "include.path", "includeif.*.path", NULL};

static void read_settings(struct settings *settings, const char *start, const char *name,
                          bool is_optional, unsigned depth)
{
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    AUTO_RESOLVED_PATH struct resolved_path folder = {0};
    struct git_scan *scan = settings->scan;
    char file[PATH_MAX], path[PATH_MAX];
    struct gitconfig config;

    if (!git_locate(scan->view, start, name, path))
        return;
    /* Includes start beside the name, and not where it leads: each link to a file is a new one. */
    path_parent(path, file);
    git_scan_find(scan, &folder, "/", file);
    if (!path_join(folder.real, path_name(path), file))
        view_check(scan->view, "read git's file", path, ENAMETOOLONG);
    if (!git_scan_visit(scan, &settings->files, file, depth) ||
        !git_scan_read(scan, file, is_optional, &text))
        return;
    config = gitconfig_make(buffer_view(&text));
    while (git_scan_next_setting(scan, file, &config, followed)) {
        if (gitconfig_is(&config, "core.hookspath")) {
            if (git_locate(scan->view, settings->tree, config.value, path))
                protect_hooks(scan, "/", path);
        } else if (git_locate(scan->view, folder.real, config.value, path)) {
            protect_path(scan->view, "/", path);
            read_settings(settings, "/", path, gitconfig_is(&config, "includeif.*.path"),
                          depth + 1);
        }
    }
}

/* A relative core.hooksPath in the user's own configuration names a folder in every checkout. */
static void read_global_settings(struct settings *settings)
{
    const char *base = getenv("XDG_CONFIG_HOME");

    read_settings(settings, "/etc", "gitconfig", false, 0);
    read_settings(settings, "/", "~/.gitconfig", true, 0);
    if (base && base[0] == '/')
        read_settings(settings, base, "git/config", true, 0);
    else
        read_settings(settings, "/", "~/.config/git/config", true, 0);
}

void protect_settings(struct git_scan *scan, const char *git_folder, const char *tree)
{
    AUTO_RESOLVED_PATH struct resolved_path named = {0};
    struct settings settings = {.scan = scan, .tree = tree};
    const char *common =
        git_follow(scan->view, git_folder, "commondir", "", &named) ? named.real : git_folder;

    protect_path(scan->view, common, "config");
    protect_hooks(scan, common, "hooks");
    read_settings(&settings, common, "config", false, 0);
    read_settings(&settings, git_folder, "config.worktree", false, 0);
    read_global_settings(&settings);
    strings_free(&settings.files);
}
