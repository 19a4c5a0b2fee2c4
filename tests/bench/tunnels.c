/* Opens the tunnels that tool.h describes, checks every byte, and times each to its first one. */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/bench/tool.h"

#define USAGE                                                                                      \
    "usage: bench-tunnels [-x] [-c AT_ONCE] [-b BODY_BYTES] -t MILLISECONDS | -k KEEP_OPEN "       \
    "HELLOS ADDRESS PORT"

enum stage {
    STAGE_DIALLING,
    STAGE_AWAITING_PROXY,
    STAGE_AWAITING_CHECKSUM,
    STAGE_READING_BODY,
    STAGE_DONE,
};

struct tunnel {
    int fd;
    enum stage stage;
    unsigned name;
    uint64_t start;
    uint64_t received; /* in this stage */
    char head[512];
};

struct load {
    struct sockaddr_in endpoint;
    bool uses_connect;
    uint64_t at_once;
    uint64_t body_size;
    uint64_t duration;
    uint64_t keep; /* open this many, and hold them until standard input ends */
    uint8_t hellos[NAME_COUNT][HELLO_SIZE];
    uint64_t checksums[NAME_COUNT];

    int poller;
    uint64_t start;
    uint64_t opened;
    uint64_t finished;
    struct timings timings;
};

static void enter(struct tunnel *tunnel, enum stage stage)
{
    tunnel->stage = stage;
    tunnel->received = 0;
}

/* Returns 0 if nothing has come yet. */
static size_t receive(struct tunnel *tunnel, void *buffer, size_t size)
{
    ssize_t got = recv(tunnel->fd, buffer, size, 0);

    if (got == 0)
        errx(1, "a tunnel was closed early");
    if (got < 0 && errno != EAGAIN)
        err(1, "a tunnel failed");
    return got < 0 ? 0 : (size_t)got;
}

static void transmit(struct tunnel *tunnel, const void *data, size_t size, enum stage next)
{
    if (send(tunnel->fd, data, size, MSG_NOSIGNAL) != (ssize_t)size)
        err(1, "cannot open a tunnel");
    enter(tunnel, next);
}

static void send_hello(struct load *load, struct tunnel *tunnel)
{
    transmit(tunnel, load->hellos[tunnel->name], HELLO_SIZE, STAGE_AWAITING_CHECKSUM);
}

static void send_connect(struct tunnel *tunnel)
{
    int size =
        snprintf(tunnel->head, sizeof(tunnel->head),
                 "CONNECT host%02u.example:443 HTTP/1.1\r\nHost: host%02u.example:443\r\n\r\n",
                 tunnel->name, tunnel->name);

    transmit(tunnel, tunnel->head, (size_t)size, STAGE_AWAITING_PROXY);
}

static void read_proxy_reply(struct load *load, struct tunnel *tunnel)
{
    tunnel->received += receive(tunnel, tunnel->head + tunnel->received,
                                sizeof(tunnel->head) - 1 - tunnel->received);
    tunnel->head[tunnel->received] = '\0';
    if (tunnel->received >= 12 && strncmp(tunnel->head, "HTTP/1.1 200", 12) != 0)
        errx(1, "CONNECT was refused: %s", tunnel->head);
    if (strstr(tunnel->head, "\r\n\r\n"))
        send_hello(load, tunnel);
}

static void read_checksum(struct load *load, struct tunnel *tunnel)
{
    tunnel->received +=
        receive(tunnel, tunnel->head + tunnel->received, sizeof(uint64_t) - tunnel->received);
    if (tunnel->received < sizeof(uint64_t))
        return;
    if (memcmp(tunnel->head, &load->checksums[tunnel->name], sizeof(uint64_t)) != 0)
        errx(1, "the reply is not the origin's checksum of this hello");
    timings_add(&load->timings, now_ns() - tunnel->start);
    enter(tunnel, STAGE_READING_BODY);
}

static void read_body(struct load *load, struct tunnel *tunnel)
{
    static uint8_t chunk[CHUNK_SIZE];

    while (tunnel->received < load->body_size) {
        size_t got = receive(tunnel, chunk, sizeof(chunk));

        if (got == 0)
            return;
        if (memcmp(chunk, pattern_at(tunnel->received), got) != 0)
            errx(1, "the body is not what the origin sent");
        tunnel->received += got;
    }
    enter(tunnel, STAGE_DONE);
}

