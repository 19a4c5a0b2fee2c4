#include "dns/server/tcp.h"

#include <errno.h>
#include <event2/event_struct.h>
#include <unistd.h>

#include "base/clock.h"
#include "dns/server/query.h"

enum {
    IDLE_MS = 30000,
    READ_SIZE = 4096,
    FRAME_MAX = sizeof(uint16_t) + DNS_TCP_MAX
};

struct dns_tcp_client {
    struct dns_tcp *server;
    TAILQ_ENTRY(dns_tcp_client) link;
    int fd;
    struct event event;
    struct buffer input;
    struct buffer output;
    struct dns_query query;
};

static void client_free(struct dns_tcp_client *client)
{
    TAILQ_REMOVE(&client->server->clients, client, link);
    client->server->count--;
    dns_query_abandon(&client->query);
    event_del(&client->event);
    close(client->fd);
    buffer_free(&client->input);
    buffer_free(&client->output);
    free(client);
}

static void on_event(evutil_socket_t fd, short events, void *context);

static bool wait_for(struct dns_tcp_client *client, short events)
{
    struct timeval idle = clock_interval(IDLE_MS);

    return event_assign(&client->event, client->server->base, client->fd, events, on_event,
                        client) == 0 &&
           event_add(&client->event, &idle) == 0;
}

/* Sends the last reply, then reads up to the next query and starts it. False ends the connection.
 */
static bool serve(struct dns_tcp_client *client)
{
    while (buffer_length(&client->output) > 0) {
        struct cursor bytes = buffer_view(&client->output);
        ssize_t count = send(client->fd, bytes.data, bytes.length, MSG_NOSIGNAL);

        if (count < 0)
            return errno == EAGAIN && wait_for(client, EV_WRITE);
        buffer_consume(&client->output, (size_t)count);
    }
    for (;;) {
        struct cursor input = buffer_view(&client->input), message;
        uint8_t *room;
        ssize_t count;

        if (cursor_take_u16_prefixed(&input, &message)) {
            dns_query_start(&client->query, message);
            buffer_consume(&client->input, buffer_length(&client->input) - input.length);
            return true;
        }
        room = buffer_reserve(&client->input, READ_SIZE);
        count = room ? recv(client->fd, room, READ_SIZE, 0) : 0;
        if (count <= 0)
            return count < 0 && errno == EAGAIN && wait_for(client, EV_READ);
        buffer_commit(&client->input, (size_t)count);
    }
}

static void on_event(UNUSED evutil_socket_t fd, short events, void *context)
{
    if (events & EV_TIMEOUT || !serve(context))
        client_free(context);
}

static void finish(struct dns_query *query, struct cursor reply)
{
    struct dns_tcp_client *client = CONTAINER_OF(query, struct dns_tcp_client, query);

    TAILQ_REMOVE(&client->server->clients, client, link);
    TAILQ_INSERT_TAIL(&client->server->clients, client, link);
    buffer_append_u16(&client->output, (uint16_t)reply.length);
    buffer_append_cursor(&client->output, reply);
    /* Through the loop, so that a client with endless queries takes turns with the others. */
    if (cursor_at_end(&reply) || client->output.failed || !wait_for(client, EV_WRITE))
        client_free(client);
}

void dns_tcp_accept(struct dns_tcp *server, int fd, const struct address *client_address)
{
    struct dns_tcp_client *client = calloc(1, sizeof(*client));

    if (!client) {
        close(fd);
        return;
    }
    if (server->count == DNS_TCP_CLIENTS_MAX)
        client_free(TAILQ_FIRST(&server->clients));
    client->server = server;
    client->fd = fd;
    client->input = buffer_make(FRAME_MAX + READ_SIZE);
    client->output = buffer_make(FRAME_MAX);
    client->query = (struct dns_query){.enforcer = server->enforcer,
                                       .client = *client_address,
                                       .socket.fd = fd,
                                       .over_tcp = true,
                                       .finish = finish};
    event_assign(&client->event, server->base, fd, 0, on_event, client);
    TAILQ_INSERT_TAIL(&server->clients, client, link);
    server->count++;
    on_event(fd, EV_READ, client);
}

void dns_tcp_init(struct dns_tcp *server, struct event_base *base, struct enforcer *enforcer)
{
    *server = (struct dns_tcp){.base = base, .enforcer = enforcer};
    TAILQ_INIT(&server->clients);
}

void dns_tcp_free(struct dns_tcp *server)
{
    while (!TAILQ_EMPTY(&server->clients))
        client_free(TAILQ_FIRST(&server->clients));
}
