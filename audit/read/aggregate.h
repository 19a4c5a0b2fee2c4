/*
 * A log summed up in one pass. Every table is bounded, and counts what it had no room for. Nothing
 * in a record is trusted: the sums of a forged log are wrong, but no more than that.
 */
#pragma once

#include "audit/read/command_tree.h"
#include "base/host.h"
#include "base/table.h"

enum {
    AGGREGATE_ROWS_MAX = 10000,
    AGGREGATE_OPEN_MAX = 1 << 17,
    AGGREGATE_PERIODS = 64,
    AGGREGATE_NOTICES_MAX = 50,
};

struct aggregate_traffic {
    uint64_t lookups;
    uint64_t connections;
    uint64_t requests; /* those that the gate could read */
    uint64_t bytes_out;
    uint64_t bytes_in;
};

/* Zero-padded, so that equal keys have equal bytes. A row for a host sets `host` alone. */
struct aggregate_key {
    char host[HOSTNAME_MAX + 3]; /* as the log has it, so perhaps no host at all */
    char reason[25];
    bool is_denied; /* for a use */
    uint16_t port;
    bool is_observed; /* it passed, but would not have in enforce mode */
    bool is_drop;
};

struct aggregate_row {
    struct table_entry entry;
    struct aggregate_key key;
    struct aggregate_traffic traffic;

    /* For a denial. The texts are those of its first record. */
    uint64_t count;
    char detail[160]; /* or the deny rule */
    char address[48];
};

struct aggregate_rows {
    struct table table;
    struct aggregate_row **items;
    size_t count;
    uint64_t unlisted; /* records that came once it was full */
};

struct aggregate_period {
    uint64_t allowed;
    uint64_t observed;
    uint64_t denied;
};

/* A reload, a restart or the like. */
struct aggregate_notice {
    uint64_t offset_ms;
    char event[16];
    char detail[200];
};

/* Zeroed is empty. */
struct aggregate {
    uint64_t runs;
    struct aggregate_traffic traffic;
    struct aggregate_period verdicts;
    struct aggregate_rows hosts;
    struct aggregate_rows denials;
    struct aggregate_rows
        clients; /* `host` is a name or an address, and `detail` its latest role */

    /* Pushes, and uses of the ssh agent and the browser. `reason` is the kind, and `host` what. */
    struct aggregate_rows uses;

    struct command_tree commands; /* of the latest sandbox */

    struct table open;     /* from a connection's number to its host */
    uint64_t unattributed; /* connections whose bytes are in the totals alone */
    uint64_t denied_conn;

    uint64_t first_ms; /* since 1970 */
    uint64_t span_ms;
    uint64_t period_ms; /* doubles whenever the span outgrows the periods */
    struct aggregate_period periods[AGGREGATE_PERIODS];

    struct aggregate_notice notices[AGGREGATE_NOTICES_MAX];
    uint64_t notice_count; /* may pass AGGREGATE_NOTICES_MAX */
};

/* Takes a record that is a JSON object. False if memory ran out. */
bool aggregate_add(struct aggregate *aggregate, const struct record *record);

/* Puts the busiest hosts and clients and the most frequent denials first. */
void aggregate_sort(struct aggregate *aggregate);

void aggregate_free(struct aggregate *aggregate);
