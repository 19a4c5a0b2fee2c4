/*
 * A request goes to each server in turn, for two rounds or more, and any server that was asked may
 * answer it until the deadline. Requests share one UDP socket and one TCP connection to a server,
 * which are closed when none is left.
 *
 * c-ares writes the queries, but does not send them: from 1.32 it shortens
 * any timeout that it is given, and drops a late answer once it has moved to the next server.
 */
#include "dns/upstream.h"

#define CARES_NO_DEPRECATED /* the successor of ares_create_query came with 1.22 */
#include <ares.h>
#include <arpa/nameser.h>
#include <errno.h>
#include <event2/event_struct.h>
#include <netinet/tcp.h>
#include <sys/queue.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/table.h"
#include "dns/response.h"

enum {
    RETRY_MS = 1500,
    ROUNDS_MIN = 2,
    /* Silence is a failure just before a client's usual 5 s are up. */
    DEADLINE_MS = 4500,
    FIRST_HIGH_PORT = 61000,
    BIND_TRIES = 8,
    READ_SIZE = 4096,
    READS_MAX = 64, /* before other events get a turn */
    QUEUE_MAX = 4 << 20,
};

struct connection {
    struct upstream *upstream;
    size_t server;
    bool is_tcp;
    int fd;
    bool has_failed;
    bool has_answered;
    struct event readable, writable;
    struct buffer input, output;
};

struct request {
    struct table_entry by_id;
    LIST_ENTRY(request) link;
    struct upstream *upstream;
    struct upstream_query *query;
    uint8_t *message;
    size_t length;
    size_t question_end; /* what follows is the EDNS record */
    bool needs_tcp;
    size_t tries;
    uint32_t awaited; /* a bit for each connection that may yet answer */
    uint64_t deadline;
    struct event timer;
};

struct upstream {
    struct event_base *base;
    uint16_t udp_size;
    bool shares_network;
    struct resolv_conf conf;
    struct connection connections[2 * RESOLV_SERVERS_MAX]; /* each server's UDP, then its TCP */
    struct table by_id;
    LIST_HEAD(, request) requests;
};

static uint32_t bit_of(const struct connection *connection)
{
    return 1U << (connection - connection->upstream->connections);
}

/* resolv.conf's timeout and attempts say how long a client waits, if they are there. */
static unsigned deadline_ms(const struct resolv_conf *conf)
{
    if (conf->timeout == RESOLV_TIMEOUT && conf->attempts == RESOLV_ATTEMPTS)
        return DEADLINE_MS;
    return MAX(DEADLINE_MS, 1000 * conf->timeout * conf->attempts);
}

/* Every server gets its turn within a client's first timeout. */
static unsigned retry_ms(const struct resolv_conf *conf)
{
    return MIN(RETRY_MS, 1000 * conf->timeout / ((unsigned)conf->server_count + 1));
}

/*
 * Connection tracking remembers that a workload's query from some port was redirected, and would do
 * the same to ours from that port. So ours come from above the ports that the kernel hands out.
 */
static void bind_high_port(int fd, sa_family_t family, socklen_t size)
{
    union socket_address local = {.v6.sin6_family = family};
    uint16_t ports[BIND_TRIES];

    if (getrandom(ports, sizeof(ports), 0) != sizeof(ports))
        return;
    for (size_t i = 0; i < ARRAY_SIZE(ports); i++) {
        local.v4.sin_port = htons(FIRST_HIGH_PORT + ports[i] % (UINT16_MAX - FIRST_HIGH_PORT));
        if (bind(fd, &local.any, size) == 0) /* the port is in the same place for both families */
            return;
    }
}

/* A zone is an interface's name, or else its index. With neither, connect() fails. */
static void set_zone(int fd, const char *zone, struct sockaddr_in6 *remote)
{
    uint64_t index;

    if (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, zone, (socklen_t)strlen(zone)) < 0 &&
        cursor_to_number(cursor_from_string(zone), 10, UINT32_MAX, &index))
        remote->sin6_scope_id = (uint32_t)index;
}

static void on_connection(evutil_socket_t fd, short events, void *context);

static bool connection_open(struct connection *connection)
{
    const struct upstream *upstream = connection->upstream;
    struct timeval silence_max = clock_interval(deadline_ms(&upstream->conf));
    union socket_address remote;
    socklen_t size = endpoint_to_socket(&upstream->conf.servers[connection->server], &remote);
    int type = (connection->is_tcp ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK | SOCK_CLOEXEC;
    AUTO_CLOSE int fd = socket(remote.any.sa_family, type, 0);

    if (fd < 0)
        return false;
    if (remote.any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&remote.v6.sin6_addr))
        set_zone(fd, upstream->conf.zones[connection->server], &remote.v6);
    if (connection->is_tcp)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    else if (upstream->shares_network)
        bind_high_port(fd, remote.any.sa_family, size);
    if (connect(fd, &remote.any, size) < 0 && errno != EINPROGRESS)
        return false;
    event_assign(&connection->readable, upstream->base, fd, EV_READ | EV_PERSIST, on_connection,
                 connection);
    event_assign(&connection->writable, upstream->base, fd, EV_WRITE, on_connection, connection);
    /* Under steady load it is never idle, so only this ends one whose server or path is gone. */
    if (event_add(&connection->readable, connection->is_tcp ? &silence_max : NULL) < 0)
        return false;
    connection->fd = fd_steal(&fd);
    return true;
}

