#include "audit/read/report.h"

#include <inttypes.h>
#include <stdio.h>

/* clang-format off */
#define WORDS(text)   ((struct cell){CELL_WORDS, text})
#define NUMBER(text)  ((struct cell){CELL_NUMBER, text})
#define LITERAL(text) ((struct cell){CELL_LITERAL, text})
/* clang-format on */

enum {
    TEXT_MAX = 4096,
    LITERAL_MAX = 1024,
};

struct page {
    const struct report_format *format;
    struct buffer *out;
};

struct report_words report_count(uint64_t count)
{
    struct report_words words = {0};
    char digits[24];
    size_t length = (size_t)snprintf(digits, sizeof(digits), "%" PRIu64, count), used = 0;

    for (size_t i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            words.text[used++] = ',';
        words.text[used++] = digits[i];
    }
    return words;
}

struct report_words report_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct report_words words;
    double size = (double)bytes;
    size_t unit = 0;

    for (; size >= 1024; unit++)
        size /= 1024;
    snprintf(words.text, sizeof(words.text), "%.*f %s", unit > 0, size, units[unit]);
    return words;
}

struct report_words report_duration(uint64_t milliseconds)
{
    uint64_t seconds = milliseconds / 1000, minutes = seconds / 60;
    struct report_words words;

    if (seconds == 0)
        snprintf(words.text, sizeof(words.text), "%" PRIu64 " ms", milliseconds);
    else if (minutes == 0)
        snprintf(words.text, sizeof(words.text), "%.1f s", (double)milliseconds / 1000);
    else if (minutes < 60)
        snprintf(words.text, sizeof(words.text), "%" PRIu64 " min %" PRIu64 " s", minutes,
                 seconds % 60);
    else
        snprintf(words.text, sizeof(words.text), "%" PRIu64 " h %" PRIu64 " min", minutes / 60,
                 minutes % 60);
    return words;
}

size_t report_period_count(const struct aggregate *aggregate)
{
    return aggregate->period_ms ? aggregate->span_ms / aggregate->period_ms + 1 : 1;
}

double report_period_peak(const struct aggregate *aggregate)
{
    double peak = 1;

    for (const struct aggregate_period *at = aggregate->periods;
         at < aggregate->periods + AGGREGATE_PERIODS; at++)
        peak = MAX(peak, (double)at->allowed + (double)at->observed + (double)at->denied);
    return peak;
}

void report_append_literal(struct buffer *out, const char *text, const char *(*escape)(uint8_t))
{
    struct cursor rest = cursor_from_string(text), shown = cursor_take_up_to(&rest, LITERAL_MAX);
    uint8_t byte;

    while (cursor_take_u8(&shown, &byte)) {
        if (escape(byte))
            buffer_append_string(out, escape(byte));
        else
            buffer_append_printable(out, cursor_make(&byte, 1));
    }
    if (!cursor_at_end(&rest))
        buffer_append_string(out, "…");
}

