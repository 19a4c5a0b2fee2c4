#include "dns/server/udp.h"

#include "dns/server/query.h"

enum {
    BATCH = 32,
    QUERY_SIZE_MAX = 1500,
    /* Beyond this many that await upstream, the oldest is given up. */
    IN_FLIGHT_MAX = 8192,
};

/* Who asked, and at which of our addresses: the reply must come from the same one. */
struct return_address {
    union socket_address peer;
    socklen_t peer_length;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo))];
    size_t control_length;
};

struct udp_query {
    struct dns_query query;
    struct dns_udp *server;
    TAILQ_ENTRY(udp_query) link;
    struct return_address from;
};

struct reply {
    struct return_address to;
    uint8_t bytes[DNS_UDP_MAX];
    size_t length;
};

struct dns_udp {
    struct enforcer *enforcer;
    struct event *event;
    TAILQ_HEAD(, udp_query) queries;
    size_t in_flight;

    /* The replies that one write of the log released, which leave in one call. */
    struct waiter sender;
    size_t reply_count;
    struct reply replies[BATCH];
};

static struct msghdr header_for(struct return_address *from, struct iovec *bytes)
{
    return (struct msghdr){
        .msg_name = &from->peer,
        .msg_namelen = from->peer_length,
        .msg_iov = bytes,
        .msg_iovlen = 1,
        .msg_control = from->control,
        .msg_controllen = from->control_length,
    };
}

/* If one is lost, its client asks again. */
static void send_replies(struct waiter *sender)
{
    struct dns_udp *server = CONTAINER_OF(sender, struct dns_udp, sender);
    struct mmsghdr headers[BATCH];
    struct iovec bytes[BATCH];

    waiter_cancel(sender);
    for (size_t i = 0; i < server->reply_count; i++) {
        bytes[i] = (struct iovec){server->replies[i].bytes, server->replies[i].length};
        headers[i].msg_hdr = header_for(&server->replies[i].to, &bytes[i]);
    }
    for (size_t done = 0; done < server->reply_count;) {
        int count = sendmmsg(event_get_fd(server->event), headers + done,
                             (unsigned)(server->reply_count - done), 0);

        done += (size_t)MAX(count, 1);
    }
    server->reply_count = 0;
}

static void queue_reply(struct dns_udp *server, const struct return_address *to,
                        struct cursor bytes)
{
    struct reply *reply = &server->replies[server->reply_count++];

    reply->to = *to;
    reply->length = bytes.length;
    memcpy(reply->bytes, bytes.data, bytes.length);
    if (server->reply_count == BATCH)
        send_replies(&server->sender);
    else if (!server->sender.queue)
        audit_wait(&server->enforcer->log, &server->sender);
}

static void finish(struct dns_query *finished, struct cursor reply)
{
    struct udp_query *query = CONTAINER_OF(finished, struct udp_query, query);
    struct dns_udp *server = query->server;

    if (reply.length > 0 && reply.length <= DNS_UDP_MAX)
        queue_reply(server, &query->from, reply);
    TAILQ_REMOVE(&server->queries, query, link);
    free(query);
    server->in_flight--;
}

/* Those that are passed over only await this turn's write of the log. */
static void give_up_oldest(struct dns_udp *server)
{
    struct udp_query *query;

    TAILQ_FOREACH(query, &server->queries, link)
        if (dns_query_give_up(&query->query))
            return;
}

static void start(struct dns_udp *server, const struct return_address *from, struct cursor message)
{
    struct udp_query *query = malloc(sizeof(*query));
    struct endpoint client = {0};

    if (!query)
        return;
    endpoint_from_socket(&from->peer.any, &client);
    query->query.enforcer = server->enforcer;
    query->query.client = client.address;
    query->query.socket = (struct client_socket){-1, client.port};
    query->query.over_tcp = false;
    query->query.finish = finish;
    query->server = server;
    query->from = *from;
    if (++server->in_flight > IN_FLIGHT_MAX)
        give_up_oldest(server);
    TAILQ_INSERT_TAIL(&server->queries, query, link);
    dns_query_start(&query->query, message);
}

static void on_readable(evutil_socket_t fd, UNUSED short events, void *context)
{
    uint8_t messages[BATCH][QUERY_SIZE_MAX];
    struct return_address from[BATCH];
    struct mmsghdr headers[BATCH];
    struct iovec bytes[BATCH];
    int count;

    for (int i = 0; i < BATCH; i++) {
        from[i].peer_length = sizeof(from[i].peer);
        from[i].control_length = sizeof(from[i].control);
        bytes[i] = (struct iovec){messages[i], sizeof(messages[i])};
        headers[i].msg_hdr = header_for(&from[i], &bytes[i]);
    }
    count = recvmmsg(fd, headers, BATCH, 0, NULL);
    for (int i = 0; i < count; i++) {
        from[i].peer_length = headers[i].msg_hdr.msg_namelen;
        from[i].control_length = headers[i].msg_hdr.msg_controllen;
        start(context, &from[i], cursor_make(messages[i], headers[i].msg_len));
    }
}

struct dns_udp *dns_udp_new(struct event_base *base, struct enforcer *enforcer, int fd)
{
    struct dns_udp *server = calloc(1, sizeof(*server));

    if (!server)
        return NULL;
    server->enforcer = enforcer;
    server->sender.wake = send_replies;
    TAILQ_INIT(&server->queries);
    server->event = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, server);
    if (!server->event || event_add(server->event, NULL) < 0) {
        dns_udp_free(server);
        return NULL;
    }
    return server;
}

void dns_udp_free(struct dns_udp *server)
{
    struct udp_query *query;

    if (!server)
        return;
    while ((query = TAILQ_FIRST(&server->queries))) {
        TAILQ_REMOVE(&server->queries, query, link);
        dns_query_abandon(&query->query);
        free(query);
    }
    waiter_cancel(&server->sender);
    if (server->event)
        event_free(server->event);
    free(server);
}
