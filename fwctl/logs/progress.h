/* A line on standard error, if that is a terminal, for reading that takes a while. */
#pragma once

#include "audit/read/reader.h"

/* Zeroed shows nothing. */
struct progress {
    bool is_wanted, is_shown;
    uint64_t records;
    uint64_t due;
};

struct progress progress_begin(void);

/* For each record. */
void progress_step(struct progress *progress, const struct reader *reader);

/* Makes way for other output. */
void progress_wipe(struct progress *progress);

/* Wipes the line, for good. */
void progress_end(struct progress *progress);
