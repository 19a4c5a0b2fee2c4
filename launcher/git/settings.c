/* What git obeys besides its own folder: included files, another folder of hooks, a monitor. */
#include <errno.h>
#include <unistd.h>

#include "base/gitconfig.h"
#include "launcher/git/git.h"

enum {
    FILES_MAX = 256
};

struct settings {
    struct view *view;
    const char *checkout;
    struct strings files; /* those already read */
    struct strings *paths;
};

/* A condition that is false now may be true later, as onbranch is after a checkout. */
static const char *const followed[] = {"core.hookspath", "core.fsmonitor", "include.path",
                                       "includeif.*.path"};

static void add(struct settings *settings, struct strings *list, const char *path)
{
    if (!strings_contain(list, path))
        settings->view->plan.failed |= !strings_add(list, path);
}

static bool next_followed(struct view *view, const char *file, struct gitconfig *config)
{
    while (!view->failed && gitconfig_next(config)) {
        for (size_t i = 0; i < ARRAY_SIZE(followed); i++)
            if (gitconfig_is(config, followed[i]))
                return (!config->is_cut && !config->is_ambiguous) ||
                       view_fail(view, "cannot follow %.128s in %.512s: %s", config->name, file,
                                 config->is_cut
                                     ? "the path is too long"
                                     : "versions of git differ on its blanks; put it in quotes");
    }
    return config->failed &&
           view_fail(view, "cannot read git's file %.512s: a name in it is too long", file);
}

static void read_file(struct settings *settings, const char *start, const char *name,
                      bool is_optional)
{
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    AUTO_RESOLVED_PATH struct resolved_path folder = {0};
    struct view *view = settings->view;
    char file[PATH_MAX], path[PATH_MAX];
    struct gitconfig config;

    if (!name || !git_locate(view, start, name, path))
        return;
    add(settings, settings->paths, path);
    if (access(path, F_OK) < 0 && path_is_absent(errno))
        return;
    /* Includes start beside the name, and not where it leads: each link to a file is a new one. */
    path_parent(path, file);
    view_find(view, &folder, "/", file);
    if (!path_join(folder.real, path_name(path), file))
        view_check(view, "read git's file", path, ENAMETOOLONG);
    if (settings->files.count == FILES_MAX)
        view_fail(view, "cannot protect git's files: there are too many includes, at %.512s", file);
    if (view->failed || strings_contain(&settings->files, file))
        return;
    add(settings, &settings->files, file);
    if (!git_read(view, file, is_optional, &text))
        return;
    config = gitconfig_make(buffer_view(&text));
    while (next_followed(view, file, &config)) {
        if (!cursor_equals(config.section, "core"))
            read_file(settings, folder.real, config.value, config.subsection.length > 0);
        else if (settings->checkout &&
                 (gitconfig_is(&config, "core.hookspath") || strchr(config.value, '/')) &&
                 git_locate(view, settings->checkout, config.value, path))
            add(settings, settings->paths, path);
    }
}

void git_find_settings(struct view *view, const char *git_folder, const char *checkout,
                       struct strings *paths)
{
    AUTO_RESOLVED_PATH struct resolved_path named = {0};
    struct settings settings = {.view = view, .checkout = checkout, .paths = paths};
    const char *base = getenv("XDG_CONFIG_HOME");
    char hooks[PATH_MAX];

    if (git_folder) {
        const char *common =
            git_follow(view, git_folder, "commondir", "", &named) ? named.real : git_folder;

        if (git_locate(view, common, "hooks", hooks))
            add(&settings, paths, hooks);
        read_file(&settings, common, "config", false);
        read_file(&settings, git_folder, "config.worktree", false);
    }
    /* A relative core.hooksPath in the user's own configuration names a folder in every checkout.
     */
    read_file(&settings, "/etc", "gitconfig", true);
    read_file(&settings, "/", "~/.gitconfig", true);
    if (base && base[0] == '/')
        read_file(&settings, base, "git/config", true);
    else
        read_file(&settings, "/", "~/.config/git/config", true);
    read_file(&settings, view->workspace, getenv("GIT_CONFIG_SYSTEM"), true);
    read_file(&settings, view->workspace, getenv("GIT_CONFIG_GLOBAL"), true);
    strings_free(&settings.files);
}

bool git_find_folder(struct view *view, const char *checkout, struct resolved_path *folder)
{
    if (view_find(view, folder, checkout, ".git") && S_ISDIR(folder->mode))
        return true;
    resolved_path_free(folder);
    folder->real[0] = '\0';
    return git_follow_file(view, checkout, folder);
}

bool git_find_worktree(struct view *view, const char *git_folder, struct resolved_path *file)
{
    AUTO_RESOLVED_PATH struct resolved_path back = {0};
    char checkout[PATH_MAX];

    if (!git_follow(view, git_folder, "gitdir", "", file) || !S_ISREG(file->mode) ||
        strcmp(path_name(file->real), ".git") != 0)
        return false;
    path_parent(file->real, checkout);
    return git_follow_file(view, checkout, &back) && strcmp(back.real, git_folder) == 0;
}
