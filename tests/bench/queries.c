/* Keeps a window of DNS queries for PREFIX00.example to PREFIX49.example in flight. */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "tests/bench/tool.h"

enum {
    WINDOW = 32,
    HEADER_SIZE = 12,
    RECORD_SIZE = 16, /* an A record with a compressed name */
    PREFIX_MAX = 32,
    RCODE_NXDOMAIN = 3,
};

/* The first byte of a query's id is its place in the window; the second counts its uses. */
struct query {
    uint8_t packet[128];
    size_t size;
    uint64_t start; /* 0 once it is answered */
};

struct load {
    int fd;
    const char *prefix;
    bool expects_denial;
    struct in_addr answer;
    struct query window[WINDOW];
    uint64_t asked;
    struct timings timings;
};

static void compose(struct load *load, struct query *query)
{
    static const uint8_t flags_and_counts[] = {1, 0, 0, 1, 0, 0, 0, 0, 0, 0};
    static const uint8_t ending[] = {7, 'e', 'x', 'a', 'm', 'p', 'l', 'e', 0, 0, 1, 0, 1};
    uint8_t *label = query->packet + HEADER_SIZE;

    query->packet[0] = (uint8_t)(query - load->window);
    query->packet[1]++;
    memcpy(query->packet + 2, flags_and_counts, sizeof(flags_and_counts));
    label[0] = (uint8_t)snprintf((char *)label + 1, PREFIX_MAX + 3, "%s%02u", load->prefix,
                                 (unsigned)(load->asked++ % NAME_COUNT));
    memcpy(label + 1 + label[0], ending, sizeof(ending));
    query->size = HEADER_SIZE + 1 + label[0] + sizeof(ending);
    query->start = now_ns();
}

static void fill_window(struct load *load)
{
    struct mmsghdr messages[WINDOW];
    struct iovec parts[WINDOW];
    unsigned count = 0;

    for (struct query *query = load->window; query < load->window + WINDOW; query++) {
        if (query->start)
            continue;
        compose(load, query);
        parts[count] = (struct iovec){query->packet, query->size};
        messages[count] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[count], .msg_iovlen = 1}};
        count++;
    }
    if (sendmmsg(load->fd, messages, count, 0) != (int)count)
        err(1, "sendmmsg");
}

static bool is_reply_to(const struct query *query, const uint8_t *reply, size_t size)
{
    return query->start && size >= query->size && memcmp(reply, query->packet, 2) == 0 &&
           (reply[2] & 0x80) &&
           memcmp(reply + HEADER_SIZE, query->packet + HEADER_SIZE, query->size - HEADER_SIZE) == 0;
}

static void check(struct load *load, const uint8_t *reply, size_t size)
{
    struct query *query = &load->window[reply[0] % WINDOW];
    unsigned rcode = reply[3] & 15, answers = (unsigned)reply[6] << 8 | reply[7];
    size_t end = query->size + RECORD_SIZE;

    if (!is_reply_to(query, reply, size))
        errx(1, "a reply matches no query");
    if (load->expects_denial ? rcode != RCODE_NXDOMAIN || answers != 0
                             : rcode != 0 || answers != 1 || size < end ||
                                   memcmp(reply + end - 4, &load->answer, 4) != 0)
        errx(1, "a reply is wrong: it has rcode %u and %u answers", rcode, answers);
    timings_add(&load->timings, now_ns() - query->start);
    query->start = 0;
}

static void collect(struct load *load)
{
    static uint8_t replies[WINDOW][512];
    struct mmsghdr messages[WINDOW];
    struct iovec parts[WINDOW];
    int count;

    for (size_t i = 0; i < WINDOW; i++) {
        parts[i] = (struct iovec){replies[i], sizeof(replies[i])};
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[i], .msg_iovlen = 1}};
    }
    count = recvmmsg(load->fd, messages, WINDOW, MSG_WAITFORONE, NULL);
    if (count < 0)
        err(1, "a query was not answered");
    for (int i = 0; i < count; i++)
        check(load, replies[i], messages[i].msg_len);
}

static int dial(struct sockaddr_in server)
{
    struct timeval patience = {.tv_sec = PATIENCE_MS / 1000};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        connect(fd, (struct sockaddr *)&server, sizeof(server)) < 0)
        err(1, "cannot reach the resolver");
    return fd;
}

int main(int argc, char **argv)
{
    static struct load load;
    uint64_t start, duration;

    if (argc != 5 || strlen(argv[3]) > PREFIX_MAX)
        errx(2, "usage: bench-queries MILLISECONDS SERVER PREFIX ADDRESS|NXDOMAIN");
    duration = parse_number(argv[1]) * 1000000;
    load.fd = dial(parse_endpoint(argv[2], "53"));
    load.prefix = argv[3];
    load.expects_denial = strcmp(argv[4], "NXDOMAIN") == 0;
    if (!load.expects_denial)
        load.answer = parse_endpoint(argv[4], "0").sin_addr;

    start = now_ns();
    while (now_ns() - start < duration || load.asked < NAME_COUNT) {
        fill_window(&load);
        collect(&load);
    }
    while (load.timings.count < load.asked)
        collect(&load);
    timings_print(&load.timings, start);
    return 0;
}
