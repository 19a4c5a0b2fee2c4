/* Tells the user of denials and upstream failures: as they happen, and in a summary at the end. */
#pragma once

#include "enforce/enforcer.h"

struct denial_report {
    const struct shared_state *shared;
    bool is_quiet;
    bool is_deferred; /* a line now would spoil a full-screen program */
    size_t denials_printed;
    size_t failures_printed;
};

void denial_report_news(struct denial_report *report);

/* `log_path` may be NULL. */
void denial_report_summary(struct denial_report *report, const char *log_path);
