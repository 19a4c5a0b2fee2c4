/* The bounds of a survey. What cannot be searched to its end stops the launch. */
#include <errno.h>

#include "launcher/fs/protect.h"

#define DOING "protect git's files in"

enum {
    STEP_BYTES = 32 << 10,
    STEPS_MAX = 8192,
    DEPTH_MAX = 64
};

bool git_scan_step(struct git_scan *scan, const char *path, unsigned depth)
{
    if (++scan->steps > STEPS_MAX || depth > DEPTH_MAX)
        view_fail(scan->view,
                  "cannot protect git's files: there are too many submodules, worktrees or "
                  "includes, or they nest too deeply, at %s",
                  path);
    return !scan->view->failed;
}

bool git_scan_visit(struct git_scan *scan, struct strings *seen, const char *path, unsigned depth)
{
    if (!git_scan_step(scan, path, depth) || strings_contain(seen, path))
        return false;
    scan->view->plan.failed |= !strings_add(seen, path);
    return !scan->view->plan.failed;
}

/* What lies outside the writable trees needs no protection. Another user's folder gets it whole. */
static void meet_obstacle(struct git_scan *scan, const char *path, int problem)
{
    if (!plan_find(&scan->view->plan, MOUNT_WRITE, path))
        return;
    view_check(scan->view, DOING, path, problem);
    if (problem == EACCES)
        protect_path(scan->view, "/", path);
}

bool git_scan_find(struct git_scan *scan, struct resolved_path *resolved, const char *folder,
                   const char *path)
{
    if (!view_find(scan->view, resolved, folder, path))
        meet_obstacle(scan, resolved_path_obstacle(resolved), resolved->problem);
    return resolved->problem == 0;
}

DIR *git_scan_open(struct git_scan *scan, const char *path)
{
    DIR *folder = opendir(path);

    /* Even outside the writable trees, a folder of hooks may hold links into them. */
    if (!folder && errno == EACCES)
        meet_obstacle(scan, path, errno);
    else if (!folder)
        view_check(scan->view, DOING, path, errno);
    return folder;
}

const struct dirent *git_scan_next(struct git_scan *scan, DIR *folder, const char *parent,
                                   char path[PATH_MAX])
{
    const struct dirent *entry = view_next_entry(scan->view, DOING, folder, parent);

    if (entry && !path_join(parent, entry->d_name, path))
        view_check(scan->view, DOING, parent, ENAMETOOLONG);
    return scan->view->failed ? NULL : entry;
}

bool git_scan_read(struct git_scan *scan, const char *path, bool is_optional, struct buffer *text)
{
    if (!git_read(scan->view, path, is_optional, text))
        return false;
    scan->steps += buffer_length(text) / STEP_BYTES;
    return true;
}

static bool is_one_of(const struct gitconfig *config, const char *const *names)
{
    while (*names && !gitconfig_is(config, *names))
        names++;
    return *names != NULL;
}

bool git_scan_next_setting(struct git_scan *scan, const char *file, struct gitconfig *config,
                           const char *const *names)
{
    while (gitconfig_next(config)) {
        if (!is_one_of(config, names))
            continue;
        if (config->is_cut || config->is_ambiguous)
            view_fail(scan->view, "cannot follow %.128s in %.512s: %s", config->name, file,
                      config->is_cut ? "the path is too long"
                                     : "versions of git differ on its blanks; put it in quotes");
        return git_scan_step(scan, file, 0);
    }
    if (config->failed)
        view_fail(scan->view, "cannot read git's file %.512s: a name in it is too long", file);
    return false;
}
