/*
 * The log may be written and rotated while it is read. Its writer leaves a file for good only once
 * it has written to the next one. So at the end of a file the reader looks for a successor that is
 * not empty, reads what has come meanwhile, and only then moves on.
 */
#include "audit/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/rotation.h"
#include "base/fd.h"

enum {
    BLOCK_SIZE = 64 << 10,
    HUGE_NUMBERS_MAX = 16,
};

struct source {
    int fd; /* or -1 */
    struct stat status;
    char name[PATH_MAX + sizeof(".4294967295")];
};

struct reader {
    char *path;
    bool is_stream;
    uint64_t number; /* of the last rotated file that was opened */
    struct source present, next;
    uint64_t line_number;
    struct buffer input;
    size_t searched;       /* this much of `input` has no newline */
    size_t given;          /* this much was the last record */
    bool is_rest_unwanted; /* the line was given before its newline came */
    bool is_at_end;
    json_t *json;
    uint64_t bytes_read, bytes_total;
};

/* Number 0 is the file that is not rotated. A FIFO with a rotated file's name must not block. */
static bool source_open(struct source *source, const char *path, uint64_t number)
{
    fd_close(&source->fd);
    if (number)
        snprintf(source->name, sizeof(source->name), "%s.%" PRIu64, path, number);
    else
        snprintf(source->name, sizeof(source->name), "%s", path);
    source->fd = open(source->name, O_RDONLY | O_CLOEXEC | O_NOCTTY | (number ? O_NONBLOCK : 0));
    if (source->fd >= 0 && fstat(source->fd, &source->status) < 0)
        fd_close(&source->fd);
    return source->fd >= 0;
}

static bool is_present(const struct reader *reader, const struct stat *status)
{
    return reader->present.fd >= 0 && status->st_dev == reader->present.status.st_dev &&
           status->st_ino == reader->present.status.st_ino;
}

static bool is_successor(const struct reader *reader, const struct source *source)
{
    return source->fd >= 0 && S_ISREG(source->status.st_mode) && source->status.st_size > 0 &&
           !is_present(reader, &source->status);
}

/* Sets `next`, if there is one. */
static bool find_successor(struct reader *reader, struct error *error)
{
    struct source *next = &reader->next, newest = {.fd = -1};
    uint64_t oldest, latest;
    struct stat status;

    if (reader->is_stream || (stat(reader->path, &status) == 0 && is_present(reader, &status)))
        return true;
    /* Before the listing: if it is rotated in between, the listing has it. */
    if (!source_open(&newest, reader->path, 0) && errno != ENOENT)
        return error_errno(error, "cannot read %s", reader->path);
    rotation_find(reader->path, &oldest, &latest);
    while (reader->number < latest) {
        reader->number = MAX(reader->number + 1, oldest);
        if (!source_open(next, reader->path, reader->number) && errno != ENOENT) {
            fd_close(&newest.fd);
            return error_errno(error, "cannot read %s", next->name);
        }
        if (is_successor(reader, next)) {
            fd_close(&newest.fd);
            return true;
        }
    }
    fd_close(&next->fd);
    *next = newest;
    if (!is_successor(reader, next))
        fd_close(&next->fd);
    return true;
}

static void move_on(struct reader *reader)
{
    fd_close(&reader->present.fd);
    reader->present = reader->next;
    reader->next.fd = -1;
    reader->line_number = 0;
    reader->is_rest_unwanted = false;
}

/* Only for progress, so it stops at a gap in the numbers. */
static uint64_t size_of_rotated(const char *path, uint64_t number)
{
    struct source source = {.fd = -1};
    uint64_t size = 0;

    while (number && source_open(&source, path, number++))
        size += (uint64_t)source.status.st_size;
    return size;
}

