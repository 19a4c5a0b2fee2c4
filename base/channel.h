/* Typed messages, with descriptors, between fwctl's own processes over a SOCK_SEQPACKET socket. */
#pragma once

#include <sys/socket.h>

#include "base/cursor.h"
#include "base/error.h"

enum {
    MESSAGE_DATA_MAX = 4096,
    MESSAGE_FDS_MAX = 32
};

struct message {
    uint32_t type;
    uint8_t data[MESSAGE_DATA_MAX + 1]; /* NUL-terminated, for messages that are text */
    size_t length;
    int fds[MESSAGE_FDS_MAX]; /* owned: take one with fd_steal */
    size_t fd_count;
};

/* These set errno on failure. A closed peer is EPIPE, and a malformed message EPROTO. */
bool channel_open(int ends[2]);
bool channel_send(int channel, uint32_t type, struct cursor data, const int *fds, size_t fd_count);
bool channel_send_text(int channel, uint32_t type, const char *text);
bool channel_receive(int channel, struct message *message);

/* Closes the descriptors that nobody took. Safe on a zeroed message and after a failed receive. */
void message_close(struct message *message);

/* Binds or connects to the socket `name` in `folder`, however long the folder's path is. */
bool channel_attach(int fd, int folder, const char *name,
                    int (*use)(int, __CONST_SOCKADDR_ARG, socklen_t));
