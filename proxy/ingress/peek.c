/*
 * An address rule passes raw bytes, which would be a way around the limits on a name that the same
 * server answers to. So on a port where names have limits, the client is heard before it is let by.
 */
#include "proxy/session.h"
#include "proxy/wire/http_head.h"

bool peek_is_needed(const struct session *session, const struct decision *allowed)
{
    const struct policy *policy = session_policy(session);

    return allowed->rule->kind == RULE_ADDRESS &&
           policy_port_carries_names(policy, session->port) &&
           policy_next_restricted(policy, session->port, &(size_t){0});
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

static enum step take_name(struct session *session, const struct host *named)
{
    struct decision decision = policy_decide(session_policy(session), named, session->port);
    struct verdict mismatch = {
        .decision.reason = REASON_NAME_MISMATCH,
        .host = named,
        .port = session->port,
        .why = "its rules are stricter than those of the address that its tunnel is to",
        .remedy = "ask for the tunnel by that name",
    };

    if (session->in_tunnel && (decision.inspects || decision.budget))
        return session_deny(session, &mismatch);
    if (session->in_tunnel || decision.reason)
        return session_enter(session, SESSION_ADMIT);
    session->state = SESSION_SNIFF;
    return STEP_AGAIN;
}

enum step peek_step(struct session *session)
{
    struct host named = {0};
    enum parse found;

    while ((found = find_name(session, &named)) == PARSE_MORE) {
        enum io result = stream_fill(&session->client);

        if (result == IO_BLOCKED)
            return session->has_expired ? session_deny_silence(session) : STEP_WAIT;
        /* The name may have been in the bytes that were lost. */
        if (result == IO_FAILED)
            return session_deny_silence(session);
        if (result == IO_ENDED)
            break;
    }
    session->hello = (struct hello_reader){0};
    session->head_scanned = 0;
    return found == PARSE_DONE && !named.is_address ? take_name(session, &named)
                                                    : session_enter(session, SESSION_ADMIT);
}
