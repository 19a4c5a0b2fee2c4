#include "proxy/ingress/downstream.h"

#include "base/clock.h"
#include "policies/ceiling.h"
#include "proxy/tls/layer.h"
#include "proxy/wire/http_head.h"
#include "proxy/wire/socks.h"

enum {
    /* On a port where no rule expects a name, the first bytes serve only to explain the denial. */
    SHORT_SNIFF_MS = 250,
    LINGER_MS = 2000,
};

enum socks_reply {
    SOCKS_SUCCEEDED = 0,
    SOCKS_NOT_ALLOWED = 2,
    SOCKS_UNREACHABLE = 4,
    SOCKS_BAD_COMMAND = 7,
};

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct downstream *client = context;

    client->has_expired = true;
    client->stream.wake(client->stream.owner);
}

void downstream_set_timer(struct downstream *client, uint64_t milliseconds)
{
    struct timeval interval = clock_interval(milliseconds);

    client->has_expired = false;
    evtimer_add(&client->timer, &interval);
}

void downstream_clear_timer(struct downstream *client)
{
    client->has_expired = false;
    evtimer_del(&client->timer);
}

bool downstream_open(struct downstream *client, struct poller *poller, int fd,
                     const struct address *source, void (*wake)(void *), void *owner)
{
    if (!stream_open(&client->stream, poller, fd, wake, owner))
        return false;
    client->stream.is_readable = client->stream.is_writable = true;
    client->source = *source;
    client->socket = fd;
    evtimer_assign(&client->timer, poller->base, on_timer, client);
    return true;
}

void downstream_close(struct downstream *client)
{
    event_del(&client->timer);
    stream_close(&client->stream);
    identity_free(client->identities, client->identity);
    attribution_forget(client->enforcer, client->program);
}

bool downstream_begin(struct downstream *client, enum listener_kind kind)
{
    if (kind == LISTENER_EXPLICIT) {
        client->state = DOWNSTREAM_GREET;
        client->via = VIA_HTTP;
        client->protocol = PROTOCOL_HTTP;
        downstream_set_timer(client, HEAD_TIMEOUT_MS);
        return true;
    }
    if (!socket_destination(client->stream.fd, address_family(&client->source),
                            &client->destination))
        return false;
    client->port = client->destination.port;
    return true;
}

void downstream_inherit(struct downstream *client, const struct downstream *parent)
{
    client->state = DOWNSTREAM_HTTP;
    client->socket = parent->socket;
    client->program = attribution_copy(parent->program);
    client->via = parent->via;
    client->protocol = parent->protocol;
    client->in_tunnel = true;
    client->is_inspected = parent->is_inspected;
    client->is_approved = parent->is_approved;
    client->host = parent->host;
    client->port = parent->port;
    client->destination = parent->destination;
}

static const struct policy *policy_of(const struct downstream *client)
{
    return enforcer_policy(client->enforcer, downstream_who(client));
}

const char *downstream_token_fault(const struct downstream *client, bool is_new)
{
    const struct identity *identity = client->identity;

    if (!identity)
        return client->identities->are_needed ? "it has no token" : NULL;
    if (!token_signer_is_known(&identity->token, buffer_view(&client->keys->items)))
        return "its token is not signed by a key that this proxy has";
    if (policy_revokes(client->enforcer->policy, identity->token.name))
        return "its token's name is revoked";
    return is_new ? token_check_time(&identity->token, time(NULL)) : NULL;
}

struct attempt downstream_attempt(const struct downstream *client, enum attempt_kind kind,
                                  bool is_new)
{
    return (struct attempt){
        .kind = kind,
        .host = &client->host,
        .port = client->port,
        .client = downstream_who(client),
        .token_fault = downstream_token_fault(client, is_new),
        .source = downstream_source(client),
        .is_approved = client->is_approved,
        .has_spoken = !downstream_awaits_tunnel(client),
        .protocol = client->protocol,
        .is_decrypted = client->is_inspected,
    };
}

/* The timer runs on: it covers the whole hello, head or negotiation. */
static enum ingress go_to(struct downstream *client, enum downstream_state state)
{
    client->state = state;
    return INGRESS_AGAIN;
}

