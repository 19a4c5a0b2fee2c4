/* Puts the resolver, the proxy and the drop log to work on the supervisor's sockets. */
#include "base/fd.h"
#include "dns/server/udp.h"
#include "gate/state.h"

bool services_add(struct gate *gate, struct message *message, struct error *error)
{
    if (message->length != message->fd_count ||
        message->fd_count > ARRAY_SIZE(gate->services) - gate->service_count)
        return error_set(error, "too many sockets");
    for (size_t i = 0; i < message->fd_count; i++)
        gate->services[gate->service_count++] = (struct service){
            .gate = gate, .kind = message->data[i], .fd = fd_steal(&message->fds[i])};
    return true;
}

static void take_connection(struct acceptor *acceptor, int fd, const struct address *client)
{
    const struct service *service = CONTAINER_OF(acceptor, struct service, acceptor);

    if (service->kind == DESCRIPTOR_DNS_TCP)
        dns_tcp_accept(&service->gate->dns_tcp, fd, client);
    else if (service->kind == DESCRIPTOR_METRICS)
        metrics_accept(service->gate, fd);
    else
        proxy_accept(&service->gate->proxy, fd,
                     service->kind == DESCRIPTOR_EXPLICIT ? ENTRANCE_EXPLICIT
                                                          : ENTRANCE_TRANSPARENT,
                     client);
}

/* A listener whose port is unknown could be dialled by the proxy itself. */
static bool note_own_port(struct proxy *proxy, int fd)
{
    uint16_t port = socket_port(fd);

    _Static_assert((int)PROXY_OWN_PORTS_MAX >= (int)MESSAGE_FDS_MAX, "a port for each service");
    proxy->own_ports[proxy->own_port_count++] = port;
    return port != 0;
}

static bool start(struct gate *gate, struct service *service)
{
    switch (service->kind) {
    case DESCRIPTOR_DNS_UDP:
        service->udp = dns_udp_new(gate->base, &gate->checkpoint, service->fd);
        return service->udp != NULL;
    case DESCRIPTOR_DROPS:
        return drops_start(&service->drops, gate->base, &gate->checkpoint, service->fd);
    case DESCRIPTOR_DENIALS:
        gate->checkpoint.denials_fd = service->fd;
        return true;
    default:
        if ((gate->shares_network || service->kind == DESCRIPTOR_METRICS) &&
            !note_own_port(&gate->proxy, service->fd))
            return false;
        service->acceptor.take = take_connection;
        return acceptor_start(&service->acceptor, gate->base, service->fd);
    }
}

bool services_start(struct gate *gate, struct error *error)
{
    for (size_t i = 0; i < gate->service_count; i++) {
        gate->services[i].is_running = start(gate, &gate->services[i]);
        if (!gate->services[i].is_running)
            return error_errno(error, "cannot watch a socket");
    }
    return true;
}

void services_stop(struct gate *gate)
{
    for (struct service *service = gate->services; service < gate->services + gate->service_count;
         service++) {
        if (!service->is_running || service->kind == DESCRIPTOR_DENIALS)
            continue;
        if (service->kind == DESCRIPTOR_DNS_UDP)
            dns_udp_free(service->udp);
        else if (service->kind == DESCRIPTOR_DROPS)
            drops_stop(&service->drops);
        else
            acceptor_stop(&service->acceptor);
        service->is_running = false;
    }
}
