/* The bounds of a survey. What cannot be searched to its end stops the launch. */
#include <errno.h>

#include "launcher/fs/protect.h"

#define DOING "protect git's files in"

enum {
    STEP_BYTES = 32 << 10,
    STEPS_MAX = 8192,
    DEPTH_MAX = 64
};

bool survey_step(struct survey *survey, const char *path, unsigned depth)
{
    if (++survey->steps > STEPS_MAX || depth > DEPTH_MAX)
        view_fail(survey->view,
                  "cannot protect git's files: there are too many submodules, worktrees or "
                  "includes, or they nest too deeply, at %s",
                  path);
    return !survey->view->failed;
}

bool survey_visit(struct survey *survey, struct strings *seen, const char *path, unsigned depth)
{
    if (!survey_step(survey, path, depth) || strings_contain(seen, path))
        return false;
    survey->view->plan.failed |= !strings_add(seen, path);
    return !survey->view->plan.failed;
}

/* What lies outside the writable trees needs no protection. Another user's folder gets it whole. */
static void meet_obstacle(struct survey *survey, const char *path, int problem)
{
    if (!plan_find(&survey->view->plan, MOUNT_WRITE, path))
        return;
    view_check(survey->view, DOING, path, problem);
    if (problem == EACCES)
        protect_path(survey->view, "/", path);
}

bool survey_find(struct survey *survey, struct route *route, const char *folder, const char *path)
{
    if (!view_find(survey->view, route, folder, path))
        meet_obstacle(survey, route_obstacle(route), route->problem);
    return route->problem == 0;
}

DIR *survey_open(struct survey *survey, const char *path)
{
    DIR *folder = opendir(path);

    /* Even outside the writable trees, a folder of hooks may hold links into them. */
    if (!folder && errno == EACCES)
        meet_obstacle(survey, path, errno);
    else if (!folder)
        view_check(survey->view, DOING, path, errno);
    return folder;
}

const struct dirent *survey_next(struct survey *survey, DIR *folder, const char *parent,
                                 char path[PATH_MAX])
{
    const struct dirent *entry = view_next_entry(survey->view, DOING, folder, parent);

    if (entry && !path_join(parent, entry->d_name, path))
        view_check(survey->view, DOING, parent, ENAMETOOLONG);
    return survey->view->failed ? NULL : entry;
}

bool survey_read(struct survey *survey, const char *path, bool is_optional, struct buffer *text)
{
    if (!git_read(survey->view, path, is_optional, text))
        return false;
    survey->steps += buffer_length(text) / STEP_BYTES;
    return true;
}

static bool is_one_of(const struct gitconfig *config, const char *const *names)
{
    while (*names && !gitconfig_is(config, *names))
        names++;
    return *names != NULL;
}

bool survey_next_setting(struct survey *survey, const char *file, struct gitconfig *config,
                         const char *const *names)
{
    while (gitconfig_next(config)) {
        if (!is_one_of(config, names))
            continue;
        if (config->is_cut || config->is_ambiguous)
            view_fail(survey->view, "cannot follow %.128s in %.512s: %s", config->name, file,
                      config->is_cut ? "the path is too long"
                                     : "versions of git differ on its blanks; put it in quotes");
        return survey_step(survey, file, 0);
    }
    if (config->failed)
        view_fail(survey->view, "cannot read git's file %.512s: a name in it is too long", file);
    return false;
}
