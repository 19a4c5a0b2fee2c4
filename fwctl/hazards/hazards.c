/* The list of searches, and those that concern the container itself. */
#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "fwctl/hazards/private.h"

/* Where runtimes listen, under /run or /var/run. The second is the Dev Container Feature's. */
static const char *const runtime_sockets[] = {
    "/docker.sock",
    "/docker-host.sock",
    "/containerd/containerd.sock",
    "/k3s/containerd/containerd.sock",
    "/podman/podman.sock",
    "/crio/crio.sock",
    "/cri-dockerd.sock",
    "/buildkit/buildkitd.sock",
};

static const char *const run_folders[] = {"/run", "/var/run"};

/* No runtime grants these together but for --privileged. */
static const uint64_t privileged_set =
    CAPABILITY_BIT(CAP_SYS_ADMIN) | CAPABILITY_BIT(CAP_SYS_MODULE) | CAPABILITY_BIT(CAP_SYS_RAWIO);

struct socket_search {
    pid_t pid;
    struct stat seen[16];
    size_t seen_count;
    struct strings *lines;
};

static bool check_socket(struct socket_search *search, const char *path)
{
    struct stat status;
    AUTO_CLOSE int fd = hazards_locate(search->pid, path, &status);
    struct error cause = hazards_cause(errno);

    /* In our own view, what is closed to us is closed to the workload. */
    if (fd < 0)
        return (!search->pid && cause.code == EACCES) ||
               hazards_add_unknown(search->lines, "a runtime socket", path, &cause);
    if (!S_ISSOCK(status.st_mode) || search->seen_count == ARRAY_SIZE(search->seen))
        return true;
    for (size_t i = 0; i < search->seen_count; i++)
        if (stat_is_same_file(&search->seen[i], &status))
            return true;
    search->seen[search->seen_count++] = status;
    return hazards_add(search->lines,
                       "%s is a container runtime's socket, which can start a container outside "
                       "the fence; keep it out of the workload's mounts",
                       path);
}

static bool is_named_as_socket(const char *path)
{
    for (size_t i = 0; path[0] == '/' && i < ARRAY_SIZE(runtime_sockets); i++)
        if (strcmp(path_name(path), path_name(runtime_sockets[i])) == 0)
            return true;
    return false;
}

/* A socket can be mounted at any path, but the mount still tells what it was called. */
static bool check_mounted_sockets(struct socket_search *search)
{
    CLEANUP(mount_table_free) struct mount_table mounts = {0};
    struct error error;

    if (!mount_table_load(&mounts, search->pid, &error))
        return hazards_add_unknown(search->lines, "a runtime socket", "the mounts", &error);
    for (size_t i = 0; i < mounts.count; i++)
        if (is_named_as_socket(mounts.entries[i].root) &&
            !check_socket(search, mounts.entries[i].point))
            return false;
    return true;
}

static bool find_sockets(const struct hazard_scope *scope, struct strings *lines)
{
    struct socket_search search = {.pid = scope->pid, .lines = lines};
    char path[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(run_folders); i++) {
        for (size_t j = 0; j < ARRAY_SIZE(runtime_sockets); j++) {
            snprintf(path, sizeof(path), "%s%s", run_folders[i], runtime_sockets[j]);
            if (!check_socket(&search, path))
                return false;
        }
    }
    return check_mounted_sockets(&search);
}

bool hazards_find_exits(const struct hazard_scope *scope, struct strings *lines)
{
    return find_sockets(scope, lines) &&
           (!hazards_in_container(scope->pid) ||
            (hazards_bounding_set(scope->pid) & privileged_set) != privileged_set ||
            hazards_add(lines, "the container is privileged, so its root can leave it; replace "
                               "--privileged with --cap-add NET_ADMIN"));
}

static bool find_in_files(const struct hazard_scope *scope, struct strings *lines)
{
    struct stat status;
    AUTO_CLOSE int root = hazards_locate(scope->pid, "/", &status);

    if (root < 0)
        return hazards_add(lines,
                           "cannot search the files of pid %d for sudo and runtime sockets: %s; "
                           "give fwctl the capability SYS_PTRACE",
                           scope->pid, strerror(errno));
    return hazards_find_sudo(scope, lines) && hazards_find_exits(scope, lines);
}

bool hazards_find(const struct hazard_scope *scope, const struct strings *policy_inputs,
                  struct strings *lines)
{
    struct error how;

    if (!hazards_find_processes(scope, lines) || !find_in_files(scope, lines))
        return false;
    for (size_t i = 0; policy_inputs && i < policy_inputs->count; i++)
        if (hazards_can_write(scope, policy_inputs->items[i], &how) &&
            !hazards_add(lines,
                         "the workload can write the policy %s: %s; %smount it read-only wherever "
                         "it shows",
                         policy_inputs->items[i], how.message,
                         scope->pid ? "" : "let only root write it and its folders, or "))
            return false;
    return true;
}
