#include "launcher/prepare.h"

#include <errno.h>
#include <stdio.h>

#include <unistd.h>

#include "base/landlock.h"
#include "launcher/fs/scratch.h"
#include "launcher/git/git.h"
#include "launcher/git/remote.h"
#include "launcher/hold/hold.h"
#include "launcher/landlock/rules.h"
#include "launcher/setup/setup.h"
#include "launcher/setup/toolchains.h"
#include "launcher/workload/environment.h"
#include "policies/ceiling.h"

static bool begin_view(struct view *view, const struct launch *launch, struct error *error)
{
    const struct limits_policy *limits = &launch->policy->limits;

    view->launch = launch;
    view->plan.scratch_bytes =
        limit_in_force(limits->disk, limits->is_disk_bound, scratch_default_bytes());
    view->workspace = getcwd(NULL, 0);
    if (!view->workspace)
        return error_errno(error, "cannot find the working directory");
    system_plan(view);
    home_find(view);
    return view_is_sound(view, error);
}

static bool plan_grants(struct view *view, struct error *error)
{
    if (!grants_plan(view, error))
        return false;
    git_plan(view);
    return grants_check_links(view, error);
}

static bool has_setup(const struct view *view)
{
    return !view->launch->policy->filesystem.bare_home;
}

static void plan_files(struct view *view)
{
    const struct strings *files = &view->launch->policy->filesystem.files;

    for (size_t i = 0; i < files->count; i++) {
        struct cursor text = cursor_from_string(files->items[i]), name = {0};
        char path[PATH_MAX];
        bool is_in_home = cursor_skip_prefix(&text, "~");

        cursor_take_until(&text, '=', &name);
        if (snprintf(path, sizeof(path), "%s%.*s", is_in_home ? home_place(view) : "",
                     CURSOR_PRINT(name)) >= PATH_MAX)
            view_fail(view, "cannot add ~%.*s: the path is too long", CURSOR_PRINT(name));
        else if (is_in_home)
            plan_add_bytes(&view->plan, MOUNT_SEED, path, text);
        else
            etc_add_file(view, path, text);
    }
}

/*
 * The order matters. What is writable is known before anything is protected or copied, since a
 * workload may have shaped it. Hiding withdraws whatever was shown, so it comes after all of that;
 * private copies are made and the home is seeded last, so that nothing hidden is copied into it.
 */
static bool plan_view(struct view *view, struct workload *workload, struct error *error)
{
    system_plan_var(view);
    if (!etc_plan(view, error))
        return false;
    user_plan_names(view, &workload->environment);
    if (!plan_grants(view, error) || !grants_guard(view, error) || !home_plan(view, error) ||
        !protect_plan(view, error))
        return false;
    plan_files(view);
    ssh_plan(view);
    if (!view_is_sound(view, error))
        return false;
    toolchains_plan(view, &workload->command, workload->search_path);
    if (has_setup(view))
        setup_plan_variables(view, &workload->environment, NULL);
    stores_plan(view, &workload->command, &workload->environment);
    if (view->launch->guest)
        view->launch->guest->plan(view->launch->guest, view, &workload->environment);
    if (!hide_plan(view, error) || !view_is_sound(view, error) || !hold_plan(view, error))
        return false;
    user_plan_terminal(view, &workload->environment);
    git_plan_hidden(view, workload->search_path, &workload->environment);
    if (has_setup(view)) {
        setup_plan_files(view, &workload->environment, NULL);
        setup_plan_state(view, &workload->command, &workload->environment);
    }
    home_seed_known_hosts(view);
    home_plan_copies(view);
    home_plan_per_project(view);
    return view_is_sound(view, error) && home_settle(view, error);
}

/* With no mounts, only what the host has. */
static bool plan_view_in_place(struct view *view, const struct workload *workload,
                               struct error *error)
{
    if (!plan_grants(view, error))
        return false;
    view_add_path(view, MOUNT_INSTALLED, "/", "/etc");
    view_add_path(view, MOUNT_INSTALLED, "/", "/etc/resolv.conf");
    etc_hide_secrets(view);
    toolchains_plan(view, &workload->command, workload->search_path);
    return view_is_sound(view, error);
}

bool prepare_workload(struct workload *workload, const struct launch *launch, struct error *error)
{
    const struct policy *policy = launch->policy;
    struct strings *environment = &workload->environment;
    char *shell[] = {NULL, NULL};
    bool is_built;

    if (launch->user) {
        is_built = environment_build_in_place(environment, environ, &launch->user->account,
                                              &policy->process);
    } else {
        if (!begin_view(&workload->view, launch, error))
            return false;
        is_built = environment_build(environment, environ, workload->view.home, &policy->process) &&
                   environment_pass_sockets(environment, environ, &policy->filesystem.sockets);
    }
    if (!is_built || !environment_set_placeholders(environment, &policy->secrets) ||
        (!launch->user && policy_has_ssh_agent(policy) &&
         !environment_set(environment, "SSH_AUTH_SOCK", LAUNCHER_SSH_AGENT_PATH)) ||
        !git_remote_equip(policy, launch->user ? NULL : &workload->view, environment))
        return error_no_memory(error);
    if (launch->equip && !launch->equip(launch->context, environment, error))
        return false;
    workload->search_path = environment_get(environment, "PATH") ?: "/usr/local/bin:/usr/bin:/bin";
    shell[0] = (char *)environment_get(environment, "SHELL");
    return command_find(&workload->command,
                        launch->command && launch->command[0] ? launch->command : shell,
                        workload->search_path, error) &&
           (launch->user || plan_view(&workload->view, workload, error));
}

