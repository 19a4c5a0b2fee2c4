/* Puts the resolver, the proxy and the drop log to work on the supervisor's sockets. */
#include "base/fd.h"
#include "dns/server/udp.h"
#include "gate/state.h"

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

    _Static_assert((int)ENFORCER_OWN_PORTS_MAX >= (int)MESSAGE_FDS_MAX, "a port for each service");
    enforcer->own_ports[enforcer->own_port_count++] = port;
    return port != 0;
}

static bool start(struct gate *gate, struct listener *listener)
{
    switch (listener->kind) {
    case DESCRIPTOR_DNS_UDP:
        listener->udp = dns_udp_new(gate->base, &gate->enforcer, listener->fd);
        return listener->udp != NULL;
    case DESCRIPTOR_NFLOG:
        return nflog_start(&listener->nflog, gate->base, &gate->enforcer, listener->fd);
    case DESCRIPTOR_DENIALS:
        gate->enforcer.denials_fd = listener->fd;
        return true;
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

void listeners_stop(struct gate *gate)
{
    for (struct listener *listener = gate->listeners;
         listener < gate->listeners + gate->listener_count; listener++) {
        if (!listener->is_running || listener->kind == DESCRIPTOR_DENIALS)
            continue;
        if (listener->kind == DESCRIPTOR_DNS_UDP)
            dns_udp_free(listener->udp);
        else if (listener->kind == DESCRIPTOR_NFLOG)
            nflog_stop(&listener->nflog);
        else
            acceptor_stop(&listener->acceptor);
        listener->is_running = false;
    }
}
