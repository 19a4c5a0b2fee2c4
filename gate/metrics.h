/* /metrics, /healthz and /readyz: one request on each connection, and only so many at a time. */
#pragma once

#include <sys/queue.h>

#include "base/buffer.h"

enum {
    SCRAPERS_MAX = 32
};

struct metrics {
    TAILQ_HEAD(, scraper) scrapers; /* oldest first */
    size_t scraper_count;
};

struct gate;

/* Takes a non-blocking connection. */
void metrics_accept(struct gate *gate, int fd);
void metrics_free(struct metrics *metrics);

/* metrics_text.c: in Prometheus's text format, version 0.0.4. */
void metrics_format(const struct gate *gate, struct buffer *text);
