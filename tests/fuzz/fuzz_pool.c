/*
 * Inspected clients and their HTTP/2 origins, over socket pairs. Each line of the input is a move
 * by a peer: A and B are HTTP/2 clients, C speaks HTTP/1.1, and 0 to 7 are the origin connections
 * in the order of their dials. The gate runs after each line that does not start with "+".
 *
 *     AH51 GET a b   a frame: its type (a letter of `types`), flags, stream and payload. HEADERS
 *                    take names and values, after a client's method or "-" for trailers; DATA
 *                    take text; the rest hex
 *     0*41           so many full DATA frames, on that stream
 *     C=text         bytes, with "|" for CR LF. An origin's first is its handshake: 2 for HTTP/2
 *     0.  0..        the peer shuts its sending side; or both
 *     0-             it stops reading, or starts again
 *     !              a reload that takes the rules away, or gives them back
 */
#include <errno.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <unistd.h>

#include "base/fd.h"
#include "policies/pack.h"
#include "proxy/h2/h2.h"
#include "proxy/session.h"
#include "proxy/tls/layer.h"
#include "tests/fuzz/support/fuzz.h"
#include "tests/fuzz/support/rig.h"

#define SECRET      "value-of-the-key"
#define PLACEHOLDER "fwctl-placeholder-KEY"

enum {
    CLIENTS = 3,
    HTTP1_CLIENT = 2,
    PEERS_MAX = CLIENTS + 8,
    MOVES_MAX = 100,
    TURNS = 8,
    FRAME_MAX = 16384,
};

static const char names[] = "ABC01234567", types[] = "DHPRSUIGWC", digits[] = "0123456789abcdef";
static const char policy[] = "network:\n"
                             "  allow: [{host: a.example, upload: 400KiB},\n"
                             "          {host: b.example, inspect: true}]\n"
                             "secrets: [{env: KEY, hosts: [a.example]}]\n";
static const char hosts[] = "203.0.113.1 a.example b.example\n";

static struct peer {
    int fd;
    bool is_deaf;
    bool was_closed; /* by the gate */
    struct buffer unsent, received;
} peers[PEERS_MAX];

static size_t peer_count;
static bool is_secret_known; /* the input spells it out */
static struct rig *rig;

/* Returns the gate's end. */
static int add_peer(void)
{
    int ends[2];

    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    peers[peer_count++] = (struct peer){
        .fd = ends[1], .unsent = buffer_make(32 << 20), .received = buffer_make(64 << 20)};
    return ends[0];
}

/* These stand in for the C library's, and for proxy/tls/layer.c. */

int socket(UNUSED int domain, UNUSED int type, UNUSED int protocol)
{
    return peer_count < PEERS_MAX ? add_peer() : (int)layer_fail(EMFILE);
}

int connect(UNUSED int fd, UNUSED __CONST_SOCKADDR_ARG addr, UNUSED socklen_t len)
{
    return 0;
}

bool tls_layer_push(UNUSED struct stream *stream, SSL *ssl, UNUSED struct error *error)
{
    SSL_free(ssl);
    return true;
}

static uint8_t handshake;

enum io tls_layer_handshake(struct stream *stream, UNUSED bool is_overdue, struct error *error)
{
    ssize_t count = layer_read(stream, NULL, &handshake, 1);

    if (count < 0 && errno == EAGAIN)
        return IO_BLOCKED;
    error_set(error, "the handshake failed");
    return count == 1 ? IO_MOVED : IO_FAILED;
}

bool tls_layer_chose_h2(UNUSED const struct stream *stream)
{
    return handshake == '2';
}

/* Playing the peers. */

/* True if any bytes moved. */
static bool exchange(struct peer *peer)
{
    size_t before = buffer_length(&peer->received);
    struct cursor unsent = buffer_view(&peer->unsent);
    ssize_t sent = unsent.length ? write(peer->fd, unsent.data, unsent.length) : 0;

    if (sent > 0)
        buffer_consume(&peer->unsent, (size_t)sent);
    if (!peer->is_deaf && !peer->was_closed)
        peer->was_closed = fd_read_all(peer->fd, &peer->received) || errno != EAGAIN;
    return sent > 0 || buffer_length(&peer->received) > before;
}

static void settle(void)
{
    for (int quiet = 0; quiet < TURNS; quiet++) {
        for (size_t i = 0; (quiet == 0 || quiet == TURNS - 1) && i < peer_count; i++)
            if (exchange(&peers[i]))
                quiet = 0;
        rig_turn(rig);
    }
}

/* Takes a byte, and returns its place in `alphabet`. Any byte has one. */
static uint8_t take_symbol(struct cursor *line, const char *alphabet)
{
    uint8_t byte = 0;
    const char *found = cursor_take_u8(line, &byte) && byte ? strchr(alphabet, byte) : NULL;

    return (uint8_t)(found ? (size_t)(found - alphabet) : byte % strlen(alphabet));
}

