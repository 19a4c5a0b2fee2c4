/*
 * The log may be written and rotated while it is read. Its writer leaves a file for good only once
 * it has written to the next one. So at the end of a file the reader looks for a successor that is
 * not empty, reads what has come meanwhile, and only then moves on.
 */
#include "audit/read/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"

enum {
    BLOCK_SIZE = 64 << 10,
    FIRST_BLOCK_SIZE = 4 << 10, /* for a caller that wants only a record or two */
    HUGE_NUMBERS_MAX = 16,
    VALUES_MAX = 1 << 21, /* in a line, since jansson takes some 80 bytes for each */
    CONTAINER_WEIGHT = 4, /* and more for an object or an array */
};

struct source {
    int fd; /* or -1 */
    struct stat status;
    uint64_t number;
    struct rotated_path name;
};

struct reader {
    char *path;
    bool is_stream;
    uint64_t number; /* of the last rotated file that was opened */
    struct rotated_files own_listing;
    const struct rotated_files *rotated; /* that one, or the caller's */
    struct source present, next;
    off_t offset;   /* in `present`, of the first byte of `input` */
    off_t squeezed; /* NUL bytes of its first line that `input` does not hold */
    uint64_t line_number;
    struct buffer input;
    size_t searched;       /* this much of `input` has no newline */
    size_t given;          /* this much was the last record */
    bool is_rest_unwanted; /* the line was given before its newline came */
    bool is_at_end;
    json_t *json;
    struct flat_record flat;
    uint64_t bytes_read, bytes_total;
};

/* Number 0 is the file that is not rotated. A FIFO with a rotated file's name must not block. */
static bool source_open(struct source *source, const char *path, uint64_t number)
{
    fd_close(&source->fd);
    source->number = number;
    source->name = rotation_path(path, number);
    source->fd =
        open(source->name.text, O_RDONLY | O_CLOEXEC | O_NOCTTY | (number ? O_NONBLOCK : 0));
    if (source->fd >= 0 && fstat(source->fd, &source->status) < 0)
        fd_close(&source->fd);
    return source->fd >= 0;
}

static bool is_present(const struct reader *reader, const struct stat *status)
{
    return reader->present.fd >= 0 && stat_is_same_file(status, &reader->present.status);
}

static bool is_successor(const struct reader *reader, const struct source *source)
{
    return source->fd >= 0 && S_ISREG(source->status.st_mode) && source->status.st_size > 0 &&
           !is_present(reader, &source->status);
}

/* These two set `next`, if there is one. */
static bool find_listed_successor(struct reader *reader, struct error *error)
{
    struct rotated_files rest = rotation_select(reader->rotated, reader->path, reader->number);

    for (size_t i = 0; i < rest.count; i++) {
        reader->number = rest.items[i].number;
        if (!source_open(&reader->next, reader->path, reader->number) && errno != ENOENT)
            return error_errno(error, "cannot read %s", reader->next.name.text);
        if (is_successor(reader, &reader->next))
            return true;
    }
    fd_close(&reader->next.fd);
    return true;
}

static bool find_successor(struct reader *reader, struct error *error)
{
    struct source newest;
    struct stat status;
    bool is_listed;

    if (reader->is_stream || (reader->present.fd >= 0 && stat(reader->path, &status) == 0 &&
                              is_present(reader, &status)))
        return true;
    if (!find_listed_successor(reader, error))
        return false;
    if (reader->next.fd >= 0)
        return true;
    /* Before the listing: if it is rotated in between, the listing has it. */
    newest.fd = -1;
    if (!source_open(&newest, reader->path, 0) && errno != ENOENT)
        return error_errno(error, "cannot read %s", reader->path);
    is_listed = reader->rotated != &reader->own_listing ||
                (rotation_list(reader->path, &reader->own_listing, error) &&
                 find_listed_successor(reader, error));
    if (is_listed && reader->next.fd < 0 && is_successor(reader, &newest))
        reader->next = newest;
    else
        fd_close(&newest.fd);
    return is_listed;
}

static bool start(struct reader *reader, struct error *error)
{
    struct stat status = {0};
    int failure = stat(reader->path, &status) < 0 ? errno : 0;
    struct rotated_files own;

    if (failure && failure != ENOENT)
        return error_errno(error, "cannot read %s", reader->path);
    reader->is_stream = !failure && !S_ISREG(status.st_mode);
    if (reader->is_stream)
        return source_open(&reader->present, reader->path, 0) ||
               error_errno(error, "cannot read %s", reader->path);
    if (!rotation_list(reader->path, &reader->own_listing, error))
        return false;
    own = rotation_select(reader->rotated, reader->path, 0);
    reader->bytes_total = (uint64_t)status.st_size;
    for (size_t i = 0; i < own.count; i++) /* only for progress */
        if (stat(rotation_path(reader->path, own.items[i].number).text, &status) == 0)
            reader->bytes_total += (uint64_t)status.st_size;
    errno = failure;
    return !failure || own.count > 0 || error_errno(error, "cannot read %s", reader->path);
}

