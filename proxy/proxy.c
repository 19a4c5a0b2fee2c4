#include "proxy/proxy.h"

#include "base/yield.h"
#include "proxy/h2/client.h"

/* Most connections are over before keep-alive could matter. The newest are at the front. */
void proxy_tick(struct proxy *proxy)
{
    int64_t now = time(NULL);
    struct session *session;

    for (session = LIST_FIRST(&proxy->sessions); session && !session->needs_keep_alive;
         session = LIST_NEXT(session, link)) {
        session->needs_keep_alive = true;
        if (session->upstream.stream)
            socket_keep_alive(session->upstream.stream->fd);
    }
    pipes_trim(&proxy->pipes);
    if (!uploads_need_room(&proxy->enforcer->shared->uploads))
        return;
    /* An open connection outlives its token, and so must the account that it draws on. */
    LIST_FOREACH(session, &proxy->sessions, link) {
        struct stream *stream = session->upstream.stream;

        for (const struct meter *meter = stream ? &stream->meter : NULL; meter;
             meter = meter->next) {
            struct upload_account *account =
                meter->spent ? CONTAINER_OF(meter->spent, struct upload_account, spent) : NULL;

            if (account)
                account->expires = MAX(account->expires, now);
        }
    }
    uploads_expire(&proxy->enforcer->shared->uploads, now);
}

/* The session ends later, on its timer: freeing it here could free others in the caller's list. */
static void wind_down(struct session *session)
{
    if (session->h2)
        h2_client_wind_down(session->h2);
    else if (session->state == SESSION_REQUEST &&
             (session->upstream.stream || session->client.is_inspected) &&
             session->client.stream.fd >= 0 && !stream_has_input(&session->client.stream))
        downstream_set_timer(&session->client, 0);
}

void proxy_mark_stale(struct proxy *proxy)
{
    struct session *session;

    LIST_FOREACH(session, &proxy->sessions, link)
        session->is_stale = session->upstream.stream != NULL;
    proxy->next_to_recheck = LIST_FIRST(&proxy->sessions);
}

void proxy_recheck(struct proxy *proxy)
{
    for (struct session *session; (session = proxy->next_to_recheck); yield_point()) {
        proxy->next_to_recheck = LIST_NEXT(session, link);
        if (session->is_stale && session->upstream.stream && !session_recheck(session))
            session_free(session);
        else if (session->client.identity && downstream_token_fault(&session->client, false))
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
    proxy->identities.are_needed |= keyring_take(&items, KEY_ISSUER, &item);
    items = buffer_view(&proxy->keys.items);
    enforcer->bypass = keyring_take(&items, KEY_BYPASS, &item) ? item.value : cursor_make(NULL, 0);
    items = buffer_view(&proxy->keys.items);
    if (keyring_take(&items, KEY_PARENT, &item) &&
        !parent_parse(item.value, &enforcer->parent, error))
        return false;
    proxy_mark_stale(proxy);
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
    const struct stream *origin = session->upstream.stream;

    if (session->state == SESSION_LINGER || session->is_held)
        return false;
    if (origin)
        return !origin->is_broken && (!origin->is_shut || stream_backlog(origin) > 0);
    if (session->state != SESSION_ADMIT && session->state != SESSION_DIAL)
        return true; /* it has yet to read its client's end, which is there by now */
    return session->client.protocol != PROTOCOL_TLS && stream_has_input(&session->client.stream);
}

size_t proxy_count_undelivered(const struct proxy *proxy, uint64_t *progress)
{
    const struct session *session;
    size_t count = 0;

    *progress = 0;
    LIST_FOREACH(session, &proxy->sessions, link) {
        count += has_undelivered(session);
        *progress += session->state + session->client.state + session->upstream.state;
        if (session->upstream.stream)
            *progress +=
                2 * session->upstream.stream->sent - stream_backlog(session->upstream.stream);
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
