#include "fwctl/supervisor/services.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "fwctl/supervisor/browser.h"
#include "fwctl/supervisor/ssh_agent.h"
#include "fwctl/supervisor/supervisor.h"

enum {
    BACKLOG = 64
};

static bool has_browser(const struct policy *policy)
{
    return policy->browser.count > 0;
}

/* `start` forks a child with the listener, and returns its state; or NULL. */
static const struct {
    const char *path;
    int type;
    bool (*is_wanted)(const struct policy *policy);
    void *(*start)(struct supervisor *supervisor, int listener, struct error *error);
    void (*stop)(void *state);
} kinds[SERVICES] = {
    {LAUNCHER_SSH_AGENT_PATH, SOCK_STREAM, policy_has_ssh_agent, ssh_agent_start, ssh_agent_stop},
    {LAUNCHER_BROWSER_PATH, SOCK_SEQPACKET, has_browser, browser_start, browser_stop},
};

static bool listen_for(struct service *service, const char *id, size_t kind, struct error *error)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, kinds[kind].type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    AUTO_FREE char *path = folder_runtime(error);
    AUTO_CLOSE int folder = path ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    char name[64];

    if (!path)
        return false;
    snprintf(name, sizeof(name), "%s-%s", id, path_name(kinds[kind].path));
    if (fd < 0 || folder < 0 || !channel_attach(fd, folder, name, bind) ||
        listen(fd, BACKLOG) < 0 || !(service->source = folder_join(path, name)))
        return error_errno(error, "cannot make a socket for %s in %s", kinds[kind].path, path);
    service->listener = fd_steal(&fd);
    return true;
}

bool services_open(struct supervisor *supervisor, struct launch *launch, struct error *error)
{
    _Static_assert(ARRAY_SIZE(launch->sockets) == SERVICES, "a socket for each");

    for (size_t i = 0; i < SERVICES; i++) {
        if (kinds[i].is_wanted(supervisor->policy) &&
            !listen_for(&supervisor->services[i], supervisor->id, i, error))
            return false;
        launch->sockets[i] = (struct launch_socket){supervisor->services[i].source, kinds[i].path};
    }
    return true;
}

void services_unlink(const struct supervisor *supervisor)
{
    for (size_t i = 0; i < SERVICES; i++)
        if (supervisor->services[i].source)
            unlink(supervisor->services[i].source);
}

bool services_start(struct supervisor *supervisor, struct error *error)
{
    for (size_t i = 0; i < SERVICES; i++) {
        struct service *service = &supervisor->services[i];

        if (!service->source)
            continue;
        service->state = kinds[i].start(supervisor, service->listener, error);
        /* Its child has it alone, since the last close may wait on a socket that a client queued.
         */
        fd_close(&service->listener);
        if (!service->state)
            return false;
    }
    return true;
}

void services_stop(struct supervisor *supervisor)
{
    services_unlink(supervisor);
    for (size_t i = 0; i < SERVICES; i++) {
        struct service *service = &supervisor->services[i];

        if (service->state)
            kinds[i].stop(STEAL(service->state));
        if (service->source)
            fd_close(&service->listener);
        free(STEAL(service->source));
    }
}