static enum ingress deny_tls(const struct downstream *client, struct ingress_details *details,
                             enum reason reason, const char *why, const char *remedy)
{
    details->verdict = (struct verdict){
        .decision = {.reason = reason, .protocol = PROTOCOL_TLS},
        .host = &client->host,
        .port = client->port,
        .why = why,
        .remedy = remedy,
    };
    return INGRESS_DENIED;
}

/* For a client of the explicit proxy that has yet to say where it is going. */
static enum ingress deny_early(struct ingress_details *details, enum reason reason, const char *why)
{
    details->verdict = (struct verdict){.decision.reason = reason, .why = why, .remedy = ""};
    return INGRESS_DENIED;
}

static const struct ceilings *ceilings_of(const struct downstream *client)
{
    return &client->enforcer->policy->ceilings;
}

/* What the rules say of a host. Where a ceiling refuses an address, its name may yet pass. */
static struct decision decide_bounded(const struct downstream *client, const struct host *host)
{
    return ceilings_refuse(ceilings_of(client), host, client->port)
               ? (struct decision){.reason = REASON_CEILING}
               : policy_decide(policy_of(client), host, client->port);
}

/*
 * An address rule passes raw bytes, which would be a way around the limits on a name that the same
 * server answers to. So on a port where names have limits, the client's first bytes are read first.
 */
static bool needs_peek(const struct downstream *client, const struct decision *allowed)
{
    const struct policy *policy = policy_of(client);

    if (client->host.is_address && allowed->rule->kind != RULE_LOCALHOST &&
        ceilings_guard_port(ceilings_of(client), client->port))
        return true;
    return allowed->rule->kind == RULE_ADDRESS && policy_port_carries_names(policy, client->port) &&
           policy_next_restricted(policy, client->port, &(size_t){0});
}

/*
 * An address rule, or a tcp rule for a name of that address, settles a captured client's target at
 * once. Otherwise its first bytes must name the host; the address book's name serves until then.
 */
static enum ingress name_destination(struct downstream *client)
{
    const struct policy *policy = client->enforcer->policy;
    bool carries_names =
        policy_port_carries_names(policy, client->port) ||
        (policy->mode != MODE_ENFORCE && protocol_default(client->port) != PROTOCOL_TCP);
    struct decision decision;
    struct verdict verdict;

    client->host = host_from_address(&client->destination.address);
    decision = decide_bounded(client, &client->host);
    if (decision.reason == REASON_NONE) {
        if (!needs_peek(client, &decision))
            return INGRESS_TARGET;
        downstream_set_timer(client, HEAD_TIMEOUT_MS);
        return go_to(client, DOWNSTREAM_PEEK);
    }
    enforcer_name_address(client->enforcer, &client->destination, &client->host);
    verdict = enforcer_preview(client->enforcer, &client->host, client->port);
    carries_names |=
        verdict.action != ACTION_DENY && (verdict.decision.protocol != PROTOCOL_TCP ||
                                          ceilings_guard_port(ceilings_of(client), client->port));
    /* Observe and ask modes may pass a bare address, but the client may yet name a host. */
    if (verdict.action != ACTION_DENY && verdict.decision.protocol == PROTOCOL_TCP &&
        !(client->host.is_address && carries_names))
        return INGRESS_TARGET;
    downstream_set_timer(client, carries_names ? HEAD_TIMEOUT_MS : SHORT_SNIFF_MS);
    return go_to(client, DOWNSTREAM_SNIFF);
}

/* What is neither TLS nor HTTP is judged as raw TCP to its address or name. */
static enum ingress sniff(struct downstream *client)
{
    struct cursor input = buffer_view(&client->stream.in), rest = input;
    enum parse http = http_sniff(input);
    uint8_t first = 0;
    enum io result;

    if (cursor_take_u8(&rest, &first) && first == TLS_RECORD_HANDSHAKE) {
        client->protocol = PROTOCOL_TLS;
        return go_to(client, DOWNSTREAM_HELLO);
    }
    if (http == PARSE_DONE) {
        client->protocol = PROTOCOL_HTTP;
        return INGRESS_HTTP;
    }
    if (http == PARSE_INVALID)
        return INGRESS_TARGET;
    result = stream_fill(&client->stream);
    if (result == IO_BLOCKED && !client->has_expired)
        return INGRESS_MORE;
    if (result == IO_MOVED)
        return INGRESS_AGAIN;
    return cursor_at_end(&input) ? INGRESS_SILENT : INGRESS_TARGET;
}

