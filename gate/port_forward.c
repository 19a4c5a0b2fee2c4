#include "gate/port_forward.h"

#include <unistd.h>

#include "base/channel.h"
#include "gate/confine.h"
#include "gate/listeners.h"
#include "policies/policy.h"
#include "proxy/io/dialer.h"

enum {
    TURN = 16
};

struct listener {
    struct acceptor acceptor;
    uint16_t port;
};

struct connection {
    struct stream outside;
    struct dialer *dialer;
    struct stream *inside;
    struct event resume;
};

static struct pipes pipes;
static struct poller poller;

static void connection_free(struct connection *connection)
{
    event_del(&connection->resume);
    dialer_free(connection->dialer);
    stream_close(&connection->outside);
    if (connection->inside)
        stream_close(connection->inside);
    free(connection->inside);
    free(connection);
}

/* False once it is over. What a side that has closed altogether can no longer hear, ends it too. */
static bool relay(struct connection *connection)
{
    enum io inward = stream_pump(&connection->outside, connection->inside, &pipes, TURN);
    enum io outward = stream_pump(connection->inside, &connection->outside, &pipes, TURN);

    if (inward == IO_FAILED || outward == IO_FAILED) {
        stream_abort(&connection->outside);
        stream_abort(connection->inside);
        return false;
    }
    if (stream_pass_ends(&connection->outside, inward, connection->inside, outward) ||
        (inward == IO_ENDED && connection->outside.is_broken) ||
        (outward == IO_ENDED && connection->inside->is_broken))
        return false;
    if (inward == IO_MOVED || outward == IO_MOVED)
        evtimer_add(&connection->resume, &(struct timeval){0});
    return true;
}

static void connection_run(void *context)
{
    struct connection *connection = context;
    struct address address;
    enum dial dialled = connection->inside
                            ? DIAL_CONNECTED
                            : dialer_step(connection->dialer, &connection->inside, &address);

    if (dialled == DIAL_PENDING)
        return;
    dialer_free(STEAL(connection->dialer));
    if (dialled == DIAL_FAILED)
        stream_abort(&connection->outside);
    if (dialled == DIAL_FAILED || !relay(connection))
        connection_free(connection);
}

static void on_resume(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    connection_run(context);
}

/* The server may listen on either family, whichever the visitor came by. */
static void take_visit(struct acceptor *acceptor, int fd, const struct address *client)
{
    static const struct address loopbacks[] = {ADDRESS_LOOPBACK_V4, ADDRESS_LOOPBACK_V6};
    const struct listener *listener = CONTAINER_OF(acceptor, struct listener, acceptor);
    AUTO_FREE struct connection *connection = calloc(1, sizeof(*connection));

    if (!connection)
        close(fd);
    if (!connection || !stream_open(&connection->outside, &poller, fd, connection_run, connection))
        return;
    evtimer_assign(&connection->resume, poller.base, on_resume, connection);
    connection->dialer =
        dialer_new(&poller, loopbacks, ARRAY_SIZE(loopbacks), &loopbacks[!address_is_v4(client)],
                   listener->port, connection_run, connection);
    if (connection->dialer)
        connection_run(STEAL(connection));
    else
        connection_free(STEAL(connection));
}

static bool open_listeners(struct event_base *base, const int *fds, const uint16_t *ports,
                           size_t count, struct error *error)
{
    struct listener *listeners =
        base && poller_open(&poller, base) ? calloc(count, sizeof(*listeners)) : NULL;

    for (size_t i = 0; listeners && i < count; i++) {
        listeners[i] = (struct listener){.acceptor.take = take_visit, .port = ports[i]};
        if (!acceptor_start(&listeners[i].acceptor, base, fds[i]))
            return error_errno(error, "cannot watch a published port");
    }
    return listeners || error_no_memory(error);
}

int port_forward_main(int channel, const int *fds, const uint16_t *ports, size_t count)
{
    int keep[2 * PUBLISHED_PORTS_MAX + 1] = {channel}, landlock;
    struct confinement confinement = {.name = "fwctl-publish",
                                      .uid = GATE_SAME_UID,
                                      .keep = keep,
                                      .keep_count = count + 1,
                                      .drops_stderr = true};
    struct event_base *base = NULL;
    struct error error;

    memcpy(keep + 1, fds, count * sizeof(*fds));
    if (!confine_detach(&confinement, &error) ||
        !open_listeners(base = event_base_new(), fds, ports, count, &error) ||
        !confine_files(&landlock, &error) || !confine_system_calls(&error)) {
        channel_send_text(channel, GATE_FAILED, error.message);
        return EXIT_FAILURE;
    }
    /* If the supervisor died before its death could signal us, this fails. */
    return channel_send_text(channel, GATE_CONFINED, "") && event_base_dispatch(base) == 0
               ? EXIT_SUCCESS
               : EXIT_FAILURE;
}
