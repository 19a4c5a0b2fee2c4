#include "proxy/pool.h"

#include "base/hash.h"

enum {
    /* RFC 9113 §6.5.2 advises no fewer. To wait for the origin's word would cost a round trip. */
    PRESUMED_SLOTS = 100
};

struct pool {
    LIST_HEAD(, pool_conn) conns;
    struct h2_sharing sharing;
    uint64_t origin, *hint; /* its hash, and its place in http1_origins */
    size_t dial_count;
    bool has_failed; /* the latest dial did, and those who waited must not now fail one by one */
    struct waiters waiters;
    struct event wake; /* a timer, since a dial may end while its caller walks the sessions */
};

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    waiters_wake(context);
}

struct pool *pool_new(struct pools *pools, struct event_base *base, const struct host *host,
                      uint16_t port)
{
    uint64_t origin = hash_bytes(cursor_from_string(host_format(host, port).text), 0);
    struct pool *pool = malloc(sizeof(*pool));

    if (!pool)
        return NULL;
    *pool = (struct pool){.sharing = {PRESUMED_SLOTS, &pools->lent},
                          .origin = origin,
                          .hint = &pools->http1_origins[origin % POOL_HINTS]};
    TAILQ_INIT(&pool->waiters);
    evtimer_assign(&pool->wake, base, on_timer, &pool->waiters);
    return pool;
}

void pool_free(struct pool *pool)
{
    if (pool)
        event_del(&pool->wake);
    free(pool);
}

struct pool_conn *pool_find(const struct pool *pool, uint64_t parent_id,
                            const struct answer *vetted)
{
    struct pool_conn *conn;

    LIST_FOREACH(conn, &pool->conns, link) {
        if (conn->parent_id != parent_id || !h2_origin_has_room(conn->h2))
            continue;
        for (size_t i = 0; i < vetted->count; i++)
            if (address_equal(&conn->address, &vetted->addresses[i]))
                return conn;
    }
    return NULL;
}

bool pool_wait(struct pool *pool, struct waiter *waiter)
{
    const struct waiter *earlier;
    uint64_t count = 0;

    if (pool->has_failed || *pool->hint == pool->origin)
        return false;
    TAILQ_FOREACH(earlier, &pool->waiters, link)
        count++;
    if (count >= (uint64_t)pool->dial_count * (pool->sharing.slots_max - 1))
        return false;
    waiter_enqueue(waiter, &pool->waiters);
    return true;
}

void pool_begin_dial(struct pool *pool)
{
    pool->dial_count++;
}

void pool_end_dial(struct pool *pool, enum pool_dial outcome)
{
    pool->dial_count--;
    if (outcome != POOL_DIAL_ABANDONED)
        pool->has_failed = outcome == POOL_DIAL_FAILED;
    if (outcome == POOL_DIAL_HTTP1)
        *pool->hint = pool->origin;
    else if (outcome == POOL_DIAL_HTTP2 && *pool->hint == pool->origin)
        *pool->hint = 0;
    evtimer_add(&pool->wake, &(struct timeval){0});
}

struct pool_conn *pool_conn_new(struct pool *pool, struct stream *socket)
{
    AUTO_FREE struct pool_conn *conn = calloc(1, sizeof(*conn));

    if (!conn || !(conn->h2 = h2_origin_new(socket, pool ? &pool->sharing : NULL)))
        return NULL;
    conn->pool = pool;
    if (pool)
        LIST_INSERT_HEAD(&pool->conns, conn, link);
    return STEAL(conn);
}

bool pool_conn_leave(struct pool_conn *conn, uint64_t sent, uint64_t received, const char *error)
{
    conn->sent += sent;
    conn->received += received;
    if (error)
        error_set(&conn->error, "%s", error);
    return !h2_origin_has_slots(conn->h2);
}

void pool_conn_free(struct pool_conn *conn)
{
    if (conn->pool)
        LIST_REMOVE(conn, link);
    h2_origin_free(conn->h2, conn->is_aborted);
    free(conn);
}
