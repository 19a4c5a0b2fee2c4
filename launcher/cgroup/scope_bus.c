#include "launcher/cgroup/scope_bus.h"

#include <byteswap.h>
#include <stdio.h>

enum {
    TYPE_CALL = 1,
    TYPE_ERROR = 3,
    TYPE_SIGNAL = 4,

    FIELD_PATH = 1,
    FIELD_INTERFACE = 2,
    FIELD_MEMBER = 3,
    FIELD_DESTINATION = 6,
    FIELD_SIGNATURE = 8,

    VERSION = 1,
    FIXED_HEADER_SIZE = 16,
    STRUCT_ALIGNMENT = 8,
};

static size_t padding(size_t offset, size_t alignment)
{
    return (alignment - offset % alignment) % alignment;
}

static void put_padding(struct buffer *out, size_t alignment)
{
    for (size_t count = padding(buffer_length(out), alignment); count > 0; count--)
        buffer_append_u8(out, 0);
}

static void put_number(struct buffer *out, size_t value)
{
    put_padding(out, sizeof(uint32_t));
    buffer_append_u32(out, (uint32_t)value);
}

static void put_string(struct buffer *out, const char *string)
{
    put_number(out, strlen(string));
    buffer_append(out, string, strlen(string) + 1);
}

static void put_signature(struct buffer *out, const char *signature)
{
    buffer_append_u8(out, (uint8_t)strlen(signature));
    buffer_append(out, signature, strlen(signature) + 1);
}

/* Each part is built apart, from an aligned start, so that its length can go before it. */
static void put_part(struct buffer *out, const struct buffer *part)
{
    put_padding(out, STRUCT_ALIGNMENT);
    buffer_append_cursor(out, buffer_view(part));
    out->failed |= part->failed;
}

static void put_struct_array(struct buffer *out, const struct buffer *elements)
{
    put_number(out, buffer_length(elements));
    put_part(out, elements);
}

static void put_field(struct buffer *out, uint8_t code, const char *type, const char *value)
{
    put_padding(out, STRUCT_ALIGNMENT);
    buffer_append_u8(out, code);
    put_signature(out, type);
    (code == FIELD_SIGNATURE ? put_signature : put_string)(out, value);
}

static void begin_property(struct buffer *out, const char *name, const char *type)
{
    put_padding(out, STRUCT_ALIGNMENT);
    put_string(out, name);
    put_signature(out, type);
}

static void put_properties(struct buffer *out, const char *slice, const pid_t *pids, size_t count)
{
    begin_property(out, "Description", "s");
    put_string(out, "fwctl sandbox");
    begin_property(out, "Delegate", "b");
    put_number(out, true);
    begin_property(out, "CollectMode", "s");
    put_string(out, "inactive-or-failed");
    if (slice[0]) {
        begin_property(out, "Slice", "s");
        put_string(out, slice);
    }
    begin_property(out, "PIDs", "au");
    put_number(out, count * sizeof(uint32_t));
    for (size_t i = 0; i < count; i++)
        put_number(out, (size_t)pids[i]);
}

void bus_write_greeting(struct buffer *out, uid_t uid)
{
    char digits[16];

    snprintf(digits, sizeof(digits), "%u", uid);
    buffer_append_u8(out, 0);
    buffer_append_string(out, "AUTH EXTERNAL ");
    for (size_t i = 0; digits[i]; i++)
        buffer_printf(out, "%02x", (unsigned)digits[i]);
    buffer_append_string(out, "\r\nBEGIN\r\n");
}

void bus_write_start_scope(struct buffer *out, const char *unit, const char *slice,
                           const pid_t *pids, size_t count)
{
    AUTO_BUFFER struct buffer fields = buffer_make(BUS_MESSAGE_MAX);
    AUTO_BUFFER struct buffer properties = buffer_make(BUS_MESSAGE_MAX);
    AUTO_BUFFER struct buffer body = buffer_make(BUS_MESSAGE_MAX);
    const struct buffer no_other_units = {0};
    const uint8_t start[] = {'B', TYPE_CALL, 0, VERSION};
    const uint32_t serial = 1;

    put_field(&fields, FIELD_PATH, "o", "/org/freedesktop/systemd1");
    put_field(&fields, FIELD_INTERFACE, "s", "org.freedesktop.systemd1.Manager");
    put_field(&fields, FIELD_MEMBER, "s", "StartTransientUnit");
    put_field(&fields, FIELD_DESTINATION, "s", "org.freedesktop.systemd1");
    put_field(&fields, FIELD_SIGNATURE, "g", "ssa(sv)a(sa(sv))");

    put_properties(&properties, slice, pids, count);
    put_string(&body, unit);
    put_string(&body, "fail");
    put_struct_array(&body, &properties);
    put_struct_array(&body, &no_other_units);

    buffer_append(out, start, sizeof(start));
    put_number(out, buffer_length(&body));
    put_number(out, serial);
    put_struct_array(out, &fields);
    put_part(out, &body);
}

