/* The settings by which root in a container gets to the host, and so round a gate that is there. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "fwctl/editing/devcontainer_plan.h"
#include "fwctl/editing/devcontainer_text.h"

static const char *const capabilities[] = {"ALL",       "SYS_ADMIN",       "SYS_MODULE",
                                           "SYS_RAWIO", "DAC_READ_SEARCH", "BPF"};

static const char *const features[] = {"docker-outside-of-docker", "docker-from-docker",
                                       "docker-in-docker"};

static const char *const engines[] = {"docker.sock", "podman.sock", "containerd.sock", "crio.sock"};

/* A mount that is or holds one of these. */
static const char *const system_paths[] = {"/run/docker.sock", "/run/podman", "/run/containerd",
                                           "/run/dbus",        "/proc",       "/etc/fwctl",
                                           "/var/lib/docker"};

void vet_capability(struct plan *plan, const char *where, const char *name)
{
    struct cursor bare = cursor_from_string(name);

    cursor_skip_prefix_caseless(&bare, "CAP_");
    for (size_t i = 0; i < ARRAY_SIZE(capabilities); i++)
        if (cursor_equals_caseless(bare, capabilities[i]))
            plan_problem(plan,
                         "%s: with the capability %s, root can get round the fence; remove it",
                         where, name);
}

/* HOST_PATH[:PATH]. A folder stands for each device in it. */
void vet_device(struct plan *plan, const char *where, const char *mapping)
{
    char path[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof(path), "%.*s", (int)strcspn(mapping, ":"), mapping);
    if (strcmp(path, "/dev") == 0 || strcmp(path, "/dev/mem") == 0 ||
        (stat(path, &status) == 0 && S_ISBLK(status.st_mode)))
        plan_problem(plan, "%s: the device %s is a way round the fence; remove it", where, path);
}

void vet_features(struct plan *plan, json_t *all)
{
    const char *name;
    json_t *options;

    json_object_foreach(all, name, options)
        for (size_t i = 0; i < ARRAY_SIZE(features); i++)
            if (strstr(name, features[i]))
                plan_problem(plan,
                             "features: %s gives the container the host's engine or all "
                             "privileges, which is a way round the fence; remove it",
                             name);
}

static bool resolve(struct plan *plan, const char *folder, const char *written,
                    struct resolved_path *resolved)
{
    AUTO_BUFFER struct buffer path = buffer_make(PATH_MAX - 1);
    struct cursor text = cursor_from_string(written);

    if (cursor_skip_prefix(&text, "~"))
        buffer_append_string(&path, json_text_at(plan->variables, "HOME"));
    text_expand(text, plan->variables, &path);
    if (path.failed || buffer_length(&path) == 0)
        return false;
    plan->failed |= !path_resolve(resolved, folder, buffer_string(&path));
    return !plan->failed;
}

bool vet_locate(struct plan *plan, const char *folder, const char *written, char real[PATH_MAX])
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};

    if (!resolve(plan, folder, written, &resolved))
        return false;
    snprintf(real, PATH_MAX, "%s", resolved.real);
    return true;
}

const char *vet_beneath(const char *path, const char *source)
{
    return path_is_within(path, source) ? path + (source[1] ? strlen(source) : 0) : NULL;
}

static void guard(struct plan *plan, const char *real, bool is_read_only)
{
    const char *part = vet_beneath(real, plan->project);

    if (!part || path_is_within(part, "/" DEVCONTAINER) ||
        json_is_true(json_object_get(plan->guarded, part)))
        return;
    for (const char *end = part; *end;) {
        end = strchrnul(end + 1, '/');
        plan->failed |= json_object_setn_new(plan->guarded, part, (size_t)(end - part),
                                             json_boolean(is_read_only && !*end)) < 0;
    }
}

void vet_guard(struct plan *plan, const char *folder, const char *written)
{
    char real[PATH_MAX];
    struct stat status;

    if (vet_locate(plan, folder, written, real) && stat(real, &status) == 0 &&
        S_ISREG(status.st_mode))
        guard(plan, real, true);
}

static bool is_path(const char *source)
{
    return source[0] && strchr("/.~$", source[0]);
}

void vet_pin(struct plan *plan, const char *folder, const char *source)
{
    char real[PATH_MAX];

    if (is_path(source) && vet_locate(plan, folder, source, real))
        guard(plan, real, false);
}

bool vet_is_read_only(struct cursor options)
{
    for (struct cursor option; cursor_take_field(&options, ',', &option);) {
        if (!cursor_skip_suffix(&option, "=true"))
            cursor_skip_suffix(&option, "=1");
        if (cursor_equals(option, "ro") || cursor_equals(option, "readonly"))
            return true;
    }
    return false;
}