/* Waits for a whole ClientHello, and holds the connection to the name in it. */
static enum ingress read_hello(struct downstream *client, struct ingress_details *details)
{
    struct cursor input = buffer_view(&client->stream.in);
    struct hostname name;
    struct host named;
    enum io result;
    uint8_t first;

    switch (hello_read(&client->hello, input, &name)) {
    case HELLO_NAMED:
        named = host_from_name(&name);
        if (client->in_tunnel && !host_equal(&named, &client->host)) {
            error_set(&details->error, "the TLS hello in its tunnel names %s", name.text);
            return deny_tls(client, details, REASON_NAME_MISMATCH, details->error.message, NULL);
        }
        client->host = named;
        return INGRESS_TARGET;
    case HELLO_NAMELESS:
        /* An address rule is the one way to allow it, so the denial is about the address. */
        if (!client->in_tunnel)
            client->host = host_from_address(&client->destination.address);
        details->verdict = (struct verdict){
            .decision.reason = REASON_NO_NAME,
            .host = &client->host,
            .port = client->port,
            .why = "its TLS hello names no host",
            .remedy = client->in_tunnel ? "" : NULL,
        };
        return INGRESS_DENIED;
    case HELLO_INVALID:
        if (cursor_take_u8(&input, &first) && first != TLS_RECORD_HANDSHAKE)
            return deny_tls(client, details, REASON_PROTOCOL, NULL, NULL);
        return deny_tls(
            client, details, REASON_MALFORMED,
            "its TLS hello is malformed, too large, or names something that is not a host", NULL);
    case HELLO_MORE:
        break;
    }
    result = stream_fill(&client->stream);
    if (result == IO_BLOCKED && !client->has_expired)
        return INGRESS_MORE;
    if (result == IO_MOVED)
        return INGRESS_AGAIN;
    if (cursor_at_end(&input))
        return INGRESS_SILENT;
    return deny_tls(client, details, REASON_MALFORMED, "its TLS hello was never finished", NULL);
}

static enum parse find_name(struct downstream *client, struct host *host)
{
    struct cursor input = buffer_view(&client->stream.in);
    enum parse http = http_sniff(input);
    struct http_request request;

    if (http == PARSE_INVALID) {
        enum hello_result hello = hello_read(&client->hello, input, &host->name);

        return hello == HELLO_NAMED ? PARSE_DONE : hello == HELLO_MORE ? PARSE_MORE : PARSE_INVALID;
    }
    http = http_scan_head(input, &client->head_scanned);
    if (http != PARSE_DONE)
        return http;
    if (!http_parse_request(cursor_take_up_to(&input, client->head_scanned), &request) ||
        !http_request_authority(&request))
        return PARSE_INVALID;
    *host = http_request_authority(&request)->host;
    return PARSE_DONE;
}

/* See needs_peek. A name that has a rule takes the place of the address. */
static enum ingress peek(struct downstream *client, struct ingress_details *details)
{
    struct host *named = &details->host;
    struct decision decision;
    enum parse found;
    bool is_guarded;

    *named = (struct host){0};
    while ((found = find_name(client, named)) == PARSE_MORE) {
        enum io result = stream_fill(&client->stream);

        if (result == IO_BLOCKED)
            return client->has_expired ? INGRESS_SILENT : INGRESS_MORE;
        /* The name may have been in the bytes that were lost. */
        if (result == IO_FAILED)
            return INGRESS_SILENT;
        if (result == IO_ENDED)
            break;
    }
    client->hello = (struct hello_reader){0};
    client->head_scanned = 0;
    if (found != PARSE_DONE || named->is_address)
        return INGRESS_TARGET;
    decision = policy_decide(policy_of(client), named, client->port);
    is_guarded = decision.inspects || decision.budget ||
                 ceilings_guard_name(ceilings_of(client), named, client->port);
    if (!client->in_tunnel)
        return is_guarded || !decide_bounded(client, named).reason ? go_to(client, DOWNSTREAM_SNIFF)
                                                                   : INGRESS_TARGET;
    if (!is_guarded)
        return INGRESS_TARGET;
    details->verdict = (struct verdict){
        .decision.reason = REASON_NAME_MISMATCH,
        .host = named,
        .port = client->port,
        .why = "its rules are stricter than those of the address that its tunnel is to",
        .remedy = "ask for the tunnel by that name",
    };
    return INGRESS_DENIED;
}

