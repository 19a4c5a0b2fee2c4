/* The workload's home: at the path of the caller's, with next to nothing of it. */
#include <errno.h>
#include <stdio.h>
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

const char *home_place(const struct view *view)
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
        plan_add(&view->plan, MOUNT_SCRATCH, home_place(view), S_IFDIR | 0700);
        return true;
    }
    if (!state)
        return false;
    if (plan_find(&view->plan, MOUNT_READ, home_place(view)) ||
        plan_find(&view->plan, MOUNT_WRITE, home_place(view)))
        return error_set(error,
                         "the home %s would cover %s, which is granted; grant only the parts of it "
                         "that are needed",
                         name, home_place(view));
    if (!path_join(state, "homes", homes) || !path_join(homes, name, folder))
        return error_set(error, "cannot keep the home %s: the path is too long", name);
    if (!file_make_folders(folder, 0700, error))
        return false;
    if (!view_find(view, &resolved, "/", folder) || !S_ISDIR(resolved.mode))
        return error_set(error, "cannot keep the home %s: %s is not a folder", name, folder);
    plan_add_file(&view->plan, MOUNT_HOME, home_place(view), cursor_from_string(resolved.real),
                  S_IFDIR);
    view->home_journal = -1;
    view->kept_home = strdup(resolved.real);
    return view->kept_home || error_no_memory(error);
}

const char *home_relative(const struct view *view, const char *path)
{
    return path + strlen(home_place(view)) + 1;
}

/* By spelling alone: where a link of dotfiles leads is not where the copy belongs. */
bool home_locate(struct view *view, const char *written, const char *verb, char path[PATH_MAX])
{
    AUTO_BUFFER struct buffer expanded = buffer_make(PATH_MAX);
    const char *place = home_place(view);
    char name[NAME_MAX + 1], parent[PATH_MAX];
    struct cursor rest, part;
    bool fits;

    if (!path_expand(written, place, view->launch->policy->project ?: view->workspace, &expanded)) {
        notice_printf(view->launch, "cannot %s %s: a variable in it has no value", verb, written);
        return false;
    }
    snprintf(path, PATH_MAX, "%s", buffer_string(&expanded)[0] == '/' ? "/" : view->workspace);
    fits = !expanded.failed;
    for (rest = buffer_view(&expanded); fits && cursor_take_field(&rest, '/', &part);) {
        memcpy(parent, path, strlen(path) + 1);
        if (cursor_equals(part, ".."))
            path_parent(parent, path);
        else if (part.length > 0 && !cursor_equals(part, "."))
            fits = cursor_to_string(part, name, sizeof(name)) && path_join(parent, name, path);
        if (strcmp(path, view->home) == 0)
            snprintf(path, PATH_MAX, "%s", place);
    }
    return (fits && path_is_within(path, place) && strcmp(path, place) != 0) ||
           view_fail(view,
                     "cannot %s %.512s: it is not a path in the home folder, such as ~/.vimrc",
                     verb, written);
}

void home_put(struct view *view, const char *name, struct cursor bytes)
{
    char path[PATH_MAX];

    if (path_join(home_place(view), name, path))
        plan_add_file(&view->plan, MOUNT_FRESH, path, bytes, S_IFREG | 0600);
}

void home_seed(struct view *view, const char *name, struct buffer *text)
{
    char path[PATH_MAX];

    if (buffer_length(text) > 0 && path_join(home_place(view), name, path))
        plan_add_text(&view->plan, MOUNT_SEED, path, buffer_string(text));
    view->plan.failed |= text->failed;
}

void home_seed_known_hosts(struct view *view)
{
    AUTO_BUFFER struct buffer hosts = buffer_make(SEED_MAX);

    if (view->host_home && view_read(view, view->host_home, KNOWN_HOSTS, &hosts))
        home_seed(view, KNOWN_HOSTS, &hosts);
}
