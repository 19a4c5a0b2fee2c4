/*
 * A whole connection through the proxy. The input's parts are sent in turn by the client and by the
 * latest origin. Both are socket pairs: the system calls below stand in for the C library's.
 */
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/fd.h"
#include "proxy/session.h"
#include "proxy/wire/hello.h"
#include "proxy/wire/http_head.h"
#include "tests/fuzz/support/fuzz.h"
#include "tests/fuzz/support/rig.h"

enum {
    ORIGINS_MAX = 64,
    TURNS = 6, /* enough to read, to log and dial, and to write, with HTTP/2 on the way */
    WAY_H2 = 0x80,
};

static const char policy[] = "network:\n"
                             "  allow: [a.example, b.example, 'b.example:22', private.example]\n"
                             "  deny: ['b.example:443']\n";
static const char hosts[] = "203.0.113.1 a.example\n203.0.113.2 b.example\n"
                            "203.0.113.3 denied.example\n10.0.0.1 private.example\n";

static const struct place {
    const char *name;
    struct endpoint endpoint;
} allowed[] = {
    {"a.example", {ADDRESS_V4(203, 0, 113, 1), 80}},
    {"a.example", {ADDRESS_V4(203, 0, 113, 1), 443}},
    {"b.example", {ADDRESS_V4(203, 0, 113, 2), 80}},
    {"b.example", {ADDRESS_V4(203, 0, 113, 2), 22}},
};

static struct origin {
    int fd;
    const struct place *place;
    struct buffer received;
} origins[ORIGINS_MAX];

static size_t origin_count;
static struct endpoint captured;
static struct rig *rig;

/* Every name is in the hosts file or denied, so there is never a query to send. */
int socket(UNUSED int domain, int type, UNUSED int protocol)
{
    int ends[2];

    assert((type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM);
    if (origin_count == ORIGINS_MAX) {
        errno = EMFILE;
        return -1;
    }
    assert(socketpair(AF_UNIX, type, 0, ends) == 0);
    origins[origin_count++] = (struct origin){ends[1], NULL, buffer_make(1 << 20)};
    return ends[0];
}

/* Only what is allowed is dialled, and only once its record is written. */
int connect(UNUSED int fd, __CONST_SOCKADDR_ARG addr, UNUSED socklen_t len)
{
    struct origin *origin = &origins[origin_count - 1];
    struct endpoint endpoint;

    assert(endpoint_from_socket(addr.__sockaddr__, &endpoint));
    for (size_t i = 0; i < ARRAY_SIZE(allowed); i++)
        if (endpoint_equal(&endpoint, &allowed[i].endpoint))
            origin->place = &allowed[i];
    assert(origin->place && rig->gate.enforcer.shared->chain.seq >= origin_count);
    return 0;
}

int getsockname(UNUSED int fd, __SOCKADDR_ARG addr, socklen_t *len)
{
    *len = endpoint_to_socket(&captured, (union socket_address *)addr.__sockaddr__);
    return 0;
}

static void turn(int client)
{
    SCRATCH(ignored);

    for (int i = 0; i < TURNS; i++)
        rig_turn(rig);
    fd_read_all(client, &ignored);
    for (size_t i = 0; i < origin_count; i++)
        fd_read_all(origins[i].fd, &origins[i].received);
}

static void converse(int client, struct cursor input)
{
    for (bool is_client = true; !cursor_at_end(&input); is_client = !is_client) {
        struct cursor part = take_part(&input);
        int fd = is_client ? client : origin_count ? origins[origin_count - 1].fd : -1;

        if (cursor_equals(part, "END"))
            shutdown(fd, SHUT_WR);
        else
            while (!cursor_at_end(&part) &&
                   fd_write_all(fd, cursor_take_up_to(&part, 16 * piece_size())))
                rig_turn(rig);
        turn(client);
    }
    shutdown(client, SHUT_WR);
    turn(client);
    for (size_t i = 0; i < origin_count; i++)
        shutdown(origins[i].fd, SHUT_WR);
    turn(client);
}

/* An HTTP origin gets nothing but requests for itself, until one of them asks to upgrade. */
static void check_requests(struct cursor received, const char *name)
{
    struct http_request request;
    size_t length = 0;
    SCRATCH(content);

    while (!cursor_at_end(&received)) {
        enum parse body;

        assert(http_scan_head(received, &length) == PARSE_DONE);
        assert(http_parse_request(cursor_take_up_to(&received, length), &request));
        assert(request.form == FORM_ORIGIN && strcmp(request.host.host.name.text, name) == 0);
        assert(cursor_at_end(&request.proxy_authorization));
        body = take_body(&request.body, &received, &content);
        assert(body != PARSE_INVALID);
        if (body == PARSE_MORE || request.wants_websocket)
            return;
        length = 0;
    }
}

static void check_origin(const struct origin *origin)
{
    struct cursor received = buffer_view(&origin->received);
    struct hostname name;

    if (origin->place->endpoint.port == 80)
        check_requests(received, origin->place->name);
    if (origin->place->endpoint.port == 443 && !cursor_at_end(&received)) {
        assert(hello_read(&(struct hello_reader){0}, received, &name) == HELLO_NAMED);
        assert(strcmp(name.text, origin->place->name) == 0);
    }
}

/* As after an inspected handshake, but with no TLS on either side. */
static void switch_to_h2(struct session *session)
{
    assert(host_parse(cursor_from_string("a.example"), &session->client.host));
    session->client.port = 80;
    session->client.via = VIA_CONNECT;
    session->client.protocol = PROTOCOL_HTTP;
    session->client.in_tunnel = true;
    assert(session_multiplex(session));
}

/* The first byte is the way in: an odd one is the explicit proxy, an even one a captured port. With
 * WAY_H2, the client then speaks HTTP/2. */
void fuzz(struct cursor input)
{
    static const uint16_t ports[] = {80, 443, 22, 81};
    uint8_t way = 0;
    int ends[2];
    SCRATCH(log);

    signal(SIGPIPE, SIG_IGN);
    cursor_take_u8(&input, &way);
    way = way & WAY_H2 ? WAY_H2 | 1 : way;
    captured = (struct endpoint){ADDRESS_V4(203, 0, 113, 1 + (way >> 3 & 3)), ports[way >> 1 & 3]};
    rig = rig_open(policy);
    assert(rig_order(rig, GATE_HOSTS, cursor_from_string(hosts)));
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    proxy_accept(&rig->gate.proxy, ends[0], way & 1 ? LISTENER_EXPLICIT : LISTENER_TRANSPARENT,
                 &(struct address)ADDRESS_LOOPBACK_V4);
    if (way & WAY_H2)
        switch_to_h2(LIST_FIRST(&rig->gate.proxy.sessions));
    converse(ends[1], input);
    rig_close(rig, &log);
    close(ends[1]);
    assert(count_records(buffer_view(&log), "\"event\":\"close\"") >= origin_count);
    while (origin_count > 0) {
        struct origin *origin = &origins[--origin_count];

        fd_read_all(origin->fd, &origin->received);
        check_origin(origin);
        close(origin->fd);
        buffer_free(&origin->received);
    }
}
