#include "fwctl/supervisor/publish.h"

#include <errno.h>
#include <linux/sockios.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/supervisor.h"
#include "gate/port_forward.h"
#include "policies/decide.h"
#include "policies/presets/presets.h"

struct listeners {
    int fds[2 * PUBLISHED_PORTS_MAX];
    uint16_t ports[2 * PUBLISHED_PORTS_MAX]; /* that each leads to */
    size_t count;
};

static void listeners_close(struct listeners *listeners)
{
    while (listeners->count > 0)
        close(listeners->fds[--listeners->count]);
}

static bool check_loop(const struct policy *policy, uint16_t port, struct error *error)
{
    const struct host localhost = {.is_address = true, .address = ADDRESS_LOOPBACK_V4};

    return policy_decide(policy, &localhost, port).reason ||
           error_set(error,
                     "port %u is both published and allowed as localhost:%u, so it would lead "
                     "back to itself; keep one",
                     port, port);
}

bool publish_check_policy(const struct publication *publication, const struct policy *policy,
                          struct error *error)
{
    for (size_t i = 0; i < publication->ports.count; i++)
        if (!check_loop(policy, publication->ports.items[i].port, error))
            return false;
    return true;
}

static bool listen_on_host(const struct policy *policy, struct port_mapping *mapping,
                           struct listeners *listeners, struct error *error)
{
    struct descriptors opened = {0};
    uint16_t port = mapping->port;
    bool is_listening;

    if (port == FENCE_DNS_PORT || port == FENCE_TRANSPARENT_PORT || port == FENCE_PROXY_PORT)
        return error_set(error, "port %u cannot be published, since fwctl itself uses it inside",
                         port);
    if (!check_loop(policy, port, error))
        return false;
    is_listening = sockets_listen(&opened, DESCRIPTOR_TRANSPARENT, "", &mapping->host_port, error);
    while (opened.count > 0) {
        listeners->ports[listeners->count] = port;
        listeners->fds[listeners->count++] = opened.fds[--opened.count];
    }
    if (!is_listening && error->code == EADDRINUSE)
        error_advise(error, "0:%u picks a free port of the host", port);
    return is_listening || error_wrap(error, "cannot publish port %u", port);
}

static int become_port_forwarder(const struct fence *fence, int channel,
                                 const struct listeners *listeners)
{
    AUTO_CLOSE int network = ioctl(fence->rtnl_fd, SIOCGSKNS);
    struct error error;

    if (fence_enter(network, &error))
        return port_forward_main(channel, listeners->fds, listeners->ports, listeners->count);
    channel_send_text(channel, GATE_FAILED, error.message);
    return EXIT_FAILURE;
}

static void end_forwarder(pid_t pid)
{
    if (pid > 0 && kill(pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

static bool start_forwarder(struct supervisor *supervisor, const struct listeners *listeners,
                            struct error *error)
{
    struct publication *publication = &supervisor->publication;
    sigset_t all, before;
    struct message message;
    bool has_answered;
    int ends[2];
    pid_t pid;

    if (!channel_open(ends))
        return error_errno(error, "cannot make a socket pair");
    sigfillset(&all); /* or a signal to the child would wake our loop */
    sigprocmask(SIG_SETMASK, &all, &before);
    pid = fork();
    if (pid == 0)
        _exit(become_port_forwarder(&supervisor->fence, ends[1], listeners));
    sigprocmask(SIG_SETMASK, &before, NULL);
    fd_close(&ends[1]);
    has_answered = pid > 0 && channel_receive(ends[0], &message);
    fd_close(&ends[0]);
    if (has_answered && message.type == GATE_CONFINED) {
        publication->pids[publication->pid_count++] = pid;
        return true;
    }
    error_set(error, "cannot publish ports: %s",
              has_answered ? (const char *)message.data : strerror(errno));
    end_forwarder(pid);
    return false;
}

bool publish_start(struct supervisor *supervisor, struct error *error)
{
    CLEANUP(listeners_close) struct listeners listeners = {0};
    struct ports *published = &supervisor->publication.ports;
    const struct policy *policy = supervisor->policy;

    for (size_t i = 0; i < policy->publish.count; i++) {
        struct port_mapping mapping = policy->publish.items[i];
        const struct preset *preset = preset_for_login_port(&policy->sources, mapping.host_port);

        if (listen_on_host(policy, &mapping, &listeners, error))
            published->items[published->count++] = mapping;
        else if (preset && error->code == EADDRINUSE)
            say("port %u is taken, so %s cannot log in through a browser in this sandbox",
                mapping.port, preset->name);
        else
            return false;
        if (!policy->publish.items[i].host_port)
            say("port %u is published at localhost:%u", mapping.port, mapping.host_port);
    }
    return listeners.count == 0 || start_forwarder(supervisor, &listeners, error);
}

bool publish_add(struct supervisor *supervisor, struct port_mapping *mapping, struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(MESSAGE_DATA_MAX);
    CLEANUP(listeners_close) struct listeners listeners = {0};
    struct ports *published = &supervisor->publication.ports;

    for (size_t i = 0; i < published->count; i++) {
        if (published->items[i].port == mapping->port &&
            (!mapping->host_port || published->items[i].host_port == mapping->host_port)) {
            *mapping = published->items[i];
            return true;
        }
    }
    if (published->count == PUBLISHED_PORTS_MAX)
        return error_set(error, "%s has %d published ports already, which is the limit",
                         supervisor->id, PUBLISHED_PORTS_MAX);
    if (!listen_on_host(supervisor->policy, mapping, &listeners, error))
        return false;
    json_add_number(&members, "port", mapping->port);
    json_add_number(&members, "host_port", mapping->host_port);
    if (!supervisor_commit(supervisor, "publish", buffer_view(&members), error) ||
        !start_forwarder(supervisor, &listeners, error))
        return false;
    published->items[published->count++] = *mapping;
    return true;
}

bool publish_uses_host_port(const struct publication *publication, uint16_t port)
{
    for (size_t i = 0; i < publication->ports.count; i++)
        if (publication->ports.items[i].host_port == port)
            return true;
    return false;
}

void publish_describe(const struct publication *publication, struct buffer *json)
{
    const struct ports *ports = &publication->ports;

    json_open_array(json, "published");
    for (size_t i = 0; i < ports->count; i++)
        json_add_number(json, NULL, ports->items[i].port);
    json_close_array(json);
    json_open_array(json, "host_ports");
    for (size_t i = 0; i < ports->count; i++)
        json_add_number(json, NULL, ports->items[i].host_port);
    json_close_array(json);
}

void publish_stop(struct publication *publication)
{
    while (publication->pid_count > 0)
        end_forwarder(publication->pids[--publication->pid_count]);
}
