#include "dns/wire.h"

#include <stdio.h>

enum {
    FLAG_RESPONSE = 0x8000,
    FLAG_OPCODE = 0x7800,
    FLAG_TRUNCATED = 0x0200,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,

    TYPE_SOA = 6,
    TYPE_OPT = 41,
    OPTION_EXTENDED_ERROR = 15, /* RFC 8914 */
    EXTENDED_ERROR_BLOCKED = 15,

    CLASSIC_UDP_MAX = 512,
    POINTER = 0xc000,
    POINTER_TO_QUESTION = POINTER | 12,
    NEGATIVE_TTL = 1, /* so that a client's own cache soon sees a rule that was added */
};

/* A question comes first in a message, so it has nothing to point back to: no compression. */
static bool take_name(struct cursor *message, struct cursor *name)
{
    struct cursor start = *message, label;

    do {
        if (!cursor_take_u8_prefixed(message, &label) || label.length > HOSTNAME_LABEL_MAX)
            return false;
    } while (!cursor_at_end(&label));
    return cursor_take(&start, start.length - message->length, name) &&
           name->length <= DNS_WIRE_NAME_MAX;
}

/* RFC 6891 §6.1. Its options are never read, and never forwarded. */
static enum dns_code take_edns(struct cursor *message, struct dns_question *question)
{
    struct cursor name, options;
    uint16_t type, size;
    uint8_t version;

    if (!take_name(message, &name) || name.length != 1 || !cursor_take_u16(message, &type) ||
        type != TYPE_OPT || !cursor_take_u16(message, &size) || !cursor_skip(message, 1) ||
        !cursor_take_u8(message, &version) || !cursor_skip(message, 2) ||
        !cursor_take_u16_prefixed(message, &options))
        return DNS_FORMERR;
    question->has_edns = true;
    question->udp_size = MIN(MAX(size, CLASSIC_UDP_MAX), DNS_UDP_MAX);
    return version == 0 ? DNS_NOERROR : DNS_BADVERS;
}

static enum dns_code take_sections(struct cursor message, struct cursor counts,
                                   struct dns_question *question)
{
    uint16_t questions = 0, additional = 0;
    uint32_t records = 0;
    struct cursor name;

    cursor_take_u16(&counts, &questions);
    cursor_take_u32(&counts, &records);
    cursor_take_u16(&counts, &additional);
    if (question->flags & FLAG_OPCODE)
        return DNS_NOTIMP;
    if (questions != 1 || !take_name(&message, &name) ||
        !cursor_take_u16(&message, &question->type) || !cursor_take_u16(&message, &question->class))
        return DNS_FORMERR;
    memcpy(question->wire_name, name.data, name.length);
    question->wire_length = (uint8_t)name.length;
    if (records != 0 || additional > 1)
        return DNS_FORMERR;
    if (additional == 1) {
        enum dns_code code = take_edns(&message, question);

        if (code != DNS_NOERROR)
            return code;
    }
    if (!cursor_at_end(&message))
        return DNS_FORMERR;
    return question->class == DNS_CLASS_INTERNET ? DNS_NOERROR : DNS_NOTIMP;
}

/* False if a label holds a dot, which would read as two labels from then on. */
static bool join_labels(const struct dns_question *question, uint8_t text[DNS_WIRE_NAME_MAX],
                        struct cursor *joined)
{
    struct cursor wire = cursor_make(question->wire_name, question->wire_length), label;
    bool faithful = true;
    size_t length = 0;

    while (cursor_take_u8_prefixed(&wire, &label) && !cursor_at_end(&label)) {
        if (length > 0)
            text[length++] = '.';
        memcpy(&text[length], label.data, label.length);
        length += label.length;
        faithful = faithful && !cursor_contains(label, '.');
    }
    *joined = cursor_make(text, length);
    return faithful;
}

enum dns_parse dns_parse_question(struct cursor message, struct dns_question *question)
{
    uint8_t text[DNS_WIRE_NAME_MAX];
    struct cursor counts, joined;

    *question = (struct dns_question){.udp_size = CLASSIC_UDP_MAX};
    if (!cursor_take_u16(&message, &question->id) || !cursor_take_u16(&message, &question->flags) ||
        !cursor_take(&message, 8, &counts) || question->flags & FLAG_RESPONSE)
        return DNS_PARSE_NO_QUERY;
    question->fault = take_sections(message, counts, question);
    if (question->fault != DNS_NOERROR)
        return DNS_PARSE_BAD_QUERY;
    return join_labels(question, text, &joined) && hostname_parse(joined, &question->name)
               ? DNS_PARSE_DONE
               : DNS_PARSE_BAD_NAME;
}

void dns_format_wire_name(const struct dns_question *question, struct buffer *text)
{
    uint8_t bytes[DNS_WIRE_NAME_MAX];
    struct cursor joined;

    join_labels(question, bytes, &joined);
    buffer_append_cursor(text, cursor_at_end(&joined) ? cursor_from_string(".") : joined);
}

void dns_records_append(struct buffer *records, uint16_t type, struct cursor data)
{
    buffer_append_u16(records, type);
    buffer_append_u16(records, (uint16_t)data.length);
    buffer_append_cursor(records, data);
}

