/* A report as one page that runs nothing and fetches nothing. */
#include <openssl/sha.h>

#include "audit/read/report.h"
#include "base/base64.h"

enum {
    CHART_WIDTH = 960,
    CHART_HEIGHT = 110
};

static const char style[] =
    ":root{color-scheme:light dark;--page:#f6f7f9;--card:#fff;--ink:#1b2330;--dim:#5c6777;"
    "--line:#e0e4ea;--good:#17753f;--warning:#946200;--bad:#c22f2f;--allowed:#5585d6}"
    "@media(prefers-color-scheme:dark){:root{--page:#11151b;--card:#1a2029;--ink:#e3e8ef;"
    "--dim:#97a3b4;--line:#2c3542;--good:#58c786;--warning:#e3b341;--bad:#ff7b72}}"
    "body{margin:0;background:var(--page);color:var(--ink);font:15px/1.45 system-ui,sans-serif}"
    "main{max-width:62rem;margin:auto;padding:1.5rem 1.25rem 3rem}"
    "h1{font-size:1.5rem;margin:0 0 1rem}h1 code{font-size:1em;color:var(--dim)}"
    "h2{font-size:1.05rem;margin:1.6rem 0 .5rem}p{margin:.5rem 0;color:var(--dim)}"
    "code{font:.87em ui-monospace,monospace;overflow-wrap:anywhere}"
    ".card,dl div{background:var(--card);border:1px solid var(--line);border-radius:8px}"
    ".card{overflow-x:auto}.verdict{padding:.7rem 1rem;border-left:5px solid}"
    ".verdict strong{display:block;font-size:1.1rem}.verdict span{color:var(--ink)}"
    "dl{display:grid;grid-template-columns:repeat(auto-fit,minmax(9rem,1fr));gap:.6rem;"
    "margin:.6rem 0}dl div{padding:.55rem .9rem}dt,th,figcaption{color:var(--dim);"
    "font-size:.82rem;font-weight:500}dd{margin:0;font-size:1.3rem;font-weight:600}"
    "table{width:100%;border-collapse:collapse}th,td{padding:.4rem .9rem;text-align:left;"
    "vertical-align:baseline}td{border-top:1px solid var(--line);white-space:nowrap}"
    "td.literal{min-width:7rem;white-space:normal}"
    ".tree{padding:.5rem .9rem}.tree div{display:flex}.tree span{padding:.08rem 0}"
    ".tree i{flex:none;width:1.1rem;margin-left:.25rem;border-left:1px solid var(--line)}"
    ".tree code{white-space:pre-wrap}.tree b{font-size:.87em;font-weight:500}"
    ".tree small{font-size:.93em;color:var(--dim);margin-left:.7rem}"
    "@media(max-width:44rem){th,td{padding:.4rem .5rem}}"
    "th.number,td.number{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}"
    ".good{color:var(--good)}.warning{color:var(--warning)}.bad{color:var(--bad)}"
    ".allowed{color:var(--allowed)}figure{margin:0;padding:.9rem .9rem .5rem}"
    "svg{display:block;width:100%;height:110px;border-bottom:1px solid var(--line)}"
    "rect{fill:currentColor}figcaption{display:flex;justify-content:space-between;gap:1rem;"
    "margin-top:.35rem}figcaption b{margin-left:.6rem}";

static const char *const classes[] = {
    [CELL_WORDS] = "words",     [CELL_NUMBER] = "number", [CELL_GOOD] = "good",
    [CELL_WARNING] = "warning", [CELL_BAD] = "bad",       [CELL_LITERAL] = "literal",
};

static const char *escape(uint8_t byte)
{
    static const char *const entities[UINT8_MAX + 1] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&quot;", ['\''] = "&#39;"};

    return entities[byte];
}

static void append_text(struct buffer *out, struct cell cell)
{
    bool is_code = cell.kind == CELL_LITERAL && *cell.text;

    buffer_append_string(out, is_code ? "<code>" : "");
    report_append_literal(out, cell.text, escape);
    buffer_append_string(out, is_code ? "</code>" : "");
}

static void append_element(struct buffer *out, const char *tag, struct cell cell)
{
    buffer_printf(out, "<%s class=\"%s\">", tag, classes[cell.kind]);
    append_text(out, cell);
    buffer_printf(out, "</%s>", tag);
}

static void begin(struct buffer *out, struct cell name)
{
    uint8_t hash[SHA256_DIGEST_LENGTH] = {0};

    buffer_append_string(out, "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n"
                              "<meta charset=\"utf-8\">\n");
    /* The style sheet is admitted by its hash, so no other could be, even if markup slipped in. */
    out->failed |= !SHA256((const uint8_t *)style, strlen(style), hash);
    buffer_append_string(out, "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src "
                              "'none'; style-src 'sha256-");
    base64_encode(cursor_make(hash, sizeof(hash)), BASE64_STANDARD, out);
    buffer_append_string(out, "'; base-uri 'none'; form-action 'none'\">\n");
    buffer_append_string(out, "<meta name=\"viewport\" content=\"width=device-width\">\n"
                              "<title>fwctl report ");
    report_append_literal(out, name.text, escape);
    buffer_printf(out, "</title>\n<style>%s</style>\n</head>\n<body>\n<main>\n<h1>fwctl report ",
                  style);
    append_text(out, name);
    buffer_append_string(out, "</h1>\n");
}

