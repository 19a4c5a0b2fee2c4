/* How a past sandbox began and ended, read from no more of its log than that takes. */
#pragma once

#include "fwctl/logs/list.h"

enum summary_part {
    SUMMARY_START = 1 << 0,
    SUMMARY_END = 1 << 1,
    SUMMARY_FIRST_LINE = 1 << 2, /* no other is read, however large a file that is no log */
};

/* Zeroed is empty. */
struct summary {
    bool is_sandbox;     /* false for a file that only has such a name, as one from --log may */
    bool is_blank;       /* the file holds nothing but what a crash left of a first record */
    char name[128];      /* from `start`, or if that was rotated away from a `rotate` record */
    json_t *start, *end; /* with only the members that `status` shows; or NULL */
};

/* Reads those `parts`. A log that is gone has none; one that cannot be read is an error. */
bool summary_read(struct logs_list *list, struct logs_entry *entry, unsigned parts,
                  struct summary *summary, struct error *error);
void summary_free(struct summary *summary);

/* For logs_list_free. */
void summary_free_visit(struct table_entry *entry);