static bool start(struct reader *reader, struct error *error)
{
    uint64_t oldest, latest;
    struct stat status = {0};
    int failure = stat(reader->path, &status) < 0 ? errno : 0;

    reader->is_stream = !failure && !S_ISREG(status.st_mode);
    if (reader->is_stream)
        return source_open(&reader->present, reader->path, 0) ||
               error_errno(error, "cannot read %s", reader->path);
    rotation_find(reader->path, &oldest, &latest);
    reader->bytes_total = (uint64_t)status.st_size + size_of_rotated(reader->path, oldest);
    errno = failure;
    return !failure || oldest || error_errno(error, "cannot read %s", reader->path);
}

struct reader *reader_open(const char *path, struct error *error)
{
    CLEANUP(reader_close) struct reader *reader = calloc(1, sizeof(*reader));
    struct stat status;

    if (!reader) {
        error_no_memory(error);
        return NULL;
    }
    reader->present.fd = reader->next.fd = -1;
    reader->input = buffer_make(AUDIT_RECORD_MAX + BLOCK_SIZE);
    /* The rotated files are beside the log, not beside a link to it. */
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
        reader->path = realpath(path, NULL);
    if (!reader->path)
        reader->path = strdup(path);
    return (reader->path ? start(reader, error) : error_no_memory(error)) ? STEAL(reader) : NULL;
}

void reader_close(struct reader **reader)
{
    if (!*reader)
        return;
    fd_close(&(*reader)->present.fd);
    fd_close(&(*reader)->next.fd);
    buffer_free(&(*reader)->input);
    json_decref((*reader)->json);
    free((*reader)->path);
    free(STEAL(*reader));
}

/* Returns how many bytes came, or -1. */
static ssize_t fill(struct reader *reader, struct error *error)
{
    uint8_t *room = buffer_reserve(&reader->input, BLOCK_SIZE);
    ssize_t count;

    if (!room) {
        error_no_memory(error);
        return -1;
    }
    if (reader->present.fd < 0)
        return 0;
    count = TEMP_FAILURE_RETRY(read(reader->present.fd, room, BLOCK_SIZE));
    if (count < 0) {
        error_errno(error, "cannot read %s", reader->present.name);
        return -1;
    }
    buffer_commit(&reader->input, (size_t)count);
    reader->bytes_read += (uint64_t)count;
    return count;
}

static void discard(struct reader *reader, size_t count)
{
    buffer_consume(&reader->input, count);
    reader->searched = reader->given = 0;
}

/* Takes a whole line from `input`, or as much of one as a record can be. */
static bool take_line(struct reader *reader, struct cursor *line)
{
    for (;;) {
        struct cursor rest = *line = buffer_view(&reader->input), tail;
        bool is_whole, is_unwanted = reader->is_rest_unwanted;

        cursor_skip(&rest, reader->searched);
        is_whole = cursor_take_until(&rest, '\n', &tail);
        if (!is_whole && line->length < AUDIT_RECORD_MAX) {
            reader->searched = line->length;
            return false;
        }
        if (is_whole)
            line->length = reader->searched + tail.length;
        reader->given = line->length + is_whole;
        reader->is_rest_unwanted = !is_whole;
        if (!is_unwanted)
            return true;
        discard(reader, reader->given);
    }
}

/* The writer's numbers are unsigned and jansson's are signed: one past 2^63 is read as null. */
static json_t *parse_huge_numbers(struct cursor line, json_error_t *fault)
{
    AUTO_FREE char *copy = strndup((const char *)line.data, line.length);
    json_t *json = NULL;

    if (!copy || strlen(copy) != line.length)
        return NULL;
    for (int i = 0; !json && i < HUGE_NUMBERS_MAX; i++) {
        size_t end = MIN((size_t)fault->position, line.length), start = end;

        while (start > 0 && byte_is_digit((uint8_t)copy[start - 1]))
            start--;
        if (json_error_code(fault) != json_error_numeric_overflow || end - start < strlen("null"))
            break;
        for (size_t at = 0; at < end - start; at++)
            copy[start + at] = "null "[MIN(at, strlen("null"))];
        json = json_loadb(copy, line.length, JSON_ALLOW_NUL, fault);
    }
    return json;
}

