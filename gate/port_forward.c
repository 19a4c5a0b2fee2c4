#include "gate/port_forward.h"

#include <unistd.h>

#include "base/channel.h"
#include "gate/acceptor.h"
#include "gate/confine.h"
#include "proxy/io/dialer.h"

enum {
    TURN = 16
};

struct door {
    struct acceptor acceptor;
    uint16_t port;
};

struct visit {
    struct stream outside;
    struct dialer *dialer;
    struct stream *inside;
    struct event resume;
};

static struct pipes pipes;
static struct poller poller;

static void visit_free(struct visit *visit)
{
    event_del(&visit->resume);
    dialer_free(visit->dialer);
    stream_close(&visit->outside);
    if (visit->inside)
        stream_close(visit->inside);
    free(visit->inside);
    free(visit);
}

/* False once it is over. What a side that has closed altogether can no longer hear, ends it too. */
static bool relay(struct visit *visit)
{
    enum io inward = stream_pump(&visit->outside, visit->inside, &pipes, TURN);
    enum io outward = stream_pump(visit->inside, &visit->outside, &pipes, TURN);

    if (inward == IO_FAILED || outward == IO_FAILED) {
        stream_abort(&visit->outside);
        stream_abort(visit->inside);
        return false;
    }
    if (stream_pass_ends(&visit->outside, inward, visit->inside, outward) ||
        (inward == IO_ENDED && visit->outside.is_broken) ||
        (outward == IO_ENDED && visit->inside->is_broken))
        return false;
    if (inward == IO_MOVED || outward == IO_MOVED)
        evtimer_add(&visit->resume, &(struct timeval){0});
    return true;
}

static void visit_run(void *context)
{
    struct visit *visit = context;
    struct address address;
    enum dial dialled =
        visit->inside ? DIAL_CONNECTED : dialer_step(visit->dialer, &visit->inside, &address);

    if (dialled == DIAL_PENDING)
        return;
    dialer_free(STEAL(visit->dialer));
    if (dialled == DIAL_FAILED)
        stream_abort(&visit->outside);
    if (dialled == DIAL_FAILED || !relay(visit))
        visit_free(visit);
}

static void on_resume(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    visit_run(context);
}

/* The server may listen on either family, whichever the visitor came by. */
static void take_visit(struct acceptor *acceptor, int fd, const struct address *client)
{
    static const struct address loopbacks[] = {ADDRESS_LOOPBACK_V4, ADDRESS_LOOPBACK_V6};
    const struct door *door = CONTAINER_OF(acceptor, struct door, acceptor);
    AUTO_FREE struct visit *visit = calloc(1, sizeof(*visit));

    if (!visit)
        close(fd);
    if (!visit || !stream_open(&visit->outside, &poller, fd, visit_run, visit))
        return;
    evtimer_assign(&visit->resume, poller.base, on_resume, visit);
    visit->dialer = dialer_new(&poller, loopbacks, ARRAY_SIZE(loopbacks),
                               &loopbacks[!address_is_v4(client)], door->port, visit_run, visit);
    if (visit->dialer)
        visit_run(STEAL(visit));
    else
        visit_free(STEAL(visit));
}

static bool open_doors(struct event_base *base, const int *listeners, size_t count,
                       struct error *error)
{
    struct door *doors = base && poller_open(&poller, base) ? calloc(count, sizeof(*doors)) : NULL;

    for (size_t i = 0; doors && i < count; i++) {
        doors[i] = (struct door){.acceptor.take = take_visit, .port = socket_port(listeners[i])};
        if (!acceptor_start(&doors[i].acceptor, base, listeners[i]))
            return error_errno(error, "cannot watch a published port");
    }
    return doors || error_no_memory(error);
}

int publisher_main(int channel, const int *listeners, size_t count)
{
    int keep[2 * PUBLISHED_PORTS_MAX + 1] = {channel}, landlock;
    struct confinement confinement = {
        .name = "fwctl-publish", .uid = GATE_SAME_UID, .keep = keep, .keep_count = count + 1};
    struct event_base *base = NULL;
    struct error error;

    memcpy(keep + 1, listeners, count * sizeof(*listeners));
    if (!confine_detach(&confinement, &error) ||
        !open_doors(base = event_base_new(), listeners, count, &error) ||
        !confine_files(&landlock, &error) || !confine_system_calls(&error)) {
        channel_send_text(channel, GATE_FAILED, error.message);
        return EXIT_FAILURE;
    }
    /* If the supervisor died before its death could signal us, this fails. */
    return channel_send_text(channel, GATE_CONFINED, "") && event_base_dispatch(base) == 0
               ? EXIT_SUCCESS
               : EXIT_FAILURE;
}
