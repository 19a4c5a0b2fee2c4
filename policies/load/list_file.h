/* The lines of allow and deny files, cut into rules. This only cuts; rule_parse judges. */
#pragma once

#include "policies/rule.h"

struct list_line {
    struct cursor rest;
    bool is_hosts;    /* an address, and then names */
    bool has_several; /* cells, if only empty ones */
};

/* Fails if the line could be misread. Only a deny file has hosts lines. */
bool list_line_open(struct cursor text, enum rule_list list, struct list_line *line,
                    struct error *error);

/* The next entry, with no quotes; false at the end. A hosts file's own names are passed over. */
bool list_line_take(struct list_line *line, struct cursor *entry);

/* Whether it is one label with no port, as a heading or a remark would be. */
bool list_entry_is_word(struct cursor entry);
