#include "fwctl/supervisor/publish.h"

#include <errno.h>
#include <linux/sockios.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/supervisor.h"
#include "gate/port_forward.h"
#include "launcher/launcher.h"
#include "policies/ceiling.h"
#include "policies/presets/presets.h"

enum {
    LOGIN_MS = 5 * 60 * 1000,
    LOGIN_LINGER_MS = 30 * 1000, /* more, for the connections that are open then */
};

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
    const struct ceiling *ceiling = ceilings_refuse_port(&policy->ceilings, *mapping);
    uint16_t port = mapping->port;
    bool is_listening;

    if (ceiling)
        return ceiling_refuse(ceiling, error, "network.publish: %u:%u", mapping->host_port, port);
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

/* In a forwarder. */
static struct listeners own_listeners;

static void on_stop_listening(UNUSED int number, UNUSED siginfo_t *info, UNUSED void *context)
{
    int saved = errno;

    listeners_close(&own_listeners);
    errno = saved;
}

/* SIGUSR1 closes its listeners. Confinement leaves a handler in place only with SA_SIGINFO. */
static int become_port_forwarder(const struct supervisor *supervisor, int channel,
                                 const struct listeners *listeners)
{
    int dialer = supervisor->placement.kind->is_split ? supervisor->inside.dialer : -1;
    AUTO_CLOSE int network = dialer < 0 ? ioctl(supervisor->fence.rtnl_fd, SIOCGSKNS) : -1;
    struct sigaction action = {.sa_sigaction = on_stop_listening,
                               .sa_flags = SA_SIGINFO | SA_RESTART};
    struct error error;
    bool is_ready;

    own_listeners = *listeners;
    sigaction(SIGUSR1, &action, NULL);
    is_ready = dialer >= 0 || fence_enter(network, &error);
    for (size_t i = 0; is_ready && i < listeners->count; i++)
        is_ready = launcher_publish(supervisor->placement.launcher, listeners->ports[i], &error);
    if (is_ready)
        return port_forward_main(channel, dialer, listeners->fds, listeners->ports,
                                 listeners->count);
    channel_send_text(channel, GATE_FAILED, error.message);
    return EXIT_FAILURE;
}

