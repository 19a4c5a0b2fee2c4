/*
 * What the benchmark's programs share. Each prints one JSON object, or exits 1 at the first thing
 * that is wrong, so that a failure is never counted as work.
 */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * A tunnel carries a ClientHello, whose random field starts with the size of a body. The origin
 * answers with the hello's checksum and then that many bytes of the pattern.
 */
enum {
    NAME_COUNT = 50,
    HELLO_SIZE = 517,
    HELLO_BODY_SIZE_AT = 11,
    CHUNK_SIZE = 256 * 1024,
    PATIENCE_MS = 10000,
};

uint64_t hello_checksum(const uint8_t hello[HELLO_SIZE]);

/* CHUNK_SIZE bytes of the pattern, from `offset` on. */
const uint8_t *pattern_at(uint64_t offset);

uint64_t now_ns(void);
uint64_t parse_number(const char *text);
struct sockaddr_in parse_endpoint(const char *address, const char *port);

/* Adds `fd` to an epoll set, edge-triggered. */
void watch(int poller, int fd, void *owner);

struct timings {
    uint64_t *items;
    size_t count;
    size_t capacity;
};

void timings_add(struct timings *timings, uint64_t nanoseconds);

/* Prints how many there are, the time since `start`, and their percentiles. */
void timings_print(struct timings *timings, uint64_t start);
