#include "gate/acceptor.h"

#include <errno.h>

#include "base/clock.h"
#include "base/macros.h"

enum {
    BATCH = 64,
    REST_MS = 50
};

static void on_rested(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct acceptor *acceptor = context;

    event_add(&acceptor->readable, NULL);
}

static void on_readable(evutil_socket_t listener, UNUSED short events, void *context)
{
    struct acceptor *acceptor = context;
    struct timeval rest = clock_interval(REST_MS);

    for (int i = 0; i < BATCH; i++) {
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
        endpoint_from_socket(&peer.any, &client);
        acceptor->take(acceptor, fd, &client.address);
    }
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
