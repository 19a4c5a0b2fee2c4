/* `fwctl log`: a sandbox's records, for a person or as they were written. It checks nothing. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "audit/chain.h"
#include "audit/read/command_tree.h"
#include "audit/read/describe.h"
#include "base/clock.h"
#include "fwctl/commands/commands.h"
#include "fwctl/logs/sandbox_log.h"
#include "fwctl/say.h"

#define PLAIN  "\033[0m"
#define BOLD   "\033[1m"
#define FAINT  "\033[2m"
#define RED    "\033[31m"
#define GREEN  "\033[32m"
#define YELLOW "\033[33m"

enum {
    TIME_WIDTH = sizeof("2026-12-25T05:55:32") - 1,
    EVENT_WIDTH = 9,
    VERDICT_WIDTH = 7,
    SUBJECT_WIDTH = 32,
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
    struct command_tree commands;
    bool has_tree; /* which stands for the records of commands and programs */
    bool is_terminal, in_colour;
    bool is_traced, has_ended, is_sealed; /* the sandbox of the last record */
    uint64_t bad_lines;
};

/* The members that follow the subject, in this order. `--json` has the others. */
static const char *const details[] = {
    "name",        "placement",    "listen",    "anonymous", "mode",     "by",
    "added",       "removed",      "rule",      "reason",    "detail",   "count",
    "answers",     "parent",       "inspected", "client",    "role",     "source",
    "conn",        "duration_ms",  "exit_code", "timed_out", "limit",    "cause",
    "holds",       "error",        "hazards",   "appeared",  "command",  "keys_changed",
    "gate_death",  "protection",   "covered",   "gaps",      "waiting",  "path_count",
    "forced",      "changes_hash", "protected", "refs",      "paths",    "cwd",
    "truncated",   "trace",        "namespace", "key",       "host_key", "guest",
    "kernel_hash",
};

struct line {
    struct buffer *out;
    struct buffer words; /* of the column that is being made, not yet escaped */
    size_t padding;      /* that the last column owes, if another follows */
    bool in_colour;
};

static size_t count_characters(struct cursor text)
{
    uint32_t character;
    size_t count = 0;

    while (cursor_take_utf8(&text, &character))
        count++;
    return count;
}

static void end_column(struct line *line, size_t width, const char *colour)
{
    struct cursor written;
    size_t start, used = 0;

    line->out->failed |= line->words.failed;
    if (buffer_length(&line->words) > 0) {
        for (; line->padding > 0; line->padding--)
            buffer_append_u8(line->out, ' ');
        buffer_append_string(line->out, line->in_colour && colour ? colour : "");
        start = buffer_length(line->out);
        say_append_safely(line->out, buffer_view(&line->words));
        written = buffer_view(line->out);
        cursor_skip(&written, start);
        used = count_characters(written);
        buffer_append_string(line->out, line->in_colour && colour ? PLAIN : "");
    }
    line->padding += width - MIN(width, used) + 1;
    buffer_truncate(&line->words, 0);
}

static void add_text(struct buffer *words, const struct record *record, const char *key)
{
    const json_t *text = record_member(record, key);

    if (json_is_string(text))
        describe_value(words, key, text);
}

static void add_time(struct buffer *words, const struct record *record)
{
    struct cursor time = cursor_from_string(record_text(record, "time")), date;

    time = cursor_take_up_to(&time, TIME_WIDTH);
    if (cursor_take_until(&time, 'T', &date)) {
        buffer_append_cursor(words, date);
        buffer_append_u8(words, ' ');
    }
    buffer_append_cursor(words, time);
}

static void add_subject(struct buffer *words, const struct record *record)
{
    if (record_is(record, "start") || record_is(record, "end") || record_is_late(record))
        add_text(words, record, "sandbox");
    else if (record_is(record, "spawn"))
        add_text(words, record, "program");
    else if (record_is(record, "publish"))
        buffer_printf(words, "%" PRIu64 " at localhost:%" PRIu64, record_number(record, "port"),
                      record_number(record, "host_port"));
    else if (record_is(record, "browser"))
        add_text(words, record, "host"); /* its port is the redirect's */
    else
        describe_destination(words, record);
}

static void separate(struct buffer *words, const char *separator)
{
    if (buffer_length(words) > 0)
        buffer_append_string(words, separator);
}

