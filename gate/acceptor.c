#include "gate/acceptor.h"

#include <errno.h>
#include <poll.h>

#include "base/clock.h"
#include "base/macros.h"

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