static void verdict(struct buffer *out, struct cell headline, struct cell detail)
{
    buffer_printf(out, "<div class=\"card verdict %s\">", classes[headline.kind]);
    append_element(out, "strong", headline);
    append_element(out, "span", detail);
    buffer_append_string(out, "</div>\n");
}

static void figures(struct buffer *out, const struct cell *labels, const struct cell *values,
                    size_t count)
{
    buffer_append_string(out, "<dl>\n");
    for (size_t i = 0; i < count; i++) {
        buffer_append_string(out, "<div>");
        append_element(out, "dt", labels[i]);
        append_element(out, "dd", values[i]);
        buffer_append_string(out, "</div>\n");
    }
    buffer_append_string(out, "</dl>\n");
}

static void heading(struct buffer *out, const char *words)
{
    buffer_printf(out, "<h2>%s</h2>\n", words);
}

static void note(struct buffer *out, const char *words)
{
    buffer_printf(out, "<p>%s</p>\n", words);
}

static void append_row(struct buffer *out, const char *tag, const struct cell *cells, size_t count)
{
    buffer_append_string(out, "<tr>");
    for (size_t i = 0; i < count; i++)
        append_element(out, tag, cells[i]);
    buffer_append_string(out, "</tr>\n");
}

static void table_begin(struct buffer *out, const struct cell *titles, size_t count)
{
    buffer_append_string(out, "<div class=\"card\"><table>\n");
    append_row(out, "th", titles, count);
}

static void row(struct buffer *out, const struct cell *cells, size_t count)
{
    append_row(out, "td", cells, count);
}

static void table_end(struct buffer *out)
{
    buffer_append_string(out, "</table></div>\n");
}

static void tree_begin(struct buffer *out)
{
    buffer_append_string(out, "<div class=\"card tree\">\n");
}

static void tree_line(struct buffer *out, unsigned depth, struct cell label, struct cell text,
                      struct cell remark)
{
    buffer_append_string(out, "<div>");
    for (unsigned i = 0; i < depth; i++)
        buffer_append_string(out, "<i></i>");
    buffer_append_string(out, "<span>");
    if (*label.text) {
        append_element(out, "b", label);
        buffer_append_u8(out, ' ');
    }
    append_text(out, text);
    if (*remark.text) {
        buffer_append_u8(out, ' ');
        append_element(out, "small", remark);
    }
    buffer_append_string(out, "</span></div>\n");
}

static void tree_end(struct buffer *out)
{
    buffer_append_string(out, "</div>\n");
}

/* A lone denial stays visible beside a million requests. */
static void append_bar(struct buffer *out, const struct aggregate *aggregate, size_t index,
                       double peak)
{
    const struct aggregate_period *period = &aggregate->periods[index];
    const struct {
        const char *class, *word;
        uint64_t count;
    } parts[] = {{"allowed", "allowed", period->allowed},
                 {"warning", "observed", period->observed},
                 {"bad", "denied", period->denied}};
    double width = (double)CHART_WIDTH / (double)report_period_count(aggregate), top = CHART_HEIGHT;

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        double height = MAX(3, (CHART_HEIGHT - 6) * (double)parts[i].count / peak);

        if (parts[i].count == 0)
            continue;
        top -= height;
        buffer_printf(out,
                      "<rect class=\"%s\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\">"
                      "<title>%s %s at %s</title></rect>\n",
                      parts[i].class, width * (double)index, top, width - 3, height,
                      report_count(parts[i].count).text, parts[i].word,
                      report_duration(index * aggregate->period_ms).text);
    }
}

static void timeline(struct buffer *out, const struct aggregate *aggregate)
{
    double peak = report_period_peak(aggregate);

    buffer_printf(out,
                  "<figure class=\"card\"><svg viewBox=\"0 0 %d %d\" preserveAspectRatio=\"none\" "
                  "role=\"img\" aria-label=\"Verdicts over time\">\n",
                  CHART_WIDTH, CHART_HEIGHT);
    for (size_t i = 0; i < report_period_count(aggregate); i++)
        append_bar(out, aggregate, i, peak);
    buffer_printf(out,
                  "</svg><figcaption><span>start</span><span>up to %.0f verdicts in %s "
                  "<b class=\"allowed\">■</b> allowed %s<b class=\"bad\">■</b> denied</span>"
                  "<span>%s</span></figcaption></figure>\n",
                  peak, report_duration(aggregate->period_ms).text,
                  aggregate->verdicts.observed ? "<b class=\"warning\">■</b> observed " : "",
                  report_duration(aggregate->span_ms).text);
}

static void end(struct buffer *out)
{
    buffer_append_string(out, "</main>\n</body>\n</html>\n");
}

const struct report_format report_html = {
    .rows_max = 1000,
    .tree_lines_max = 4000,
    .begin = begin,
    .verdict = verdict,
    .figures = figures,
    .heading = heading,
    .note = note,
    .table_begin = table_begin,
    .row = row,
    .table_end = table_end,
    .tree_begin = tree_begin,
    .tree_line = tree_line,
    .tree_end = tree_end,
    .timeline = timeline,
    .end = end,
};
