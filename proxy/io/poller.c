#include "proxy/io/poller.h"

#include "base/macros.h"

static void on_ready(evutil_socket_t fd, UNUSED short events, void *context)
{
    struct poller *poller = context;

    poller->count = epoll_wait(fd, poller->batch, POLLER_BATCH, 0);
    for (poller->next = 0; poller->next < poller->count;) {
        const struct epoll_event *edge = &poller->batch[poller->next++];
        struct watch *watch = edge->data.ptr;

        if (watch)
            watch->on_edge(watch, edge->events);
    }
}

bool poller_open(struct poller *poller, struct event_base *base)
{
    int fd = epoll_create1(EPOLL_CLOEXEC);

    *poller = (struct poller){.base = base};
    return fd >= 0 &&
           event_assign(&poller->event, base, fd, EV_READ | EV_PERSIST, on_ready, poller) == 0 &&
           event_add(&poller->event, NULL) == 0;
}

bool poller_add(struct poller *poller, int fd, struct watch *watch)
{
    struct epoll_event wish = {EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLET,
                               {.ptr = watch}};

    return epoll_ctl(event_get_fd(&poller->event), EPOLL_CTL_ADD, fd, &wish) == 0;
}

void poller_forget(struct poller *poller, const struct watch *watch)
{
    for (int i = poller->next; i < poller->count; i++)
        if (poller->batch[i].data.ptr == watch)
            poller->batch[i].data.ptr = NULL;
}
