#include "audit/read/report_format.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    LITERAL_MAX = 1024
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