static void connection_close(struct connection *connection)
{
    if (connection->fd < 0)
        return;
    event_del(&connection->readable);
    event_del(&connection->writable);
    fd_close(&connection->fd);
    buffer_free(&connection->input);
    buffer_free(&connection->output);
    connection->has_failed = connection->has_answered = false;
}

static void close_if_idle(struct upstream *upstream)
{
    for (size_t i = 0; i < ARRAY_SIZE(upstream->connections) && upstream->by_id.count == 0; i++)
        connection_close(&upstream->connections[i]);
}

/* A failure of an open connection concerns all its requests, so it is left to on_connection. */
static bool send_to(struct request *request, size_t server)
{
    struct connection *connection =
        &request->upstream->connections[2 * server + request->needs_tcp];

    if (connection->fd < 0 && !connection_open(connection))
        return false;
    if (connection->is_tcp) {
        buffer_append_u16(&connection->output, (uint16_t)request->length);
        buffer_append(&connection->output, request->message, request->length);
        connection->has_failed |=
            connection->output.failed || event_add(&connection->writable, NULL) < 0;
    } else if (send(connection->fd, request->message, request->length, 0) < 0) {
        connection->has_failed |= errno != EAGAIN && errno != ENOBUFS;
    }
    if (connection->has_failed)
        event_active(&connection->readable, EV_READ, 0);
    request->awaited |= bit_of(connection);
    return true;
}

static void finish(struct request *request, const struct upstream_result *result)
{
    struct upstream_query *query = request->query;

    table_remove(&request->upstream->by_id, &request->by_id);
    LIST_REMOVE(request, link);
    event_del(&request->timer);
    ares_free_string(request->message);
    free(request);
    query->done(query, result);
}

/* Asks the next server. After the last round it only waits, if there is anyone to wait for. */
static void try_next(struct request *request)
{
    const struct resolv_conf *conf = &request->upstream->conf;
    size_t tries_max = conf->server_count * MAX(ROUNDS_MIN, conf->attempts);
    uint64_t now = clock_now();
    struct timeval wait;
    bool has_sent = false;

    while (now < request->deadline && !has_sent && request->tries < tries_max)
        has_sent = send_to(request, request->tries++ % conf->server_count);
    wait = clock_interval(MIN(request->deadline - now, has_sent ? retry_ms(conf) : UINT_MAX));
    if (now >= request->deadline || !request->awaited || evtimer_add(&request->timer, &wait) < 0)
        finish(request, &(struct upstream_result){.status = LOOKUP_FAILED});
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct request *request = context;
    struct upstream *upstream = request->upstream;

    try_next(request);
    close_if_idle(upstream);
}

/* False if it is no response to this request. */
static bool take_response(struct request *request, struct connection *connection,
                          struct cursor message)
{
    struct cursor question =
        cursor_make(request->message + NS_HFIXEDSZ, request->question_end - NS_HFIXEDSZ);
    AUTO_BUFFER struct buffer records = buffer_make(DNS_TCP_MAX);
    struct upstream_result result;
    enum dns_response kind = dns_read_response(message, question, &result, &records);
    bool asks_again = false;

    if (kind == DNS_RESPONSE_UNRELATED)
        return false;
    connection->has_answered = true;
    request->awaited &= ~bit_of(connection);
    if (kind == DNS_RESPONSE_TRUNCATED && !connection->is_tcp) {
        asks_again = request->needs_tcp = true;
    } else if (kind == DNS_RESPONSE_NOT_UNDERSTOOD && request->length > request->question_end) {
        request->length = request->question_end;
        request->message[NS_HFIXEDSZ - 1] = 0; /* the count of additional records */
        asks_again = true;
    }
    if (kind == DNS_RESPONSE_FINAL)
        finish(request, &result);
    else if (!asks_again || !send_to(request, connection->server))
        try_next(request);
    return true;
}

/* Requests may share an id, since the question must match too. */
static void match_response(struct connection *connection, struct cursor message)
{
    struct cursor header = message;
    uint16_t id;

    if (!cursor_take_u16(&header, &id))
        return;
    for (struct table_entry *entry = table_first(&connection->upstream->by_id, id); entry;
         entry = table_next(entry)) {
        struct request *request = CONTAINER_OF(entry, struct request, by_id);

        if (request->awaited & bit_of(connection) && take_response(request, connection, message))
            return;
    }
}

