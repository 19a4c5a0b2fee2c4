/* To follow a connection, start at proxy_accept, at the end, and then read the steps in order. */
#include "proxy/session.h"

#include "base/clock.h"
#include "base/fd.h"
#include "proxy/h2/client.h"
#include "proxy/push.h"
#include "proxy/request.h"

enum {
    BACKLOG_POLL_MS = 100,
    UNAUTHENTICATED_MAX = 4096,
    STALLED_MS = 3000,
};

enum step {
    STEP_AGAIN,
    STEP_WAIT,  /* for a socket, the timer or the waiter */
    STEP_YIELD, /* there is more to do, after other connections have had a turn */
    STEP_END,
};

static void run(void *context);
static void on_logged(struct waiter *waiter);

static enum step enter(struct session *session, enum session_state state)
{
    downstream_clear_timer(&session->client);
    session->state = state;
    return STEP_AGAIN;
}

/* Goes on once the records so far are written; if they cannot be, the connection fails. */
static enum step enter_once_logged(struct session *session, enum session_state state)
{
    session->waiter.wake = on_logged;
    audit_wait(&session->proxy->enforcer->log, &session->waiter);
    return enter(session, state);
}

static void remove_pending(struct session *session)
{
    if (!session->is_pending)
        return;
    TAILQ_REMOVE(&session->proxy->pending, session, pending_link);
    session->proxy->pending_count--;
    session->is_pending = false;
}

static void add_pending(struct session *session, bool is_denied)
{
    struct proxy *proxy = session->proxy;

    remove_pending(session);
    if (proxy->pending_count++ == 0)
        TAILQ_INIT(&proxy->pending);
    if (is_denied)
        TAILQ_INSERT_HEAD(&proxy->pending, session, pending_link);
    else
        TAILQ_INSERT_TAIL(&proxy->pending, session, pending_link);
    session->is_pending = true;
}

/* The ways to end early. */

static struct client_socket socket_of(const struct session *session)
{
    return (struct client_socket){.fd = session->client.socket};
}

static enum step enter_once_denied(struct session *session, enum session_state state)
{
    session->waiter.wake = on_logged;
    attribution_wait(session->proxy->enforcer, &session->waiter);
    return enter(session, state);
}

static enum step reply(struct session *session, enum reason reason, const char *words)
{
    const struct request *request = session->request;
    bool is_mid_stream = session->state == SESSION_RELAY || (request && request->has_response);

    downstream_reply(&session->client,
                     &(struct reply){reason, words, request && request->is_head, is_mid_stream});
    if (!reason)
        return enter_once_logged(session, SESSION_LINGER);
    return enter_once_denied(session, SESSION_LINGER);
}

/* Logs a denial, explains it, and tells the client in the protocol that it speaks. */
static enum step deny(struct session *session, struct verdict verdict)
{
    AUTO_BUFFER struct buffer words = buffer_make(DENIAL_TEXT_MAX);
    const struct client *who = downstream_who(&session->client);

    verdict.action = ACTION_DENY; /* also if there was no room for its question */
    enforcer_explain_to(session->proxy->enforcer, socket_of(session), &verdict, &words);
    upstream_log_denial(&session->upstream, &verdict, request_unsent(session->request));
    /* A client with a token is not the one who edits the policy, but can check its role. */
    if (who) {
        verdict.remedy = verdict.decision.reason == REASON_FOREIGN_CREDENTIAL ? NULL : "";
        buffer_truncate(&words, 0);
        verdict_explain(&verdict, "", &words);
        buffer_printf(&words, "; the client is %s, with %s%s", who->name,
                      who->role[0] ? "the role " : "no role", who->role);
    }
    /* A stream of HTTP/2 has no socket to give back, and ends as soon as it is answered. */
    if (session->client.stream.fd >= 0)
        add_pending(session, true);
    if (push_refuse(session->request, &verdict, buffer_string(&words)))
        return enter_once_denied(session, SESSION_DRAIN);
    /* To `reply`, no reason would mean an upstream failure. */
    return reply(session, verdict.decision.reason ?: REASON_NOT_ALLOWED, buffer_string(&words));
}

