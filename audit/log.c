#include "audit/log.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    /* While writes fail, only `close` records gather: one for each connection that was open. */
    PENDING_MAX = 256 << 20,
    IDLE_CAPACITY_MAX = 256 << 10,
    READER_PATIENCE_MS = 2000,
};

void audit_init(struct audit_log *log, int fd, const char *sandbox, struct chain *written)
{
    struct stat status;

    *log = (struct audit_log){
        .fd = fd,
        .is_stream = fstat(fd, &status) == 0 && !S_ISREG(status.st_mode),
        .sandbox = sandbox,
        .next = *written,
        .written = written,
        .pending = buffer_make(PENDING_MAX),
        .second = -1,
    };
    TAILQ_INIT(&log->waiters);
}

void audit_free(struct audit_log *log)
{
    buffer_free(&log->pending);
}

struct buffer *audit_begin(struct audit_log *log, const char *event)
{
    char *digit = log->date + sizeof(log->date) - sizeof("Z");
    struct timespec now;
    struct tm calendar;

    clock_gettime(CLOCK_REALTIME, &now);
    if (now.tv_sec != log->second && gmtime_r(&now.tv_sec, &calendar)) {
        strftime(log->date, sizeof(log->date), "%Y-%m-%dT%H:%M:%S.000000Z", &calendar);
        log->second = now.tv_sec;
    }
    for (long microseconds = now.tv_nsec / 1000, i = 0; i < 6; i++, microseconds /= 10)
        *--digit = (char)('0' + microseconds % 10);
    return audit_begin_at_same_time(log, event);
}

struct buffer *audit_begin_at_same_time(struct audit_log *log, const char *event)
{
    struct buffer *record = &log->pending;

    log->record_start = buffer_length(record);
    json_open_object(record, NULL);
    json_add_number(record, "v", AUDIT_VERSION);
    json_add_number(record, "seq", log->next.seq);
    buffer_append_string(record, ",\"time\":\"");
    buffer_append(record, log->date, sizeof(log->date) - 1);
    buffer_append_u8(record, '"');
    json_add_string(record, "sandbox", log->sandbox);
    json_add_string(record, "event", event);
    return record;
}

uint64_t audit_room(const struct audit_log *log, enum audit_class class)
{
    const struct audit_quota *quota = log->quota;
    uint64_t taken;

    if (!quota || quota->limit == 0)
        return UINT64_MAX;
    taken = quota->written + buffer_length(&log->pending) + log->owed * AUDIT_OWED_MAX +
            quota->start_size + class;
    return quota->limit - MIN(taken, quota->limit);
}

static void check_quota(struct audit_log *log)
{
    if (audit_room(log, AUDIT_TRAFFIC) == 0)
        log->quota->is_spent = true;
}

void audit_set_limit(struct audit_log *log, uint64_t limit)
{
    log->quota->is_spent &= limit == log->quota->limit;
    log->quota->limit = limit;
    check_quota(log);
}

void audit_owe(struct audit_log *log)
{
    log->owed++;
    check_quota(log);
}

void audit_repay(struct audit_log *log)
{
    log->owed--;
}

size_t audit_end(struct audit_log *log)
{
    struct cursor line;

    buffer_append_string(&log->pending, ",\"prev\":\"");
    buffer_append(&log->pending, log->next.prev.text, DIGEST_LENGTH);
    buffer_append_string(&log->pending, "\"}\n");
    line = buffer_view(&log->pending);
    cursor_skip(&line, log->record_start);
    if (log->pending.failed || line.length > AUDIT_RECORD_MAX) {
        log->error = log->loss = log->pending.failed ? ENOMEM : EMSGSIZE;
        buffer_truncate(&log->pending, log->record_start);
        return 0;
    }
    cursor_skip_suffix(&line, "\n");
    chain_advance(&log->next, line);
    check_quota(log);
    return line.length + 1;
}

void audit_wait(struct audit_log *log, struct waiter *waiter)
{
    waiter_enqueue(waiter, &log->waiters);
}

void audit_switch(struct audit_log *log, int fd)
{
    log->fd = fd;
    log->torn = 0;
}

/* How many of the bytes are in lines that end. */
static size_t whole_lines(struct cursor bytes)
{
    const uint8_t *newline = bytes.data ? memrchr(bytes.data, '\n', bytes.length) : NULL;

    return newline ? (size_t)(newline + 1 - bytes.data) : 0;
}

static void forget_written(struct audit_log *log, size_t count)
{
    size_t whole = whole_lines(cursor_make(buffer_view(&log->pending).data, log->torn + count));

    log->torn += count - whole;
    buffer_consume(&log->pending, whole);
}

/*
 * Standard output is shared, so it cannot be made non-blocking. But a pipe that has room at all has
 * room for PIPE_BUF bytes, and whole lines of that size are not mixed with another writer's.
 */
static bool wait_for_reader(const struct audit_log *log, struct cursor *bytes)
{
    struct pollfd stream = {.fd = log->fd, .events = POLLOUT};
    size_t limit = MIN(bytes->length, PIPE_BUF),
           lines = whole_lines(cursor_make(bytes->data, limit));

    bytes->length = lines ?: limit;
    return poll(&stream, 1, audit_works(log) ? READER_PATIENCE_MS : 0) != 0;
}

/* Counted beforehand, so that a gate that is killed meanwhile errs on the safe side. */
static ssize_t write_counted(const struct audit_log *log, struct cursor bytes)
{
    ssize_t count;

    if (log->quota)
        log->quota->written += bytes.length;
    count = write(log->fd, bytes.data, bytes.length);
    if (log->quota)
        log->quota->written -= bytes.length - (size_t)MAX(count, 0);
    return count;
}

/* Returns an errno, or 0. */
static int write_pending(struct audit_log *log)
{
    while (buffer_length(&log->pending) > 0) {
        struct cursor bytes = buffer_view(&log->pending);
        ssize_t count;

        cursor_skip(&bytes, log->torn);
        if (log->is_stream && !wait_for_reader(log, &bytes))
            return EAGAIN;
        count = write_counted(log, bytes);
        if (count >= 0)
            forget_written(log, (size_t)count);
        else if (errno != EINTR)
            return errno;
    }
    *log->written = log->next;
    if (log->pending.capacity > IDLE_CAPACITY_MAX)
        buffer_free(&log->pending);
    return 0;
}

bool audit_flush(struct audit_log *log)
{
    bool woke;

    do {
        log->error = write_pending(log) ?: log->loss;
        woke = !TAILQ_EMPTY(&log->waiters);
        waiters_wake(&log->waiters);
    } while (woke);
    return audit_works(log);
}

const char *audit_failure(const struct audit_log *log)
{
    if (log->loss)
        return log->loss == ENOMEM ? "out of memory" : "a record is over 16 MiB";
    return log->error == EAGAIN ? "its reader has stopped reading" : strerror(log->error);
}
