/* A log, through the reader, the verifier, the tally and both reports. */
#include <fcntl.h>
#include <stdio.h>

#include "audit/read/report.h"
#include "base/fd.h"
#include "tests/fuzz/support/fuzz.h"

static void explain(const struct aggregate_row *row, struct buffer *why, struct buffer *remedy)
{
    buffer_append_string(why, row->detail);
    buffer_append_string(remedy, row->key.host);
}

static void check_reports(const struct verifier *verifier, const struct aggregate *aggregate)
{
    struct report report = {verifier, aggregate, explain, "1 changed file", "fwctl diff a"};
    SCRATCH(html);
    SCRATCH(markdown);

    report_write(&report, &report_html, &html);
    report_write(&report, &report_markdown, &markdown);
    assert(!html.failed && !holds(buffer_view(&html), "<script"));
    assert(!markdown.failed && !cursor_contains(buffer_view(&markdown), '\x1b'));
    assert(is_utf8(buffer_view(&html)) && is_utf8(buffer_view(&markdown)));
}

static enum verify_outcome read_log(struct cursor log, const struct public_key *key)
{
    AUTO_CLOSE int fd = fd_from_bytes("log", log);
    CLEANUP(verifier_free) struct verifier verifier = {0};
    CLEANUP(reader_close) struct reader *reader = NULL;
    CLEANUP(aggregate_free) struct aggregate aggregate = {0};
    struct record record;
    struct cursor line;
    struct error error;
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    reader = reader_open(path, &error);
    assert(reader);
    verifier_init(&verifier, key, "");
    while (reader_next(reader, &record, &error) == READING_RECORD) {
        assert(cursor_take_field(&log, '\n', &line));
        assert(same(line, record.line) || same(chain_trim_nuls(line), record.line));
        assert(verifier_add(&verifier, &record, &error));
        assert(!record_is_object(&record) || aggregate_add(&aggregate, &record));
    }
    if (reader_fragment(reader, &record))
        verifier_add_fragment(&verifier, &record);
    else
        assert(cursor_at_end(&log));
    assert(verifier_finish(&verifier, &error));
    assert(verifier.outcome == VERIFY_WHOLE || verifier.problem.message[0]);
    aggregate_sort(&aggregate);
    check_reports(&verifier, &aggregate);
    return verifier.outcome;
}

/* Anybody can compute a chain, though a fuzzer cannot. Each line is the middle of a record. */
static void make_chain(struct cursor lines, struct buffer *log)
{
    struct chain chain = chain_first();
    struct cursor line, written;

    while (cursor_take_field(&lines, '\n', &line)) {
        size_t start = buffer_length(log);

        buffer_printf(log, "{\"v\":1,\"seq\":%ju,%.*s,\"prev\":\"%s\"}", (uintmax_t)chain.seq,
                      CURSOR_PRINT(line), chain.prev.text);
        written = buffer_view(log);
        cursor_skip(&written, start);
        chain_advance(&chain, written);
        buffer_append_u8(log, '\n');
    }
}

void fuzz(struct cursor input)
{
    static struct buffer sample = {.limit = AUDIT_RECORD_MAX};
    static struct public_key key;
    struct cursor rest = input;
    struct error error;
    SCRATCH(log);

    if (!key.id[0]) {
        assert(seal_key_read(SAMPLES "audit-log-v1/seal.pub.pem", &key, &error));
        assert(file_read(AT_FDCWD, SAMPLES "audit-log-v1/sealed.jsonl", &sample, &error));
    }
    if (cursor_skip_prefix(&rest, "\"")) {
        make_chain(input, &log);
        input = buffer_view(&log);
    }
    /* The key has sealed one log, so nothing is whole that does not begin as that does. */
    if (read_log(input, &key) == VERIFY_WHOLE) {
        rest = buffer_view(&sample);
        cursor_skip_suffix(&rest, "\n");
        cursor_skip_suffix(&input, "\n");
        assert(same(input, rest));
    }
}