/* Browsers preconnect and scripts probe ports, so for an allowed host this is only logged. */
static enum step deny_silence(struct session *session)
{
    struct downstream *client = &session->client;
    struct attempt attempt = {ATTEMPT_PREVIEW, &client->host, client->port,
                              .client = downstream_who(client), .is_approved = client->is_approved};
    struct verdict verdict = enforcer_decide(client->enforcer, &attempt, NULL);

    if (verdict.action == ACTION_DENY)
        return deny(session, verdict);
    verdict.decision.reason = REASON_NO_NAME;
    upstream_log_denial(&session->upstream, &verdict, NULL);
    downstream_reset(client);
    return enter_once_denied(session, SESSION_LINGER);
}

/* An upstream failure: HTTP clients get a 502, and others a reset. */
static enum step fail(struct session *session, const char *error)
{
    AUTO_BUFFER struct buffer words = buffer_make(DENIAL_TEXT_MAX);
    const struct downstream *client = &session->client;

    upstream_close(&session->upstream, error);
    enforcer_explain_failure(client->enforcer, &client->host, client->port, error, &words);
    return reply(session, REASON_NONE, buffer_string(&words));
}

/* Ends a connection that broke in mid-stream, with a reset on both sides. */
static enum step cut(struct session *session, const char *error)
{
    stream_abort(&session->client.stream);
    if (session->upstream.stream)
        stream_abort(session->upstream.stream);
    upstream_close(&session->upstream, error);
    return STEP_END;
}

/* SESSION_INGRESS and SESSION_REQUEST: who the client is, and what it wants. */

/* No client may hold more than is left for the others. */
static bool set_identity(struct session *session, const struct token *token)
{
    struct proxy *proxy = session->proxy;
    size_t left =
        proxy->descriptor_room + 1 - MIN(proxy->session_count, proxy->descriptor_room + 1);

    return identity_adopt(&proxy->identities, &session->client.identity, token,
                          MIN(left, proxy->enforcer->policy->limits.connections));
}

/* A token that is genuine, but expired or revoked, still says whose the denial is. */
static bool authenticate(struct session *session, struct cursor text, struct verdict *denial)
{
    struct downstream *client = &session->client;
    const struct client *who = downstream_who(client);
    bool has_room = true;
    struct token token;
    const char *fault;

    if (!client->identities->are_needed)
        return true;
    fault = identities_verify(client->identities, text, buffer_view(&client->keys->items), &token);
    if (fault || !who || strcmp(who->name, token.name) != 0 || strcmp(who->role, token.role) != 0)
        upstream_close(&session->upstream, NULL);
    if (fault)
        identity_free(client->identities, STEAL(client->identity));
    else
        has_room = set_identity(session, &token);
    fault = fault ?: downstream_token_fault(client, true);
    if (!fault && has_room) {
        remove_pending(session);
        return true;
    }
    identity_uncount(client->identities, client->identity);
    *denial = (struct verdict){.decision.reason = fault ? REASON_UNAUTHENTICATED : REASON_LIMIT,
                               .why = fault ?: "this client has too many connections open",
                               .remedy = fault ? "" : "raise limits.connections"};
    return false;
}

/* The timer runs on into REQUEST and MULTIPLEX: it covers the first head too. */
static enum step handle_ingress(struct session *session, enum ingress result,
                                struct ingress_details *details)
{
    switch (result) {
    case INGRESS_AGAIN:
        session->state = SESSION_INGRESS;
        return STEP_AGAIN;
    case INGRESS_MORE:
    case INGRESS_IDLE:
        return STEP_WAIT;
    case INGRESS_TARGET:
        return enter(session, SESSION_ADMIT);
    case INGRESS_HTTP:
        session->state = SESSION_REQUEST;
        return STEP_AGAIN;
    case INGRESS_H2:
        return session_multiplex(session) ? STEP_AGAIN : cut(session, "out of memory");
    case INGRESS_LOGIN:
        if (!authenticate(session, details->token, &details->verdict))
            return deny(session, details->verdict);
        downstream_accept_login(&session->client);
        return STEP_AGAIN;
    case INGRESS_DENIED:
        enforcer_blame_ceiling(session->proxy->enforcer, &details->verdict);
        return deny(session, details->verdict);
    case INGRESS_SILENT:
        return deny_silence(session);
    case INGRESS_FAILED:
        return cut(session, details->error.message);
    case INGRESS_LEFT:
        break;
    }
    return STEP_END;
}

