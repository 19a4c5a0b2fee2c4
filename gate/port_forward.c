#include "gate/port_forward.h"

#include <sys/queue.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "base/tcp.h"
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
    STAILQ_ENTRY(connection) link; /* while it awaits the remote dialer */
};

static struct {
    int channel; /* or -1 */
    struct event answers;
    STAILQ_HEAD(, connection) waiting;
} remote = {.waiting = STAILQ_HEAD_INITIALIZER(remote.waiting)};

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
    enum dial dialled = connection->inside ? DIAL_CONNECTED
                        : !connection->dialer
                            ? DIAL_PENDING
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

static bool take_answer(struct connection *connection, struct message *answer)
{
    AUTO_FREE struct stream *stream = malloc(sizeof(*stream));
    socklen_t size = sizeof(int);
    int protocol = 0;

    if (!stream || answer->fd_count != 1 ||
        getsockopt(answer->fds[0], SOL_SOCKET, SO_PROTOCOL, &protocol, &size) < 0 ||
        protocol != IPPROTO_TCP || !fd_set_nonblocking(answer->fds[0]))
        return false;
    socket_disable_delay(answer->fds[0]);
    if (!stream_open(stream, &poller, fd_steal(&answer->fds[0]), connection_run, connection))
        return false;
    connection->inside = STEAL(stream);
    return true;
}

/* The workload may be the one that answers. If it breaks the protocol, its ports close. */
static void on_answer(evutil_socket_t fd, UNUSED short events, void *base)
{
    CLEANUP(message_close) struct message answer = {0};
    struct connection *connection = STAILQ_FIRST(&remote.waiting);

    if (!channel_receive(fd, &answer) || !connection) {
        event_base_loopbreak(base);
        return;
    }
    STAILQ_REMOVE_HEAD(&remote.waiting, link);
    if (take_answer(connection, &answer)) {
        connection_run(connection);
    } else {
        stream_abort(&connection->outside);
        connection_free(connection);
    }
}

static void ask_remote(struct connection *connection, uint16_t port)
{
    if (channel_send(remote.channel, port, cursor_make(NULL, 0), NULL, 0)) {
        STAILQ_INSERT_TAIL(&remote.waiting, connection, link);
    } else {
        stream_abort(&connection->outside);
        connection_free(connection);
    }
}

/* This process is then in the host's network, where it has no call to make a socket. */
static bool use_remote(struct event_base *base, struct error *error)
{
    event_assign(&remote.answers, base, remote.channel, EV_READ | EV_PERSIST, on_answer, base);
    return (event_add(&remote.answers, NULL) == 0 || error_no_memory(error)) &&
           confine_network(error);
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
    if (remote.channel >= 0) {
        ask_remote(STEAL(connection), listener->port);
        return;
    }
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

int port_forward_main(int channel, int dialer, const int *fds, const uint16_t *ports, size_t count)
{
    int keep[2 * PUBLISHED_PORTS_MAX + 2] = {channel, dialer}, landlock;
    struct confinement confinement = {.name = "fwctl-publish",
                                      .uid = GATE_SAME_UID,
                                      .keep = keep,
                                      .keep_count = count + 2,
                                      .drops_stderr = true};
    struct event_base *base = NULL;
    struct error error;

    remote.channel = dialer;
    memcpy(keep + 2, fds, count * sizeof(*fds));
    if (!confine_detach(&confinement, &error) ||
        !open_listeners(base = event_base_new(), fds, ports, count, &error) ||
        (dialer >= 0 && !use_remote(base, &error)) || !confine_files(&landlock, &error) ||
        !confine_system_calls(&error)) {
        channel_send_text(channel, GATE_FAILED, error.message);
        return EXIT_FAILURE;
    }
    /* If the supervisor died before its death could signal us, this fails. */
    return channel_send_text(channel, GATE_CONFINED, "") && event_base_dispatch(base) == 0
               ? EXIT_SUCCESS
               : EXIT_FAILURE;
}
