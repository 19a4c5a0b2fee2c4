#include "gate/listeners.h"

#include <errno.h>
#include <poll.h>

#include "base/clock.h"
#include "base/fd.h"
#include "dns/server/udp.h"
#include "gate/init_channel.h"
#include "gate/state.h"

enum {
    BATCH = 64,
    REST_MS = 50,
    QUEUE_MAX = 65536,
    HOPS_MAX = 255,
};

static void on_rested(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct acceptor *acceptor = context;

    event_add(&acceptor->readable, NULL);
}

/* A socket of IPv6 needs both, and one of IPv4 refuses the second. */
static void demand_hops(int fd, int hops)
{
    setsockopt(fd, SOL_IP, IP_MINTTL, &hops, sizeof(hops));
    setsockopt(fd, SOL_IPV6, IPV6_MINHOPCOUNT, &hops, sizeof(hops));
}

/* An accept that finds nothing still makes a socket and throws it away, which costs more. */
static bool has_more(int listener)
{
    return poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 0) > 0;
}

static void accept_up_to(struct acceptor *acceptor, int listener, int count)
{
    struct timeval rest = clock_interval(REST_MS);

    for (int i = 0; i < count && (i == 0 || has_more(listener)); i++) {
        union socket_address peer;
        socklen_t size = sizeof(peer);
        struct endpoint client = {0};
        int fd = accept4(listener, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd < 0) {
            /* The connection is still queued, so the loop would spin on it. */
            if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
                event_del(&acceptor->readable);
                evtimer_add(&acceptor->rested, &rest);
            }
            return;
        }
        if (acceptor->ignores_handshakes)
            demand_hops(fd, 0); /* it has inherited the listener's */
        endpoint_from_socket(&peer.any, &client);
        acceptor->take(acceptor, fd, &client.address);
    }
}

static void on_readable(evutil_socket_t listener, UNUSED short events, void *context)
{
    accept_up_to(context, listener, BATCH);
}

bool acceptor_start(struct acceptor *acceptor, struct event_base *base, int fd)
{
    evtimer_assign(&acceptor->rested, base, on_rested, acceptor);
    event_assign(&acceptor->readable, base, fd, EV_READ | EV_PERSIST, on_readable, acceptor);
    return event_add(&acceptor->readable, NULL) == 0;
}

void acceptor_stop(struct acceptor *acceptor)
{
    event_del(&acceptor->readable);
    event_del(&acceptor->rested);
}

/*
 * A listener drops a SYN that has fewer hops left than it demands (RFC 5082), yet completes the
 * handshakes that it began. A socket filter would do too, but newer kernels want NET_ADMIN for one.
 */
void acceptor_ignore_handshakes(struct acceptor *acceptor)
{
    acceptor->ignores_handshakes = true;
    demand_hops(event_get_fd(&acceptor->readable), HOPS_MAX);
}

void acceptor_close(struct acceptor *acceptor)
{
    int listener = event_get_fd(&acceptor->readable);

    accept_up_to(acceptor, listener, QUEUE_MAX);
    shutdown(listener, SHUT_RDWR);
    acceptor_stop(acceptor);
}

bool listeners_add(struct gate *gate, struct message *message, struct error *error)
{
    if (message->length != message->fd_count ||
        message->fd_count > ARRAY_SIZE(gate->listeners) - gate->listener_count)
        return error_set(error, "too many sockets");
    for (size_t i = 0; i < message->fd_count; i++)
        gate->listeners[gate->listener_count++] = (struct listener){
            .gate = gate, .kind = message->data[i], .fd = fd_steal(&message->fds[i])};
    return true;
}

static void take_connection(struct acceptor *acceptor, int fd, const struct address *client)
{
    const struct listener *listener = CONTAINER_OF(acceptor, struct listener, acceptor);

    if (listener->kind == DESCRIPTOR_DNS_TCP)
        dns_tcp_accept(&listener->gate->dns_tcp, fd, client);
    else if (listener->kind == DESCRIPTOR_METRICS)
        metrics_accept(listener->gate, fd);
    else
        proxy_accept(&listener->gate->proxy, fd,
                     listener->kind == DESCRIPTOR_EXPLICIT ? LISTENER_EXPLICIT
                                                           : LISTENER_TRANSPARENT,
                     client);
}

/* A listener whose port is unknown could be dialled by the proxy itself. */
static bool note_own_port(struct enforcer *enforcer, int fd)
{
    uint16_t port = socket_port(fd);

    _Static_assert((int)ENFORCER_OWN_PORTS_MAX >= (int)MESSAGE_FDS_MAX, "a port for each listener");
    enforcer->own_ports[enforcer->own_port_count++] = port;
    return port != 0;
}

static void on_owner(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct listener *listener = context;

    init_channel_receive(listener->gate);
    if (!listener->gate->enforcer.attribution.is_open)
        event_del(&listener->owners);
}

static bool start(struct gate *gate, struct listener *listener)
{
    switch (listener->kind) {
    case DESCRIPTOR_DNS_UDP:
        listener->udp = dns_udp_new(gate->base, &gate->enforcer, listener->fd);
        return listener->udp != NULL;
    case DESCRIPTOR_NFLOG:
    case DESCRIPTOR_REFUSALS:
        listener->nflog.is_for_refusals = listener->kind == DESCRIPTOR_REFUSALS;
        return nflog_start(&listener->nflog, gate->base, &gate->enforcer, listener->fd);
    case DESCRIPTOR_DENIALS:
        gate->enforcer.denials_fd = listener->fd;
        return true;
    case DESCRIPTOR_OWNERS:
        attribution_open(&gate->enforcer, listener->fd);
        event_assign(&listener->owners, gate->base, listener->fd, EV_READ | EV_PERSIST, on_owner,
                     listener);
        return event_add(&listener->owners, NULL) == 0;
    default:
        if ((gate->setup.resolver.shares_network || listener->kind == DESCRIPTOR_METRICS) &&
            !note_own_port(&gate->enforcer, listener->fd))
            return false;
        listener->acceptor.take = take_connection;
        return acceptor_start(&listener->acceptor, gate->base, listener->fd);
    }
}

bool listeners_start(struct gate *gate, struct error *error)
{
    for (size_t i = 0; i < gate->listener_count; i++) {
        gate->listeners[i].is_running = start(gate, &gate->listeners[i]);
        if (!gate->listeners[i].is_running)
            return error_errno(error, "cannot watch a socket");
    }
    return true;
}

void listeners_accept_queued(struct gate *gate)
{
    for (struct listener *listener = gate->listeners;
         listener < gate->listeners + gate->listener_count; listener++)
        if (listener->is_running &&
            (listener->kind == DESCRIPTOR_TRANSPARENT || listener->kind == DESCRIPTOR_EXPLICIT))
            accept_up_to(&listener->acceptor, listener->fd, QUEUE_MAX);
}

void listeners_stop(struct gate *gate)
{
    for (struct listener *listener = gate->listeners;
         listener < gate->listeners + gate->listener_count; listener++) {
        if (!listener->is_running || listener->kind == DESCRIPTOR_DENIALS ||
            listener->kind == DESCRIPTOR_OWNERS)
            continue;
        if (listener->kind == DESCRIPTOR_DNS_UDP)
            dns_udp_free(listener->udp);
        else if (listener->kind == DESCRIPTOR_NFLOG || listener->kind == DESCRIPTOR_REFUSALS)
            nflog_stop(&listener->nflog);
        else
            acceptor_stop(&listener->acceptor);
        listener->is_running = false;
    }
}
