#include "dns/upstream.h"

#include <ares.h>
#include <event2/event_struct.h>
#include <stdio.h>
#include <sys/queue.h>
#include <sys/random.h>

#include "base/buffer.h"

/* A silent server fails after 1.5 s + 3 s, just before a client's usual 5 s are up. */
enum {
    FIRST_TIMEOUT_MS = 1500,
    TRIES = 2
};

enum {
    FIRST_HIGH_PORT = 61000,
    BIND_TRIES = 8
};

struct watched_socket {
    LIST_ENTRY(watched_socket) link;
    struct event event;
};

struct upstream {
    struct event_base *base;
    ares_channel channel;
    struct event *timer;
    bool is_deaf; /* to a socket that could not be watched */
    LIST_HEAD(, watched_socket) sockets;
};

static void on_event(evutil_socket_t fd, short events, void *context);

static void unwatch(struct upstream *upstream, ares_socket_t fd)
{
    struct watched_socket *watched;

    LIST_FOREACH(watched, &upstream->sockets, link) {
        if (event_get_fd(&watched->event) == fd) {
            LIST_REMOVE(watched, link);
            event_del(&watched->event);
            free(watched);
            return;
        }
    }
}

static bool watch(struct upstream *upstream, ares_socket_t fd, short events)
{
    AUTO_FREE struct watched_socket *watched = malloc(sizeof(*watched));

    if (!watched)
        return false;
    event_assign(&watched->event, upstream->base, fd, (short)(events | EV_PERSIST), on_event,
                 upstream);
    if (event_add(&watched->event, NULL) < 0)
        return false;
    LIST_INSERT_HEAD(&upstream->sockets, watched, link);
    watched = NULL;
    return true;
}

static void on_socket_state(void *context, ares_socket_t fd, int readable, int writable)
{
    struct upstream *upstream = context;
    short events = (short)((readable ? EV_READ : 0) | (writable ? EV_WRITE : 0));

    unwatch(upstream, fd);
    if (events && !watch(upstream, fd, events))
        upstream->is_deaf = true;
}

static void arm_timer(struct upstream *upstream)
{
    struct timeval interval;

    if (ares_timeout(upstream->channel, NULL, &interval))
        evtimer_add(upstream->timer, &interval);
    else
        evtimer_del(upstream->timer);
}

/* c-ares keeps a socket while any query is open, so under load one that is not watched would stay
 * for good. Cancelling every query closes it. */
static void on_event(evutil_socket_t fd, short events, void *context)
{
    struct upstream *upstream = context;

    if (upstream->is_deaf) {
        upstream->is_deaf = false;
        ares_cancel(upstream->channel);
    } else {
        ares_process_fd(upstream->channel, events & EV_READ ? fd : ARES_SOCKET_BAD,
                        events & EV_WRITE ? fd : ARES_SOCKET_BAD);
    }
    arm_timer(upstream);
}

/*
 * Connection tracking remembers that a workload's query from some port was redirected, and would do
 * the same to ours from that port. So ours come from above the ports that the kernel hands out.
 */
static int bind_high_port(ares_socket_t fd, int type, UNUSED void *context)
{
    union socket_address local = {0};
    socklen_t size = sizeof(local);
    uint16_t ports[BIND_TRIES];

    if (type != SOCK_DGRAM || getsockname(fd, &local.any, &size) < 0 ||
        getrandom(ports, sizeof(ports), 0) != sizeof(ports))
        return ARES_SUCCESS;
    for (size_t i = 0; i < ARRAY_SIZE(ports); i++) {
        local.v4.sin_port = htons(FIRST_HIGH_PORT + ports[i] % (UINT16_MAX - FIRST_HIGH_PORT));
        if (bind(fd, &local.any, size) == 0) /* the port is in the same place for both families */
            break;
    }
    return ARES_SUCCESS;
}