void dns_records_append_alias(struct buffer *records, const struct hostname *target)
{
    struct cursor text = hostname_view(target), label;

    buffer_append_u16(records, DNS_TYPE_CNAME);
    buffer_append_u16(records, target->length + 2);
    while (cursor_take_field(&text, '.', &label)) {
        buffer_append_u8(records, (uint8_t)label.length);
        buffer_append_cursor(records, label);
    }
    buffer_append_u8(records, 0);
}

bool dns_records_take(struct cursor *records, uint16_t *type, struct cursor *data)
{
    return cursor_take_u16(records, type) && cursor_take_u16_prefixed(records, data);
}

static void append_record_start(struct buffer *message, uint16_t owner, uint16_t type, uint32_t ttl,
                                size_t length)
{
    buffer_append_u16(message, owner);
    buffer_append_u16(message, type);
    buffer_append_u16(message, DNS_CLASS_INTERNET);
    buffer_append_u32(message, ttl);
    buffer_append_u16(message, (uint16_t)length);
}

/* RFC 2308 §3: without one, caches choose for themselves how long a "no" lasts. */
static void append_soa(struct buffer *message)
{
    enum {
        NAMES = 2,
        NUMBERS = 5
    };

    append_record_start(message, POINTER_TO_QUESTION, TYPE_SOA, NEGATIVE_TTL,
                        NAMES + NUMBERS * sizeof(uint32_t));
    for (int i = 0; i < NAMES; i++)
        buffer_append_u8(message, 0);
    for (int i = 0; i < NUMBERS; i++)
        buffer_append_u32(message, NEGATIVE_TTL);
}

static void append_edns(struct buffer *message, const struct dns_reply *reply)
{
    buffer_append_u8(message, 0);
    buffer_append_u16(message, TYPE_OPT);
    buffer_append_u16(message, DNS_UDP_MAX);
    buffer_append_u32(message, (uint32_t)reply->code >> 4 << 24);
    buffer_append_u16(message, reply->blocked ? 3 * sizeof(uint16_t) : 0);
    if (reply->blocked) {
        buffer_append_u16(message, OPTION_EXTENDED_ERROR);
        buffer_append_u16(message, sizeof(uint16_t));
        buffer_append_u16(message, EXTENDED_ERROR_BLOCKED);
    }
}

static void build(const struct dns_question *question, const struct dns_reply *reply,
                  bool truncated, struct buffer *message)
{
    size_t start = buffer_length(message), answers = reply->address_count;
    uint16_t owner = POINTER_TO_QUESTION, type;
    struct cursor data;
    bool negative;

    for (struct cursor rest = reply->records; dns_records_take(&rest, &type, &data);)
        answers++;
    negative = answers == 0 && !truncated && question->wire_length > 0 &&
               (reply->code == DNS_NOERROR || reply->code == DNS_NXDOMAIN);
    buffer_append_u16(message, question->id);
    buffer_append_u16(message, FLAG_RESPONSE | FLAG_RECURSION_AVAILABLE |
                                   (question->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED)) |
                                   (truncated ? FLAG_TRUNCATED : 0) | (reply->code & 0xf));
    buffer_append_u16(message, question->wire_length > 0);
    buffer_append_u16(message, (uint16_t)answers);
    buffer_append_u16(message, negative);
    buffer_append_u16(message, question->has_edns);
    if (question->wire_length > 0) {
        buffer_append(message, question->wire_name, question->wire_length);
        buffer_append_u16(message, question->type);
        buffer_append_u16(message, question->class);
    }
    for (struct cursor rest = reply->records; dns_records_take(&rest, &type, &data);) {
        append_record_start(message, owner, type, reply->ttl, data.length);
        if (type == DNS_TYPE_CNAME)
            owner = (uint16_t)(POINTER | (buffer_length(message) - start));
        buffer_append_cursor(message, data);
    }
    for (size_t i = 0; i < reply->address_count; i++) {
        struct cursor bytes = address_bytes(&reply->addresses[i]);

        append_record_start(message, owner, question->type, reply->ttl, bytes.length);
        buffer_append_cursor(message, bytes);
    }
    if (negative)
        append_soa(message);
    if (question->has_edns)
        append_edns(message, reply);
}

void dns_build_reply(const struct dns_question *question, const struct dns_reply *reply,
                     size_t size, struct buffer *message)
{
    size_t start = buffer_length(message);
    struct dns_reply less = *reply;

    build(question, reply, false, message);
    less.records.length = 0;
    for (int tries = 0; tries < 2 && buffer_length(message) - start > size; tries++) {
        buffer_truncate(message, start);
        build(question, &less, true, message);
        less.address_count = 0;
    }
}

struct dns_type_text dns_format_type(uint16_t type)
{
    static const struct dns_type_text names[] = {
        [1] = {"A"},      [2] = {"NS"},     [5] = {"CNAME"},  [6] = {"SOA"},     [10] = {"NULL"},
        [12] = {"PTR"},   [15] = {"MX"},    [16] = {"TXT"},   [28] = {"AAAA"},   [33] = {"SRV"},
        [35] = {"NAPTR"}, [43] = {"DS"},    [44] = {"SSHFP"}, [48] = {"DNSKEY"}, [52] = {"TLSA"},
        [64] = {"SVCB"},  [65] = {"HTTPS"}, [252] = {"AXFR"}, [255] = {"ANY"},   [257] = {"CAA"},
    };
    struct dns_type_text result;

    if (type < ARRAY_SIZE(names) && names[type].text[0])
        return names[type];
    snprintf(result.text, sizeof(result.text), "TYPE%u", type);
    return result;
}
