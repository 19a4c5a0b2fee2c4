/*
 * A line of a log, and its members. A flat line (flat.h) is read in place, and jansson's values are
 * made only for the members that are asked for as such. Any other line is a jansson tree. The
 * functions here give the same answers for both.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "audit/read/flat.h"

enum {
    FLAT_RECORD_MAX = 4096
};

/* Where a line starts. Zeroed is the start of the file that is not rotated. */
struct log_position {
    uint64_t number; /* of the rotated file */
    off_t offset;
};

/* Zeroed is empty. */
struct flat_record {
    struct flat_object object;
    json_t *values[FLAT_MEMBERS_MAX], *tree; /* those that were asked for */
    bool has_values;
    bool failed; /* memory ran out, so a value was given as absent; this stays set */
    struct cursor line;
    uint8_t copy[FLAT_RECORD_MAX]; /* of the line, with a NUL after each string value */
};

/* Valid until the next call on the reader. */
struct record {
    const char *file;
    uint64_t line_number;
    struct cursor line; /* without its newline */
    struct log_position position;

    /* One of these is set, unless the line is not a JSON object, is too long, or was cut short. */
    const json_t *json;
    struct flat_record *flat;
    struct cursor event; /* set by the reader, since it is asked for a dozen times */
};

/* False if the line is not flat. `line` must last as long as what `flat` holds of it. */
bool flat_record_read(struct flat_record *flat, struct cursor line);
void flat_record_clear(struct flat_record *flat);

static inline bool record_is_object(const struct record *record)
{
    return record->flat || record->json;
}

/* The whole object, and one member; or NULL. json_incref makes them outlast the record. */
json_t *record_tree(const struct record *record);
json_t *record_member(const struct record *record, const char *key);

/* A member, or "" and 0 if it is absent or of another type. */
const char *record_text(const struct record *record, const char *key);
uint64_t record_number(const struct record *record, const char *key);

/* Whether the member is an integer, and not negative. */
bool record_has_number(const struct record *record, const char *key);

/* How many events it stands for: its `count`, or 1. */
uint64_t record_count(const struct record *record);

/* Whether it is an `event` record. */
static inline bool record_is(const struct record *record, const char *event)
{
    return cursor_equals(record->event, event);
}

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
