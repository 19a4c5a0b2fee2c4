#include "proxy/io/dialer.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    HEAD_START_MS = 250,
    GIVE_UP_MS = 30000,
    ATTEMPTS_MAX = 4
};

struct attempt {
    struct stream *stream; /* NULL if the slot is free */
    struct address address;
};

struct dialer {
    struct poller *poller;
    void (*wake)(void *);
    void *owner;
    struct event timer;
    bool is_due; /* the latest attempt has had its head start, or has failed */
    uint64_t deadline;
    bool speaks_first;
    struct attempt attempts[ATTEMPTS_MAX];
    int error;
    struct address failed;
    uint16_t port;
    size_t next;
    size_t count;
    struct address addresses[];
};

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct dialer *dialer = context;

    dialer->is_due = true;
    dialer->wake(dialer->owner);
}

static void bring_forward(struct address *addresses, size_t place, size_t from)
{
    struct address moved = addresses[from];

    memmove(&addresses[place + 1], &addresses[place], (from - place) * sizeof(moved));
    addresses[place] = moved;
}

static void arrange(struct address *addresses, size_t count, const struct address *preferred)
{
    size_t place = 0;

    for (size_t i = 0; preferred && place == 0 && i < count; i++)
        if (address_equal(&addresses[i], preferred))
            bring_forward(addresses, place++, i);
    for (; place < count; place++) {
        bool wants_v4 = place > 0 && !address_is_v4(&addresses[place - 1]);
        size_t i = place;

        while (i < count && address_is_v4(&addresses[i]) != wants_v4)
            i++;
        if (i < count)
            bring_forward(addresses, place, i);
    }
}

struct dialer *dialer_new(struct poller *poller, const struct address *addresses, size_t count,
                          const struct address *preferred, uint16_t port, void (*wake)(void *),
                          void *owner)
{
    struct dialer *dialer = malloc(sizeof(*dialer) + count * sizeof(*addresses));

    if (!dialer)
        return NULL;
    *dialer = (struct dialer){.poller = poller,
                              .wake = wake,
                              .owner = owner,
                              .is_due = true,
                              .deadline = clock_now() + GIVE_UP_MS,
                              .port = port,
                              .count = count};
    memcpy(dialer->addresses, addresses, count * sizeof(*addresses));
    arrange(dialer->addresses, count, preferred);
    evtimer_assign(&dialer->timer, poller->base, on_timer, dialer);
    return dialer;
}

void dialer_speak_first(struct dialer *dialer)
{
    dialer->speaks_first = true;
}

static void end_attempt(struct attempt *attempt)
{
    if (attempt->stream)
        stream_close(attempt->stream);
    free(STEAL(attempt->stream));
}

void dialer_free(struct dialer *dialer)
{
    if (!dialer)
        return;
    for (size_t i = 0; i < ATTEMPTS_MAX; i++)
        end_attempt(&dialer->attempts[i]);
    event_del(&dialer->timer);
    free(dialer);
}

/* That this machine lacks a family says least about the host, so any other error wins. */
static void note_failure(struct dialer *dialer, const struct address *address, int error)
{
    if (!dialer->error ||
        (error != ENETUNREACH && error != EAFNOSUPPORT && error != EADDRNOTAVAIL)) {
        dialer->error = error;
        dialer->failed = *address;
    }
    dialer->is_due = true;
}

static bool begin_attempt(struct dialer *dialer, struct attempt *attempt)
{
    union socket_address destination;
    socklen_t length =
        endpoint_to_socket(&(struct endpoint){attempt->address, dialer->port}, &destination);
    AUTO_FREE struct stream *stream = malloc(sizeof(*stream));
    int fd = stream
                 ? socket(destination.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)
                 : -1;
    struct pollfd ready = {.fd = fd, .events = POLLOUT};

    if (fd < 0)
        return false;
    socket_disable_delay(fd);
    if (dialer->speaks_first)
        setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){1}, sizeof(int));
    if (connect(fd, &destination.any, length) < 0 && errno != EINPROGRESS) {
        int error = errno;

        close(fd);
        errno = error;
        return false;
    }
    if (!stream_open(stream, dialer->poller, fd, dialer->wake, dialer->owner))
        return false;
    /* An origin on this machine has answered already. */
    stream->is_writable = poll(&ready, 1, 0) > 0 && ready.revents == POLLOUT;
    attempt->stream = STEAL(stream);
    return true;
}

/* The first attempt keeps its slot to the end. The others take turns in the rest. */
static void begin_next(struct dialer *dialer)
{
    size_t slot = dialer->next == 0 ? 0 : 1 + (dialer->next - 1) % (ATTEMPTS_MAX - 1);
    struct attempt *attempt = &dialer->attempts[slot];

    end_attempt(attempt);
    attempt->address = dialer->addresses[dialer->next++];
    dialer->is_due = false;
    if (!begin_attempt(dialer, attempt))
        note_failure(dialer, &attempt->address, errno);
}

/* Gives up the attempts that failed, and returns one that has connected, if any has. */
static struct attempt *review(struct dialer *dialer)
{
    for (struct attempt *attempt = dialer->attempts; attempt < dialer->attempts + ATTEMPTS_MAX;
         attempt++) {
        /* A server that accepts, speaks and resets before we look has still been reached. */
        if (attempt->stream && attempt->stream->is_writable &&
            (!stream_has_failed(attempt->stream) || attempt->stream->error == ECONNRESET))
            return attempt;
        if (attempt->stream && attempt->stream->error) {
            note_failure(dialer, &attempt->address, attempt->stream->error);
            end_attempt(attempt);
        }
    }
    return NULL;
}

enum dial dialer_step(struct dialer *dialer, struct stream **stream, struct address *address)
{
    const struct attempt *pending = NULL;
    uint64_t now = clock_now();
    size_t begun = dialer->next;
    struct attempt *winner;

    while (!(winner = review(dialer)) && dialer->is_due && dialer->next < dialer->count)
        begin_next(dialer);
    if (winner) {
        *stream = STEAL(winner->stream);
        *address = winner->address;
        return DIAL_CONNECTED;
    }
    for (size_t i = 0; i < ATTEMPTS_MAX && !pending; i++)
        pending = dialer->attempts[i].stream ? &dialer->attempts[i] : NULL;
    if (!pending || now >= dialer->deadline) {
        *address = pending ? pending->address : dialer->failed;
        errno = pending ? ETIMEDOUT : dialer->error;
        return DIAL_FAILED;
    }
    if (dialer->next > begun || !evtimer_pending(&dialer->timer, NULL)) {
        struct timeval delay =
            clock_interval(dialer->next < dialer->count ? HEAD_START_MS : dialer->deadline - now);

        evtimer_add(&dialer->timer, &delay);
    }
    return DIAL_PENDING;
}