/* The client's handshake comes before any dial, so a denial can be put in words. */
enum ingress downstream_inspect(struct downstream *client, struct ingress_details *details)
{
    struct error *error = &details->error;
    SSL *ssl;

    if (!stream_flush(&client->stream))
        return INGRESS_MORE;
    ssl = tls_keys_impersonate(client->keys, &client->host.name, error);
    if (!ssl)
        return deny_tls(client, details, REASON_PROTOCOL, error->message,
                        "start the sandbox again");
    if (!tls_layer_push(&client->stream, ssl, error))
        return INGRESS_FAILED;
    client->in_tunnel = true;
    downstream_set_timer(client, HEAD_TIMEOUT_MS);
    return go_to(client, DOWNSTREAM_DECRYPT);
}

static enum ingress decrypt(struct downstream *client, struct ingress_details *details)
{
    enum io result = tls_layer_handshake(&client->stream, client->has_expired, &details->error);

    if (result == IO_BLOCKED)
        return INGRESS_MORE;
    if (result == IO_FAILED) {
        error_wrap(&details->error, "it is inspected, and with the client");
        return deny_tls(client, details, REASON_PROTOCOL, details->error.message,
                        "have the client trust fwctl's authority");
    }
    client->is_inspected = true;
    return tls_layer_chose_h2(&client->stream) ? INGRESS_H2 : INGRESS_HTTP;
}

/*
 * At the explicit proxy, the first byte tells SOCKS5 from HTTP, within TLS if that is on. A client
 * that leaves without a word is a health check.
 */
static enum ingress greet(struct downstream *client, struct ingress_details *details)
{
    struct cursor input = buffer_view(&client->stream.in);
    uint8_t first;
    SSL *ssl;

    if (!cursor_take_u8(&input, &first)) {
        enum io result = stream_fill(&client->stream);

        if (result == IO_BLOCKED && !client->has_expired)
            return INGRESS_MORE;
        return result == IO_MOVED ? INGRESS_AGAIN : INGRESS_LEFT;
    }
    if (client->keys->has_listener && !client->stream.layer) {
        if (first != TLS_RECORD_HANDSHAKE)
            return deny_early(details, REASON_PROTOCOL,
                              "this proxy is behind TLS, so its URL starts with https://");
        ssl = tls_keys_listen(client->keys, &details->error);
        if (!ssl || !tls_layer_push(&client->stream, ssl, &details->error))
            return deny_early(details, REASON_PROTOCOL, details->error.message);
        return go_to(client, DOWNSTREAM_UNWRAP);
    }
    if (first == TLS_RECORD_HANDSHAKE)
        return deny_early(details, REASON_PROTOCOL,
                          "this proxy is not behind TLS, so its URL starts with http://");
    if (first != SOCKS_VERSION)
        return INGRESS_HTTP;
    client->via = VIA_SOCKS5;
    client->protocol = PROTOCOL_TCP;
    return go_to(client, DOWNSTREAM_SOCKS_GREETING);
}

static enum ingress unwrap(struct downstream *client, struct ingress_details *details)
{
    enum io result = tls_layer_handshake(&client->stream, client->has_expired, &details->error);

    if (result == IO_FAILED)
        return deny_early(details, REASON_PROTOCOL, details->error.message);
    return result == IO_BLOCKED ? INGRESS_MORE : go_to(client, DOWNSTREAM_GREET);
}

static void socks_queue(struct downstream *client, uint8_t version, uint8_t value)
{
    buffer_append(&client->stream.out, (uint8_t[]){version, value}, 2);
}

/* Before the request, every reply is a plain no. */
static void socks_reply(struct downstream *client, enum socks_reply reply)
{
    /* Reserved; and as the bound address, 0.0.0.0:0. */
    static const uint8_t rest[] = {0, 1, 0, 0, 0, 0, 0, 0};

    if (client->state == DOWNSTREAM_SOCKS_GREETING) {
        socks_queue(client, SOCKS_VERSION, SOCKS_METHOD_REFUSED);
    } else if (client->state == DOWNSTREAM_SOCKS_LOGIN) {
        socks_queue(client, SOCKS_LOGIN_VERSION, 1);
    } else {
        socks_queue(client, SOCKS_VERSION, reply);
        buffer_append(&client->stream.out, rest, sizeof(rest));
    }
}

