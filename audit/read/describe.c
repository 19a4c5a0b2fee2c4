#include "audit/read/describe.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    HASH_SHOWN = 12
};

void describe_size(struct buffer *out, uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    unsigned unit = 0;

    while (unit + 1 < ARRAY_SIZE(units) && bytes >> (10 * (unit + 1)) > 0)
        unit++;
    if (bytes % (1ULL << (10 * unit)) == 0)
        buffer_printf(out, "%" PRIu64 " %s", bytes >> (10 * unit), units[unit]);
    else
        buffer_printf(out, "%.1f %s", (double)bytes / (double)(1ULL << (10 * unit)), units[unit]);
}

static bool ends_with(const char *key, const char *suffix)
{
    struct cursor text = cursor_from_string(key);

    return cursor_skip_suffix(&text, suffix);
}

static void add_object(struct buffer *out, const json_t *object)
{
    const char *key, *separator = "";
    json_t *value;

    json_object_foreach((json_t *)object, key, value)
    {
        buffer_append_string(out, separator);
        describe_member(out, key, value);
        separator = "; ";
    }
}

void describe_value(struct buffer *out, const char *key, const json_t *value)
{
    json_int_t number = json_integer_value(value);

    if (json_is_string(value)) {
        buffer_append(
            out, json_string_value(value),
            MIN(json_string_length(value), ends_with(key, "_hash") ? HASH_SHOWN : SIZE_MAX));
    } else if (json_is_integer(value) && ends_with(key, "_bytes") && number >= 0) {
        describe_size(out, (uint64_t)number);
    } else if (json_is_integer(value)) {
        buffer_printf(out, "%lld%s", number, ends_with(key, "_ms") ? " ms" : "");
    } else if (json_is_real(value)) {
        buffer_printf(out, "%g", json_real_value(value));
    } else if (json_is_boolean(value)) {
        buffer_append_string(out, json_is_true(value) ? "yes" : "no");
    } else if (json_object_size(value) > 0) {
        add_object(out, value);
    } else if (json_array_size(value) == 0) {
        buffer_append_string(out, "none");
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        buffer_append_string(out, i > 0 ? " " : "");
        describe_value(out, key, json_array_get(value, i));
    }
}

void describe_member(struct buffer *out, const char *key, const json_t *value)
{
    struct cursor name = cursor_from_string(key);
    uint8_t byte;

    if (!cursor_skip_suffix(&name, "_bytes"))
        cursor_skip_suffix(&name, "_ms");
    while (cursor_take_u8(&name, &byte))
        buffer_append_u8(out, byte == '_' ? ' ' : byte);
    buffer_append_u8(out, ' ');
    describe_value(out, key, value);
}

void describe_copy(char *to, size_t size, struct cursor words)
{
    struct cursor rest = words;
    uint32_t character;
    size_t length = 0;

    while (cursor_take_utf8(&rest, &character) && character != 0 &&
           words.length - rest.length + sizeof("...") <= size)
        length = words.length - rest.length;
    snprintf(to, size, "%.*s%s", (int)length, length ? (const char *)words.data : "",
             length < words.length ? "..." : "");
}
