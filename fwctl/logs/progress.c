#include "fwctl/logs/progress.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    INTERVAL_MS = 200,
    RECORDS_PER_LOOK = 1024, /* at the clock */
};

struct progress progress_begin(void)
{
    return (struct progress){.is_wanted = isatty(STDERR_FILENO), .due = clock_now() + INTERVAL_MS};
}

void progress_step(struct progress *progress, const struct reader *reader)
{
    if (!progress->is_wanted || ++progress->records % RECORDS_PER_LOOK != 0 ||
        clock_now() < progress->due)
        return;
    fprintf(stderr, "\rfwctl: reading the log: %u%%, %" PRIu64 " records", reader_percent(reader),
            progress->records);
    progress->is_shown = true;
    progress->due = clock_now() + INTERVAL_MS;
}

void progress_wipe(struct progress *progress)
{
    if (progress->is_shown)
        fputs("\r\033[K", stderr);
    progress->is_shown = false;
    progress->due = clock_now() + INTERVAL_MS;
}

void progress_end(struct progress *progress)
{
    progress_wipe(progress);
    progress->is_wanted = false;
}