static void PRINTF(2, 3) note(const struct page *page, const char *format, ...)
{
    char words[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(words, sizeof(words), format, arguments);
    va_end(arguments);
    page->format->note(page->out, words);
}

static void write_verdict(const struct page *page, const struct verifier *verifier)
{
    static const struct cell headlines[] = {
        [VERIFY_WHOLE] = {CELL_GOOD, "Verified"},
        [VERIFY_INCOMPLETE] = {CELL_WARNING, "Not verified: the log is incomplete"},
        [VERIFY_UNSEALED] = {CELL_WARNING, "Not verified: the log is unsealed"},
        [VERIFY_UNTRUSTED] = {CELL_BAD, "Not verified: the seals are untrusted"},
        [VERIFY_BROKEN] = {CELL_BAD, "Not verified: the log is broken, so all below may be false"},
    };
    bool is_whole = verifier->outcome == VERIFY_WHOLE;
    char words[256];

    snprintf(words, sizeof(words), "%s%s records are chained, and sealed with the key %s.%s",
             verifier->unsealed ? "The first " : "All ",
             report_count(verifier->records - verifier->unsealed).text,
             verifier->key ? verifier->key->id : "",
             verifier->unsealed ? " No seal covers the rest, which are another sandbox's." : "");
    page->format->verdict(page->out, headlines[verifier->outcome],
                          is_whole ? WORDS(words) : LITERAL(verifier->problem.message));
}

static void write_figures(const struct page *page, const struct aggregate *aggregate)
{
    const struct report_words words[] = {
        report_count(aggregate->hosts.count),      report_count(aggregate->traffic.connections),
        report_size(aggregate->traffic.bytes_out), report_size(aggregate->traffic.bytes_in),
        report_count(aggregate->verdicts.denied),  report_count(aggregate->verdicts.observed),
    };
    const struct cell labels[] = {
        WORDS(aggregate->hosts.unlisted ? "Hosts, at least" : "Hosts"),
        WORDS("Connections"),
        WORDS("Sent"),
        WORDS("Received"),
        WORDS("Denied"),
        WORDS("Observed"),
    };
    const struct cell values[] = {
        WORDS(words[0].text),
        WORDS(words[1].text),
        WORDS(words[2].text),
        WORDS(words[3].text),
        {aggregate->verdicts.denied ? CELL_BAD : CELL_WORDS, words[4].text},
        {CELL_WARNING, words[5].text},
    };

    page->format->figures(page->out, labels, values,
                          ARRAY_SIZE(values) - (aggregate->verdicts.observed == 0));
}

static void write_unlisted(const struct page *page, const struct aggregate_rows *rows)
{
    if (rows->count > page->format->rows_max)
        note(page, "%s more rows are not shown; fwctl log has them all.",
             report_count(rows->count - page->format->rows_max).text);
    if (rows->unlisted)
        note(page, "This table overflowed at %s rows; %s later records are in the totals alone.",
             report_count(rows->count).text, report_count(rows->unlisted).text);
}

static void write_denial(const struct page *page, const struct report *report,
                         const struct aggregate_row *denial)
{
    AUTO_BUFFER struct buffer why = buffer_make(TEXT_MAX), remedy = buffer_make(TEXT_MAX);
    const struct aggregate_key *key = &denial->key;
    struct report_words count = report_count(denial->count);
    bool is_bracketed = key->port && strchr(key->host, ':');
    char what[sizeof(key->host) + sizeof("[]:65535")];

    if (key->port)
        snprintf(what, sizeof(what), "%s%s%s:%u", is_bracketed ? "[" : "", key->host,
                 is_bracketed ? "]" : "", key->port);
    else
        snprintf(what, sizeof(what), "%s", key->host);
    report->explain(denial, &why, &remedy);

    const struct cell cells[] = {
        *what ? LITERAL(what) : WORDS("no host"),
        {key->is_observed ? CELL_WARNING : CELL_BAD, key->is_observed ? "observed" : "denied"},
        NUMBER(count.text),
        LITERAL(buffer_string(&why)),
        LITERAL(buffer_string(&remedy)),
    };

    page->format->row(page->out, cells, ARRAY_SIZE(cells));
    page->out->failed |= why.failed || remedy.failed;
}

static void write_denials(const struct page *page, const struct report *report)
{
    const struct cell titles[] = {WORDS("What"), WORDS("Verdict"), NUMBER("Times"), WORDS("Why"),
                                  WORDS("To allow it")};
    const struct aggregate_rows *denials = &report->aggregate->denials;

    page->format->heading(page->out, "Denials");
    if (denials->count == 0) {
        note(page, "%s",
             report->aggregate->verdicts.denied ? "No traffic was denied." : "Nothing was denied.");
        return;
    }
    page->format->table_begin(page->out, titles, ARRAY_SIZE(titles));
    for (size_t i = 0; i < MIN(denials->count, page->format->rows_max); i++)
        write_denial(page, report, denials->items[i]);
    page->format->table_end(page->out);
    if (report->aggregate->verdicts.observed)
        note(page, "What was observed passed, but enforce mode would deny it.");
    write_unlisted(page, denials);
}

static void write_host(const struct page *page, const struct aggregate_row *host)
{
    const struct aggregate_traffic *traffic = &host->traffic;
    const struct report_words words[] = {
        report_count(traffic->lookups),  report_count(traffic->connections),
        report_count(traffic->requests), report_size(traffic->bytes_out),
        report_size(traffic->bytes_in),
    };
    struct cell cells[1 + ARRAY_SIZE(words)] = {LITERAL(host->key.host)};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        cells[1 + i] = NUMBER(words[i].text);
    page->format->row(page->out, cells, ARRAY_SIZE(cells));
}

static void write_hosts(const struct page *page, const struct aggregate *aggregate)
{
    const struct cell titles[] = {WORDS("Host"),           NUMBER("Lookups"), NUMBER("Connections"),
                                  NUMBER("HTTP requests"), NUMBER("Sent"),    NUMBER("Received")};

    page->format->heading(page->out, "Hosts");
    if (aggregate->hosts.count == 0) {
        note(page, "No host was reached.");
        return;
    }
    page->format->table_begin(page->out, titles, ARRAY_SIZE(titles));
    for (size_t i = 0; i < MIN(aggregate->hosts.count, page->format->rows_max); i++)
        write_host(page, aggregate->hosts.items[i]);
    page->format->table_end(page->out);
    write_unlisted(page, &aggregate->hosts);
    if (aggregate->open.count)
        note(page, "Connections that have not closed, whose bytes are not counted: %s.",
             report_count(aggregate->open.count).text);
    if (aggregate->unattributed)
        note(page, "Connections whose bytes are in the totals, but under no host: %s.",
             report_count(aggregate->unattributed).text);
}

static void write_client(const struct page *page, const struct aggregate_row *client)
{
    const struct report_words words[] = {
        report_count(client->traffic.connections),
        report_count(client->count),
        report_size(client->traffic.bytes_out),
        report_size(client->traffic.bytes_in),
    };
    struct cell cells[2 + ARRAY_SIZE(words)] = {LITERAL(client->key.host), LITERAL(client->detail)};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        cells[2 + i] = NUMBER(words[i].text);
    page->format->row(page->out, cells, ARRAY_SIZE(cells));
}

static void write_clients(const struct page *page, const struct aggregate_rows *clients)
{
    const struct cell titles[] = {WORDS("Client"),  WORDS("Role"),  NUMBER("Connections"),
                                  NUMBER("Denied"), NUMBER("Sent"), NUMBER("Received")};

    if (clients->count == 0)
        return;
    page->format->heading(page->out, "Clients");
    page->format->table_begin(page->out, titles, ARRAY_SIZE(titles));
    for (size_t i = 0; i < MIN(clients->count, page->format->rows_max); i++)
        write_client(page, clients->items[i]);
    page->format->table_end(page->out);
    write_unlisted(page, clients);
}

static void write_uses(const struct page *page, const struct aggregate_rows *uses)
{
    const struct cell titles[] = {WORDS("Use"), WORDS("What"), WORDS("Verdict"), NUMBER("Times"),
                                  WORDS("Detail")};

    if (uses->count == 0)
        return;
    page->format->heading(page->out, "Credentials");
    page->format->table_begin(page->out, titles, ARRAY_SIZE(titles));
    for (size_t i = 0; i < MIN(uses->count, page->format->rows_max); i++) {
        const struct aggregate_row *use = uses->items[i];
        struct report_words count = report_count(use->count);
        const struct cell cells[] = {
            LITERAL(use->key.reason),
            LITERAL(use->key.host),
            {use->key.is_denied ? CELL_BAD : CELL_GOOD, use->key.is_denied ? "denied" : "allowed"},
            NUMBER(count.text),
            LITERAL(use->detail),
        };

        page->format->row(page->out, cells, ARRAY_SIZE(cells));
    }
    page->format->table_end(page->out);
    write_unlisted(page, uses);
}

static void write_timeline(const struct page *page, const struct aggregate *aggregate)
{
    const struct cell titles[] = {WORDS("After"), WORDS("Event"), WORDS("Detail")};

    page->format->heading(page->out, "Timeline");
    page->format->timeline(page->out, aggregate);
    if (aggregate->notice_count == 0)
        return;
    page->format->table_begin(page->out, titles, ARRAY_SIZE(titles));
    for (size_t i = 0; i < MIN(aggregate->notice_count, AGGREGATE_NOTICES_MAX); i++) {
        const struct aggregate_notice *notice = &aggregate->notices[i];
        struct report_words offset = report_duration(notice->offset_ms);
        const struct cell cells[] = {WORDS(offset.text), LITERAL(notice->event),
                                     LITERAL(notice->detail)};

        page->format->row(page->out, cells, ARRAY_SIZE(cells));
    }
    page->format->table_end(page->out);
    if (aggregate->notice_count > AGGREGATE_NOTICES_MAX)
        note(page, "%s later events are not shown.",
             report_count(aggregate->notice_count - AGGREGATE_NOTICES_MAX).text);
}

struct tree_page {
    const struct page *page;
    uint64_t shown, omitted;
};

/* The second half of the lines is kept for commands, so that one build does not hide the rest. */
static void write_tree_line(void *context, const struct tree_line *line)
{
    static const enum cell_kind kinds[TREE_KINDS] = {[TREE_REACHED] = CELL_GOOD,
                                                     [TREE_FAILED] = CELL_WARNING,
                                                     [TREE_OBSERVED] = CELL_WARNING,
                                                     [TREE_DENIED] = CELL_BAD};
    struct tree_page *tree = context;
    const struct report_format *format = tree->page->format;

    if (tree->shown >= format->tree_lines_max / (line->depth > 0 ? 2 : 1)) {
        tree->omitted++;
        return;
    }
    tree->shown++;
    format->tree_line(tree->page->out, line->depth, (struct cell){kinds[line->kind], line->label},
                      LITERAL(line->text), LITERAL(line->note));
}

static void write_tree(const struct page *page, const char *heading,
                       const struct command_tree *commands,
                       bool (*show)(const struct command_tree *, tree_visitor *, void *))
{
    struct tree_page tree = {.page = page};

    page->format->heading(page->out, heading);
    page->format->tree_begin(page->out);
    if (!show(commands, write_tree_line, &tree))
        page->out->failed = true;
    page->format->tree_end(page->out);
    if (tree.omitted > 0)
        note(page, "%s more lines are not shown; fwctl log has them all.",
             report_count(tree.omitted).text);
}

static void write_commands(const struct page *page, const struct command_tree *commands)
{
    if (command_tree_has_commands(commands)) {
        write_tree(page, "Commands", commands, command_tree_show);
        if (command_tree_caveat(commands))
            note(page, "%s", command_tree_caveat(commands));
    }
    if (command_tree_has_files(commands))
        write_tree(page, "Files changed", commands, command_tree_show_files);
}

static void write_boundary(const struct page *page, const struct boundary *boundary)
{
    static const enum cell_kind kinds[] = {
        [BOUNDARY_UNKNOWN] = CELL_WARNING, [BOUNDARY_ABSENT] = CELL_WORDS,
        [BOUNDARY_UNCHANGED] = CELL_GOOD,  [BOUNDARY_RELOADED] = CELL_WARNING,
        [BOUNDARY_CHANGED] = CELL_BAD,     [BOUNDARY_LAPSED] = CELL_BAD,
    };
    const struct cell cells[] = {WORDS(boundary->name),
                                 LITERAL(boundary->in_force),
                                 {kinds[boundary->state], boundary_state_name(boundary->state)}};
    const struct cell changes[] = {WORDS(""), LITERAL(boundary->changes), WORDS("what changed")};

    page->format->row(page->out, cells, ARRAY_SIZE(cells));
    if (boundary->changes[0])
        page->format->row(page->out, changes, ARRAY_SIZE(changes));
}

static void write_in_force(const struct page *page, const struct statement *statement)
{
    const struct cell titles[] = {WORDS("Boundary"), WORDS("As the kernel had it"), WORDS("State")};

    page->format->heading(page->out, "In force");
    page->format->table_begin(page->out, titles, ARRAY_SIZE(titles));
    for (size_t i = 0; i < BOUNDARY_KINDS; i++)
        write_boundary(page, &statement->boundaries[i]);
    for (size_t i = 0; i < statement->warnings.count; i++) {
        const struct cell cells[] = {
            {CELL_WARNING, "warning"}, LITERAL(statement->warnings.items[i]), WORDS("")};

        page->format->row(page->out, cells, ARRAY_SIZE(cells));
    }
    page->format->table_end(page->out);
    if (statement->is_review)
        note(page, "The workspace was under review: the command wrote to a copy of it.");
}

static void write_changes(const struct page *page, const struct report *report,
                          const struct statement *statement)
{
    const struct cell titles[] = {WORDS("What"), WORDS("Detail")};
    const struct cell now[][2] = {{{CELL_WARNING, "waits now"}, LITERAL(report->waiting)},
                                  {WORDS("to see it"), LITERAL(report->diff_command)}};

    if (statement->note_count == 0 && !report->waiting)
        return;
    page->format->heading(page->out, "Changes");
    page->format->table_begin(page->out, titles, ARRAY_SIZE(titles));
    for (size_t i = 0; i < statement->note_count; i++) {
        const struct cell cells[] = {WORDS(statement->notes[i].label),
                                     LITERAL(statement->notes[i].text)};

        page->format->row(page->out, cells, ARRAY_SIZE(cells));
    }
    for (size_t i = 0; report->waiting && i < ARRAY_SIZE(now); i++)
        page->format->row(page->out, now[i], ARRAY_SIZE(now[i]));
    page->format->table_end(page->out);
    if (statement->has_more_notes)
        note(page, "Earlier rows are not shown; fwctl log has them all.");
}

static void write_run(const struct page *page, const struct statement *statement)
{
    struct report_words execs = report_count(statement->execs);
    char status[16] = "";
    const struct cell facts[][2] = {
        {WORDS("Sandbox"), LITERAL(statement->id)},
        {WORDS("Command"),
         statement->is_idle ? WORDS("none of its own") : LITERAL(statement->command)},
        {WORDS("Commands by exec"), WORDS(statement->execs ? execs.text : "")},
        {WORDS("Published ports"), LITERAL(statement->published)},
        {WORDS("Placement"), LITERAL(statement->placement)},
        {WORDS("Guest"), LITERAL(statement->guest)},
        {WORDS("Guest kernel hash"), LITERAL(statement->kernel_hash)},
        {WORDS("Mode"), LITERAL(statement->mode)},
        {WORDS("Policy hash"), LITERAL(statement->policy_hash)},
        {WORDS("Ceiling hash"), LITERAL(statement->ceiling_hash)},
        {WORDS("Started"), LITERAL(statement->started)},
        {WORDS("Ended"), LITERAL(statement->ended)},
        {WORDS("Exit status"), LITERAL(status)},
    };

    if (statement->exit_code >= 0)
        snprintf(status, sizeof(status), "%d", statement->exit_code);
    page->format->heading(page->out, "The run");
    page->format->table_begin(page->out, facts[0], 2);
    for (size_t i = 1; i < ARRAY_SIZE(facts); i++)
        if (facts[i][1].text[0])
            page->format->row(page->out, facts[i], 2);
    page->format->table_end(page->out);
}

void report_write(const struct report *report, const struct report_format *format,
                  struct buffer *out)
{
    const struct verifier *verifier = report->verifier;
    const struct statement *latest =
        verifier->statement_count ? verifier->statements[verifier->statement_count - 1] : NULL;
    const struct page page = {format, out};

    format->begin(out, LITERAL(!latest ? "" : latest->name[0] ? latest->name : latest->id));
    write_verdict(&page, verifier);
    write_figures(&page, report->aggregate);
    if (report->aggregate->runs > 1)
        note(&page, "This log holds %s runs. Traffic is of them all; the rest is of the latest.",
             report_count(report->aggregate->runs).text);
    write_timeline(&page, report->aggregate);
    write_hosts(&page, report->aggregate);
    write_clients(&page, &report->aggregate->clients);
    write_denials(&page, report);
    write_uses(&page, &report->aggregate->uses);
    write_commands(&page, &report->aggregate->commands);
    if (latest) {
        write_changes(&page, report, latest);
        write_in_force(&page, latest);
        write_run(&page, latest);
    }
    format->end(out);
}
