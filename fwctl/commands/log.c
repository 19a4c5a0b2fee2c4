/* `fwctl log`: a sandbox's records, for a person or as they were written. It checks nothing. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "audit/chain.h"
#include "base/clock.h"
#include "fwctl/commands/commands.h"
#include "fwctl/logs/log_line.h"
#include "fwctl/logs/logs.h"
#include "fwctl/logs/progress.h"
#include "fwctl/say.h"

enum {
    FOLLOW_INTERVAL_MS = 100,
    LIVENESS_INTERVAL_MS = 1000,
    PAGER_PAUSE_MS = 500,
    SHOWN_LINE_MAX = 8 * AUDIT_RECORD_MAX,
};

struct listing {
    const struct options *options;
    struct sandbox_log log;
    struct reader *reader;
    struct progress progress;
    struct buffer line;
    bool is_terminal, in_colour;
    bool has_ended, is_sealed; /* the sandbox of the last record */
    uint64_t bad_lines;
};

static void listing_free(struct listing *listing)
{
    progress_end(&listing->progress);
    reader_close(&listing->reader);
    logs_free(&listing->log);
    buffer_free(&listing->line);
}

static bool is_wanted(const struct options *options, const struct record *record)
{
    const char *verdict = record_text(record, "verdict");

    if (options->denied)
        return strcmp(verdict, "deny") == 0 || strcmp(verdict, "observe") == 0;
    return options->json || !record_is(record, "seal");
}

static bool print(struct listing *listing, const struct record *record, struct error *error)
{
    struct buffer *line = &listing->line;
    uint64_t before;

    buffer_truncate(line, 0);
    if (!listing->options->json)
        log_line_format(line, record, listing->in_colour);
    else if (listing->is_terminal)
        say_append_safely(line, record->line);
    else
        buffer_append_cursor(line, record->line);
    buffer_append_u8(line, '\n');
    if (line->failed)
        return error_no_memory(error);
    if (listing->is_terminal)
        progress_wipe(&listing->progress);
    before = clock_now();
    if (fwrite(buffer_view(line).data, buffer_length(line), 1, stdout) != 1)
        return error_errno(error, "cannot write to standard output");
    /* A reader that pauses is a pager, whose screen progress would spoil. */
    if (clock_now() - before > PAGER_PAUSE_MS)
        progress_end(&listing->progress);
    return true;
}

static bool take(struct listing *listing, const struct record *record, struct error *error)
{
    if (!record->json && listing->bad_lines++ == 0) {
        progress_wipe(&listing->progress);
        say("%s:%" PRIu64 ": this line is not a record; such lines are left out", record->file,
            record->line_number);
    }
    if (!logs_owns(&listing->log, record))
        return true;
    listing->is_sealed = listing->has_ended && record_is(record, "seal");
    listing->has_ended = listing->is_sealed || record_is(record, "end");
    return !is_wanted(listing->options, record) || print(listing, record, error);
}

/* Up to the end of what is written so far. */
static bool drain(struct listing *listing, struct error *error)
{
    struct record record;
    enum reading reading;

    while ((reading = reader_next(listing->reader, &record, error)) == READING_RECORD) {
        progress_step(&listing->progress, listing->reader);
        if (!take(listing, &record, error))
            return false;
    }
    progress_end(&listing->progress);
    return reading == READING_END &&
           (fflush(stdout) == 0 || error_errno(error, "cannot write to standard output"));
}

static bool follow(struct listing *listing, struct error *error)
{
    bool is_live = true;

    for (uint64_t due = 0; is_live && !listing->is_sealed;) {
        struct pollfd output = {.fd = STDOUT_FILENO};

        if (clock_now() >= due) {
            if (!logs_is_live(&listing->log, &is_live, error))
                return false;
            due = clock_now() + LIVENESS_INTERVAL_MS;
        }
        /* With no events asked for, only the reader's leaving ends the wait. */
        if (is_live && poll(&output, 1, FOLLOW_INTERVAL_MS) > 0)
            return true;
        if (!drain(listing, error))
            return false;
    }
    return true;
}

static bool list(struct listing *listing, struct error *error)
{
    if (!logs_find(listing->options->operands[0], &listing->log, error))
        return false;
    listing->reader = reader_open(listing->log.path, error);
    listing->progress = progress_begin();
    return listing->reader && drain(listing, error) &&
           (!listing->options->follow || follow(listing, error));
}

int command_log(const struct options *options)
{
    CLEANUP(listing_free) struct listing listing = {.options = options};
    struct error error;
    bool is_listed;

    listing.line = buffer_make(SHOWN_LINE_MAX);
    listing.is_terminal = isatty(STDOUT_FILENO);
    listing.in_colour = listing.is_terminal && !(getenv("NO_COLOR") ?: "")[0] &&
                        strcmp(getenv("TERM") ?: "", "dumb") != 0;
    signal(SIGPIPE, SIG_IGN);
    is_listed = list(&listing, &error);
    clearerr(stdout); /* `error` has it */
    if (is_listed || error.code == EPIPE)
        return listing.bad_lines ? EXIT_FAILURE : EXIT_SUCCESS;
    progress_end(&listing.progress);
    say("%s", error.message);
    return EXIT_FAILURE;
}