static enum step step_ingress(struct session *session)
{
    struct ingress_details details;

    return handle_ingress(session, downstream_read(&session->client, &details), &details);
}

/* Between requests the client may take as long as it likes, and the origin may hang up. */
static enum step wait_idle(struct session *session, bool has_left)
{
    struct upstream_conn *upstream = &session->upstream;

    if (upstream_hides_h2(upstream) && !stream_is_quiet(upstream->stream))
        upstream_close(upstream, NULL);
    if (!has_left && (!upstream->stream || stream_is_quiet(upstream->stream)))
        return STEP_WAIT;
    if (session->client.in_tunnel && !upstream->stream && !session->client.is_inspected)
        return deny_silence(session);
    upstream_close(upstream, NULL);
    return enter(session, SESSION_LINGER);
}

/* Each request to the proxy itself must show a token. Those inside a tunnel go by the tunnel's. */
static enum step step_request(struct session *session)
{
    AUTO_BUFFER struct buffer decoded = buffer_make(2 * (size_t)TOKEN_MAX);
    struct downstream *client = &session->client;
    struct upstream_conn *upstream = &session->upstream;
    bool needs_token = client->via == VIA_HTTP && client->identities->are_needed;
    struct ingress_details details;
    struct ingress_head head;
    enum ingress result = ingress_read_head(client, &head, &details);

    if (result == INGRESS_AGAIN || result == INGRESS_MORE)
        return result == INGRESS_AGAIN ? STEP_AGAIN : STEP_WAIT;
    if (result == INGRESS_IDLE || result == INGRESS_LEFT)
        return wait_idle(session, result == INGRESS_LEFT);
    if (result == INGRESS_DENIED) {
        /* Nobody can tell whose this is, and it need not be the client of the request before. */
        upstream_close(upstream, NULL);
        if (needs_token)
            identity_free(client->identities, STEAL(client->identity));
    } else if (needs_token &&
               !authenticate(session,
                             identity_find_token(head.request.proxy_authorization, &decoded),
                             &details.verdict)) {
        ingress_refuse_head(client, &head, &details.verdict);
    } else {
        result = ingress_take_head(client, &head, &details);
    }
    if (head.length > 0 && !downstream_awaits_tunnel(client)) {
        session->request = request_new(&head, upstream, &session->proxy->pipes);
        if (!session->request)
            return cut(session, "out of memory");
    }
    if (result != INGRESS_TARGET)
        return deny(session, details.verdict);
    if (!session->request || head.has_new_target || !upstream_can_carry(upstream, &head.request))
        upstream_close(upstream, NULL);
    return enter(session, SESSION_ADMIT);
}

/* SESSION_ADMIT: the verdict. */

static struct attempt make_attempt(struct session *session, enum attempt_kind kind)
{
    const struct downstream *client = &session->client;
    const struct upstream_conn *upstream = &session->upstream;
    struct attempt attempt = downstream_attempt(client, kind, session->state == SESSION_ADMIT);

    attempt.waiter = &session->waiter;
    attempt.address = upstream->has_address && !upstream->parent_id ? &upstream->address : NULL;
    /* One whose commands are being read has yet to be admitted. */
    if (request_unsent(session->request) && session->state != SESSION_PUSH)
        request_describe(session->request, &attempt);
    return attempt;
}

static struct verdict decide(struct session *session, enum attempt_kind kind,
                             struct findings *found)
{
    struct attempt attempt = make_attempt(session, kind);
    struct verdict verdict = enforcer_decide(session->proxy->enforcer, &attempt, found);

    session->client.is_approved = verdict.is_approved;
    session->client.protocol = verdict.protocol;
    return verdict;
}

