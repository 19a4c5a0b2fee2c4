#include "base/units.h"

#include <inttypes.h>

#include <stdio.h>

#include "base/buffer.h"

enum {
    SPELLING_MAX = 40,
    FRACTION_DIGITS_MAX = 6,
};

struct shown printable(struct cursor text)
{
    struct shown result;
    AUTO_BUFFER struct buffer out = buffer_make(sizeof(result.text) - sizeof("\"...\""));

    buffer_append_printable(&out, cursor_take_up_to(&text, sizeof(result.text)));
    snprintf(result.text, sizeof(result.text), "%s%s", buffer_string(&out),
             out.failed ? "..." : "");
    return result;
}

struct shown quote(struct cursor text)
{
    struct shown result;

    snprintf(result.text, sizeof(result.text), "\"%s\"", printable(text).text);
    return result;
}

bool text_is_utf8(struct cursor text)
{
    uint32_t character;

    while (cursor_take_utf8(&text, &character))
        continue;
    return cursor_at_end(&text);
}

/* The optimal string alignment distance: Levenshtein's, with swaps of neighbours. */
size_t spelling_distance(struct cursor text, const char *word)
{
    size_t cost[SPELLING_MAX + 1][SPELLING_MAX + 1];
    size_t length = strlen(word);
    char typed[SPELLING_MAX + 1];

    if (length > SPELLING_MAX || !cursor_to_string(text, typed, sizeof(typed)))
        return SIZE_MAX;
    for (size_t i = 0; i <= SPELLING_MAX; i++)
        cost[i][0] = cost[0][i] = i;
    for (size_t i = 1; i <= text.length; i++) {
        typed[i - 1] = (char)byte_to_lower((uint8_t)typed[i - 1]);
        for (size_t j = 1; j <= length; j++) {
            size_t best = cost[i - 1][j - 1] + (typed[i - 1] != word[j - 1]);

            best = MIN(best, cost[i - 1][j] + 1);
            best = MIN(best, cost[i][j - 1] + 1);
            if (i > 1 && j > 1 && typed[i - 1] == word[j - 2] && typed[i - 2] == word[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[text.length][length];
}

bool decimal_take(struct cursor *text, uint64_t scale, uint64_t maximum, uint64_t *value)
{
    uint64_t whole, fraction = 0, denominator = 1;

    if (!cursor_to_number(cursor_take_while(text, byte_is_digit), 10, maximum / scale, &whole))
        return false;
    if (cursor_skip_prefix(text, ".")) {
        struct cursor digits = cursor_take_while(text, byte_is_digit);

        if (scale == 1 || digits.length > FRACTION_DIGITS_MAX ||
            !cursor_to_number(digits, 10, UINT64_MAX, &fraction))
            return false;
        while (digits.length-- > 0)
            denominator *= 10;
    }
    *value = whole * scale + fraction * scale / denominator;
    return *value <= maximum;
}

struct unit {
    uint64_t scale;
    const char *names[5];
};

static bool is_number_byte(uint8_t byte)
{
    return byte_is_digit(byte) || byte == '.';
}

static bool take_quantity(struct cursor *text, const struct unit *units, uint64_t maximum,
                          uint64_t *value)
{
    struct cursor number = cursor_take_while(text, is_number_byte), name;

    cursor_take_while(text, byte_is_blank);
    name = cursor_take_while(text, byte_is_letter);
    cursor_take_while(text, byte_is_blank);
    for (; units->scale; units++)
        for (size_t i = 0; i < ARRAY_SIZE(units->names) && units->names[i]; i++)
            if (cursor_equals_caseless(name, units->names[i]))
                return decimal_take(&number, units->scale, maximum, value) &&
                       cursor_at_end(&number);
    return false;
}

bool size_parse(struct cursor text, uint64_t maximum, uint64_t *bytes)
{
    static const struct unit units[] = {
        {1, {"", "b", "bytes"}},
        {1ULL << 10, {"k", "kb", "ki", "kib"}},
        {1ULL << 20, {"m", "mb", "mi", "mib"}},
        {1ULL << 30, {"g", "gb", "gi", "gib"}},
        {1ULL << 40, {"t", "tb", "ti", "tib"}},
        {0},
    };

    return take_quantity(&text, units, maximum, bytes) && cursor_at_end(&text);
}

bool duration_parse(struct cursor text, uint64_t *milliseconds)
{
    static const struct unit bare[] = {{1000, {""}}, {0}};
    static const struct unit units[] = {
        {1, {"ms"}},
        {1000, {"s", "sec", "second", "seconds"}},
        {60 * 1000, {"m", "min", "minute", "minutes"}},
        {60 * 60 * 1000, {"h", "hr", "hour", "hours"}},
        {24 * 60 * 60 * 1000, {"d", "day", "days"}},
        {0},
    };
    const uint64_t maximum = 1000ULL * INT32_MAX;
    uint64_t part;

    *milliseconds = 0;
    if (cursor_all(text, is_number_byte))
        return take_quantity(&text, bare, maximum, milliseconds);
    for (; !cursor_at_end(&text); *milliseconds += part)
        if (!take_quantity(&text, units, maximum - *milliseconds, &part))
            return false;
    return true;
}

struct shown size_format(uint64_t bytes)
{
    static const char *const names[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    struct shown shown;
    size_t unit = 0;

    for (; bytes > 0 && bytes % 1024 == 0 && unit + 1 < ARRAY_SIZE(names); unit++)
        bytes /= 1024;
    snprintf(shown.text, sizeof(shown.text), "%" PRIu64 " %s", bytes,
             bytes == 1 && unit == 0 ? "byte" : names[unit]);
    return shown;
}

bool boolean_parse(struct cursor text, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (cursor_equals_caseless(text, words[i])) {
            *value = i % 2 == 1;
            return true;
        }
    }
    return false;
}