static bool receive(struct connection *connection)
{
    struct buffer *input = &connection->input;

    for (int i = 0; i < READS_MAX; i++) {
        uint8_t *room = buffer_reserve(input, READ_SIZE);
        ssize_t count = room ? recv(connection->fd, room, READ_SIZE, 0) : -1;
        struct cursor message;

        if (count < 0 || (count == 0 && connection->is_tcp))
            return room && count < 0 && errno == EAGAIN;
        if (!connection->is_tcp) {
            match_response(connection, cursor_make(room, (size_t)count));
            continue;
        }
        buffer_commit(input, (size_t)count);
        for (struct cursor rest = buffer_view(input); cursor_take_u16_prefixed(&rest, &message);
             rest = buffer_view(input)) {
            match_response(connection, message);
            buffer_consume(input, buffer_length(input) - rest.length);
        }
    }
    return true;
}

static bool flush(struct connection *connection)
{
    struct cursor bytes = buffer_view(&connection->output);
    ssize_t count = send(connection->fd, bytes.data, bytes.length, MSG_NOSIGNAL);

    if (count < 0 && errno != EAGAIN)
        return false;
    buffer_consume(&connection->output, (size_t)MAX(count, 0));
    return buffer_length(&connection->output) == 0 || event_add(&connection->writable, NULL) == 0;
}

/* RFC 7766 §6.2.4: a server may close after any answer, and the rest are then asked again. */
static void abandon(struct connection *connection, bool was_silent)
{
    bool asks_again = connection->is_tcp && (connection->has_answered || was_silent);
    struct request *request, *next;

    connection_close(connection);
    for (request = LIST_FIRST(&connection->upstream->requests); request; request = next) {
        next = LIST_NEXT(request, link);
        if (request->awaited & bit_of(connection)) {
            request->awaited &= ~bit_of(connection);
            if (!asks_again || !send_to(request, connection->server))
                try_next(request);
        }
    }
}

static void on_connection(UNUSED evutil_socket_t fd, short events, void *context)
{
    struct connection *connection = context;

    if (events & EV_WRITE && !flush(connection))
        connection->has_failed = true;
    if (!receive(connection) || connection->has_failed || events == EV_TIMEOUT)
        abandon(connection, events == EV_TIMEOUT);
    close_if_idle(connection->upstream);
}

void upstream_ask(struct upstream *upstream, const struct hostname *name,
                  struct upstream_query *query)
{
    AUTO_FREE struct request *request = calloc(1, sizeof(*request));
    int length, status = ARES_ENOMEM;
    uint16_t id;

    if (query->type == DNS_TYPE_AAAA && upstream->conf.no_aaaa) {
        query->done(query, &(struct upstream_result){.status = LOOKUP_FOUND});
        return;
    }
    if (request && getrandom(&id, sizeof(id), 0) == sizeof(id))
        status = ares_create_query(name->text, ns_c_in, query->type, id, true, &request->message,
                                   &length, upstream->udp_size);
    if (status == ARES_SUCCESS && !table_insert(&upstream->by_id, &request->by_id, id)) {
        ares_free_string(request->message);
        status = ARES_ENOMEM;
    }
    if (status != ARES_SUCCESS) {
        /* RFC 7686: a name under .onion is not sent, and does not exist. */
        query->done(query,
                    &(struct upstream_result){.status = status == ARES_ENOTFOUND ? LOOKUP_NO_NAME
                                                                                 : LOOKUP_FAILED});
        return;
    }
    request->upstream = upstream;
    request->query = query;
    request->length = (size_t)length;
    request->question_end = NS_HFIXEDSZ + name->length + 2U + NS_QFIXEDSZ;
    request->needs_tcp = upstream->conf.use_vc;
    request->deadline = clock_now() + deadline_ms(&upstream->conf);
    evtimer_assign(&request->timer, upstream->base, on_timer, request);
    LIST_INSERT_HEAD(&upstream->requests, request, link);
    try_next(STEAL(request));
}

static void cancel_all(struct upstream *upstream)
{
    struct request *request, *next;

    for (request = LIST_FIRST(&upstream->requests); request; request = next) {
        next = LIST_NEXT(request, link);
        finish(request, &(struct upstream_result){.status = LOOKUP_CANCELLED});
    }
    close_if_idle(upstream);
}

void upstream_configure(struct upstream *upstream, const struct resolv_conf *conf)
{
    cancel_all(upstream);
    upstream->conf = *conf;
}

struct upstream *upstream_new(struct event_base *base, uint16_t udp_size, bool shares_network,
                              struct error *error)
{
    struct upstream *upstream = calloc(1, sizeof(*upstream));

    if (!upstream) {
        error_no_memory(error);
        return NULL;
    }
    upstream->base = base;
    upstream->udp_size = udp_size;
    upstream->shares_network = shares_network;
    for (size_t i = 0; i < ARRAY_SIZE(upstream->connections); i++)
        upstream->connections[i] = (struct connection){
            .upstream = upstream,
            .server = i / 2,
            .is_tcp = i % 2,
            .fd = -1,
            .input = buffer_make(QUEUE_MAX),
            .output = buffer_make(QUEUE_MAX),
        };
    return upstream;
}

void upstream_free(struct upstream *upstream)
{
    if (!upstream)
        return;
    cancel_all(upstream);
    table_free(&upstream->by_id, NULL);
    free(upstream);
}
