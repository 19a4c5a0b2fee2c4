#include "fwctl/supervisor/host_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "fwctl/firewall/links.h"
#include "fwctl/firewall/netlink.h"
#include "fwctl/say.h"

/* Polled by path: a chain of links, a bind mount and a rename all defeat inotify, each its own way.
 */
enum {
    POLL_MS = 500,
    ADDRESSES_SIZE_MAX = 16 << 20
};

static bool is_same_version(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static bool has_changed(struct host_fact *fact)
{
    struct stat before = fact->seen;

    if (stat(fact->path, &fact->seen) < 0)
        fact->seen = (struct stat){0};
    return !is_same_version(&before, &fact->seen);
}

/* A file that is absent is empty, as it is to the C library. */
static bool read_fact(struct host_fact *fact, struct error *error)
{
    AUTO_BUFFER struct buffer content = buffer_make(fact->content.limit);
    AUTO_CLOSE int rtnl_fd = fact->path ? -1 : netlink_open(NETLINK_ROUTE, 0);

    if (fact->path) {
        if (!file_read(AT_FDCWD, fact->path, &content, error) && error->code != ENOENT)
            return false;
    } else if (rtnl_fd < 0) {
        return error_errno(error, "cannot list this machine's addresses");
    } else if (!links_list_addresses(rtnl_fd, 0, &content, error)) {
        return false;
    }
    buffer_free(&fact->content);
    fact->content = content;
    content = buffer_make(0);
    return true;
}

static void refresh(struct host_watch *watch, struct host_fact *fact)
{
    bool was_stale = fact->is_stale;
    struct error error;

    fact->is_stale = !read_fact(fact, &error);
    if (!fact->is_stale)
        watch->on_change(watch->context, fact);
    else if (!was_stale)
        say("%s; keeping what was read before, and trying again", error.message);
}

static void on_poll(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct host_watch *watch = context;

    for (struct host_fact *fact = watch->facts; fact < watch->facts + HOST_FACT_COUNT; fact++)
        if ((fact->path && has_changed(fact)) || fact->is_stale)
            refresh(watch, fact);
}

static void on_address_change(evutil_socket_t fd, UNUSED short events, void *context)
{
    struct host_watch *watch = context;
    char notice[1];

    while (recv(fd, notice, sizeof(notice), MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
        continue;
    refresh(watch, &watch->facts[HOST_ADDRESSES]);
}

bool host_watch_start(struct host_watch *watch, struct event_base *base, const char *resolv_conf,
                      void (*on_change)(void *, const struct host_fact *), void *context,
                      struct error *error)
{
    AUTO_CLOSE int changes = netlink_open(NETLINK_ROUTE, RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR);
    struct timeval interval = clock_interval(POLL_MS);

    *watch = (struct host_watch){
        .facts[HOST_RESOLV_CONF] = {GATE_RESOLV_CONF, resolv_conf,
                                    .content.limit = RESOLV_CONF_SIZE_MAX},
        .facts[HOST_HOSTS] = {GATE_HOSTS, "/etc/hosts", .content.limit = HOSTS_SIZE_MAX},
        .facts[HOST_ADDRESSES] = {GATE_OWN_ADDRESSES, .content.limit = ADDRESSES_SIZE_MAX},
        .on_change = on_change,
        .context = context,
    };
    if (changes < 0)
        return error_errno(error, "cannot watch this machine's addresses");
    for (struct host_fact *fact = watch->facts; fact < watch->facts + HOST_FACT_COUNT; fact++) {
        if (fact->path)
            has_changed(fact);
        fact->is_stale = !read_fact(fact, error);
        if (!fact->is_stale)
            continue;
        /* This user's other programs do without such a file too. */
        if (!fact->path || error->code != EACCES)
            return false;
        say("%s; going on without it, and trying again", error->message);
    }
    watch->poll = event_new(base, -1, EV_PERSIST, on_poll, watch);
    watch->address_changes =
        event_new(base, changes, EV_READ | EV_PERSIST, on_address_change, watch);
    if (watch->address_changes)
        fd_steal(&changes);
    return (watch->poll && watch->address_changes && event_add(watch->poll, &interval) == 0 &&
            event_add(watch->address_changes, NULL) == 0) ||
           error_no_memory(error);
}

void host_watch_free(struct host_watch *watch)
{
    if (watch->poll)
        event_free(watch->poll);
    if (watch->address_changes) {
        int changes = event_get_fd(watch->address_changes);

        event_free(watch->address_changes);
        close(changes);
    }
    for (size_t i = 0; i < HOST_FACT_COUNT; i++)
        buffer_free(&watch->facts[i].content);
}