static void on_woken(struct waiter *waiter)
{
    run(CONTAINER_OF(waiter, struct session, waiter));
}

static enum step step_admit(struct session *session)
{
    struct downstream *client = &session->client;
    struct upstream_conn *upstream = &session->upstream;
    const struct http_request *request = request_unsent(session->request);
    bool was_held = session->is_held, is_open = upstream->stream;
    struct ingress_details details;
    struct findings found;
    struct verdict verdict;

    remove_pending(session);
    session->waiter.wake = on_woken;
    verdict = decide(session, is_open ? ATTEMPT_REQUEST : ATTEMPT_CONNECTION, &found);
    session->is_held =
        verdict.action == ACTION_ASK &&
        enforcer_hold(client->enforcer, &verdict, socket_of(session), &session->waiter);
    /* An address's possible owner is looked up for the check, and not to be dialled. */
    session->is_unlogged =
        verdict.action == ACTION_WAIT && !is_open &&
        host_equal(&found.other,
                   verdict.uses_parent ? &client->enforcer->parent.host : &client->host);
    switch (verdict.action) {
    case ACTION_ALLOW:
        if (is_open || upstream_join(upstream, &verdict, &found.answer)) {
            upstream_log_request(upstream, &verdict, request);
            return enter_once_logged(session, SESSION_EXCHANGE);
        }
        session->is_unlogged = upstream->pool && pool_wait(upstream->pool, &session->waiter);
        if (session->is_unlogged)
            return STEP_WAIT;
        if (downstream_enter_tunnel(client, &verdict.decision, found.answer.count > 0))
            return handle_ingress(session, INGRESS_AGAIN, &details);
        if (!upstream_open(upstream, &verdict, &found.answer, request, &details.error))
            return fail(session, details.error.message);
        return enter_once_logged(session, SESSION_DIAL);
    case ACTION_INSPECT:
        return handle_ingress(session, downstream_inspect(client, &details), &details);
    case ACTION_READ:
        return enter(session, SESSION_PUSH);
    case ACTION_RENAME:
        client->host = found.other;
        return STEP_AGAIN;
    case ACTION_WAIT:
        if (waiter_is_first(&session->waiter))
            upstream_log_lookup(upstream, &found.other);
        return STEP_WAIT;
    default:
        if (session->is_held)
            return STEP_WAIT;
        if (was_held && (verdict.decision.reason == REASON_NOT_ALLOWED ||
                         verdict.decision.reason == REASON_PORT))
            verdict.why = "it was not approved";
        return deny(session, verdict);
    }
}

static enum step step_push(struct session *session)
{
    enum progress progress = push_read(session->request);

    if (progress == PROGRESS_DONE)
        return enter(session, SESSION_ADMIT);
    if (progress == PROGRESS_CUT)
        return cut(session, "out of memory");
    return progress == PROGRESS_MOVED ? STEP_AGAIN : STEP_WAIT;
}

static enum step step_drain(struct session *session)
{
    enum progress progress = push_drain(session->request);

    if (progress == PROGRESS_DONE || progress == PROGRESS_CUT)
        return enter(session, SESSION_LINGER);
    return progress == PROGRESS_MOVED ? STEP_YIELD : STEP_WAIT;
}

bool session_recheck(struct session *session)
{
    struct findings found;
    struct verdict verdict = decide(session, ATTEMPT_RECHECK, &found);
    const char *error = upstream_recheck(&session->upstream, &verdict);

    session->is_stale = false;
    if (error)
        cut(session, error);
    return !error;
}

/* The upload meter has run out. That cuts the connection, except in observe mode. */
static enum step overdraw(struct session *session)
{
    struct attempt attempt = make_attempt(session, ATTEMPT_RECHECK);
    struct stream *origin = session->upstream.stream;
    struct findings found;
    struct verdict verdict;