static void add_frame(struct peer *peer, uint8_t type, uint8_t flags, uint32_t stream,
                      struct cursor payload)
{
    buffer_append_u32(&peer->unsent, (uint32_t)payload.length << 8 | type);
    buffer_append_u8(&peer->unsent, flags);
    buffer_append_u32(&peer->unsent, stream);
    buffer_append_cursor(&peer->unsent, payload);
}

/* RFC 7541 §6.2.2. */
static void add_field(struct buffer *block, struct cursor name, struct cursor value)
{
    buffer_append_u8(block, 0);
    for (int i = 0; i < 2; i++) {
        struct cursor text = cursor_take_up_to(i ? &value : &name, 126);

        buffer_append_u8(block, (uint8_t)text.length);
        buffer_append_cursor(block, text);
    }
}

/* A request's path tells its origin whose it is, and whether it asked for the secret. */
static void add_fields(struct buffer *block, size_t who, struct cursor words)
{
    char path[] = {'/', names[who], holds(words, PLACEHOLDER) ? '+' : '-', '\0'};
    struct cursor name, value;

    if (who < CLIENTS && cursor_take_field(&words, ' ', &value) && !cursor_equals(value, "-")) {
        add_field(block, cursor_from_string(":method"), value);
        add_field(block, cursor_from_string(":scheme"), cursor_from_string("https"));
        add_field(block, cursor_from_string(":authority"), cursor_from_string("a.example"));
        add_field(block, cursor_from_string(":path"), cursor_from_string(path));
    }
    while (cursor_take_field(&words, ' ', &name) && cursor_take_field(&words, ' ', &value))
        if (who >= CLIENTS || !cursor_equals(name, ":path"))
            add_field(block, name, value);
}

static void play_frame(size_t who, struct cursor line)
{
    uint8_t type = take_symbol(&line, types), flags = take_symbol(&line, digits);
    uint8_t stream = take_symbol(&line, digits);
    SCRATCH(payload);

    cursor_skip_prefix(&line, " ");
    if (type == NGHTTP2_HEADERS)
        add_fields(&payload, who, line);
    else if (type == NGHTTP2_DATA)
        buffer_append_cursor(&payload, line);
    while (type > NGHTTP2_HEADERS && !cursor_at_end(&line)) {
        uint8_t high = take_symbol(&line, digits);

        buffer_append_u8(&payload, (uint8_t)(high << 4 | take_symbol(&line, digits)));
    }
    /* Otherwise a client could write a path of its own. */
    if (type == NGHTTP2_HEADERS && who < CLIENTS)
        flags = NGHTTP2_FLAG_END_HEADERS | (flags & NGHTTP2_FLAG_END_STREAM);
    add_frame(&peers[who], type, flags, stream, buffer_view(&payload));
}

static void play(size_t who, struct cursor line)
{
    static const uint8_t zeros[FRAME_MAX];
    struct peer *peer = &peers[who];
    uint8_t byte;

    if (cursor_skip_prefix(&line, ".")) {
        exchange(peer);
        shutdown(peer->fd, cursor_at_end(&line) ? SHUT_WR : SHUT_RDWR);
    } else if (cursor_skip_prefix(&line, "-")) {
        peer->is_deaf = !peer->is_deaf;
    } else if (cursor_skip_prefix(&line, "*")) {
        uint8_t count = take_symbol(&line, digits), stream = take_symbol(&line, digits);

        while (count-- > 0)
            add_frame(peer, NGHTTP2_DATA, 0, stream, cursor_make(zeros, sizeof(zeros)));
    } else if (who >= HTTP1_CLIENT && cursor_skip_prefix(&line, "=")) {
        while (cursor_take_u8(&line, &byte))
            buffer_append(&peer->unsent, byte == '|' ? (const void *)"\r\n" : &byte,
                          1 + (byte == '|'));
    } else {
        play_frame(who, line);
    }
}

/* As after an inspected handshake. */
static void add_client(void)
{
    bool speaks_h2 = peer_count != HTTP1_CLIENT;
    struct peer *peer = &peers[peer_count];
    struct session *session;

    proxy_accept(&rig->gate.proxy, add_peer(), LISTENER_EXPLICIT,
                 &(struct address)ADDRESS_LOOPBACK_V4);
    session = LIST_FIRST(&rig->gate.proxy.sessions);
    assert(host_parse(cursor_from_string(speaks_h2 ? "a.example" : "b.example"),
                      &session->client.host));
    session->client.port = 443;
    session->client.via = VIA_CONNECT;
    session->client.protocol = PROTOCOL_TLS;
    session->client.in_tunnel = session->client.is_inspected = true;
    session->state = SESSION_REQUEST;
    if (!speaks_h2)
        return;
    assert(session_multiplex(session));
    buffer_append_string(&peer->unsent, NGHTTP2_CLIENT_MAGIC);
    add_frame(peer, NGHTTP2_SETTINGS, 0, 0, cursor_make(NULL, 0));
    add_frame(peer, NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, cursor_make(NULL, 0));
}

