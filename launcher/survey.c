/* The bounds of a survey. What cannot be searched to its end stops the launch. */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/protect.h"

enum {
    STEPS_MAX = 8192,
    DEPTH_MAX = 64
};

bool survey_step(struct survey *survey, const char *path, unsigned depth)
{
    if (!survey->failed && (++survey->steps > STEPS_MAX || depth > DEPTH_MAX)) {
        survey->failed = true;
        error_set(survey->error,
                  "cannot protect git's files: there are too many submodules, worktrees or "
                  "includes, or they nest too deeply, at %s",
                  path);
    }
    return !survey->failed;
}

bool survey_visit(struct survey *survey, struct strings *seen, const char *path, unsigned depth)
{
    if (!survey_step(survey, path, depth) || strings_contain(seen, path))
        return false;
    survey->view->plan.failed |= !strings_add(seen, path);
    return !survey->view->plan.failed;
}

/* A workload can close a folder of ours, and so conceal what it names elsewhere. */
static void meet_obstacle(struct survey *survey, const char *folder, int problem)
{
    struct stat status;

    if (survey->failed || !plan_find(&survey->view->plan, MOUNT_WRITE, folder))
        return;
    if (problem == EACCES && lstat(folder, &status) == 0 && status.st_uid != geteuid()) {
        protect_path(survey->view, "/", folder);
        return;
    }
    survey->failed = true;
    error_set(survey->error, "cannot protect git's files in %s: %s", folder, strerror(problem));
    if (problem == EACCES)
        error_advise(survey->error, "a workload may have closed it; open it with chmod u+rx");
}

bool survey_find(struct survey *survey, struct route *route, const char *folder, const char *path)
{
    if (!view_find(survey->view, route, folder, path) && route->problem == EACCES)
        meet_obstacle(survey, route->found, EACCES);
    return route->problem == 0;
}

DIR *survey_open(struct survey *survey, const char *path)
{
    DIR *folder = opendir(path);

    if (!folder && errno != ENOENT && errno != ENOTDIR)
        meet_obstacle(survey, path, errno);
    return folder;
}