    attempt.is_overdrawn = true;
    verdict = enforcer_decide(session->proxy->enforcer, &attempt, &found);
    if (verdict.action == ACTION_ALLOW) {
        upstream_log_verdict(&session->upstream, &verdict);
        origin->meter.limit = UINT64_MAX;
        origin->is_overdrawn = false;
        return enter_once_logged(session, session->state);
    }
    stream_abort(origin);
    if (verdict_cause(&verdict) == REASON_UPLOAD_BUDGET)
        upstream_close(&session->upstream, "its upload budget is spent");
    return deny(session, verdict);
}

/* SESSION_DIAL, and the states that carry data. */

static enum step step_dial(struct session *session)
{
    struct error error;

    switch (upstream_step(&session->upstream, request_unsent(session->request), &error)) {
    case UPSTREAM_WAIT:
        return STEP_WAIT;
    case UPSTREAM_FAILED:
        return fail(session, error.message);
    case UPSTREAM_RECHECK:
        if (session->needs_keep_alive)
            socket_keep_alive(session->upstream.stream->fd);
        return session_recheck(session) ? STEP_AGAIN : STEP_END;
    case UPSTREAM_READY:
        break;
    }
    if (downstream_awaits_tunnel(&session->client))
        downstream_grant_tunnel(&session->client);
    return enter(session, session->request ? SESSION_EXCHANGE : SESSION_RELAY);
}

/* Passes bytes both ways, unread, until both directions have ended. */
static enum step step_relay(struct session *session)
{
    struct stream *client = &session->client.stream, *origin = session->upstream.stream;
    enum io outward = stream_pump(client, origin, &session->proxy->pipes, STREAM_TURN);
    enum io inward = stream_pump(origin, client, &session->proxy->pipes, STREAM_TURN);
    const struct stream *survivor = NULL;
    bool is_over;

    if (outward == IO_FAILED || inward == IO_FAILED)
        return cut(session, strerror(inward == IO_FAILED ? origin->error : client->error));
    is_over = stream_pass_ends(client, outward, origin, inward);
    /* A peer that has closed altogether hears no more, but the other gets all that it sent. */
    if (outward == IO_ENDED && client->is_broken)
        survivor = origin;
    else if (inward == IO_ENDED && origin->is_broken)
        survivor = client;
    if (is_over || (survivor && stream_backlog(survivor) == 0)) {
        upstream_close(&session->upstream, NULL);
        return STEP_END;
    }
    /* A write that fails makes its stream readable, and the first pump may have missed that. */
    if (outward == IO_MOVED || inward == IO_MOVED ||
        (client->is_broken && client->is_readable && !client->has_ended && stream_flush(origin)))
        return STEP_YIELD;
    if (survivor)
        downstream_set_timer(&session->client, BACKLOG_POLL_MS);
    return STEP_WAIT;
}

static enum step step_exchange(struct session *session)
{
    struct findings found;
    struct error error;
    enum request_result result = request_step(session->request, &error);

    switch (result) {
    case REQUEST_WAIT:
        return STEP_WAIT;
    case REQUEST_YIELD:
        return STEP_YIELD;
    case REQUEST_NEXT:
    case REQUEST_UPGRADED:
        request_free(STEAL(session->request));
        return enter(session, result == REQUEST_NEXT ? SESSION_REQUEST : SESSION_RELAY);
    case REQUEST_LAST:
        return enter(session, SESSION_LINGER);
    case REQUEST_DENIED:
        stream_abort(session->upstream.stream);
        return deny(session, request_denial(session->request, &found));
    case REQUEST_FAILED:
        return fail(session, error.message);
    case REQUEST_BROKEN:
        break;
    }
    return cut(session, error.message);
}

static enum step step_multiplex(struct session *session)
{
    if (h2_client_step(session->h2))
        return STEP_WAIT;
    h2_client_free(STEAL(session->h2));
    return enter(session, SESSION_LINGER);
}

static enum step step_linger(struct session *session)
{
    return downstream_linger(&session->client) ? STEP_END : STEP_WAIT;
}

