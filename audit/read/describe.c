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

static bool is_bare(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || (byte && strchr("%+,-./:=@_", byte));
}

static bool is_quotable(uint8_t byte)
{
    return byte >= ' ' && byte <= '~' && byte != '\'' && byte != '\\';
}

void describe_word(struct buffer *out, struct cursor word)
{
    static const char *const escapes[UINT8_MAX + 1] = {
        ['\n'] = "\\n", ['\t'] = "\\t", ['\''] = "\\'", ['\\'] = "\\\\"};
    uint8_t byte;

    if (word.length > 0 && cursor_all(word, is_bare)) {
        buffer_append_cursor(out, word);
        return;
    }
    buffer_append_string(out, cursor_all(word, is_quotable) ? "'" : "$'");
    while (cursor_take_u8(&word, &byte)) {
        if (escapes[byte])
            buffer_append_string(out, escapes[byte]);
        else if (byte < ' ' || byte == 0x7f)
            buffer_printf(out, "\\x%02x", byte);
        else
            buffer_append_u8(out, byte);
    }
    buffer_append_u8(out, '\'');
}

void describe_destination(struct buffer *out, const struct record *record)
{
    const char *key = record_text(record, "host")[0] ? "host" : "address";
    const json_t *name = record_member(record, key);
    uint64_t port = record_number(record, "port");
    bool has_brackets = port && strchr(record_text(record, key), ':');

    buffer_append_string(out, has_brackets ? "[" : "");
    if (json_is_string(name))
        describe_value(out, key, name);
    buffer_append_string(out, has_brackets ? "]" : "");
    if (port) {
        buffer_append_u8(out, ':');
        buffer_append_decimal(out, port);
    }
}

void describe_published(struct buffer *out, const json_t *object)
{
    const json_t *ports = json_object_get(object, "published");
    const json_t *host_ports = json_object_get(object, "host_ports") ?: ports;

    for (size_t i = 0; i < json_array_size(ports); i++)
        buffer_printf(out, "%s%lld at localhost:%lld", i > 0 ? ", " : "",
                      json_integer_value(json_array_get(ports, i)),
                      json_integer_value(json_array_get(host_ports, i)));
}

static bool is_quoted(const char *key)
{
    return strcmp(key, "command") == 0 || strcmp(key, "program") == 0 || strcmp(key, "cwd") == 0;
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

    json_object_foreach((json_t *)object, key, value) {
        buffer_append_string(out, separator);
        describe_member(out, key, value);
        separator = "; ";
    }
}

void describe_value(struct buffer *out, const char *key, const json_t *value)
{
    json_int_t number = json_integer_value(value);

    if (json_is_string(value) && is_quoted(key)) {
        describe_word(out, cursor_make(json_string_value(value), json_string_length(value)));
    } else if (json_is_string(value)) {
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
