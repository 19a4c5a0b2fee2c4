/* Git obeys more than its own folder: included files, another folder of hooks, links to hooks. */
#include <sys/stat.h>

#include "launcher/gitconfig.h"
#include "launcher/protect.h"

struct settings {
    struct survey *survey;
    const char *tree;
    struct strings files; /* those already read */
};

static void protect_hooks(struct survey *survey, const char *start, const char *path)
{
    AUTO_ROUTE struct route hooks;
    AUTO_FOLDER DIR *folder = NULL;
    const struct dirent *entry;

    if (survey_find(survey, &hooks, start, path))
        folder = survey_open(survey, hooks.real);
    protect_route(survey->view, &hooks);
    while ((entry = path_next_entry(folder)))
        if (entry->d_type != DT_REG && survey_step(survey, hooks.real, 0))
            protect_path(survey->view, hooks.real, entry->d_name);
}

/* git-config(1), "pathname". The result is absolute, and may still have links in it. */
static bool locate(const struct view *view, const char *folder, const char *value,
                   char path[PATH_MAX])
{
    if (strncmp(value, "~/", 2) == 0)
        return view->host_home && path_join(view->host_home, value + 2, path);
    if (value[0] == '/')
        return path_join("/", value + 1, path);
    return value[0] && path_join(folder, value, path);
}

/* A condition that is false now may be true later, as onbranch is after a checkout. */
static bool is_include(const struct gitconfig *config)
{
    return gitconfig_is(config, "include", "path") || gitconfig_is(config, "includeif", "path");
}

static void read_settings(struct settings *settings, const char *start, const char *name,
                          unsigned depth)
{
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    AUTO_ROUTE struct route file = {0};
    struct survey *survey = settings->survey;
    char folder[PATH_MAX], path[PATH_MAX];
    struct gitconfig config;

    if (!locate(survey->view, start, name, path) || !survey_find(survey, &file, "/", path) ||
        !survey_visit(survey, &settings->files, file.real, depth) ||
        !view_read(survey->view, "/", file.real, &text))
        return;
    path_parent(path, folder);
    config = gitconfig_make(buffer_view(&text));
    while (gitconfig_next(&config) && !survey->failed) {
        if (gitconfig_is(&config, "core", "hookspath") &&
            locate(survey->view, settings->tree, config.value, path) &&
            survey_step(survey, file.real, depth)) {
            protect_hooks(survey, "/", path);
        } else if (is_include(&config) && locate(survey->view, folder, config.value, path) &&
                   survey_step(survey, file.real, depth)) {
            protect_path(survey->view, "/", path);
            read_settings(settings, "/", path, depth + 1);
        }
    }
}

/* A relative core.hooksPath in the user's own configuration names a folder in every checkout. */
static void read_global_settings(struct settings *settings)
{
    const char *base = getenv("XDG_CONFIG_HOME");

    read_settings(settings, "/etc", "gitconfig", 0);
    read_settings(settings, "/", "~/.gitconfig", 0);
    if (base && base[0] == '/')
        read_settings(settings, base, "git/config", 0);
    else
        read_settings(settings, "/", "~/.config/git/config", 0);
}

void protect_settings(struct survey *survey, const char *git_folder, const char *tree)
{
    AUTO_ROUTE struct route named = {0};
    struct settings settings = {.survey = survey, .tree = tree};
    const char *common =
        git_follow(survey->view, git_folder, "commondir", "", &named) ? named.real : git_folder;

    protect_hooks(survey, common, "hooks");
    read_settings(&settings, common, "config", 0);
    read_settings(&settings, git_folder, "config.worktree", 0);
    read_global_settings(&settings);
    strings_free(&settings.files);
}
