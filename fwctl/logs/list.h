/*
 * The sandboxes that have left a log, or a link to one, in the state folder. However many there
 * are, each folder is listed once, and a log that they share is searched once.
 */
#pragma once

#include <time.h>

#include "audit/read/reader.h"
#include "base/table.h"
#include "fwctl/instance.h"

#define LOG_SUFFIX ".jsonl"

struct log_entry {
    char id[32];
    char *path; /* logs/ID.jsonl */
    bool is_link;
    bool is_only_rotated;     /* `path` is gone, as after a crash in the middle of a rotation */
    struct timespec modified; /* of that name itself: for a link, when the sandbox started */
    uint64_t bytes;           /* on the disk, with its rotated files */

    /* Of a link, once they were needed. */
    char *target;
    bool has_position;
    struct log_position position; /* of its first record there */
};

/* Zeroed is empty. */
struct log_list {
    char *folder;              /* logs/; NULL if there is no state folder */
    struct log_entry *items;   /* by id */
    struct log_entry **by_age; /* oldest first */
    size_t count;
    struct rotated_files rotated;
    struct table visited; /* the folders and logs that links lead to */
};

bool log_list_load(struct log_list *list, struct error *error);
void log_list_free(struct log_list *list);

/* NULL if none has that id. */
struct log_entry *log_list_find(const struct log_list *list, const char *id);

bool log_entry_is_live(const struct log_entry *entry, const struct instances *instances);

/* How a sandbox began and ended, read from no more of its log than that takes. */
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
bool summary_read(struct log_list *list, struct log_entry *entry, unsigned parts,
                  struct summary *summary, struct error *error);
void summary_free(struct summary *summary);