static void open_next(struct load *load, struct tunnel *tunnel)
{
    tunnel->start = now_ns();
    if (load->keep ? load->opened == load->keep
                   : load->opened > 0 && tunnel->start - load->start >= load->duration)
        return;
    tunnel->name = (unsigned)(load->opened++ % NAME_COUNT);
    enter(tunnel, STAGE_DIALLING);
    tunnel->fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (tunnel->fd < 0)
        err(1, "socket");
    if (connect(tunnel->fd, (struct sockaddr *)&load->endpoint, sizeof(load->endpoint)) < 0 &&
        errno != EINPROGRESS)
        err(1, "connect");
    watch(load->poller, tunnel->fd, tunnel);
}

static void finish(struct load *load, struct tunnel *tunnel)
{
    struct epoll_event ends_only = {.events = EPOLLRDHUP};

    if (!load->keep)
        close(tunnel->fd);
    else if (epoll_ctl(load->poller, EPOLL_CTL_MOD, tunnel->fd, &ends_only) < 0)
        err(1, "epoll_ctl");
    load->finished++;
    open_next(load, tunnel);
}

static void advance(struct load *load, struct tunnel *tunnel)
{
    if (tunnel->stage == STAGE_DIALLING && load->uses_connect)
        send_connect(tunnel);
    else if (tunnel->stage == STAGE_DIALLING)
        send_hello(load, tunnel);
    else if (tunnel->stage == STAGE_AWAITING_PROXY)
        read_proxy_reply(load, tunnel);
    else if (tunnel->stage == STAGE_AWAITING_CHECKSUM)
        read_checksum(load, tunnel);

    if (tunnel->stage == STAGE_READING_BODY)
        read_body(load, tunnel);
    if (tunnel->stage == STAGE_DONE)
        finish(load, tunnel);
}

static void run(struct load *load)
{
    struct tunnel *tunnels = calloc(load->at_once, sizeof(*tunnels));

    if (!tunnels)
        err(1, "calloc");
    for (uint64_t i = 0; i < load->at_once; i++)
        open_next(load, &tunnels[i]);
    while (load->finished < load->opened) {
        struct epoll_event events[64];
        int count = epoll_wait(load->poller, events, 64, PATIENCE_MS);

        if (count == 0)
            errx(1, "no tunnel moved for %d ms", PATIENCE_MS);
        for (int i = 0; i < count; i++) {
            if (!events[i].data.ptr)
                errx(1, "an idle tunnel was closed");
            advance(load, events[i].data.ptr);
        }
    }
    free(tunnels);
}

static void hold(struct load *load)
{
    struct epoll_event event;

    while (getchar() != EOF)
        continue;
    if (epoll_wait(load->poller, &event, 1, 0) != 0)
        errx(1, "an idle tunnel was closed");
}

static void read_hellos(struct load *load, const char *path)
{
    FILE *file = fopen(path, "rb");

    if (!file || fread(load->hellos, sizeof(load->hellos), 1, file) != 1)
        errx(2, "%s does not hold %d hellos of %d bytes", path, NAME_COUNT, HELLO_SIZE);
    fclose(file);
    for (size_t i = 0; i < NAME_COUNT; i++) {
        memcpy(load->hellos[i] + HELLO_BODY_SIZE_AT, &load->body_size, sizeof(load->body_size));
        load->checksums[i] = hello_checksum(load->hellos[i]);
    }
}

static void read_arguments(struct load *load, int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "b:c:k:t:x")) != -1;) {
        if (option == 'b')
            load->body_size = parse_number(optarg);
        else if (option == 'c')
            load->at_once = parse_number(optarg);
        else if (option == 'k')
            load->keep = parse_number(optarg);
        else if (option == 't')
            load->duration = parse_number(optarg) * 1000000;
        else if (option == 'x')
            load->uses_connect = true;
        else
            errx(2, USAGE);
    }
    if (argc - optind != 3 || load->at_once == 0)
        errx(2, USAGE);
    read_hellos(load, argv[optind]);
    load->endpoint = parse_endpoint(argv[optind + 1], argv[optind + 2]);
}

int main(int argc, char **argv)
{
    static struct load load = {.at_once = 1};

    read_arguments(&load, argc, argv);
    load.poller = epoll_create1(0);
    load.start = now_ns();
    run(&load);
    timings_print(&load.timings, load.start);
    if (load.keep)
        hold(&load);
    return 0;
}
