/*
 * As much of D-Bus's wire format as it takes to ask systemd for a scope: see "Message Protocol" in
 * the D-Bus Specification, and org.freedesktop.systemd1(5). There is no I/O here.
 */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

enum {
    BUS_MESSAGE_MAX = 1 << 20
};

struct bus_news {
    enum {
        BUS_OTHER,
        BUS_ERROR,
        BUS_JOB_REMOVED,
    } kind;
    struct cursor unit; /* the job's */
    struct cursor text; /* the error's message, or the job's result */
};

/* The client's whole side of authentication. The answer is one line. */
void bus_write_greeting(struct buffer *out, uid_t uid);

/* StartTransientUnit for a delegated scope, into an empty buffer. `slice` may be empty. */
void bus_write_start_scope(struct buffer *out, const char *unit, const char *slice,
                           const pid_t *pids, size_t count);

/* Takes one message from `input`. `news` points into it. */
enum parse bus_read(struct cursor *input, struct bus_news *news);
