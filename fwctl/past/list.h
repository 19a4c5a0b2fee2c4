/* The sandboxes that have left a log, or a link to one, in the state folder. */
#pragma once

#include <time.h>

#include "audit/reader.h"
#include "fwctl/live.h"

#define PAST_SUFFIX ".jsonl"

struct past_entry {
    char id[32];
    char *path; /* logs/ID.jsonl */
    bool is_link;
    struct timespec modified; /* of that name itself: for a link, when the sandbox started */
};

/* Zeroed is empty. */
struct past_list {
    struct past_entry *items; /* oldest first */
    size_t count;
};

bool past_list_load(struct past_list *list, struct error *error);
void past_list_free(struct past_list *list);

/* False for a file that only has such a name, as one that --log put there may. */
bool past_entry_is_sandbox(const struct past_entry *entry);

bool past_entry_is_live(const struct past_entry *entry, const struct lives *lives);

/*
 * A new reference to its first `event` record, or for NULL its first of any kind. NULL if it has
 * none, or its log cannot be read.
 */
json_t *past_entry_record(const struct past_entry *entry, const char *event);
