/* The workload's home: at the path of the caller's, with next to nothing of it. */
#include <errno.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/folders.h"
#include "launcher/fs/steps.h"

#define SPARE_HOME  "/home/sandbox"
#define KNOWN_HOSTS ".ssh/known_hosts"

enum {
    SEED_MAX = 4 << 20
};

/* Service accounts have homes such as /, /bin and /usr/sbin, which an empty one must not cover. */
static bool can_be_emptied(const struct view *view, const struct resolved_path *home)
{
    const struct mount *system = plan_find(&view->plan, MOUNT_INSTALLED, home->real);
    const char *name = path_name(home->real);

    if (!name[0] || (!home->problem && !S_ISDIR(home->mode)) || home->problem == ENOTDIR ||
        path_is_within(home->real, "/proc") || strcmp(home->real, "/dev") == 0)
        return false;
    return !system || (!home->problem && strcmp(system->path, home->real) != 0 &&
                       strcmp(name, "bin") != 0 && strcmp(name, "sbin") != 0);
}

void home_find(struct view *view)
{
    AUTO_FREE char *home = folder_home();
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    view_find(view, &resolved, "/", home ? home : "/");
    if (home && can_be_emptied(view, &resolved)) {
        view->home = STEAL(home);
        view->host_home = strdup(resolved.real);
        view->plan.failed |= !view->host_home;
        view_add_links(view, &resolved);
    } else {
        view->home = strdup(SPARE_HOME);
    }
    view->plan.failed |= !view->home;
}

static const char *place(const struct view *view)
{
    return view->host_home ? view->host_home : SPARE_HOME;
}

bool home_plan(struct view *view, struct error *error)
{
    const char *name = view->launch->policy->filesystem.home;
    AUTO_FREE char *state = name ? folder_state(error) : NULL;
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    char homes[PATH_MAX], folder[PATH_MAX];

    if (!name) {
        plan_add(&view->plan, MOUNT_SCRATCH, place(view), S_IFDIR | 0700);
        return true;
    }
    if (!state)
        return false;
    if (plan_find(&view->plan, MOUNT_READ, place(view)) ||
        plan_find(&view->plan, MOUNT_WRITE, place(view)))
        return error_set(error,
                         "the home %s would cover %s, which is granted; grant only the parts of it "
                         "that are needed",
                         name, place(view));
    if (!path_join(state, "homes", homes) || !path_join(homes, name, folder))
        return error_set(error, "cannot keep the home %s: the path is too long", name);
    if (!file_make_folders(folder, 0700, error))
        return false;
    if (!view_find(view, &resolved, "/", folder) || !S_ISDIR(resolved.mode))
        return error_set(error, "cannot keep the home %s: %s is not a folder", name, folder);
    plan_add_text(&view->plan, MOUNT_HOME, place(view), resolved.real);
    return true;
}

void home_seed(struct view *view, const char *name, struct buffer *text)
{
    char path[PATH_MAX];

    if (buffer_length(text) > 0 && path_join(place(view), name, path))
        plan_add_text(&view->plan, MOUNT_SEED, path, buffer_string(text));
    view->plan.failed |= text->failed;
}

void home_seed_known_hosts(struct view *view)
{
    AUTO_BUFFER struct buffer hosts = buffer_make(SEED_MAX);

    if (view->host_home && view_read(view, view->host_home, KNOWN_HOSTS, &hosts))
        home_seed(view, KNOWN_HOSTS, &hosts);
}
