#include "proxy/ingress/socks.h"

#include "proxy/identity.h"
#include "proxy/wire/socks.h"

static void queue_pair(struct session *session, uint8_t version, uint8_t value)
{
    buffer_append(&session->client.out, (uint8_t[]){version, value}, 2);
}

void socks_queue_reply(struct session *session, enum socks_reply reply)
{
    /* Reserved; and as the bound address, 0.0.0.0:0. */
    static const uint8_t rest[] = {0, 1, 0, 0, 0, 0, 0, 0};

    if (session->state == SESSION_SOCKS_GREETING) {
        queue_pair(session, SOCKS_VERSION, SOCKS_METHOD_REFUSED);
    } else if (session->state == SESSION_SOCKS_LOGIN) {
        queue_pair(session, SOCKS_LOGIN_VERSION, 1);
    } else {
        queue_pair(session, SOCKS_VERSION, reply);
        buffer_append(&session->client.out, rest, sizeof(rest));
    }
}

static enum step deny(struct session *session, enum reason reason, const char *why)
{
    return session_deny(session,
                        &(struct verdict){.decision.reason = reason, .why = why, .remedy = ""});
}

static enum step read_more(struct session *session, enum parse parsed)
{
    enum io result = parsed == PARSE_MORE ? stream_fill(&session->client) : IO_FAILED;

    stream_flush(&session->client);
    if (result == IO_MOVED)
        return STEP_AGAIN;
    if (result == IO_BLOCKED && !session->has_expired)
        return STEP_WAIT;
    return deny(session, REASON_MALFORMED,
                "its SOCKS5 message is malformed, or was never finished");
}

/* The timer runs on: it covers the whole negotiation. */
static enum step go_on(struct session *session, struct cursor rest, enum session_state state)
{
    stream_consume(&session->client, buffer_length(&session->client.in) - rest.length);
    session->state = state;
    return STEP_AGAIN;
}

enum step socks_greet(struct session *session)
{
    struct cursor input = buffer_view(&session->client.in), methods;
    enum parse parsed = socks_take_greeting(&input, &methods);

    if (parsed != PARSE_DONE)
        return read_more(session, parsed);
    if (!session->proxy->identities.are_needed && cursor_contains(methods, SOCKS_METHOD_NONE)) {
        queue_pair(session, SOCKS_VERSION, SOCKS_METHOD_NONE);
        return go_on(session, input, SESSION_SOCKS_REQUEST);
    }
    if (!cursor_contains(methods, SOCKS_METHOD_PASSWORD))
        return session->proxy->identities.are_needed
                   ? deny(session, REASON_UNAUTHENTICATED, "it has no token")
                   : deny(session, REASON_PROTOCOL, "it offers no SOCKS5 method that is supported");
    queue_pair(session, SOCKS_VERSION, SOCKS_METHOD_PASSWORD);
    return go_on(session, input, SESSION_SOCKS_LOGIN);
}

enum step socks_log_in(struct session *session)
{
    struct cursor input = buffer_view(&session->client.in), user, password;
    enum parse parsed = socks_take_login(&input, &user, &password);
    struct verdict verdict = {0};

    if (parsed != PARSE_DONE)
        return read_more(session, parsed);
    if (!identity_establish(session, password, &verdict))
        return session_deny(session, &verdict);
    queue_pair(session, SOCKS_LOGIN_VERSION, 0);
    return go_on(session, input, SESSION_SOCKS_REQUEST);
}

/* A client that resolves names itself gives an address, which it will have had from us. */
static void find_name(struct session *session)
{
    struct enforcer *enforcer = session->proxy->enforcer;

    session->destination = (struct endpoint){session->host.address, session->port};
    if (policy_decide(session_policy(session), &session->host, session->port).reason)
        enforcer_name_address(enforcer, &session->destination, &session->host);
}

enum step socks_read_request(struct session *session)
{
    struct cursor input = buffer_view(&session->client.in);
    struct socks_request request;
    enum parse parsed = socks_take_request(&input, &request);

    if (parsed != PARSE_DONE)
        return read_more(session, parsed);
    if (request.command != SOCKS_CONNECT)
        return deny(session, REASON_PROTOCOL, "of SOCKS5's commands, only CONNECT is allowed");
    session->host = request.host;
    session->port = request.port;
    if (request.host.is_address)
        find_name(session);
    session_clear_timer(session);
    return go_on(session, input, SESSION_ADMIT);
}
