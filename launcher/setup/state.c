/* What tools write: their caches, and the programs that they install. */
#include <fnmatch.h>
#include <stdio.h>

#include "launcher/setup/setup.h"
#include "launcher/setup/tools.h"
#include "launcher/workload/environment.h"

static bool is_in_use(const struct view *view, const struct command *command,
                      const struct tool *tool)
{
    const char *project = view->launch->policy->project;
    char program[PATH_MAX];

    FOR_EACH_WORD(program, tool->programs)
        if (fnmatch(program, path_name(command->arguments.items[0]), 0) == 0)
            return true;
    return tools_has_sign(tool, view->host_home, view->workspace) ||
           (project && strcmp(project, view->workspace) != 0 &&
            tools_has_sign(tool, view->host_home, project));
}

static void keep_cache(struct view *view, const char *place)
{
    char path[PATH_MAX], name[PATH_MAX];

    if (tools_locate(place, view->home, path) && path_is_within(path, view->home) &&
        strcmp(path, view->home) != 0 &&
        snprintf(name, sizeof(name), "%s/", path + strlen(view->home) + 1) < PATH_MAX)
        home_keep(view, name);
}

static void set_variable(struct view *view, struct strings *environment, char *assignment)
{
    const char *name = strsep(&assignment, "=");
    char value[PATH_MAX];

    if (!environment_get(environment, name) && tools_locate(assignment, view->home, value))
        view->plan.failed |= !environment_set(environment, name, value);
}

/* Not under process.commands, where a listed program could then be written over. */
static void add_layer(struct view *view, const char *place)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    char path[PATH_MAX];

    if (view->launch->policy->process.commands.count > 0 ||
        !tools_locate(place, view->host_home, path) ||
        !(plan_find(&view->plan, MOUNT_INSTALLED, path) ||
          plan_find(&view->plan, MOUNT_LINK, path)) ||
        !view_find(view, &resolved, "/", path) || !S_ISDIR(resolved.mode))
        return;
    for (struct mount *mount = view->plan.mounts; mount < view->plan.mounts + view->plan.count;
         mount++)
        mount->has_layer |=
            mount->kind == MOUNT_INSTALLED && strcmp(mount->path, resolved.real) == 0;
}

void setup_plan_state(struct view *view, const struct command *command, struct strings *environment)
{
    char word[PATH_MAX];

    for (const struct tool *tool = tools; tool->name; tool++) {
        FOR_EACH_WORD(word, tool->layered)
            add_layer(view, word);
        if ((!tool->caches && !tool->sets) || !is_in_use(view, command, tool))
            continue;
        FOR_EACH_WORD(word, tool->caches)
            keep_cache(view, word);
        FOR_EACH_WORD(word, tool->sets)
            set_variable(view, environment, word);
    }
}