static struct reader *reader_new(const char *path, struct error *error)
{
    AUTO_FREE struct reader *reader = calloc(1, sizeof(*reader));

    if (!reader || !(reader->path = strdup(path))) {
        error_no_memory(error);
        return NULL;
    }
    reader->rotated = &reader->own_listing;
    reader->present.fd = reader->next.fd = -1;
    reader->input = buffer_make(AUDIT_RECORD_MAX + BLOCK_SIZE);
    return STEAL(reader);
}

/*
 * The rotated files are beside the log, not beside a link to it. /dev/stdin may lead to something
 * that has no path, or none that this user can follow.
 */
struct reader *reader_open(const char *path, struct error *error)
{
    CLEANUP(reader_close) struct reader *reader = NULL;
    AUTO_FREE char *real = NULL;
    struct stat status;

    if ((lstat(path, &status) < 0 || (S_ISLNK(status.st_mode) && !(real = realpath(path, NULL)))) &&
        !path_is_absent(errno) && errno != EACCES) {
        error_errno(error, "cannot read %s", path);
        return NULL;
    }
    reader = reader_new(real ?: path, error);
    return reader && start(reader, error) ? STEAL(reader) : NULL;
}

struct reader *reader_open_listed(const char *path, const struct rotated_files *rotated,
                                  const struct log_position *from, struct error *error)
{
    struct reader *reader = reader_new(path, error);

    if (!reader)
        return NULL;
    reader->rotated = rotated;
    if (!from)
        return reader;
    reader->number = from->number ?: UINT32_MAX;
    reader->offset = from->offset;
    if (!source_open(&reader->present, path, from->number) ||
        lseek(reader->present.fd, from->offset, SEEK_SET) < 0) {
        error_errno(error, "cannot read %s", reader->present.name.text);
        reader_close(&reader);
    }
    return reader;
}

void reader_close(struct reader **reader)
{
    if (!*reader)
        return;
    fd_close(&(*reader)->present.fd);
    fd_close(&(*reader)->next.fd);
    buffer_free(&(*reader)->input);
    rotation_list_free(&(*reader)->own_listing);
    json_decref((*reader)->json);
    flat_record_clear(&(*reader)->flat);
    free((*reader)->path);
    free(STEAL(*reader));
}

/* Returns how many bytes came, or -1. */
static ssize_t fill(struct reader *reader, struct error *error)
{
    size_t size = MIN(FIRST_BLOCK_SIZE + reader->bytes_read, BLOCK_SIZE);
    uint8_t *room = buffer_reserve(&reader->input, size);
    ssize_t count;

    if (!room) {
        error_no_memory(error);
        return -1;
    }
    if (reader->present.fd < 0)
        return 0;
    count = TEMP_FAILURE_RETRY(read(reader->present.fd, room, size));
    if (count < 0) {
        error_errno(error, "cannot read %s", reader->present.name.text);
        return -1;
    }
    buffer_commit(&reader->input, (size_t)count);
    reader->bytes_read += (uint64_t)count;
    return count;
}

static void discard(struct reader *reader, size_t count)
{
    if (reader->squeezed &&
        cursor_contains(cursor_make(buffer_view(&reader->input).data, count), 0)) {
        reader->offset += reader->squeezed;
        reader->squeezed = 0;
    }
    reader->offset += (off_t)count;
    buffer_consume(&reader->input, count);
    reader->searched = reader->given = 0;
}

/* Keeps one NUL byte of those that end `input`, so that any number of them fit. */
static void squeeze(struct reader *reader)
{
    size_t length = buffer_length(&reader->input);
    size_t kept = MIN(chain_trim_nuls(buffer_view(&reader->input)).length + 1, length);

    reader->squeezed += (off_t)(length - kept);
    buffer_truncate(&reader->input, kept);
}

