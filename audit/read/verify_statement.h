/* What one sandbox had in force, by its own records, and whether that lasted. */
#pragma once

#include "audit/read/reader.h"
#include "base/list.h"

enum boundary_kind {
    BOUNDARY_NETWORK,
    BOUNDARY_FILES,
    BOUNDARY_SYSCALLS,
    BOUNDARY_RESOURCES,
    BOUNDARY_PROCESS,
    BOUNDARY_KINDS
};

enum boundary_state {
    BOUNDARY_UNKNOWN, /* it was not read back at both start and end */
    BOUNDARY_ABSENT,
    BOUNDARY_UNCHANGED,
    BOUNDARY_RELOADED, /* it ended as a `policy` record left it */
    BOUNDARY_CHANGED,
    BOUNDARY_LAPSED, /* there was a gap in it */
};

struct boundary {
    const char *name; /* "system calls", say */
    enum boundary_state state;
    char in_force[1024]; /* at the start, in words */
    char changes[1024];  /* what was different at the end */
};

/* A line on the changes that waited at the end, or on what became of them. */
struct change_note {
    const char *label; /* our own word */
    char text[1024];
};

enum use_kind {
    USE_PUSH,
    USE_SSH,
    USE_BROWSER,
    USE_KINDS
};

struct statement {
    char id[64], name[128], placement[32], mode[32], command[256];
    char started[64], ended[64]; /* "" without that record */
    char policy_hash[65];        /* at the start */
    char last_policy_hash[65];
    char ceiling_hash[65]; /* at the start; "" without one */
    bool has_ceiling_changed;
    char guest[512];      /* in words; "" without one */
    char kernel_hash[65]; /* of the guest's */
    char published[1024]; /* the ports, in words */
    int exit_code;        /* or -1 */
    uint64_t execs;
    bool is_idle; /* it had no command of its own */
    bool has_had_parent;
    bool is_review;
    bool has_key;   /* its `start` names one */
    bool is_sealed; /* it ended, and its last record is a seal */
    bool lost_gate; /* it ended with none */
    uint64_t policy_changes, restores, failed_restores, restarts, interface_faults, observed, gaps;
    struct {
        uint64_t allowed, denied;
    } uses[USE_KINDS];
    struct boundary boundaries[BOUNDARY_KINDS];
    struct strings warnings;   /* sentences: what weakens the above */
    struct change_note *notes; /* the latest, oldest first */
    size_t note_count;
    bool has_more_notes;

    /* Private: as read back at the start, and as the last `policy` record left the network. */
    json_t *first_boundaries, *reloaded_network;
    size_t listed_gaps;
};

struct statement *statement_new(const char *id);
void statement_free(struct statement *statement);

/* False for want of memory. */
bool statement_add(struct statement *statement, const struct record *record);
bool statement_finish(struct statement *statement);

/* For a record of which record_is_late holds, even after statement_finish. */
bool statement_add_late(struct statement *statement, const struct record *record);

/* "unchanged at the end", and so on. */
const char *boundary_state_name(enum boundary_state state);
