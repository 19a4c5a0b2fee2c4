#include "gate/metrics.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "gate/state.h"
#include "proxy/wire/http_head.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

enum {
    REQUEST_MAX = 8 << 10,
    REPLY_MAX = 256 << 10,
    LIFE_MS = 10000,
};

enum scraper_state {
    SCRAPER_ASKING,
    SCRAPER_HEARING,
    SCRAPER_GOING, /* a close with bytes unread would reset the connection, reply and all */
};

struct scraper {
    struct gate *gate;
    TAILQ_ENTRY(scraper) link;
    enum scraper_state state;
    int fd;
    struct event ready;
    uint64_t deadline;
    struct buffer request;
    size_t scanned;
    struct buffer reply;
};

/* Each writes a body, and returns a status. */
static const char *show_metrics(const struct gate *gate, struct buffer *body)
{
    metrics_format(gate, body);
    return "200 OK";
}

static const char *show_health(UNUSED const struct gate *gate, struct buffer *body)
{
    buffer_append_string(body, "ok\n");
    return "200 OK";
}

static const char *show_readiness(const struct gate *gate, struct buffer *body)
{
    const char *obstacle = gate_obstacle(gate);

    buffer_printf(body, "%s\n", obstacle ?: "ok");
    return obstacle ? "503 Service Unavailable" : "200 OK";
}

static const struct page {
    const char *path;
    const char *type;
    const char *(*show)(const struct gate *gate, struct buffer *body);
} pages[] = {
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", show_metrics},
    {"/healthz", PLAIN_TEXT, show_health},
    {"/readyz", PLAIN_TEXT, show_readiness},
};

static const struct page *find_page(const struct http_request *request)
{
    for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
        if (cursor_equals(http_request_bare_path(request), pages[i].path))
            return &pages[i];
    return NULL;
}

static void write_reply(struct scraper *scraper, struct cursor head)
{
    AUTO_BUFFER struct buffer body = buffer_make(REPLY_MAX);
    const char *status, *type = PLAIN_TEXT;
    struct http_request request;
    bool is_valid = head.length > 0 && http_parse_request(head, &request);
    bool is_head = is_valid && cursor_equals(request.method, "HEAD");
    const struct page *page = is_valid ? find_page(&request) : NULL;

    if (page && (is_head || cursor_equals(request.method, "GET"))) {
        status = page->show(scraper->gate, &body);
        type = page->type;
    } else {
        status = page ? "405 Method Not Allowed" : is_valid ? "404 Not Found" : "400 Bad Request";
        buffer_append_string(&body, "this port serves GET /metrics, /healthz and /readyz\n");
    }
    buffer_printf(&scraper->reply,
                  "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
                  "Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
                  status, type, buffer_length(&body));
    if (!is_head)
        buffer_append_cursor(&scraper->reply, buffer_view(&body));
    scraper->reply.failed |= body.failed;
}

/* These three return whether to go on with the connection. */
static bool receive(struct scraper *scraper)
{
    uint8_t bytes[REQUEST_MAX];
    ssize_t count = read(scraper->fd, bytes, sizeof(bytes));

    if (count > 0 && scraper->state == SCRAPER_ASKING)
        buffer_append(&scraper->request, bytes, (size_t)count);
    return count > 0 || (count < 0 && errno == EAGAIN);
}

static bool transmit(struct scraper *scraper)
{
    struct cursor reply = buffer_view(&scraper->reply);
    ssize_t count = write(scraper->fd, reply.data, reply.length);

    if (count < 0)
        return errno == EAGAIN;
    buffer_consume(&scraper->reply, (size_t)count);
    if (buffer_length(&scraper->reply) > 0)
        return true;
    scraper->state = SCRAPER_GOING;
    return shutdown(scraper->fd, SHUT_WR) == 0;
}

static bool answer(struct scraper *scraper)
{
    struct cursor input = buffer_view(&scraper->request);
    enum parse parse = http_scan_head(input, &scraper->scanned);

    if (parse == PARSE_MORE && input.length < REQUEST_MAX && !scraper->request.failed)
        return true;
    write_reply(scraper, cursor_take_up_to(&input, parse == PARSE_DONE ? scraper->scanned : 0));
    scraper->state = SCRAPER_HEARING;
    return !scraper->reply.failed && transmit(scraper);
}

static void scraper_free(struct metrics *metrics, struct scraper *scraper)
{
    TAILQ_REMOVE(&metrics->scrapers, scraper, link);
    metrics->scraper_count--;
    if (event_initialized(&scraper->ready))
        event_del(&scraper->ready);
    close(scraper->fd);
    buffer_free(&scraper->request);
    buffer_free(&scraper->reply);
    free(scraper);
}

static bool advance(struct scraper *scraper)
{
    if (scraper->state == SCRAPER_HEARING)
        return transmit(scraper);
    return receive(scraper) && (scraper->state == SCRAPER_GOING || answer(scraper));
}

static void on_ready(evutil_socket_t fd, UNUSED short events, void *context)
{
    struct scraper *scraper = context;
    uint64_t now = clock_now();

    if (now < scraper->deadline && advance(scraper)) {
        struct timeval left = clock_interval(scraper->deadline - now);

        event_assign(&scraper->ready, scraper->gate->base, fd,
                     scraper->state == SCRAPER_HEARING ? EV_WRITE : EV_READ, on_ready, scraper);
        if (event_add(&scraper->ready, &left) == 0)
            return;
    }
    scraper_free(&scraper->gate->metrics, scraper);
}

/* The oldest makes room, so that those who stall cannot keep a probe out. */
void metrics_accept(struct gate *gate, int fd)
{
    struct scraper *scraper = malloc(sizeof(*scraper));
    struct metrics *metrics = &gate->metrics;

    if (!scraper) {
        close(fd);
        return;
    }
    if (metrics->scraper_count == SCRAPERS_MAX)
        scraper_free(metrics, TAILQ_FIRST(&metrics->scrapers));
    *scraper = (struct scraper){.gate = gate,
                                .fd = fd,
                                .deadline = clock_now() + LIFE_MS,
                                .request = buffer_make(REQUEST_MAX),
                                .reply = buffer_make(REPLY_MAX)};
    TAILQ_INSERT_TAIL(&metrics->scrapers, scraper, link);
    metrics->scraper_count++;
    on_ready(fd, EV_READ, scraper);
}

void metrics_free(struct metrics *metrics)
{
    for (struct scraper *scraper = TAILQ_FIRST(&metrics->scrapers), *next; scraper;
         scraper = next) {
        next = TAILQ_NEXT(scraper, link);
        scraper_free(metrics, scraper);
    }
}
