#include "proxy/session.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "proxy/admission.h"
#include "proxy/exchange.h"
#include "proxy/h2/client.h"
#include "proxy/identity.h"
#include "proxy/ingress/socks.h"
#include "proxy/parent.h"

static enum step (*const steps[])(struct session *) = {
    [SESSION_IDENTIFY] = transparent_identify,
    [SESSION_SNIFF] = transparent_sniff,
    [SESSION_PEEK] = peek_step,
    [SESSION_GREET] = explicit_greet,
    [SESSION_UNWRAP] = explicit_unwrap,
    [SESSION_SOCKS_GREETING] = socks_greet,
    [SESSION_SOCKS_LOGIN] = socks_log_in,
    [SESSION_SOCKS_REQUEST] = socks_read_request,
    [SESSION_HELLO] = tls_read_hello,
    [SESSION_REQUEST] = request_read,
    [SESSION_ADMIT] = admission_step,
    [SESSION_DIAL] = upstream_dial,
    [SESSION_PARENT_TLS] = parent_greet,
    [SESSION_PARENT_REPLY] = parent_read_reply,
    [SESSION_DECRYPT] = inspect_greet_client,
    [SESSION_ENCRYPT] = inspect_greet_origin,
    [SESSION_MULTIPLEX] = h2_client_step,
    [SESSION_RELAY] = relay_step,
    [SESSION_EXCHANGE] = exchange_step,
    [SESSION_LINGER] = linger_step,
};

static void carry_on(struct session *session, enum step step)
{
    while (step == STEP_AGAIN && !session->waiter.queue) {
        step = steps[session->state](session);
        if (step != STEP_END && session->origin && session->origin->meter.is_overdrawn)
            step = upstream_overdraw(session);
    }
    if (step == STEP_YIELD)
        session_set_timer(session, 0);
    else if (step == STEP_END)
        session_free(session);
}

void session_run(void *context)
{
    carry_on(context, STEP_AGAIN);
}

void session_on_event(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    session_run(context);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct session *session = context;

    session->has_expired = true;
    session_run(session);
}

void session_set_timer(struct session *session, uint64_t milliseconds)
{
    struct timeval interval = clock_interval(milliseconds);

    session->has_expired = false;
    evtimer_add(&session->timer, &interval);
}

void session_clear_timer(struct session *session)
{
    session->has_expired = false;
    evtimer_del(&session->timer);
}

/* Takes `fd`, even if it fails. */
static struct session *session_make(struct proxy *proxy, int fd, const struct address *client)
{
    AUTO_FREE struct session *session = calloc(1, sizeof(*session));

    if (!session) {
        fd_close(&fd);
        return NULL;
    }
    if (!stream_open(&session->client, &proxy->poller, fd, session_run, session))
        return NULL;
    session->client.is_readable = session->client.is_writable = true;
    session->proxy = proxy;
    session->client_address = *client;
    evtimer_assign(&session->timer, proxy->base, on_timer, session);
    LIST_INSERT_HEAD(&proxy->sessions, session, link);
    proxy->session_count++;
    return STEAL(session);
}

struct session *session_new(struct proxy *proxy, int fd, enum listener_kind kind,
                            const struct address *client)
{
    struct session *session = session_make(proxy, fd, client);

    if (!session)
        return NULL;
    if (kind == LISTENER_TRANSPARENT &&
        !socket_destination(fd, address_family(client), &session->destination)) {
        session_free(session);
        return NULL;
    }
    session->port = session->destination.port;
    if (kind == LISTENER_EXPLICIT) {
        session->state = SESSION_GREET;
        session->via = VIA_HTTP;
        session->protocol = PROTOCOL_HTTP;
        session_set_timer(session, SESSION_HEAD_TIMEOUT_MS);
    }
    return session;
}

struct session *session_spawn(const struct session *parent)
{
    struct session *session = session_make(parent->proxy, -1, &parent->client_address);

    if (!session)
        return NULL;
    if (!proxy_make_room(parent->proxy) || !identity_inherit(session, parent)) {
        session_free(session);
        return NULL;
    }
    session->state = SESSION_REQUEST;
    session->via = parent->via;
    session->protocol = parent->protocol;
    session->in_tunnel = true;
    session->is_inspected = parent->is_inspected;
    session->is_approved = parent->is_approved;
    session->host = parent->host;
    session->port = parent->port;
    session->destination = parent->destination;
    return session;
}

void session_free(struct session *session)
{
    h2_client_free(session->h2);
    upstream_abandon(session);
    waiter_cancel(&session->waiter);
    event_del(&session->timer);
    stream_close(&session->client);
    exchange_free(session->exchange);
    identity_drop(session);
    proxy_remove_pending(session);
    LIST_REMOVE(session, link);
    session->proxy->session_count--;
    free(session);
}

enum step session_enter(struct session *session, enum session_state state)
{
    session_clear_timer(session);
    session->state = state;
    return STEP_AGAIN;
}

enum step session_enter_timed(struct session *session, enum session_state state)
{
    session_set_timer(session, SESSION_HEAD_TIMEOUT_MS);
    session->state = state;
    return STEP_AGAIN;
}

static void on_logged(struct waiter *waiter)
{
    struct session *session = CONTAINER_OF(waiter, struct session, waiter);

    if (audit_works(&session->proxy->enforcer->log) || session->state == SESSION_LINGER)
        session_run(session);
    else
        carry_on(session, session_fail(session, "the log cannot be written"));
}

enum step session_enter_once_logged(struct session *session, enum session_state state)
{
    session->waiter.wake = on_logged;
    audit_wait(&session->proxy->enforcer->log, &session->waiter);
    return session_enter(session, state);
}