static void run_steps(struct session *session, enum step step)
{
    static enum step (*const steps[])(struct session *) = {
        [SESSION_INGRESS] = step_ingress,     [SESSION_REQUEST] = step_request,
        [SESSION_ADMIT] = step_admit,         [SESSION_DIAL] = step_dial,
        [SESSION_RELAY] = step_relay,         [SESSION_EXCHANGE] = step_exchange,
        [SESSION_MULTIPLEX] = step_multiplex, [SESSION_LINGER] = step_linger,
        [SESSION_PUSH] = step_push,           [SESSION_DRAIN] = step_drain,
    };

    while (step == STEP_AGAIN && !session->waiter.queue) {
        step = steps[session->state](session);
        if (step != STEP_END && session->upstream.stream && session->upstream.stream->is_overdrawn)
            step = overdraw(session);
    }
    if (step == STEP_YIELD)
        downstream_set_timer(&session->client, 0);
    else if (step == STEP_END)
        session_free(session);
}

static void run(void *context)
{
    struct session *session = context;
    bool is_cut = session->is_stale && session->upstream.stream && !session_recheck(session);

    run_steps(session, is_cut ? STEP_END : STEP_AGAIN);
}

static void on_logged(struct waiter *waiter)
{
    struct session *session = CONTAINER_OF(waiter, struct session, waiter);

    if (audit_works(&session->proxy->enforcer->log) || session->state == SESSION_LINGER)
        run(session);
    else
        run_steps(session, fail(session, "the log cannot be written"));
}

/* Making and freeing sessions, within the limits on their number. */

/* Takes `fd`, even if it fails. */
static struct session *session_new(struct proxy *proxy, int fd, const struct address *source)
{
    AUTO_FREE struct session *session = calloc(1, sizeof(*session));

    if (!session) {
        fd_close(&fd);
        return NULL;
    }
    session->client.enforcer = proxy->enforcer;
    session->client.keys = &proxy->keys;
    session->client.identities = &proxy->identities;
    if (!downstream_open(&session->client, &proxy->poller, fd, source, run, session))
        return NULL;
    session->upstream.client = &session->client;
    session->proxy = proxy;
    session->accepted_at = (uint32_t)clock_now();
    LIST_INSERT_HEAD(&proxy->sessions, session, link);
    proxy->session_count++;
    return STEAL(session);
}

void session_free(struct session *session)
{
    struct enforcer *enforcer = session->proxy->enforcer;
    struct upstream_conn *upstream = &session->upstream;
    const struct http_request *request = request_unsent(session->request);
    bool owns_pool = session->client.stream.fd >= 0;
    struct findings found;
    struct verdict verdict;

    h2_client_free(session->h2);
    if (session->is_held) {
        verdict = decide(session, ATTEMPT_PREVIEW, &found);
        verdict.why = "nobody approved it";
        upstream_log_denial(upstream, &verdict, request);
        enforcer_explain(enforcer, &verdict, NULL);
    }
    /* In a full log, the `lookup` record has to do. */
    if (session->is_unlogged && !audit_is_full(&enforcer->log)) {
        verdict = decide(session, ATTEMPT_PREVIEW, &found);
        upstream_open(upstream, &verdict, NULL, request, NULL);
    }
    /* The kernel goes on delivering after a close, but not after a reset. */
    if (upstream->id && !(upstream->stream && upstream->stream->is_shut))
        cut(session, "the gate closed it");
    upstream_close(upstream, NULL);
    request_free(session->request);
    downstream_close(&session->client);
    waiter_cancel(&session->waiter);
    if (owns_pool)
        pool_free(upstream->pool);
    remove_pending(session);
    if (session->proxy->next_to_recheck == session)
        session->proxy->next_to_recheck = LIST_NEXT(session, link);
    LIST_REMOVE(session, link);
    session->proxy->session_count--;
    free(session);
}

/* Other denials wait for the log and linger. This one cannot: the descriptor is needed back. */
static void refuse_excess(struct session *session, const char *why, const char *remedy)
{
    struct downstream *client = &session->client;
    struct host host = host_from_address(&client->destination.address);
    struct verdict verdict = {.decision.reason = REASON_LIMIT, .why = why, .remedy = remedy};

    if (client->via == VIA_TRANSPARENT) {
        enforcer_name_address(client->enforcer, &client->destination, &host);
        verdict.host = &host;
        verdict.port = client->port;
    }
    deny(session, verdict);
    stream_flush(&client->stream);
    session_free(session);
}

