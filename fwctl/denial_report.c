#include "fwctl/denial_report.h"

#include <inttypes.h>

#include "fwctl/say.h"

enum {
    SUMMARY_LINES_MAX = 20
};

void denial_report_news(struct denial_report *report)
{
    const struct denials *denials = &report->ledger->denials;

    while (!report->is_quiet && !report->is_deferred && report->printed < denials_count(denials)) {
        AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);

        denials_get(denials, report->printed++, &line);
        say("%s", buffer_string(&line));
    }
}

void denial_report_summary(const struct denial_report *report, const char *log_path)
{
    const struct denials *denials = &report->ledger->denials;
    uint64_t total = report->ledger->totals.denials;
    size_t count = denials_count(denials);

    if (report->is_quiet || count == 0)
        return;
    say("%" PRIu64 " %s denied%s%s", total, total == 1 ? "request was" : "requests were",
        log_path ? "; the log is " : "", log_path ?: "");
    for (size_t i = 0; i < MIN(count, SUMMARY_LINES_MAX); i++) {
        AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);

        denials_get(denials, i, &line);
        say("%4" PRIu64 "x %s", denials->times[i], buffer_string(&line));
    }
    if (count > SUMMARY_LINES_MAX)
        say("and %s%zu others, which are in the log", denials->unlisted ? "over " : "",
            count - SUMMARY_LINES_MAX);
}