struct upstream *upstream_new(struct event_base *base, uint16_t udp_size, bool shares_network,
                              struct error *error)
{
    AUTO_FREE struct upstream *upstream = calloc(1, sizeof(*upstream));
    char only_dns[] = "b", no_file[] = "/dev/null";
    struct ares_options options = {
        .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES | ARES_FLAG_EDNS,
        .timeout = FIRST_TIMEOUT_MS,
        .tries = TRIES,
        .lookups = only_dns,
        .resolvconf_path = no_file,
        .ednspsz = udp_size,
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = upstream,
    };
    int chosen = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                 ARES_OPT_RESOLVCONF | ARES_OPT_EDNSPSZ | ARES_OPT_SOCK_STATE_CB | ARES_OPT_DOMAINS;
    int status = upstream ? ares_init_options(&upstream->channel, &options, chosen) : ARES_ENOMEM;

    if (status != ARES_SUCCESS) {
        error_set(error, "cannot start the DNS client: %s", ares_strerror(status));
        return NULL;
    }
    if (shares_network)
        ares_set_socket_configure_callback(upstream->channel, bind_high_port, NULL);
    upstream->base = base;
    upstream->timer = evtimer_new(base, on_event, upstream);
    if (!upstream->timer) {
        ares_destroy(upstream->channel);
        error_no_memory(error);
        return NULL;
    }
    return STEAL(upstream);
}

void upstream_free(struct upstream *upstream)
{
    if (!upstream)
        return;
    ares_destroy(upstream->channel);
    event_free(upstream->timer);
    free(upstream);
}

bool upstream_set_servers(struct upstream *upstream, const struct endpoint *servers, size_t count)
{
    AUTO_BUFFER struct buffer list = buffer_make(count * sizeof(struct address_text));

    for (size_t i = 0; i < count; i++)
        buffer_printf(&list, "%s%s", i > 0 ? "," : "", endpoint_format(&servers[i]).text);
    ares_cancel(upstream->channel); /* 1.18 changes its servers only when idle */
    return !list.failed &&
           ares_set_servers_ports_csv(upstream->channel, buffer_string(&list)) == ARES_SUCCESS;
}

static enum lookup_status translate(int status)
{
    switch (status) {
    case ARES_SUCCESS:
    case ARES_ENODATA:
        return LOOKUP_FOUND;
    case ARES_ENOTFOUND:
        return LOOKUP_NO_NAME;
    case ARES_ECANCELLED:
    case ARES_EDESTRUCTION:
        return LOOKUP_CANCELLED;
    default:
        return LOOKUP_FAILED;
    }
}

static void lower_ttl(struct upstream_result *result, int ttl)
{
    result->ttl = MIN(result->ttl, (uint32_t)MAX(ttl, 0));
}

static void on_result(void *context, int status, UNUSED int timeouts, struct ares_addrinfo *info)
{
    struct upstream_result result = {.status = translate(status), .ttl = UINT32_MAX};
    struct upstream_query *query = context;
    struct endpoint endpoint;

    for (const struct ares_addrinfo_node *node = info ? info->nodes : NULL;
         node && result.count < UPSTREAM_ADDRESSES_MAX; node = node->ai_next) {
        if (endpoint_from_socket(node->ai_addr, &endpoint) && node->ai_family == query->family) {
            result.addresses[result.count++] = endpoint.address;
            lower_ttl(&result, node->ai_ttl);
        }
    }
    for (const struct ares_addrinfo_cname *alias = info ? info->cnames : NULL; alias;
         alias = alias->next)
        lower_ttl(&result, alias->ttl);
    if (info)
        ares_freeaddrinfo(info);
    query->done(query, &result);
}

void upstream_ask(struct upstream *upstream, const struct hostname *name,
                  struct upstream_query *query)
{
    /* Sorting would open probe sockets; without the dot, 1.18 would try its search domains. */
    struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT, .ai_family = query->family};
    char absolute[sizeof(name->text) + 1];

    snprintf(absolute, sizeof(absolute), "%s.", name->text);
    ares_getaddrinfo(upstream->channel, absolute, NULL, &hints, on_result, query);
    arm_timer(upstream);
}