static bool holds(const char *source, char *owned, bool or_lies_in)
{
    AUTO_FREE char *path = owned;
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};

    return path && path_resolve(&resolved, "/", path) &&
           (path_is_within(resolved.real, source) ||
            (or_lies_in && path_is_within(source, resolved.real)));
}

static const char *find_exposure(const char *source)
{
    struct error ignored;

    for (size_t i = 0; i < ARRAY_SIZE(engines); i++)
        if (strcmp(path_name(source), engines[i]) == 0)
            return "a container engine's socket";
    for (size_t i = 0; i < ARRAY_SIZE(system_paths); i++)
        if (path_is_within(system_paths[i], source))
            return "the host's own services";
    if (holds(source, folder_home(), false))
        return "your home folder";
    if (holds(source, folder_state(&ignored), true) || holds(source, folder_config(), true) ||
        holds(source, folder_runtime(&ignored), true))
        return "fwctl's logs, keys, settings or control sockets";
    return NULL;
}

static bool is_in(const struct plan *plan, const char *path, const char *part)
{
    const char *rest = vet_beneath(path, plan->project);

    return rest && path_is_within(rest, part);
}

bool vet_mount(struct plan *plan, const char *where, const char *folder, const char *source,
               bool is_read_only, char real[PATH_MAX])
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    const char *exposure;
    bool is_gates = false;

    if (!is_path(source) || !resolve(plan, folder, source, &resolved))
        return false;
    snprintf(real, PATH_MAX, "%s", resolved.real);
    for (size_t i = 0; i < resolved.links.count; i++) {
        const char *link = resolved.links.items[i];

        is_gates |= is_in(plan, link, "/" HOST_LINK);
        if (vet_beneath(link, plan->project) && !is_in(plan, link, "/" DEVCONTAINER))
            plan_problem(plan,
                         "%s: %s is a link that the container can point at any path of the host; "
                         "if it made the link, remove it, or else mount %s itself",
                         where, link, real);
    }
    if (!is_read_only && (is_gates || is_in(plan, real, "/" DEVCONTAINER)))
        plan_problem(plan,
                     "%s: the mount of %s lets the container write in " DEVCONTAINER
                     ", which the host runs; make it read-only (under Compose, in the Compose "
                     "file), or use a volume",
                     where, source);
    if (is_gates || is_in(plan, real, "/" HOST_LINK))
        return false;
    exposure = find_exposure(real);
    if (exposure && vet_beneath(plan->project, real) && strcmp(plan->project, real) != 0)
        plan_problem(
            plan,
            "%s: mounting %s gives the container %s, which is a way round the fence; "
            "mount only the project, as with `..:/workspaces/%s` in a Compose file in " DEVCONTAINER
            ", or with \"workspaceMount\"",
            where, source, exposure, path_name(plan->project));
    else if (exposure)
        plan_problem(plan,
                     "%s: mounting %s gives the container %s, which is a way round the fence; "
                     "remove it, or mount only the folders that are needed",
                     where, source, exposure);
    else if (vet_beneath(plan->project, real) && strcmp(plan->project, real) != 0)
        plan_note(plan,
                  "warning: the container mounts %s, so it can change what the host runs for the "
                  "projects beside this one; mount only this one if you can",
                  real);
    return true;
}

/* As the Dev Container CLI asks. False with no git or no repository: it then mounts the project. */
static bool ask_git(struct buffer *answer)
{
    char *words[] = {(char[]){"git"}, (char[]){"rev-parse"}, (char[]){"--show-cdup"}, NULL};
    posix_spawn_file_actions_t actions;
    int ends[2], status = -1;
    bool has_started;
    pid_t pid;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    has_started = posix_spawnp(&pid, words[0], &actions, NULL, words, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    fd_read_all(ends[0], answer);
    close(ends[0]);
    return has_started && waitpid(pid, &status, 0) == pid && status == 0;
}

/* The container can write .git, where core.worktree may name any folder of the host. */
void vet_work_tree(struct plan *plan, const char *top)
{
    AUTO_BUFFER struct buffer answer = buffer_make(PATH_MAX);
    char way[PATH_MAX], real[PATH_MAX];

    if (ask_git(&answer) && cursor_to_string(cursor_trim(buffer_view(&answer)), way, sizeof(way)) &&
        realpath(way[0] ? way : ".", real) && strcmp(real, top) != 0)
        plan_problem(plan,
                     "git takes %s for the work tree, so the tools would mount that and not %s; "
                     "look at .git and its core.worktree, or set \"workspaceMount\"",
                     real, top);
}
