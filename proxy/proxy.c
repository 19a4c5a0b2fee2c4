#include "proxy/proxy.h"

#include "base/clock.h"

#include "proxy/admission.h"
#include "proxy/h2/client.h"
#include "proxy/identity.h"
#include "proxy/session.h"

enum {
    UNAUTHENTICATED_MAX = 4096,
    STALLED_MS = 3000
};

/* Other denials wait for the log and linger. This one cannot: the descriptor is needed back. */
static void refuse_excess(struct session *session, const char *why, const char *remedy)
{
    struct host host = host_from_address(&session->destination.address);
    struct verdict verdict = {
        .decision.reason = REASON_LIMIT,
        .why = why,
        .remedy = remedy,
    };

    if (session->via == VIA_TRANSPARENT) {
        enforcer_name_address(session->proxy->enforcer, &session->destination, &host);
        verdict.host = &host;
        verdict.port = session->port;
    }
    session_deny(session, &verdict);
    stream_flush(&session->client);
    session_free(session);
}

/* If more connections are open than may be, the remedy for that. */
static const char *find_excess(const struct proxy *proxy)
{
    /* With tokens, the limit is for each client. */
    if (!proxy->identities.are_needed &&
        proxy->session_count > proxy->enforcer->policy->limits.connections)
        return "raise limits.connections";
    return proxy->session_count > proxy->descriptor_room ? "raise the hard limit on open files"
                                                         : NULL;
}

void proxy_remove_pending(struct session *session)
{
    if (!session->is_pending)
        return;
    TAILQ_REMOVE(&session->proxy->pending, session, pending_link);
    session->proxy->pending_count--;
    session->is_pending = false;
}

static void add_pending(struct session *session, bool is_first_to_go)
{
    struct proxy *proxy = session->proxy;

    if (proxy->pending_count++ == 0)
        TAILQ_INIT(&proxy->pending);
    if (is_first_to_go)
        TAILQ_INSERT_HEAD(&proxy->pending, session, pending_link);
    else
        TAILQ_INSERT_TAIL(&proxy->pending, session, pending_link);
    session->is_pending = true;
}

/* A stream of HTTP/2 has no socket, and ends as soon as it is answered. */
void proxy_mark_denied(struct session *session)
{
    proxy_remove_pending(session);
    if (session->client.fd >= 0)
        add_pending(session, true);
}

/* Connections that say nothing, or that were denied, must not keep out one that may pass. */
static void evict_pending(struct proxy *proxy)
{
    struct session *first = TAILQ_FIRST(&proxy->pending);
    const char *excess = find_excess(proxy);
    bool has_too_many_unauthenticated =
        proxy->identities.are_needed &&
        proxy->pending_count > MIN(UNAUTHENTICATED_MAX - 1, proxy->descriptor_room / 4);

    if (!first)
        return;
    if (has_too_many_unauthenticated || (excess && first->state == SESSION_LINGER))
        session_free(first);
    else if (excess && clock_now() - first->opened_at >= STALLED_MS)
        refuse_excess(first, "its handshake had stalled, and too many connections are open",
                      excess);
}

bool proxy_make_room(struct proxy *proxy)
{
    evict_pending(proxy);
    return !find_excess(proxy);
}

void proxy_accept(struct proxy *proxy, int fd, enum listener_kind kind,
                  const struct address *client)
{
    struct session *session = session_new(proxy, fd, kind, client);

    if (!session)
        return;
    session->opened_at = clock_now();
    if (!proxy_make_room(proxy)) {
        refuse_excess(session, "too many connections are open", find_excess(proxy));
        return;
    }
    add_pending(session, false);
    session_run(session);
}

/* An open connection outlives its token, and so must the account that it draws on. */
static void expire_uploads(struct proxy *proxy)
{
    int64_t now = time(NULL);
    struct session *session;

    LIST_FOREACH(session, &proxy->sessions, link) {
        if (session->origin && session->origin->meter.spent) {
            struct upload_account *account =
                CONTAINER_OF(session->origin->meter.spent, struct upload_account, spent);

            account->expires = MAX(account->expires, now);
        }
    }
    uploads_expire(&proxy->enforcer->shared->uploads, now);
}

/* Most connections are over before keep-alive could matter. The newest are at the front. */
void proxy_tick(struct proxy *proxy)
{
    for (struct session *session = LIST_FIRST(&proxy->sessions); session && !session->has_lasted;
         session = LIST_NEXT(session, link)) {
        session->has_lasted = true;
        if (session->origin)
            socket_keep_alive(session->origin->fd);
    }
    pipes_trim(&proxy->pipes);
    if (uploads_need_room(&proxy->enforcer->shared->uploads))
        expire_uploads(proxy);
}

/* Through a timer, since one session's end may free others. */
static void wind_down(struct session *session)
{
    if (session->h2)
        h2_client_wind_down(session->h2);
    else if (session->state == SESSION_REQUEST && (session->origin || session->is_inspected) &&
             session->client.fd >= 0 && !stream_has_input(&session->client))
        session_set_timer(session, 0);
}

void proxy_recheck(struct proxy *proxy)
{
    for (struct session *session = LIST_FIRST(&proxy->sessions), *next; session; session = next) {
        next = LIST_NEXT(session, link);
        if (session->origin && !upstream_holds(session))
            session_free(session);
        else if (session->who && identity_fault(session, false))
            wind_down(session);
    }
}

bool proxy_set_keys(struct proxy *proxy, struct cursor items, struct error *error)
{
    struct enforcer *enforcer = proxy->enforcer;
    struct key_item item;

    enforcer->parent = (struct parent){0};
    if (!tls_keys_replace(&proxy->keys, items))
        return error_no_memory(error);
    proxy->identities.are_needed |= keyring_take(&items, KEY_TOKEN, &item);
    items = buffer_view(&proxy->keys.items);
    enforcer->bypass = keyring_take(&items, KEY_BYPASS, &item) ? item.value : cursor_make(NULL, 0);
    items = buffer_view(&proxy->keys.items);
    if (keyring_take(&items, KEY_PARENT, &item) &&
        !parent_parse(item.value, &enforcer->parent, error))
        return false;
    proxy_recheck(proxy);
    return true;
}

void proxy_wind_down(struct proxy *proxy)
{
    struct session *session;

    LIST_FOREACH(session, &proxy->sessions, link)
        wind_down(session);
}

/* A TLS client that never heard from its server has sent nothing but a hello. */
static bool has_undelivered(const struct session *session)
{
    const struct stream *origin = session->origin;

    if (session->state == SESSION_LINGER || session->is_held)
        return false;
    if (origin)
        return !origin->is_broken && (!origin->is_shut || stream_backlog(origin) > 0);
    if (session->state != SESSION_ADMIT && session->state != SESSION_DIAL)
        return true; /* it has yet to read its client's end, which is there by now */
    return session->protocol != PROTOCOL_TLS && stream_has_input(&session->client);
}

size_t proxy_count_undelivered(const struct proxy *proxy, uint64_t *progress)
{
    const struct session *session;
    size_t count = 0;

    *progress = 0;
    LIST_FOREACH(session, &proxy->sessions, link) {
        count += has_undelivered(session);
        *progress += session->state;
        if (session->origin)
            *progress += 2 * session->origin->sent - stream_backlog(session->origin);
    }
    return count;
}

void proxy_free(struct proxy *proxy)
{
    while (!LIST_EMPTY(&proxy->sessions))
        session_free(LIST_FIRST(&proxy->sessions));
    tls_keys_free(&proxy->keys);
    identities_free(&proxy->identities);
}