static void end_forwarder(pid_t pid)
{
    if (pid > 0 && kill(pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

static bool start_forwarder(struct supervisor *supervisor, const struct listeners *listeners,
                            pid_t *started, struct error *error)
{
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
        _exit(become_port_forwarder(supervisor, ends[1], listeners));
    sigprocmask(SIG_SETMASK, &before, NULL);
    fd_close(&ends[1]);
    has_answered = pid > 0 && channel_receive(ends[0], &message);
    fd_close(&ends[0]);
    if (has_answered && message.type == GATE_CONFINED) {
        *started = pid;
        return true;
    }
    error_set(error, "cannot publish ports: %s",
              has_answered ? (const char *)message.data : strerror(errno));
    end_forwarder(pid);
    return false;
}

static bool start_for_good(struct supervisor *supervisor, const struct listeners *listeners,
                           struct error *error)
{
    struct publication *publication = &supervisor->publication;

    if (!start_forwarder(supervisor, listeners, &publication->pids[publication->pid_count], error))
        return false;
    publication->pid_count++;
    return true;
}

static struct port_mapping *find_mapping(struct ports *published, struct port_mapping wanted)
{
    for (size_t i = 0; i < published->count; i++)
        if (published->items[i].port == wanted.port &&
            (!wanted.host_port || published->items[i].host_port == wanted.host_port))
            return &published->items[i];
    return NULL;
}

static bool check_room(const struct supervisor *supervisor, struct error *error)
{
    return supervisor->publication.ports.count < PUBLISHED_PORTS_MAX ||
           error_set(error, "%s has %d published ports already, which is the limit", supervisor->id,
                     PUBLISHED_PORTS_MAX);
}

/* Port 0 finds a free slot. */
static struct login *find_login(struct publication *publication, uint16_t port)
{
    for (size_t i = 0; i < LOGINS_MAX; i++)
        if (port ? publication->logins[i].port == port : !publication->logins[i].pid)
            return &publication->logins[i];
    return NULL;
}

/* Frees the slot, and returns its forwarder. */
static pid_t release_login(struct login *login)
{
    pid_t pid = login->pid;

    if (pid)
        event_del(&login->timer);
    *login = (struct login){0};
    return pid;
}

static void on_login_timer(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct timeval linger = clock_interval(LOGIN_LINGER_MS);
    struct login *login = context;
    struct ports *published = &login->publication->ports;
    size_t kept = 0;

    if (!login->port) {
        end_forwarder(release_login(login));
        return;
    }
    for (size_t i = 0; i < published->count; i++)
        if (published->items[i].host_port != login->port)
            published->items[kept++] = published->items[i];
    published->count = kept;
    login->port = 0;
    kill(login->pid, SIGUSR1);
    evtimer_add(&login->timer, &linger);
}

bool publish_prepare_login(struct supervisor *supervisor, uint16_t port, struct login_offer *offer,
                           struct error *error)
{
    CLEANUP(listeners_close) struct listeners listeners = {0};
    struct port_mapping mapping = {.port = port, .host_port = port};

    offer->port = port;
    if (find_mapping(&supervisor->publication.ports, mapping))
        return true;
    /* Root could have it, and the workload would then stand in for one of the host's services. */
    if (port < IPPORT_RESERVED)
        return error_set(error, "a login cannot return to port %u; use one from %d up", port,
                         IPPORT_RESERVED);
    if (!find_login(&supervisor->publication, 0))
        return error_set(error,
                         "%d logins have a port already, which is the limit; try again in "
                         "five minutes",
                         LOGINS_MAX);
    if (!check_room(supervisor, error))
        return false;
    if (!listen_on_host(supervisor->policy, &mapping, &listeners, error))
        return error->code == EADDRINUSE &&
               error_set(error,
                         "port %u of the host is taken, so the login would return to another "
                         "program; end that one, or log in with another port",
                         port);
    while (listeners.count > 0)
        offer->fds[offer->fd_count++] = listeners.fds[--listeners.count];
    return true;
}

bool publish_login(struct supervisor *supervisor, const struct login_offer *offer,
                   struct error *error)
{
    const struct listeners listeners = {
        {offer->fds[0], offer->fds[1]}, {offer->port, offer->port}, offer->fd_count};
    struct publication *publication = &supervisor->publication;
    struct login *login = find_login(publication, offer->fd_count > 0 ? 0 : offer->port);
    struct timeval lifetime = clock_interval(LOGIN_MS);

    if (offer->fd_count > 0) {
        if (!start_forwarder(supervisor, &listeners, &login->pid, error))
            return false;
        login->publication = publication;
        login->port = offer->port;
        evtimer_assign(&login->timer, supervisor->base, on_login_timer, login);
        publication->ports.items[publication->ports.count++] =
            (struct port_mapping){.port = offer->port, .host_port = offer->port};
    }
    return !login || evtimer_add(&login->timer, &lifetime) == 0 || error_no_memory(error);
}

void publish_close_offer(struct login_offer *offer)
{
    while (offer->fd_count > 0)
        close(offer->fds[--offer->fd_count]);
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
    return listeners.count == 0 || start_for_good(supervisor, &listeners, error);
}

static bool record_mapping(struct supervisor *supervisor, struct port_mapping mapping,
                           struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(MESSAGE_DATA_MAX);

    json_add_number(&members, "port", mapping.port);
    json_add_number(&members, "host_port", mapping.host_port);
    return supervisor_commit(supervisor, "publish", buffer_view(&members), error);
}

bool publish_add(struct supervisor *supervisor, struct port_mapping *mapping, struct error *error)
{
    CLEANUP(listeners_close) struct listeners listeners = {0};
    struct publication *publication = &supervisor->publication;
    const struct port_mapping *present = find_mapping(&publication->ports, *mapping);

    if (present) {
        struct login *login = find_login(publication, present->host_port);

        *mapping = *present;
        if (login && !record_mapping(supervisor, *mapping, error))
            return false;
        if (login)
            publication->pids[publication->pid_count++] = release_login(login);
        return true;
    }
    if (!check_room(supervisor, error) ||
        !listen_on_host(supervisor->policy, mapping, &listeners, error) ||
        !record_mapping(supervisor, *mapping, error) ||
        !start_for_good(supervisor, &listeners, error))
        return false;
    publication->ports.items[publication->ports.count++] = *mapping;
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
    for (size_t i = 0; i < LOGINS_MAX; i++)
        end_forwarder(release_login(&publication->logins[i]));
    while (publication->pid_count > 0)
        end_forwarder(publication->pids[--publication->pid_count]);
}
