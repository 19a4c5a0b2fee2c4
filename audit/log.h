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
 * breaks no chain. A record that cannot even be made is lost, and the log never works again.
 *
 * Nothing here refuses a record for want of room under limits.log. Each kind of writer asks
 * audit_room first, and stops early enough to leave room for the kinds that must come after it.
 */
#pragma once

#include "audit/chain.h"
#include "base/json.h"
#include "base/waiter.h"

/* One sandbox's use of its log, in bytes. It holds no pointers. Zeroed is unused and unlimited. */
struct audit_quota {
    uint64_t limit; /* 0 for none */
    uint64_t written;
    uint64_t start_size; /* `end` repeats much of `start` */
    bool is_spent;       /* traffic has met the limit; only another limit changes that */
};

/* Each kind of record, and how many bytes it leaves for those below it. */
enum audit_class {
    AUDIT_TRAFFIC = 40 << 10,    /* the last connection's records may run 7 KiB over */
    AUDIT_DENIALS = 30 << 10,    /* so the first refusals are listed */
    AUDIT_SUPERVISOR = 20 << 10, /* the last counts take 11 KiB at most */
    AUDIT_END = 4 << 10,         /* for lists in `end`; the rest is for its totals and its seal */
};

enum {
    AUDIT_OWED_MAX = 1024
};

struct audit_log {
    int fd; /* append-only; not owned */
    bool is_stream;
    const char *sandbox;
    struct chain next;         /* after every record that was ended */
    struct chain *written;     /* after every record that reached `fd` */
    struct audit_quota *quota; /* or NULL */
    size_t owed; /* records that must yet come: one for each open connection and waiting query */
    struct buffer pending;
    size_t record_start;
    size_t torn; /* how much of the first pending record is already in the file */
    struct waiters waiters;
    int error;     /* the errno of the last flush, or 0 */
    int loss;      /* why a record was lost, as an errno; or 0 */
    time_t second; /* the one that `date` spells */
    char date[sizeof("2026-12-25T05:55:32.000000Z")];
};

/* The log continues from `*written`, and keeps it up to date. */
void audit_init(struct audit_log *log, int fd, const char *sandbox, struct chain *written);
void audit_free(struct audit_log *log);

/* Returns the buffer to which the record's own members are added. */
struct buffer *audit_begin(struct audit_log *log, const char *event);
struct buffer *audit_begin_at_same_time(struct audit_log *log, const char *event); /* as the last */
size_t audit_end(struct audit_log *log); /* returns the record's size */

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

/* The log must have a quota. A limit of 0 is none. */
void audit_set_limit(struct audit_log *log, uint64_t limit);

/* How many more bytes that kind of record may take. */
uint64_t audit_room(const struct audit_log *log, enum audit_class class);

static inline bool audit_is_full(const struct audit_log *log)
{
    return log->quota && log->quota->is_spent;
}

/* Whether new traffic may pass. */
static inline bool audit_is_open(const struct audit_log *log)
{
    return audit_works(log) && !audit_is_full(log);
}

/* Sets room aside for a record of up to AUDIT_OWED_MAX bytes; and gives it back, to write that. */
void audit_owe(struct audit_log *log);
void audit_repay(struct audit_log *log);