/* A part of a message that starts at an aligned offset. */
struct reader {
    struct cursor rest;
    size_t size;
    bool is_little_endian;
};

static bool skip_padding(struct reader *reader, size_t alignment)
{
    return cursor_skip(&reader->rest, padding(reader->size - reader->rest.length, alignment));
}

static bool take_number(struct reader *reader, uint32_t *value)
{
    if (!skip_padding(reader, sizeof(*value)) || !cursor_take_u32(&reader->rest, value))
        return false;
    if (reader->is_little_endian)
        *value = bswap_32(*value);
    return true;
}

static bool take_string(struct reader *reader, struct cursor *string)
{
    uint32_t length;

    return take_number(reader, &length) && cursor_take(&reader->rest, length, string) &&
           cursor_skip(&reader->rest, 1);
}

static bool take_signature(struct reader *reader, struct cursor *signature)
{
    return cursor_take_u8_prefixed(&reader->rest, signature) && cursor_skip(&reader->rest, 1);
}

static bool take_part(struct reader *reader, size_t size, struct reader *part)
{
    *part = (struct reader){.size = size, .is_little_endian = reader->is_little_endian};
    return skip_padding(reader, STRUCT_ALIGNMENT) && cursor_take(&reader->rest, size, &part->rest);
}

/* Every field that the specification defines is a string, a path, a signature or a number. */
static bool take_field(struct reader *fields, uint8_t *code, struct cursor *value)
{
    struct cursor type;
    uint32_t number;

    *value = cursor_make(NULL, 0);
    if (!skip_padding(fields, STRUCT_ALIGNMENT) || !cursor_take_u8(&fields->rest, code) ||
        !take_signature(fields, &type))
        return false;
    if (cursor_equals(type, "u"))
        return take_number(fields, &number);
    if (cursor_equals(type, "g"))
        return take_signature(fields, value);
    return (cursor_equals(type, "s") || cursor_equals(type, "o")) && take_string(fields, value);
}

static bool read_news(uint8_t type, struct reader fields, struct reader body, struct bus_news *news)
{
    struct cursor value, job;
    uint32_t id;
    uint8_t code;

    if (type == TYPE_ERROR) {
        *news = (struct bus_news){.kind = BUS_ERROR, .text = cursor_from_string("it refused")};
        return cursor_at_end(&body.rest) || take_string(&body, &news->text);
    }
    *news = (struct bus_news){.kind = BUS_OTHER};
    while (type == TYPE_SIGNAL && take_field(&fields, &code, &value)) {
        if (code != FIELD_MEMBER || !cursor_equals(value, "JobRemoved"))
            continue;
        news->kind = BUS_JOB_REMOVED;
        return take_number(&body, &id) && take_string(&body, &job) &&
               take_string(&body, &news->unit) && take_string(&body, &news->text);
    }
    return true;
}

enum parse bus_read(struct cursor *input, struct bus_news *news)
{
    struct reader message = {.rest = *input, .size = input->length}, fields, body;
    uint32_t body_size, serial, fields_size;
    uint8_t order, type, flags, version;

    if (!cursor_take_u8(&message.rest, &order) || !cursor_take_u8(&message.rest, &type) ||
        !cursor_take_u8(&message.rest, &flags) || !cursor_take_u8(&message.rest, &version))
        return PARSE_MORE;
    if ((order != 'l' && order != 'B') || version != VERSION)
        return PARSE_INVALID;
    message.is_little_endian = order == 'l';
    if (!take_number(&message, &body_size) || !take_number(&message, &serial) ||
        !take_number(&message, &fields_size))
        return PARSE_MORE;
    if ((uint64_t)FIXED_HEADER_SIZE + fields_size + STRUCT_ALIGNMENT + body_size > BUS_MESSAGE_MAX)
        return PARSE_INVALID;
    if (!take_part(&message, fields_size, &fields) || !take_part(&message, body_size, &body))
        return PARSE_MORE;
    *input = message.rest;
    return read_news(type, fields, body, news) ? PARSE_DONE : PARSE_INVALID;
}
