/* Reads a table of nftables back from the kernel, to show what is in force and that it is
 * unchanged. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "base/list.h"

struct table_summary {
    size_t rule_count;    /* 0 if there is no such table */
    struct digest digest; /* of its flags, chains and rules, in order */
};

bool readback_table(int netfilter, const char *table, struct table_summary *summary,
                    struct error *error);

/* The names of every inet table. */
bool readback_table_names(int netfilter, struct strings *names, struct error *error);
