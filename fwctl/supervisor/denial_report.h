/* Tells the user of denials and upstream failures: as they happen, and in a summary at the end. */
#pragma once

#include "enforce/enforcer.h"

struct supervisor;

/* One kind of news for a person at a terminal. */
struct notified {
    size_t count; /* of the items that were dealt with */
    uint64_t next_at;
};

/* Zeroed has told of nothing. */
struct denial_report {
    bool is_deferred; /* a line now would spoil a full-screen program */
    size_t denials_printed;
    size_t failures_printed;
    size_t closed_ports_seen;
    struct closed_ports host_ports; /* those of them at which the host has a listener */
    size_t host_ports_printed;
    struct notified denials, questions, hints;
};

/* Call it also now and then, for a notification that had to wait for its turn. */
void denial_report_news(struct supervisor *supervisor);

void denial_report_summary(struct supervisor *supervisor);

/* The part of the summary that lists denials. `log_path` may be NULL. */
void denial_report_list(const struct denials *denials, uint64_t total, const char *log_path);