/* Returns the remedy if too many connections are open, and else NULL. */
static const char *find_excess(const struct proxy *proxy)
{
    /* With tokens, the limit is for each client. */
    if (!proxy->identities.are_needed &&
        proxy->session_count > proxy->enforcer->policy->limits.connections)
        return "raise limits.connections";
    return proxy->session_count > proxy->descriptor_room ? "raise the hard limit on open files"
                                                         : NULL;
}

/* Connections that say nothing, or that were denied, must not keep out one that may pass. */
static bool make_room(struct proxy *proxy)
{
    struct session *first = TAILQ_FIRST(&proxy->pending);
    const char *excess = find_excess(proxy);
    bool has_too_many_unauthenticated =
        proxy->identities.are_needed &&
        proxy->pending_count > MIN(UNAUTHENTICATED_MAX - 1, proxy->descriptor_room / 4);

    if (first && (has_too_many_unauthenticated || (excess && first->state == SESSION_LINGER)))
        session_free(first);
    else if (first && excess && (uint32_t)clock_now() - first->accepted_at >= STALLED_MS)
        refuse_excess(first, "its handshake had stalled, and too many connections are open",
                      excess);
    return !find_excess(proxy);
}

static struct downstream *spawn_for_h2(void *owner)
{
    const struct session *parent = owner;
    const struct identity *identity = parent->client.identity;
    struct session *session = session_new(parent->proxy, -1, &parent->client.source);

    if (!session)
        return NULL;
    if (!make_room(parent->proxy) || (identity && !set_identity(session, &identity->token))) {
        session_free(session);
        return NULL;
    }
    downstream_inherit(&session->client, &parent->client);
    session->upstream.pool = parent->upstream.pool;
    session->state = SESSION_REQUEST;
    return &session->client;
}

static bool awaits_request(const void *owner)
{
    const struct session *session = owner;

    return session->state == SESSION_REQUEST &&
           !(session->upstream.speaks_h2 && h2_origin_is_busy(session->upstream.stream));
}

static bool was_refused(const void *owner)
{
    const struct session *session = owner;

    return session->request && session->request->was_refused;
}

static void end_for_h2(void *owner, const char *error)
{
    struct session *session = owner;

    if (error)
        cut(session, error);
    upstream_close(&session->upstream, NULL);
    session_free(session);
}

static void log_for_h2(void *owner, enum reason reason, const char *why)
{
    AUTO_BUFFER struct buffer words = buffer_make(DENIAL_TEXT_MAX);
    struct session *session = owner;
    const struct downstream *client = &session->client;
    struct verdict verdict = {
        .decision.reason = reason, .host = &client->host, .port = client->port, .why = why};

    enforcer_explain_to(client->enforcer, socket_of(session), &verdict, &words);
    upstream_log_denial(&session->upstream, &verdict, NULL);
}

bool session_multiplex(struct session *session)
{
    static const struct h2_callbacks callbacks = {spawn_for_h2, log_for_h2, awaits_request,
                                                  was_refused, end_for_h2};

    session->state = SESSION_MULTIPLEX;
    session->upstream.pool = pool_new(&session->proxy->pools, session->proxy->base,
                                      &session->client.host, session->client.port);
    session->h2 = session->upstream.pool ? h2_client_new(&session->client, &callbacks) : NULL;
    return session->h2;
}

void proxy_accept(struct proxy *proxy, int fd, enum listener_kind kind,
                  const struct address *source)
{
    struct session *session = session_new(proxy, fd, source);

    if (!session)
        return;
    if (!downstream_begin(&session->client, kind)) {
        session_free(session);
    } else if (!make_room(proxy)) {
        refuse_excess(session, "too many connections are open", find_excess(proxy));
    } else {
        add_pending(session, false);
        session->waiter.wake = on_woken;
        session->client.program = attribution_inquire(proxy->enforcer, fd, &session->waiter);
        run(session);
    }
}
