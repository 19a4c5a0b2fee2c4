/*
 * The record writer. Records gather in memory and go out in one write at the end of each turn of
 * the event loop. Whatever a record covers waits for that write:
 *
 *     struct buffer *record = audit_begin(log, "connect");
 *     json_add_string(record, "host", ...);
 *     audit_end(log);
 *     audit_wait(log, &waiter);      and once woken, go on only if audit_works(log)
 *
 * What could not be written stays in memory and is tried again, so a full disk tears no record and
 * breaks no chain.
 */
#pragma once

#include "audit/chain.h"
#include "base/json.h"
#include "base/waiter.h"

struct audit_log {
    int fd; /* append-only; not owned */
    bool is_stream;
    const char *sandbox;
    struct chain next;     /* after every record that was ended */
    struct chain *written; /* after every record that reached `fd` */
    struct buffer pending;
    size_t record_start;
    size_t torn; /* how much of the first pending record is already in the file */
    struct waiters waiters;
    int error;     /* the errno of the last flush, or 0 */
    bool lost;     /* a record since the last flush found no memory */
    time_t second; /* the one that `date` spells */
    char date[sizeof("2026-12-25T05:55:32.000000Z")];
};

/* The log continues from `*written`, and keeps it up to date. */
void audit_init(struct audit_log *log, int fd, const char *sandbox, struct chain *written);
void audit_free(struct audit_log *log);

/* Returns the buffer to which the record's own members are added. */
struct buffer *audit_begin(struct audit_log *log, const char *event);
struct buffer *audit_begin_at_same_time(struct audit_log *log, const char *event); /* as the last */
void audit_end(struct audit_log *log);

/* Goes on in another file. A record that was only partly written goes there whole. */
void audit_switch(struct audit_log *log, int fd);

void audit_wait(struct audit_log *log, struct waiter *waiter);

/* Writes what is pending and wakes the waiters, until they add no more. Returns audit_works. */
bool audit_flush(struct audit_log *log);

static inline bool audit_works(const struct audit_log *log)
{
    return log->error == 0;
}

/* Why it does not. */
const char *audit_failure(const struct audit_log *log);