static void add_details(struct buffer *words, const struct record *record)
{
    static const char *const bare[] = {"type", "protocol", "method", "path", "action"};

    for (size_t i = 0; i < ARRAY_SIZE(bare); i++) {
        if (record_text(record, bare[i])[0])
            separate(words, " ");
        add_text(words, record, bare[i]);
    }
    if (strcmp(record_text(record, "via"), "socks5") == 0)
        buffer_append_string(words, " via socks5"); /* which `protocol` gives no hint of */
    if (record_is(record, "ssh") && record_text(record, "user")[0])
        buffer_printf(words, " as %s", record_text(record, "user"));
    if (record_is(record, "browser") && record_number(record, "port"))
        buffer_printf(words, "; redirect to localhost:%" PRIu64, record_number(record, "port"));
    if (record_is(record, "close")) {
        describe_size(words, record_number(record, "bytes_out"));
        buffer_append_string(words, " out, ");
        describe_size(words, record_number(record, "bytes_in"));
        buffer_append_string(words, " in");
    }
    for (size_t i = 0; i < ARRAY_SIZE(details); i++) {
        const json_t *value = record_member(record, details[i]);

        if (!value || (json_is_array(value) && json_array_size(value) == 0) ||
            (json_is_false(value) && strcmp(details[i], "holds") != 0 &&
             strcmp(details[i], "covered") != 0))
            continue;
        separate(words, "; ");
        describe_member(words, details[i], value);
    }
}

static void add_process(struct buffer *words, const struct record *record)
{
    static const char *const keys[] = {"program", "pid", "exec"};

    /* A spawn has its program as its subject. */
    for (size_t i = record_is(record, "spawn"); i < ARRAY_SIZE(keys); i++) {
        const json_t *value = record_member(record, keys[i]);

        if (value) {
            separate(words, "; ");
            describe_member(words, keys[i], value);
        }
    }
}

/* Time, event, verdict, subject, and the rest in words. `out->failed` reports any error. */
static void format_line(struct buffer *out, const struct record *record,
                        const struct listing *listing)
{
    struct line line = {out, buffer_make(out->limit), 0, listing->in_colour};
    const char *verdict = record_text(record, "verdict");
    bool is_traffic = verdict[0] || record_is(record, "close") || record_is(record, "lookup");

    add_time(&line.words, record);
    end_column(&line, TIME_WIDTH + 1, FAINT);
    add_text(&line.words, record, "event");
    end_column(&line, EVENT_WIDTH, is_traffic ? NULL : BOLD);
    add_text(&line.words, record, "verdict");
    end_column(&line, VERDICT_WIDTH,
               strcmp(verdict, "allow") == 0  ? GREEN
               : strcmp(verdict, "deny") == 0 ? RED
                                              : YELLOW);
    add_subject(&line.words, record);
    end_column(&line, SUBJECT_WIDTH, NULL);
    add_details(&line.words, record);
    if (listing->is_traced || record_number(record, "exec"))
        add_process(&line.words, record);
    end_column(&line, 0, NULL);
    buffer_free(&line.words);
}

static void listing_free(struct listing *listing)
{
    progress_end(&listing->progress);
    reader_close(&listing->reader);
    sandbox_log_free(&listing->log);
    buffer_free(&listing->line);
    command_tree_free(&listing->commands);
}

static bool is_wanted(const struct listing *listing, const struct record *record)
{
    const struct options *options = listing->options;
    const char *verdict = record_text(record, "verdict");

    if (options->denied)
        return strcmp(verdict, "deny") == 0 || strcmp(verdict, "observe") == 0;
    if (listing->has_tree &&
        (record_is(record, "spawn") || (record_number(record, "exec") &&
                                        (record_is(record, "exec") || record_is(record, "exit")))))
        return false;
    return options->json || !record_is(record, "seal");
}

