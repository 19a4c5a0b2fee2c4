#include "tests/bench/tool.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <time.h>

/* A prime, so that a lost or repeated buffer of any usual size shifts the pattern. */
#define PATTERN_PERIOD 65521

uint64_t hello_checksum(const uint8_t hello[HELLO_SIZE])
{
    uint64_t sum = 0xcbf29ce484222325; /* FNV-1a */

    for (size_t i = 0; i < HELLO_SIZE; i++)
        sum = (sum ^ hello[i]) * 0x100000001b3;
    return sum;
}

const uint8_t *pattern_at(uint64_t offset)
{
    static uint8_t pattern[PATTERN_PERIOD + CHUNK_SIZE];
    static bool is_made;

    if (!is_made) {
        for (uint32_t i = 0; i < sizeof(pattern); i++)
            pattern[i] = (uint8_t)((i % PATTERN_PERIOD * 2654435761U) >> 24);
        is_made = true;
    }
    return pattern + offset % PATTERN_PERIOD;
}

uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t parse_number(const char *text)
{
    uint64_t number;
    char *end;

    errno = 0;
    number = strtoull(text, &end, 10);
    if (errno || *end || *text < '0' || *text > '9')
        errx(2, "\"%s\" is not a whole number", text);
    return number;
}

struct sockaddr_in parse_endpoint(const char *address, const char *port)
{
    struct sockaddr_in endpoint = {.sin_family = AF_INET};
    uint64_t number = parse_number(port);

    if (number > UINT16_MAX || inet_pton(AF_INET, address, &endpoint.sin_addr) != 1)
        errx(2, "\"%s %s\" is not an IPv4 address and a port", address, port);
    endpoint.sin_port = htons((uint16_t)number);
    return endpoint;
}

void watch(int poller, int fd, void *owner)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
                                .data.ptr = owner};

    if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) < 0)
        err(1, "epoll_ctl");
}

void timings_add(struct timings *timings, uint64_t nanoseconds)
{
    if (timings->count == timings->capacity) {
        timings->capacity = timings->capacity * 2 + 65536;
        timings->items = reallocarray(timings->items, timings->capacity, sizeof(uint64_t));
        if (!timings->items)
            err(1, "reallocarray");
    }
    timings->items[timings->count++] = nanoseconds;
}

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

void timings_print(struct timings *timings, uint64_t start)
{
    double seconds = (double)(now_ns() - start) / 1e9;
    size_t middle = timings->count / 2, tail = timings->count * 99 / 100;

    if (timings->count == 0)
        errx(1, "nothing was done");
    qsort(timings->items, timings->count, sizeof(uint64_t), compare);
    printf("{\"operations\": %zu, \"seconds\": %.6f, \"p50_us\": %.2f, \"p99_us\": %.2f}\n",
           timings->count, seconds, (double)timings->items[middle] / 1e3,
           (double)timings->items[tail] / 1e3);
    fflush(stdout);
}
