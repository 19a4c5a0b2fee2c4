#include "fwctl/supervisor/denial_report.h"

#include <inttypes.h>

#include "fwctl/say.h"

enum {
    SUMMARY_LINES_MAX = 20
};

static void print_from(const struct denials *list, size_t *printed, size_t limit)
{
    while (*printed < MIN(denials_count(list), limit)) {
        AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);

        denials_get(list, (*printed)++, &line);
        say("%s", buffer_string(&line));
        if (*printed == DENIALS_MAX)
            say("further ones are only in the log");
    }
}

void denial_report_news(struct denial_report *report)
{
    if (report->is_quiet || report->is_deferred)
        return;
    print_from(&report->shared->denials, &report->denials_printed, DENIALS_MAX);
    print_from(&report->shared->failures, &report->failures_printed, DENIALS_MAX);
}

void denial_report_summary(struct denial_report *report, const char *log_path)
{
    const struct denials *denials = &report->shared->denials;
    uint64_t total = report->shared->totals.denials;
    size_t count = denials_count(denials);

    if (report->is_quiet)
        return;
    denial_report_news(report);
    print_from(&report->shared->failures, &report->failures_printed, SUMMARY_LINES_MAX);
    if (count == 0)
        return;
    say("%" PRIu64 " %s%s%s", total, total == 1 ? "denial" : "denials",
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
