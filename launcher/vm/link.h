/*
 * The link between the relay and the guest: many streams on one connection, as with SSH's channels.
 * A stream has a descriptor at each end and a window of its own, so one that stalls holds up no
 * other. Both ends run this code, and the relay's end trusts nothing that it reads.
 *
 * A frame is a type (1 byte), a stream's id (4), a length (4) and that much data.
 */
#pragma once

#include <poll.h>
#include <sys/queue.h>

#include "base/buffer.h"

enum link_frame {
    LINK_DATA,
    LINK_CREDIT,  /* a count of bytes that have been delivered */
    LINK_END,     /* no more data; the other direction goes on */
    LINK_CLOSE,   /* without LINK_END before it, a reset */
    LINK_CONNECT, /* a listener has accepted a new stream; the data is its target */
    LINK_OTHER,   /* this type and those above it are the caller's */
};

enum link_flag {
    LINK_READS = 1 << 0,
    LINK_WRITES = 1 << 1,
    LINK_LISTENS = 1 << 2,

    /*
     * A standard stream, which other programs have too. It is never shut down, and of a file or a
     * pipe no more is used up than the other end has delivered.
     */
    LINK_SHARED = 1 << 3,
    LINK_METERED = 1 << 4, /* a pipe, whose bytes are delivered only once they have been read */
};

struct link_stream;

struct link {
    int fd;           /* non-blocking */
    size_t frame_max; /* of those that it takes */
    uint32_t last_id; /* starts at 0 at one end and at 1 at the other, so that ids never meet */

    /* Returns a socket that is connected to `target`, or -1. */
    int (*connect)(struct link *link, uint32_t target);
    /* Returns false if the frame makes no sense. */
    bool (*receive)(struct link *link, uint8_t type, struct cursor data);

    struct buffer in, out;
    LIST_HEAD(, link_stream) streams;
    size_t count, count_max;
    int error; /* the errno for which bytes of a LINK_SHARED stream were lost, or 0 */
};

enum {
    LINK_DATA_MAX = 32768
};

/* After the members above `in` are set. */
void link_begin(struct link *link);
void link_free(struct link *link);

void link_send(struct link *link, uint8_t type, struct cursor data);

/*
 * Takes `fd`, which may be blocking, as the stream `id`; or, for 0,
 * as a new one, of which the caller must tell the other end. Returns the id, or 0 on failure.
 */
uint32_t link_add(struct link *link, uint32_t id, int fd, unsigned flags);

/* Each message of stream `id` waits until what `first` and `second` hold has been written out. */
void link_order(struct link *link, uint32_t id, uint32_t first, uint32_t second, uint64_t tag);

/* If a message of the stream with that tag is waiting, it and later ones wait no more. */
void link_hurry(struct link *link, uint64_t tag);

/* Takes a listening socket, whose connections lead to `target` at the other end. */
void link_listen(struct link *link, int fd, uint32_t target);
void link_unlisten(struct link *link, uint32_t target);

/* The stream's descriptor, or -1 once it has gone. */
int link_descriptor(const struct link *link, uint32_t id);

/* Whether all that was read has been written out at the other end. */
bool link_is_flushed(const struct link *link);

/* One poll(2), for the link and `others`, and the work that it allows. False if the link broke. */
bool link_turn(struct link *link, struct pollfd *others, size_t count, int timeout_ms);

/* Connects to a TCP port of either loopback address, or returns -1. */
int link_connect_loopback(uint16_t port, int patience_ms);

/* Whether a TCP socket of this network holds data that its peer has yet to take. `proc` is /proc.
 */
bool link_tcp_is_sending(int proc);