static const char *key_that_needs_mounts(const struct policy *policy)
{
    const struct filesystem_policy *files = &policy->filesystem;
    const struct {
        bool is_set;
        const char *name;
    } keys[] = {
        {files->workspace == WORKSPACE_OVERLAY, "filesystem.workspace: overlay"},
        {files->workspace == WORKSPACE_REVIEW, "filesystem.workspace: review"},
        {files->home != NULL, "filesystem.home"},
        {files->copy.count > 0, "filesystem.copy"},
        {files->per_project.count > 0, "filesystem.per_project"},
        {files->hide.count > 0, "filesystem.hide"},
        {files->protect.count > 0, "filesystem.protect"},
        {files->sockets.count > 0, "filesystem.sockets"},
        {files->has_own_files, "filesystem.files"},
        {policy->limits.disk > 0, "limits.disk"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (keys[i].is_set)
            return keys[i].name;
    return NULL;
}

static void ignore_notice(UNUSED void *context, UNUSED const char *text)
{
}

bool prepare_check_grants(const struct policy *policy, struct error *error)
{
    const struct launch quiet = {.policy = policy, .notice = ignore_notice};
    CLEANUP(view_free) struct view view = {0};

    return policy->ceilings.count == 0 ||
           (begin_view(&view, &quiet, error) && grants_plan(&view, error)) || error->code != EPERM;
}

bool prepare_describe_setup(const struct policy *policy, const struct setup_listener *listener,
                            struct error *error)
{
    const struct launch quiet = {.policy = policy, .notice = ignore_notice};
    CLEANUP(strings_free) struct strings environment = {0};
    CLEANUP(view_free) struct view view = {0};

    if (!begin_view(&view, &quiet, error))
        return false;
    /* In a folder that cannot be a workspace, such as the home, the answer is for none. */
    if (!plan_grants(&view, error) && !plan_find(&view.plan, view.workspace_kind, view.workspace)) {
        free(view.workspace);
        view.workspace = strdup("/nonexistent");
        if (!view.workspace)
            return error_no_memory(error);
    }
    toolchains_plan(&view, &(struct command){0}, getenv("PATH") ?: "");
    setup_plan_variables(&view, &environment, listener);
    if (!hide_plan(&view, error))
        return false;
    setup_plan_files(&view, &environment, listener);
    return view_is_sound(&view, error);
}

bool prepare_files_in_place(const struct workload *workload, const struct launch *launch, int *abi,
                            struct error *error)
{
    const struct policy *policy = launch->policy;
    const struct launch quiet = {.policy = policy, .notice = ignore_notice};
    const struct filesystem_policy *files = &policy->filesystem;
    const char *key = policy->process.has_guest ? "process.isolation"
                      : policy->process.root    ? "process.root"
                                                : key_that_needs_mounts(policy);
    const struct ceiling *source = key ? ceilings_find(&policy->ceilings, key) : NULL;
    bool has_files = files->workspace == WORKSPACE_READ ||
                     files->read.count + files->write.count > 0 ||
                     ceilings_find(&policy->ceilings, "filesystem.read") ||
                     ceilings_find(&policy->ceilings, "filesystem.write");
    CLEANUP(view_free) struct view view = {0};

    *abi = has_files || policy->process.commands.count > 0 ? landlock_abi() : 0;
    if (source)
        return error_set(error, "`up` cannot apply %s, which the ceiling %s has; use `fwctl run`",
                         key, source->path);
    if (key)
        return error_set(error, "`up` cannot apply %s; remove it, or use `fwctl run`", key);
    if (!landlock_limit_commands(&policy->process.commands, workload->search_path, error))
        return false;
    if (has_files && *abi == 0)
        return error_set(
            error, "under `up` the filesystem keys need Landlock, which this kernel lacks or the "
                   "container's seccomp profile refuses; remove them, or use `fwctl run`");
    /* For "~" in the policy's paths. */
    if (setenv("HOME", launch->user->account.home, true) < 0)
        return error_no_memory(error);
    return !has_files ||
           (begin_view(&view, &quiet, error) && plan_view_in_place(&view, workload, error) &&
            landlock_restrict_in_place(&view.plan, launch->readable, error));
}