static bool print(struct listing *listing, const struct record *record, struct error *error)
{
    struct buffer *line = &listing->line;
    uint64_t before;

    buffer_truncate(line, 0);
    if (!listing->options->json)
        format_line(line, record, listing);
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

static void add_coloured(struct listing *listing, const char *colour, const char *text)
{
    bool in_colour = listing->in_colour && colour;

    buffer_append_string(&listing->line, in_colour ? colour : "");
    say_append_safely(&listing->line, cursor_from_string(text));
    buffer_append_string(&listing->line, in_colour ? PLAIN : "");
}

/* The note is a shell's comment: a # in an argument would be quoted. */
static void add_tree_line(void *context, const struct tree_line *line)
{
    static const char *const colours[TREE_KINDS] = {[TREE_REACHED] = GREEN,
                                                    [TREE_FAILED] = YELLOW,
                                                    [TREE_OBSERVED] = YELLOW,
                                                    [TREE_DENIED] = RED};
    struct listing *listing = context;

    buffer_printf(&listing->line, "%*s", 2 + 4 * (int)line->depth, "");
    if (line->label[0]) {
        add_coloured(listing, colours[line->kind], line->label);
        buffer_append_string(&listing->line, line->kind < TREE_PROGRAM ? ": " : " ");
    }
    add_coloured(listing, line->kind == TREE_COMMAND ? BOLD : NULL, line->text);
    if (line->note[0]) {
        buffer_append_string(&listing->line, "  # ");
        add_coloured(listing, FAINT, line->note);
    }
    buffer_append_u8(&listing->line, '\n');
}

/* `gap` follows the tree, if there is one. */
static bool print_tree(struct listing *listing, const char *gap, struct error *error)
{
    const struct command_tree *tree = &listing->commands;
    struct buffer *text = &listing->line;
    bool is_whole = true;

    buffer_truncate(text, 0);
    if (command_tree_has_commands(tree)) {
        buffer_append_string(text, "\nCommands\n");
        is_whole = command_tree_show(tree, add_tree_line, listing);
        if (command_tree_caveat(tree))
            buffer_printf(text, "%s\n", command_tree_caveat(tree));
    }
    if (command_tree_has_files(tree)) {
        buffer_append_string(text, "\nFiles changed\n");
        is_whole &= command_tree_show_files(tree, add_tree_line, listing);
    }
    if (!is_whole || text->failed)
        return error_no_memory(error);
    if (buffer_length(text) == 0)
        return true;
    progress_wipe(&listing->progress);
    return (printf("%s%s", buffer_string(text), gap) >= 0 && fflush(stdout) == 0) ||
           error_errno(error, "cannot write to standard output");
}

static bool take(struct listing *listing, const struct record *record, struct error *error)
{
    if (!record_is_object(record) && listing->bad_lines++ == 0) {
        progress_wipe(&listing->progress);
        say("%s:%" PRIu64 ": this line is not a record; such lines are left out", record->file,
            record->line_number);
    }
    if (!sandbox_log_owns(&listing->log, record))
        return true;
    listing->is_traced =
        record_is(record, "spawn") || (listing->is_traced && !record_is(record, "start"));
    listing->is_sealed = listing->has_ended && record_is(record, "seal");
    listing->has_ended = listing->is_sealed || record_is(record, "end") || record_is_late(record);
    if (listing->has_tree) {
        if (command_tree_ends_at(&listing->commands, record) && !print_tree(listing, "\n", error))
            return false;
        if (!command_tree_add(&listing->commands, record))
            return error_no_memory(error);
    }
    return !is_wanted(listing, record) || print(listing, record, error);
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
            if (!sandbox_log_is_live(&listing->log, &is_live, error))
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

int command_log(const struct options *options)
{
    CLEANUP(listing_free) struct listing listing = {.options = options};
    struct error error;
    bool is_listed;

    listing.line = buffer_make(SHOWN_LINE_MAX);
    listing.has_tree = !options->follow && !options->denied && !options->json;
    listing.is_terminal = isatty(STDOUT_FILENO);
    listing.in_colour = listing.is_terminal && !(getenv("NO_COLOR") ?: "")[0] &&
                        strcmp(getenv("TERM") ?: "", "dumb") != 0;
    signal(SIGPIPE, SIG_IGN);
    if (sandbox_log_find(options->operands[0], &listing.log, &error))
        listing.reader = reader_open(listing.log.path, &error);
    listing.progress = progress_begin();
    is_listed = listing.reader && drain(&listing, &error) &&
                (options->follow ? follow(&listing, &error) : print_tree(&listing, "", &error));
    clearerr(stdout); /* `error` has it */
    if (is_listed || error.code == EPIPE)
        return listing.bad_lines ? EXIT_FAILURE : EXIT_SUCCESS;
    progress_end(&listing.progress);
    return command_fail(EXIT_FAILURE, &error);
}