static json_t *parse(struct cursor line)
{
    json_error_t fault;
    json_t *json;

    if (line.length == 0 || line.length >= AUDIT_RECORD_MAX)
        return NULL;
    json = json_loadb((const char *)line.data, line.length, JSON_ALLOW_NUL, &fault);
    if (!json && json_error_code(&fault) == json_error_numeric_overflow)
        json = parse_huge_numbers(line, &fault);
    if (json_is_object(json))
        return json;
    json_decref(json);
    return NULL;
}

/*
 * What follows a file's last newline counts as a line if no more can come, or if it is a record
 * that lacks only its newline, which a copy may have lost.
 */
static bool take_rest(struct reader *reader, struct cursor *line)
{
    json_auto_t *json = NULL;

    if (reader->is_rest_unwanted)
        discard(reader, buffer_length(&reader->input));
    *line = buffer_view(&reader->input);
    json = parse(*line);
    if (cursor_at_end(line) || (!json && reader->next.fd < 0))
        return false;
    reader->given = line->length;
    reader->is_rest_unwanted = true;
    return true;
}

/* A half-written record may since have been removed, and another written in its place. */
static void resume(struct reader *reader)
{
    size_t length = buffer_length(&reader->input);

    reader->is_at_end = false;
    if (!reader->is_stream && lseek(reader->present.fd, -(off_t)length, SEEK_CUR) >= 0)
        discard(reader, length);
}

static enum reading next_line(struct reader *reader, struct cursor *line, struct error *error)
{
    discard(reader, reader->given);
    if (reader->is_at_end)
        resume(reader);
    while (!take_line(reader, line)) {
        ssize_t count = fill(reader, error);

        if (count < 0)
            return READING_FAILED;
        if (count > 0)
            continue;
        if (reader->next.fd < 0) {
            if (!find_successor(reader, error))
                return READING_FAILED;
            if (reader->next.fd >= 0)
                continue;
        }
        if (take_rest(reader, line))
            break;
        reader->is_at_end = reader->next.fd < 0;
        if (reader->is_at_end)
            return READING_END;
        move_on(reader);
    }
    reader->line_number++;
    return READING_RECORD;
}

enum reading reader_find(struct reader *reader, const char *text, struct record *record,
                         struct error *error)
{
    size_t length = strlen(text);
    enum reading reading;
    struct cursor line;

    json_decref(STEAL(reader->json));
    do
        reading = next_line(reader, &line, error);
    while (reading == READING_RECORD && length && !memmem(line.data, line.length, text, length));
    if (reading == READING_RECORD) {
        reader->json = parse(line);
        *record = (struct record){reader->present.name, reader->line_number, line, reader->json};
    }
    return reading;
}

enum reading reader_next(struct reader *reader, struct record *record, struct error *error)
{
    return reader_find(reader, "", record, error);
}

bool reader_fragment(const struct reader *reader, struct record *record)
{
    *record = (struct record){reader->present.name, reader->line_number + 1,
                              buffer_view(&reader->input), NULL};
    return reader->is_at_end && record->line.length > 0;
}

unsigned reader_percent(const struct reader *reader)
{
    return reader->bytes_total ? (unsigned)MIN(100 * reader->bytes_read / reader->bytes_total, 100)
                               : 0;
}

const char *record_text(const struct record *record, const char *key)
{
    return json_string_value(json_object_get(record->json, key)) ?: "";
}

uint64_t record_number(const struct record *record, const char *key)
{
    json_int_t number = json_integer_value(json_object_get(record->json, key));

    return number > 0 ? (uint64_t)number : 0;
}

bool record_is(const struct record *record, const char *event)
{
    return strcmp(record_text(record, "event"), event) == 0;
}
