/* A log for a person to read: whether it can be trusted, what was in force, and what happened. */
#pragma once

#include "audit/read/aggregate.h"
#include "audit/read/verify.h"

extern const struct report_format report_html, report_markdown;

struct report {
    const struct verifier *verifier;   /* finished */
    const struct aggregate *aggregate; /* sorted */

    /* Words a denial, and what would allow it if anything would. Both may quote the log. */
    void (*explain)(const struct aggregate_row *denial, struct buffer *why, struct buffer *remedy);
};

/* A failure is left in `out->failed`. */
void report_write(const struct report *report, const struct report_format *format,
                  struct buffer *out);