/* Takes a whole line from `input`, or as much of one as a record can be. */
static bool take_line(struct reader *reader, struct cursor *line)
{
    for (;;) {
        struct cursor rest = *line = buffer_view(&reader->input), tail;
        bool is_whole, is_unwanted = reader->is_rest_unwanted;

        cursor_skip(&rest, reader->searched);
        is_whole = cursor_take_until(&rest, '\n', &tail);
        if (!is_whole) {
            squeeze(reader);
            *line = buffer_view(&reader->input);
        }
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

static bool has_too_many_values(struct cursor line)
{
    bool is_in_string = false;
    size_t count = 0;

    if (line.length <= VALUES_MAX / CONTAINER_WEIGHT)
        return false;
    for (uint8_t byte; cursor_take_u8(&line, &byte);) {
        if (byte == '\\')
            cursor_skip(&line, 1);
        else if (byte == '"')
            is_in_string = !is_in_string;
        else if (!is_in_string)
            count += byte == '{' || byte == '[' ? CONTAINER_WEIGHT : byte == ',' || byte == ':';
    }
    return count > VALUES_MAX;
}

/* Sets `json`, to NULL for a line that is no record. Jansson reports want of memory as bad syntax.
 */
static bool parse(struct reader *reader, struct cursor line, struct error *error)
{
    json_error_t fault;

    json_decref(STEAL(reader->json));
    if (line.length == 0 || line.length >= AUDIT_RECORD_MAX || has_too_many_values(line))
        return true;
    errno = 0;
    reader->json = json_loadb((const char *)line.data, line.length, JSON_ALLOW_NUL, &fault);
    if (!reader->json && json_error_code(&fault) == json_error_numeric_overflow)
        reader->json = parse_huge_numbers(line, &fault);
    if (!reader->json && errno == ENOMEM)
        return error_no_memory(error);
    if (!json_is_object(reader->json))
        json_decref(STEAL(reader->json));
    return true;
}

/*
 * What follows a file's last newline counts as a line if no more can come, or if it is a record
 * that lacks only its newline, which a copy may have lost. NUL bytes after that are a torn line.
 */
static enum reading take_rest(struct reader *reader, struct cursor *line, struct error *error)
{
    if (reader->is_rest_unwanted && chain_trim_nuls(buffer_view(&reader->input)).length > 0)
        discard(reader, buffer_length(&reader->input));
    *line = chain_trim_nuls(buffer_view(&reader->input));
    if (!parse(reader, *line, error))
        return READING_FAILED;
    if (!reader->json)
        *line = buffer_view(&reader->input);
    if (cursor_at_end(line) || (!reader->json && reader->next.fd < 0))
        return READING_END;
    reader->given = line->length;
    reader->is_rest_unwanted = true;
    return READING_RECORD;
}

/* A half-written record may since have been removed, and another written in its place. */
static void resume(struct reader *reader)
{
    reader->is_at_end = false;
    if (reader->is_stream || lseek(reader->present.fd, reader->offset, SEEK_SET) < 0)
        return;
    buffer_truncate(&reader->input, 0);
    reader->searched = 0;
    reader->squeezed = 0;
}

static enum reading next_line(struct reader *reader, struct cursor *line, struct error *error)
{
    discard(reader, reader->given);
    if (reader->is_at_end)
        resume(reader);
    while (!take_line(reader, line)) {
        ssize_t count = fill(reader, error);
        enum reading rest;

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
        rest = take_rest(reader, line, error);
        if (rest != READING_END)
            return rest;
        reader->is_at_end = reader->next.fd < 0;
        if (reader->is_at_end)
            return READING_END;
        /* On to the next file. */
        fd_close(&reader->present.fd);
        reader->present = reader->next;
        reader->next.fd = -1;
        reader->line_number = 0;
        reader->offset = 0;
        reader->is_rest_unwanted = false;
    }
    return READING_RECORD;
}

enum reading reader_next_line(struct reader *reader, struct record *record, struct error *error)
{
    struct cursor line;
    enum reading reading = next_line(reader, &line, error);

    if (reading == READING_RECORD)
        *record = (struct record){.file = reader->present.name.text,
                                  .line_number = ++reader->line_number,
                                  .line = line,
                                  .position = {reader->present.number, reader->offset}};
    return reading;
}

bool reader_parse(struct reader *reader, struct record *record, struct error *error)
{
    bool is_parsed = parse(reader, record->line, error);

    record->json = reader->json;
    record->event = cursor_from_string(record_text(record, "event"));
    return is_parsed;
}

enum reading reader_next(struct reader *reader, struct record *record, struct error *error)
{
    enum reading reading;

    if (reader->flat.failed) {
        error_no_memory(error);
        return READING_FAILED;
    }
    reading = reader_next_line(reader, record, error);
    if (reading != READING_RECORD)
        return reading;
    if (!flat_record_read(&reader->flat, record->line))
        return reader_parse(reader, record, error) ? READING_RECORD : READING_FAILED;
    json_decref(STEAL(reader->json));
    record->flat = &reader->flat;
    record->event = cursor_from_string(record_text(record, "event"));
    return READING_RECORD;
}

bool reader_fragment(const struct reader *reader, struct record *record)
{
    *record = (struct record){.file = reader->present.name.text,
                              .line_number = reader->line_number + 1,
                              .line = buffer_view(&reader->input)};
    return reader->is_at_end && record->line.length > 0;
}

unsigned reader_percent(const struct reader *reader)
{
    return reader->bytes_total ? (unsigned)MIN(100 * reader->bytes_read / reader->bytes_total, 100)
                               : 0;
}
