/* A captured connection comes with an address and a port. This finds the name that it stands for.
 */
#include "proxy/http_head.h"
#include "proxy/session.h"

/* Where no rule expects a name, a client is heard out only to word its denial better. */
enum {
    COURTESY_MS = 250
};

/* Until the client names a host, the session's host is the best that the address book can offer. */
enum step transparent_identify(struct session *session)
{
    struct checkpoint *checkpoint = session->proxy->checkpoint;
    const struct policy *policy = checkpoint->policy;
    bool carries_names =
        policy_port_carries_names(policy, session->port) ||
        (policy->mode != MODE_ENFORCE && protocol_default(session->port) != PROTOCOL_TCP);
    struct decision decision;

    session->host = host_from_address(&session->destination.address);
    decision = policy_decide(policy, &session->host, session->port);
    if (decision.reason == REASON_NONE) {
        if (decision.rule->kind != RULE_ADDRESS || !carries_names ||
            !policy_next_restricted(policy, session->port, &(size_t){0}))
            return session_enter(session, SESSION_ADMIT);
        session->state = SESSION_PEEK;
        session_set_timer(session, COURTESY_MS);
        return STEP_AGAIN;
    }
    checkpoint_name_address(checkpoint, &session->destination, &session->host);
    decision = checkpoint_decide(checkpoint, NULL, &session->host, session->port, false);
    /* Outside enforce mode an address may pass too, but not at the cost of a name that it could
     * give. */
    if ((!decision.reason || decision.may_ask) && decision.protocol == PROTOCOL_TCP &&
        !(session->host.is_address && carries_names))
        return session_enter(session, SESSION_ADMIT);
    session->state = SESSION_SNIFF;
    session_set_timer(session, carries_names ? SESSION_HEAD_TIMEOUT_MS : COURTESY_MS);
    return STEP_AGAIN;
}

/* The timer runs on: it covers the whole hello or head. */
static enum step expect(struct session *session, enum protocol protocol, enum session_state state)
{
    session->protocol = protocol;
    session->state = state;
    return STEP_AGAIN;
}

enum step transparent_sniff(struct session *session)
{
    for (;;) {
        struct cursor input = buffer_view(&session->client.in), rest = input;
        enum parse http = http_sniff(input);
        uint8_t first = 0;
        enum io result;

        if (cursor_take_u8(&rest, &first) && first == TLS_RECORD_HANDSHAKE)
            return expect(session, PROTOCOL_TLS, SESSION_HELLO);
        if (http == PARSE_DONE)
            return expect(session, PROTOCOL_HTTP, SESSION_REQUEST);
        /* Admission turns it down as raw TCP, with the reason that fits its address or name. */
        if (http == PARSE_INVALID)
            return session_enter(session, SESSION_ADMIT);
        result = stream_fill(&session->client);
        if (result == IO_BLOCKED && !session->has_expired)
            return STEP_WAIT;
        if (result != IO_MOVED)
            return cursor_at_end(&input) ? session_deny_silence(session)
                                         : session_enter(session, SESSION_ADMIT);
    }
}

static enum parse find_name(struct session *session, struct host *host)
{
    struct cursor input = buffer_view(&session->client.in);
    enum parse http = http_sniff(input);
    struct http_request request;

    if (http == PARSE_INVALID) {
        enum hello_result hello = hello_read(&session->hello, input, &host->name);

        return hello == HELLO_NAMED ? PARSE_DONE : hello == HELLO_MORE ? PARSE_MORE : PARSE_INVALID;
    }
    http = http_scan_head(input, &session->head_scanned);
    if (http != PARSE_DONE)
        return http;
    if (!http_parse_request(cursor_take_up_to(&input, session->head_scanned), &request) ||
        !http_request_authority(&request))
        return PARSE_INVALID;
    *host = http_request_authority(&request)->host;
    return PARSE_DONE;
}

/* An address rule allows this, but some names on its port are restricted. A name's rule comes
 * first. */
enum step transparent_peek(struct session *session)
{
    struct host named = {0};
    enum parse found;

    while ((found = find_name(session, &named)) == PARSE_MORE) {
        enum io result = stream_fill(&session->client);

        if (result == IO_BLOCKED && !session->has_expired)
            return STEP_WAIT;
        if (result != IO_MOVED)
            break;
    }
    if (found != PARSE_DONE || named.is_address ||
        policy_decide(session->proxy->checkpoint->policy, &named, session->port).reason)
        return session_enter(session, SESSION_ADMIT);
    session->hello = (struct hello_reader){0};
    session->head_scanned = 0;
    session->state = SESSION_SNIFF;
    return STEP_AGAIN;
}