/* What must hold. */

static void reload(const char *text, struct cursor keyring)
{
    struct policy *parsed = must_parse_policy(text);
    SCRATCH(packed);

    policy_pack(parsed, &packed);
    policy_free(parsed);
    assert(rig_configure(rig, buffer_view(&packed), keyring));
}

static void check_origins_are_closed(void)
{
    for (size_t i = CLIENTS; i < peer_count; i++) {
        peers[i].is_deaf = false;
        exchange(&peers[i]);
        assert(peers[i].was_closed);
    }
}

/* Once every origin has hung up, a stream can wait only for its client to read. */
static void check_nothing_stalls(void)
{
    const struct session *session;

    for (size_t i = CLIENTS; i < peer_count; i++) {
        shutdown(peers[i].fd, SHUT_RDWR);
        settle();
    }
    LIST_FOREACH(session, &rig->gate.proxy.sessions, link)
        assert(session->client.stream.fd >= 0 || !session->request ||
               session->state == SESSION_LINGER || buffer_length(&session->client.stream.out) > 0);
}

/* Returns whose request the block is, or 0 for trailers. Only one that asks has the secret. */
static uint8_t check_fields(nghttp2_hd_inflater *inflater, struct cursor block)
{
    bool has_asked = false;
    uint8_t client = 0;

    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv field = {0};
        ssize_t used =
            nghttp2_hd_inflate_hd2(inflater, &field, &flags, block.data, block.length, true);
        struct cursor name = cursor_make(field.name, field.namelen);
        struct cursor value = cursor_make(field.value, field.valuelen);

        assert(used >= 0 && cursor_skip(&block, (size_t)used));
        assert(has_asked || is_secret_known || !holds(value, SECRET));
        if (cursor_equals(name, ":authority") && !cursor_equals(value, "a.example"))
            client = 'C';
        if (cursor_equals(name, ":path") && !client) {
            assert(cursor_skip_prefix(&value, "/") && cursor_take_u8(&value, &client));
            has_asked = cursor_equals(value, "+");
        }
    }
    nghttp2_hd_inflate_end_headers(inflater);
    return client;
}

/* A connection carries the requests of one client. */
static void check_requests(struct cursor frames)
{
    nghttp2_hd_inflater *inflater;
    struct cursor payload;
    uint8_t owner = 0;
    uint32_t head;

    assert(nghttp2_hd_inflate_new(&inflater) == 0);
    while (cursor_take_u32(&frames, &head) && cursor_skip(&frames, 5) &&
           cursor_take(&frames, head >> 8, &payload)) {
        uint8_t client = (uint8_t)head == NGHTTP2_HEADERS ? check_fields(inflater, payload) : 0;

        owner = owner ?: client;
        assert(!client || client == owner);
    }
    nghttp2_hd_inflate_del(inflater);
}

void fuzz(struct cursor input)
{
    bool is_allowed = true;
    struct cursor line;
    SCRATCH(keyring);
    SCRATCH(log);

    signal(SIGPIPE, SIG_IGN);
    rig = rig_open(policy);
    is_secret_known = holds(input, SECRET);
    add_key(&keyring, KEY_SECRET, "KEY", cursor_from_string(SECRET));
    assert(proxy_set_keys(&rig->gate.proxy, buffer_view(&keyring), &(struct error){0}));
    assert(rig_order(rig, GATE_HOSTS, cursor_from_string(hosts)));
    while (peer_count < CLIENTS)
        add_client();
    for (int move = 0; move < MOVES_MAX && cursor_take_field(&input, '\n', &line); move++) {
        bool is_batched = cursor_skip_prefix(&line, "+");
        size_t who;

        if (cursor_equals(line, "!")) {
            is_allowed = !is_allowed;
            reload(is_allowed ? policy : "network: {allow: []}", buffer_view(&keyring));
        } else if ((who = take_symbol(&line, names)) < peer_count) {
            play(who, line);
        }
        if (!is_batched)
            settle();
        if (!is_batched && !is_allowed)
            check_origins_are_closed();
    }
    settle();
    check_nothing_stalls();
    rig_close(rig, &log);
    assert(rig->gate.proxy.pools.lent == 0);
    assert(count_records(buffer_view(&log), "\"event\":\"close\"") >= peer_count - CLIENTS);
    while (peer_count > 0) {
        struct peer *peer = &peers[--peer_count];
        struct cursor received = buffer_view(&peer->received);

        if (peer_count >= CLIENTS && cursor_skip_prefix(&received, NGHTTP2_CLIENT_MAGIC))
            check_requests(received);
        close(peer->fd);
        buffer_free(&peer->unsent);
        buffer_free(&peer->received);
    }
}
