#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/macros.h"

enum {
    FRACTION_DIGITS_MAX = 6
};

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

struct shown duration_format(uint64_t milliseconds)
{
    static const struct unit units[] = {
        {60 * 60 * 1000, {"h"}}, {60 * 1000, {"m"}}, {1000, {"s"}}, {1, {"ms"}}};
    const struct unit *unit = units;
    struct shown shown;

    while (milliseconds % unit->scale != 0)
        unit++;
    snprintf(shown.text, sizeof(shown.text), "%" PRIu64 "%s", milliseconds / unit->scale,
             unit->names[0]);
    return shown;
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
