#include "fwctl/logs/log_line.h"

#include "audit/read/describe.h"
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
};

/* The members that follow the subject, in this order. `--json` has the others. */
static const char *const details[] = {
    "name",      "placement",    "listen",     "anonymous", "mode",  "by",          "added",
    "removed",   "rule",         "reason",     "detail",    "count", "answers",     "parent",
    "inspected", "client",       "role",       "source",    "conn",  "duration_ms", "exit_code",
    "timed_out", "limit",        "cause",      "holds",     "error", "hazards",     "appeared",
    "command",   "keys_changed", "gate_death",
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
    const json_t *text = json_object_get(record->json, key);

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
    const char *key = record_text(record, "host")[0] ? "host" : "address";
    uint64_t port = record_number(record, "port");
    bool has_brackets = port && strchr(record_text(record, key), ':');

    if (record_is(record, "start") || record_is(record, "end"))
        key = "sandbox";
    buffer_append_string(words, has_brackets ? "[" : "");
    add_text(words, record, key);
    buffer_append_string(words, has_brackets ? "]" : "");
    if (port) {
        buffer_append_u8(words, ':');
        buffer_append_decimal(words, port);
    }
}

static void separate(struct buffer *words, const char *separator)
{
    if (buffer_length(words) > 0)
        buffer_append_string(words, separator);
}

static void add_details(struct buffer *words, const struct record *record)
{
    static const char *const bare[] = {"type", "protocol", "method", "path"};

    for (size_t i = 0; i < ARRAY_SIZE(bare); i++) {
        if (record_text(record, bare[i])[0])
            separate(words, " ");
        add_text(words, record, bare[i]);
    }
    if (strcmp(record_text(record, "via"), "socks5") == 0)
        buffer_append_string(words, " via socks5"); /* which `protocol` gives no hint of */
    if (record_is(record, "close")) {
        describe_size(words, record_number(record, "bytes_out"));
        buffer_append_string(words, " out, ");
        describe_size(words, record_number(record, "bytes_in"));
        buffer_append_string(words, " in");
    }
    for (size_t i = 0; i < ARRAY_SIZE(details); i++) {
        const json_t *value = json_object_get(record->json, details[i]);

        if (!value || (json_is_array(value) && json_array_size(value) == 0) ||
            (json_is_false(value) && strcmp(details[i], "holds") != 0))
            continue;
        separate(words, "; ");
        describe_member(words, details[i], value);
    }
}

static const char *colour_of(const char *verdict)
{
    if (strcmp(verdict, "allow") == 0)
        return GREEN;
    return strcmp(verdict, "deny") == 0 ? RED : YELLOW;
}

void log_line_format(struct buffer *out, const struct record *record, bool in_colour)
{
    struct line line = {out, buffer_make(out->limit), 0, in_colour};
    const char *verdict = record_text(record, "verdict");
    bool is_traffic = verdict[0] || record_is(record, "close") || record_is(record, "lookup");

    add_time(&line.words, record);
    end_column(&line, TIME_WIDTH + 1, FAINT);
    add_text(&line.words, record, "event");
    end_column(&line, EVENT_WIDTH, is_traffic ? NULL : BOLD);
    add_text(&line.words, record, "verdict");
    end_column(&line, VERDICT_WIDTH, colour_of(verdict));
    add_subject(&line.words, record);
    end_column(&line, SUBJECT_WIDTH, NULL);
    add_details(&line.words, record);
    end_column(&line, 0, NULL);
    buffer_free(&line.words);
}
