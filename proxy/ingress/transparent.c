/* A captured connection comes with an address and a port. This finds the name that it stands for.
 */
#include "proxy/session.h"
#include "proxy/wire/http_head.h"

/* Where no rule expects a name, a client is heard out only to word its denial better. */
enum {
    COURTESY_MS = 250
};

/* Until the client names a host, the session's host is the best that the address book can offer. */
enum step transparent_identify(struct session *session)
{
    struct enforcer *enforcer = session->proxy->enforcer;
    const struct policy *policy = enforcer->policy;
    bool carries_names =
        policy_port_carries_names(policy, session->port) ||
        (policy->mode != MODE_ENFORCE && protocol_default(session->port) != PROTOCOL_TCP);
    struct decision decision;
    struct verdict verdict;

    session->host = host_from_address(&session->destination.address);
    decision = policy_decide(policy, &session->host, session->port);
    if (decision.reason == REASON_NONE)
        return peek_is_needed(session, &decision) ? session_enter_timed(session, SESSION_PEEK)
                                                  : session_enter(session, SESSION_ADMIT);
    enforcer_name_address(enforcer, &session->destination, &session->host);
    verdict = enforcer_preview(enforcer, &session->host, session->port);
    /* Outside enforce mode an address may pass too, but not at the cost of a name that it could
     * give. */
    if (verdict.action != ACTION_DENY && verdict.decision.protocol == PROTOCOL_TCP &&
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
