/* Tells the user of denials on standard error: as they happen, and in a summary at the end. */
#pragma once

#include "dns/checkpoint.h"

struct denial_report {
    const struct ledger *ledger;
    bool is_quiet;
    bool is_deferred; /* a line now would spoil a full-screen program */
    size_t printed;
};

void denial_report_news(struct denial_report *report);

/* `log_path` may be NULL. */
void denial_report_summary(const struct denial_report *report, const char *log_path);
