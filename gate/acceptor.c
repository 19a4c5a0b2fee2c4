#include "gate/acceptor.h"

#include <errno.h>
#include <linux/filter.h>
#include <netinet/tcp.h>

#include "base/clock.h"
#include "base/macros.h"

enum {
    BATCH = 64,
    REST_MS = 50,
    QUEUE_MAX = 65536,
    TCP_FLAGS_OFFSET = 13,
};

static void on_rested(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct acceptor *acceptor = context;

    event_add(&acceptor->readable, NULL);
}

static void accept_up_to(struct acceptor *acceptor, int listener, int count)
{
    struct timeval rest = clock_interval(REST_MS);

    for (int i = 0; i < count; i++) {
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

/* A TCP socket's filter sees a packet from its TCP header on. */
void acceptor_ignore_newcomers(struct acceptor *acceptor)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, TCP_FLAGS_OFFSET),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, TH_SYN | TH_ACK),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TH_SYN, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    struct sock_fprog program = {ARRAY_SIZE(steps), steps};

    setsockopt(event_get_fd(&acceptor->readable), SOL_SOCKET, SO_ATTACH_FILTER, &program,
               sizeof(program));
}

void acceptor_close(struct acceptor *acceptor)
{
    int listener = event_get_fd(&acceptor->readable);

    accept_up_to(acceptor, listener, QUEUE_MAX);
    shutdown(listener, SHUT_RDWR);
    acceptor_stop(acceptor);
}
