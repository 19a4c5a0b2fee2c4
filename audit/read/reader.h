/* Reads a log a record at a time, in bounded memory: its rotated files first, oldest to latest. */
#pragma once

#include "audit/read/record.h"
#include "audit/rotation.h"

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

/* It also fails if memory ran out while the last record's members were read. */
enum reading reader_next(struct reader *reader, struct record *record, struct error *error);

/* For a caller that wants few of the records: the first parses nothing, the second sets `json`. */
enum reading reader_next_line(struct reader *reader, struct record *record, struct error *error);
bool reader_parse(struct reader *reader, struct record *record, struct error *error);

/* After READING_END: true if the log stops in the middle of a line, which `record` then gives. */
bool reader_fragment(const struct reader *reader, struct record *record);

/* From 0 to 100. */
unsigned reader_percent(const struct reader *reader);

/* Takes a pointer to it, for CLEANUP; NULL is harmless. */
void reader_close(struct reader **reader);
