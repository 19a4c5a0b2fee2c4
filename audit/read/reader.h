/* Reads a log a record at a time, in bounded memory: its rotated files first, oldest to latest. */
#pragma once

#include <jansson.h>

#include "audit/rotation.h"

/* Where a line starts. Zeroed is the start of the file that is not rotated. */
struct log_position {
    uint64_t number; /* of the rotated file */
    off_t offset;
};

/* Valid until the next call on the reader. */
struct record {
    const char *file;
    uint64_t line_number;
    struct cursor line; /* without its newline */
    const json_t *json; /* NULL if the line is not a JSON object, is too long, or was cut short */
    struct log_position position;
};

enum reading {
    READING_RECORD,
    READING_END, /* for now: the file may grow or be rotated, and a later call goes on from here */
    READING_FAILED,
};

struct reader *reader_open(const char *path, struct error *error);

/*
 * For a caller that reads many logs of one folder, and has listed it once: `path` is no link, and
 * `rotated` outlives the reader. It starts at `from`, unless that is NULL; lines are numbered from
 * there.
 */
struct reader *reader_open_listed(const char *path, const struct rotated_files *rotated,
                                  const struct log_position *from, struct error *error);

enum reading reader_next(struct reader *reader, struct record *record, struct error *error);

/* Its two halves, for a caller that wants few of the records. The first leaves `json` NULL. */
enum reading reader_next_line(struct reader *reader, struct record *record, struct error *error);
bool reader_parse(struct reader *reader, struct record *record, struct error *error);

/* After READING_END: true if the log stops in the middle of a line, which `record` then gives. */
bool reader_fragment(const struct reader *reader, struct record *record);

/* From 0 to 100. */
unsigned reader_percent(const struct reader *reader);

/* Takes a pointer to it, for CLEANUP; NULL is harmless. */
void reader_close(struct reader **reader);

/* A member, or "" and 0 if it is absent or of another type. */
const char *record_text(const struct record *record, const char *key);
uint64_t record_number(const struct record *record, const char *key);

/* How many events it stands for: its `count`, or 1. */
uint64_t record_count(const struct record *record);

/* Whether it is an `event` record. */
bool record_is(const struct record *record, const char *event);

/*
 * For each denial in turn: whether an earlier record stands for it. A refused HTTP request is
 * logged as a connection and then as the request, and a name once for each type. `conn` starts as
 * 0.
 */
bool record_repeats_denial(const struct record *record, uint64_t *conn);

/* Whether it is an `ssh` or `browser`: its verdict is on a credential, and not on traffic. */
bool record_is_service(const struct record *record);

/* Whether it is an `apply`, `undo` or `discard`, which may come at any time after its sandbox. */
bool record_is_late(const struct record *record);
