#include "fwctl/supervisor/publish.h"

#include <errno.h>
#include <linux/sockios.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/say.h"
#include "gate/port_forward.h"
#include "policies/decide.h"
#include "policies/presets/presets.h"

struct listeners {
    int fds[2 * PUBLISHED_PORTS_MAX];
    size_t count;
};

static void listeners_close(struct listeners *listeners)
{
    while (listeners->count > 0)
        close(listeners->fds[--listeners->count]);
}

static bool listen_on_host(const struct policy *policy, uint16_t port, struct listeners *listeners,
                           struct error *error)
{
    const struct host localhost = {.is_address = true, .address = ADDRESS_LOOPBACK_V4};
    struct descriptors opened = {0};
    bool is_listening;

    if (port == FENCE_DNS_PORT || port == FENCE_TRANSPARENT_PORT || port == FENCE_PROXY_PORT)
        return error_set(error, "port %u cannot be published, since fwctl itself uses it inside",
                         port);
    if (!policy_decide(policy, &localhost, port).reason)
        return error_set(error,
                         "port %u is both published and allowed as localhost:%u, so it would lead "
                         "back to itself; keep one",
                         port, port);
    is_listening = sockets_listen(&opened, DESCRIPTOR_TRANSPARENT, "", &port, error);
    while (opened.count > 0)
        listeners->fds[listeners->count++] = opened.fds[--opened.count];
    return is_listening || error_wrap(error, "cannot publish port %u", port);
}

static int become_port_forwarder(const struct fence *fence, int channel,
                                 const struct listeners *listeners)
{
    AUTO_CLOSE int network = ioctl(fence->rtnl_fd, SIOCGSKNS);
    struct error error;

    if (fence_enter(network, &error))
        return port_forward_main(channel, listeners->fds, listeners->count);
    channel_send_text(channel, GATE_FAILED, error.message);
    return EXIT_FAILURE;
}

static bool listen_on_all(const struct policy *policy, struct listeners *listeners,
                          struct ports *published, struct error *error)
{
    for (size_t i = 0; i < policy->publish.count; i++) {
        uint16_t port = policy->publish.items[i];
        const struct preset *preset = preset_for_login_port(&policy->sources, port);

        if (listen_on_host(policy, port, listeners, error))
            published->items[published->count++] = port;
        else if (preset && error->code == EADDRINUSE)
            say("port %u is taken, so %s cannot log in through a browser in this sandbox", port,
                preset->name);
        else
            return false;
    }
    return true;
}

bool publish_start(struct publication *publication, const struct policy *policy,
                   const struct fence *fence, struct error *error)
{
    CLEANUP(listeners_close) struct listeners listeners = {0};
    struct message message;
    bool has_answered;
    int ends[2];

    if (!listen_on_all(policy, &listeners, &publication->ports, error))
        return false;
    if (listeners.count == 0)
        return true;
    if (!channel_open(ends))
        return error_errno(error, "cannot make a socket pair");
    publication->pid = fork();
    if (publication->pid == 0)
        _exit(become_port_forwarder(fence, ends[1], &listeners));
    fd_close(&ends[1]);
    has_answered = publication->pid > 0 && channel_receive(ends[0], &message);
    fd_close(&ends[0]);
    if (!has_answered)
        return error_errno(error, "cannot publish ports");
    return message.type == GATE_CONFINED ||
           error_set(error, "cannot publish ports: %s", (const char *)message.data);
}

void publish_stop(const struct publication *publication)
{
    if (publication->pid > 0 && kill(publication->pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(publication->pid, NULL, 0));
}