static enum ingress socks_read_more(struct downstream *client, struct ingress_details *details,
                                    enum parse parsed)
{
    enum io result = parsed == PARSE_MORE ? stream_fill(&client->stream) : IO_FAILED;

    stream_flush(&client->stream);
    if (result == IO_MOVED)
        return INGRESS_AGAIN;
    if (result == IO_BLOCKED && !client->has_expired)
        return INGRESS_MORE;
    return deny_early(details, REASON_MALFORMED,
                      "its SOCKS5 message is malformed, or was never finished");
}

static enum ingress socks_read_greeting(struct downstream *client, struct ingress_details *details)
{
    struct cursor input = buffer_view(&client->stream.in), rest = input, methods;
    enum parse parsed = socks_take_greeting(&rest, &methods);
    bool needs_token = client->identities->are_needed, is_open;

    if (parsed != PARSE_DONE)
        return socks_read_more(client, details, parsed);
    is_open = !needs_token && cursor_contains(methods, SOCKS_METHOD_NONE);
    if (!is_open && !cursor_contains(methods, SOCKS_METHOD_PASSWORD))
        return needs_token ? deny_early(details, REASON_UNAUTHENTICATED, "it has no token")
                           : deny_early(details, REASON_PROTOCOL,
                                        "it offers no SOCKS5 method that is supported");
    socks_queue(client, SOCKS_VERSION, is_open ? SOCKS_METHOD_NONE : SOCKS_METHOD_PASSWORD);
    stream_consume(&client->stream, input.length - rest.length);
    return go_to(client, is_open ? DOWNSTREAM_SOCKS_REQUEST : DOWNSTREAM_SOCKS_LOGIN);
}

/* The token points into the input, which is kept until the login is accepted. */
static enum ingress socks_read_login(struct downstream *client, struct ingress_details *details)
{
    struct cursor input = buffer_view(&client->stream.in), rest = input, user;
    enum parse parsed = socks_take_login(&rest, &user, &details->token);

    if (parsed != PARSE_DONE)
        return socks_read_more(client, details, parsed);
    client->head_scanned = input.length - rest.length;
    return INGRESS_LOGIN;
}

void downstream_accept_login(struct downstream *client)
{
    socks_queue(client, SOCKS_LOGIN_VERSION, 0);
    stream_consume(&client->stream, client->head_scanned);
    client->head_scanned = 0;
    client->state = DOWNSTREAM_SOCKS_REQUEST;
}

static enum ingress socks_read_request(struct downstream *client, struct ingress_details *details)
{
    struct cursor input = buffer_view(&client->stream.in), rest = input;
    struct socks_request request;
    enum parse parsed = socks_take_request(&rest, &request);

    if (parsed != PARSE_DONE)
        return socks_read_more(client, details, parsed);
    if (request.command != SOCKS_CONNECT)
        return deny_early(details, REASON_PROTOCOL,
                          "of SOCKS5's commands, only CONNECT is allowed");
    client->host = request.host;
    client->port = request.port;
    /* A client that resolves names itself gives an address, which it will have had from us. */
    if (request.host.is_address) {
        client->destination = (struct endpoint){request.host.address, request.port};
        if (decide_bounded(client, &client->host).reason)
            enforcer_name_address(client->enforcer, &client->destination, &client->host);
    }
    stream_consume(&client->stream, input.length - rest.length);
    return INGRESS_TARGET;
}

enum ingress downstream_read(struct downstream *client, struct ingress_details *details)
{
    switch (client->state) {
    case DOWNSTREAM_CAPTURED:
        return name_destination(client);
    case DOWNSTREAM_SNIFF:
        return sniff(client);
    case DOWNSTREAM_PEEK:
        return peek(client, details);
    case DOWNSTREAM_HELLO:
        return read_hello(client, details);
    case DOWNSTREAM_DECRYPT:
        return decrypt(client, details);
    case DOWNSTREAM_GREET:
        return greet(client, details);
    case DOWNSTREAM_UNWRAP:
        return unwrap(client, details);
    case DOWNSTREAM_SOCKS_GREETING:
        return socks_read_greeting(client, details);
    case DOWNSTREAM_SOCKS_LOGIN:
        return socks_read_login(client, details);
    case DOWNSTREAM_SOCKS_REQUEST:
        return socks_read_request(client, details);
    case DOWNSTREAM_HTTP:
        break;
    }
    return INGRESS_HTTP;
}

