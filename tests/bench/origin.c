/* The far end of the tunnels that tool.h describes. The client closes first. */
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/bench/tool.h"

struct client {
    int fd;
    size_t received;
    uint64_t body_size;
    uint64_t sent;
    uint8_t hello[HELLO_SIZE];
};

/* These return false once the connection is over. */

static bool read_hello(struct client *client)
{
    ssize_t got =
        recv(client->fd, client->hello + client->received, HELLO_SIZE - client->received, 0);
    uint64_t sum;

    if (got <= 0)
        return got < 0 && errno == EAGAIN;
    client->received += (size_t)got;
    if (client->received < HELLO_SIZE)
        return true;
    memcpy(&client->body_size, client->hello + HELLO_BODY_SIZE_AT, sizeof(client->body_size));
    sum = hello_checksum(client->hello);
    return send(client->fd, &sum, sizeof(sum), MSG_NOSIGNAL) == sizeof(sum);
}

static bool send_body(struct client *client)
{
    while (client->sent < client->body_size) {
        uint64_t left = client->body_size - client->sent;
        ssize_t sent = send(client->fd, pattern_at(client->sent),
                            left < CHUNK_SIZE ? left : CHUNK_SIZE, MSG_NOSIGNAL);

        if (sent < 0)
            return errno == EAGAIN;
        client->sent += (uint64_t)sent;
    }
    return true;
}

static bool serve(struct client *client, uint32_t events)
{
    if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
        return false;
    if ((events & EPOLLIN) && client->received < HELLO_SIZE && !read_hello(client))
        return false;
    return send_body(client);
}

static void accept_all(int poller, int listener)
{
    int fd;

    while ((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0) {
        struct client *client = calloc(1, sizeof(*client));

        if (!client)
            err(1, "calloc");
        client->fd = fd;
        watch(poller, fd, client);
    }
    if (errno != EAGAIN)
        err(1, "accept");
}

static int listen_on(struct sockaddr_in endpoint)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), on = 1;

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0 ||
        bind(fd, (struct sockaddr *)&endpoint, sizeof(endpoint)) < 0 || listen(fd, SOMAXCONN) < 0)
        err(1, "cannot listen");
    return fd;
}

int main(int argc, char **argv)
{
    int poller = epoll_create1(0), listener;

    if (argc != 3)
        errx(2, "usage: bench-origin ADDRESS PORT");
    listener = listen_on(parse_endpoint(argv[1], argv[2]));
    watch(poller, listener, NULL);
    for (;;) {
        struct epoll_event events[64];
        int count = epoll_wait(poller, events, 64, -1);

        for (int i = 0; i < count; i++) {
            struct client *client = events[i].data.ptr;

            if (!client) {
                accept_all(poller, listener);
            } else if (!serve(client, events[i].events)) {
                close(client->fd);
                free(client);
            }
        }
    }
}
