/* A report as GitHub-flavoured Markdown, short enough for a CI job's summary. */
#include "audit/read/report.h"

/*
 * Text from the log goes in a code span, where it makes no link, mention or emphasis. A backtick
 * would end the span and a bar the cell, and some renderers look for tags before spans.
 */
static const char *escape(uint8_t byte)
{
    static const char *const escapes[UINT8_MAX + 1] = {
        ['`'] = "\\x60", ['|'] = "\\x7c", ['<'] = "\\x3c"};

    return escapes[byte];
}

static const char *escape_outside_table(uint8_t byte)
{
    return byte == '|' ? NULL : escape(byte);
}

static void append_escaped(struct buffer *out, struct cell cell, const char *(*how)(uint8_t))
{
    static const char *const marks[] = {
        [CELL_WARNING] = "**", [CELL_BAD] = "**", [CELL_LITERAL] = "`"};
    const char *mark = marks[cell.kind] && *cell.text ? marks[cell.kind] : "";

    buffer_append_string(out, mark);
    report_append_literal(out, cell.text, how);
    buffer_append_string(out, mark);
}

static void append_text(struct buffer *out, struct cell cell)
{
    append_escaped(out, cell, escape);
}

static void begin(struct buffer *out, struct cell name)
{
    buffer_append_string(out, "## fwctl report ");
    append_text(out, name);
    buffer_append_string(out, "\n");
}

static void verdict(struct buffer *out, struct cell headline, struct cell detail)
{
    buffer_printf(out, "\n**%s.** ", headline.text);
    append_text(out, detail);
    buffer_append_string(out, "\n");
}

static void heading(struct buffer *out, const char *words)
{
    buffer_printf(out, "\n### %s\n", words);
}

static void note(struct buffer *out, const char *words)
{
    buffer_printf(out, "\n%s\n", words);
}

static void row(struct buffer *out, const struct cell *cells, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        buffer_append_string(out, "| ");
        append_text(out, cells[i]);
        buffer_append_string(out, " ");
    }
    buffer_append_string(out, "|\n");
}

static void table_begin(struct buffer *out, const struct cell *titles, size_t count)
{
    buffer_append_string(out, "\n");
    row(out, titles, count);
    for (size_t i = 0; i < count; i++)
        buffer_append_string(out, titles[i].kind == CELL_NUMBER ? "|--:" : "|---");
    buffer_append_string(out, "|\n");
}

static void figures(struct buffer *out, const struct cell *labels, const struct cell *values,
                    size_t count)
{
    table_begin(out, labels, count);
    row(out, values, count);
}

static void tree_begin(struct buffer *out)
{
    buffer_append_string(out, "\n");
}

static void tree_line(struct buffer *out, unsigned depth, struct cell label, struct cell text,
                      struct cell remark)
{
    buffer_printf(out, "%*s- ", 2 * (int)depth, "");
    append_text(out, label);
    buffer_append_string(out, *label.text ? " " : "");
    append_escaped(out, text, escape_outside_table);
    buffer_append_string(out, *remark.text ? " — " : "");
    append_text(out, remark);
    buffer_append_string(out, "\n");
}

static void append_spark(struct buffer *out, uint64_t count, double peak)
{
    static const char *const levels[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};

    buffer_append_string(out, count ? levels[(size_t)(7 * (double)count / peak)] : "·");
}

static void timeline(struct buffer *out, const struct aggregate *aggregate)
{
    size_t count = report_period_count(aggregate);
    double peak = report_period_peak(aggregate);

    buffer_append_string(out, "\n```text\nallowed  ");
    for (size_t i = 0; i < count; i++)
        append_spark(out, aggregate->periods[i].allowed, peak);
    buffer_append_string(out, aggregate->verdicts.observed ? "\nobserved " : "");
    for (size_t i = 0; i < count && aggregate->verdicts.observed; i++)
        append_spark(out, aggregate->periods[i].observed, peak);
    buffer_append_string(out, "\ndenied   ");
    for (size_t i = 0; i < count; i++)
        append_spark(out, aggregate->periods[i].denied, peak);
    buffer_printf(out, "\n```\n\n%s in all; up to %.0f verdicts in a step of %s.\n",
                  report_duration(aggregate->span_ms).text, peak,
                  report_duration(aggregate->period_ms).text);
}

static void nothing(UNUSED struct buffer *out)
{
}

const struct report_format report_markdown = {
    .rows_max = 50,
    .tree_lines_max = 200,
    .begin = begin,
    .verdict = verdict,
    .figures = figures,
    .heading = heading,
    .note = note,
    .table_begin = table_begin,
    .row = row,
    .table_end = nothing,
    .tree_begin = tree_begin,
    .tree_line = tree_line,
    .tree_end = nothing,
    .timeline = timeline,
    .end = nothing,
};
