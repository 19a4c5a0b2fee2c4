/* A log for a person to read: whether it can be trusted, what was in force, and what happened. */
#pragma once

#include "audit/read/aggregate.h"
#include "audit/read/verify.h"
#include "base/buffer.h"

extern const struct report_format report_html, report_markdown;

struct report {
    const struct verifier *verifier;   /* finished */
    const struct aggregate *aggregate; /* sorted */

    /* Words a denial, and what would allow it if anything would. Both may quote the log. */
    void (*explain)(const struct aggregate_row *denial, struct buffer *why, struct buffer *remedy);

    /* What waits now of the latest sandbox, and the command that shows it; or NULL. */
    const char *waiting, *diff_command;
};

/* A failure is left in `out->failed`. */
void report_write(const struct report *report, const struct report_format *format,
                  struct buffer *out);

/* The rest is for the formats. report.c says what goes in a report; a format says how it looks. */

enum cell_kind {
    CELL_WORDS,   /* our own, with no markup in them */
    CELL_NUMBER,  /* the same, aligned right */
    CELL_GOOD,    /* the same, in a colour */
    CELL_WARNING, /* likewise */
    CELL_BAD,     /* likewise */
    CELL_LITERAL, /* from the log: any bytes at all */
};

struct cell {
    enum cell_kind kind;
    const char *text;
};

/* A `const char *` here is our own words. Whatever came from the log travels in a cell. */
struct report_format {
    size_t rows_max, tree_lines_max;
    void (*begin)(struct buffer *out, struct cell name);
    void (*verdict)(struct buffer *out, struct cell headline, struct cell detail);
    void (*figures)(struct buffer *out, const struct cell *labels, const struct cell *values,
                    size_t count);
    void (*heading)(struct buffer *out, const char *words);
    void (*note)(struct buffer *out, const char *words);
    void (*table_begin)(struct buffer *out, const struct cell *titles, size_t count);
    void (*row)(struct buffer *out, const struct cell *cells, size_t count);
    void (*table_end)(struct buffer *out);
    void (*tree_begin)(struct buffer *out);
    void (*tree_line)(struct buffer *out, unsigned depth, struct cell label, struct cell text,
                      struct cell note);
    void (*tree_end)(struct buffer *out);
    void (*timeline)(struct buffer *out, const struct aggregate *aggregate);
    void (*end)(struct buffer *out);
};

/* Returned by value, so that it can be an argument. */
struct report_words {
    char text[32];
};

struct report_words report_count(uint64_t count);
struct report_words report_size(uint64_t bytes);
struct report_words report_duration(uint64_t milliseconds);

/* The timeline's length in periods, and the most verdicts in one of them (at least 1). */
size_t report_period_count(const struct aggregate *aggregate);
double report_period_peak(const struct aggregate *aggregate);

/*
 * Appends text from the log, cut short if it is long. `escape` gives what stands for a byte, or
 * NULL; any other byte but printable ASCII becomes \xNN, so that none can hide or reorder text.
 */
void report_append_literal(struct buffer *out, const char *text, const char *(*escape)(uint8_t));
