#include "launcher/workload/opener.h"

#include <stdio.h>

#include "launcher/workload/command.h"
#include "launcher/workload/environment.h"

static bool can_caller_show_pages(void)
{
    static const char *const names[] = {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if ((getenv(names[i]) ?: "")[0])
            return true;
    return false;
}

static bool redirect(struct command *command)
{
    const char *name = command->arguments.items[0];

    if (strcmp(name, OPENER_NAME) != 0 && strcmp(name, OPENER_PATH) != 0)
        return true;
    command->problem = 0;
    strings_free(&command->programs);
    free(command->real_path);
    command->real_path = realpath("/proc/self/exe", NULL);
    return strings_add(&command->programs, OPENER_PATH);
}

bool opener_offer(struct strings *environment, struct command *command,
                  const struct process_policy *policy)
{
    AUTO_FREE char *path = NULL;

    if (asprintf(&path, OPENER_FOLDER ":%s", environment_get(environment, "PATH")) < 0)
        path = NULL;
    /*
     * Google's tools try a browser only if a variable names a display. Mir's is one that they
     * accept and nothing else acts on, whereas DISPLAY would have programs look for a server.
     */
    return path && environment_set(environment, "PATH", path) &&
           (environment_get(&policy->env_set, "BROWSER") ||
            environment_set(environment, "BROWSER", OPENER_PATH)) &&
           (!can_caller_show_pages() || environment_get(environment, "MIR_SOCKET") ||
            environment_set(environment, "MIR_SOCKET", "/dev/null")) &&
           redirect(command);
}