void downstream_grant_tunnel(struct downstream *client)
{
    if (client->via == VIA_SOCKS5)
        socks_reply(client, SOCKS_SUCCEEDED);
    else
        buffer_append_string(&client->stream.out, "HTTP/1.1 200 Connection established\r\n\r\n");
    client->in_tunnel = true;
}

bool downstream_enter_tunnel(struct downstream *client, const struct decision *allowed,
                             bool has_addresses)
{
    if (!downstream_awaits_tunnel(client))
        return false;
    if (has_addresses && client->protocol != PROTOCOL_TCP)
        client->state = client->protocol == PROTOCOL_TLS ? DOWNSTREAM_HELLO : DOWNSTREAM_HTTP;
    else if (needs_peek(client, allowed))
        client->state = DOWNSTREAM_PEEK;
    else
        return false;
    downstream_grant_tunnel(client);
    stream_flush(&client->stream);
    downstream_set_timer(client, HEAD_TIMEOUT_MS);
    return true;
}

/* Clients show no body for a CONNECT, so the words are in a field as well. */
static void http_reply(struct downstream *client, const char *status, const struct reply *reply)
{
    buffer_printf(&client->stream.out,
                  "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                  "Fwctl-Reason: %s\r\nConnection: close\r\n\r\n",
                  status, strlen("fwctl: \n") + strlen(reply->message), reply->message);
    if (!reply->is_to_head)
        buffer_printf(&client->stream.out, "fwctl: %s\n", reply->message);
}

/* No FIN comes before it. */
void downstream_reset(struct downstream *client)
{
    stream_abort(&client->stream);
    client->stream.is_broken = true;
}

void downstream_reply(struct downstream *client, const struct reply *reply)
{
    /* RFC 8446 §6: a fatal access_denied alert. */
    static const uint8_t alert[] = {21, 3, 3, 0, 2, 2, 49};
    bool speaks_http = client->protocol == PROTOCOL_HTTP || client->is_inspected ||
                       downstream_awaits_tunnel(client);

    if (client->via == VIA_SOCKS5 && !client->in_tunnel)
        socks_reply(client, !reply->reason                     ? SOCKS_UNREACHABLE
                            : reply->reason == REASON_PROTOCOL ? SOCKS_BAD_COMMAND
                                                               : SOCKS_NOT_ALLOWED);
    else if (reply->reason == REASON_UNAUTHENTICATED && !client->in_tunnel)
        http_reply(client,
                   "407 Proxy Authentication Required\r\n"
                   "Proxy-Authenticate: Basic realm=\"fwctl\"",
                   reply);
    else if (!reply->is_mid_stream && speaks_http)
        http_reply(client, reply->reason ? "403 Forbidden" : "502 Bad Gateway", reply);
    else if (!reply->is_mid_stream && reply->reason && client->protocol == PROTOCOL_TLS &&
             client->state != DOWNSTREAM_DECRYPT)
        buffer_append(&client->stream.out, alert, sizeof(alert));
    else
        downstream_reset(client);
}

/*
 * Closing a socket with unread input sends a reset, which can overtake our reply. So that is
 * followed by a FIN, and the client's input is thrown away until it ends or has had time enough.
 */
bool downstream_linger(struct downstream *client)
{
    struct stream *stream = &client->stream;
    enum io result = IO_MOVED;

    stream_shut(stream);
    for (int turn = 0; turn < STREAM_TURN && result == IO_MOVED; turn++) {
        buffer_free(&stream->in);
        result = stream_fill(stream);
    }
    if (result == IO_FAILED || stream->is_broken || (result == IO_ENDED && stream->is_shut) ||
        (client->has_expired && stream_backlog(stream) == 0))
        return true;
    if (!evtimer_pending(&client->timer, NULL))
        downstream_set_timer(client, LINGER_MS);
    return false;
}
