#include "dns/response.h"

#include "dns/wire.h"

enum {
    FLAG_RESPONSE = 0x8000,
    FLAG_TRUNCATED = 0x0200,
    CODE_MASK = 0x000f,
    POINTER = 0xc000,
    POINTERS_MAX = DNS_WIRE_NAME_MAX / 2, /* one for each label of the longest name */
    ALIASES_MAX = 16,
    /* What a reply adds to each item of a record list, and to all of them. */
    RECORD_OVERHEAD = 8,
    REPLY_OVERHEAD = 1024,
};

struct name {
    uint8_t bytes[DNS_WIRE_NAME_MAX];
    size_t length;
};

/* What is left of a message's answer section. */
struct answers {
    struct cursor message, rest;
    uint16_t count;
    bool is_invalid;
};

static bool starts_caseless(struct cursor bytes, struct cursor start)
{
    uint8_t ours, theirs;

    while (cursor_take_u8(&start, &ours))
        if (!cursor_take_u8(&bytes, &theirs) || byte_to_lower(theirs) != byte_to_lower(ours))
            return false;
    return true;
}

/* RFC 1035 §4.1.4. Takes a name from `field`, and spells out what it points to in `message`. */
static bool take_name(struct cursor message, struct cursor *field, struct name *name)
{
    struct cursor *from = field, elsewhere, label;
    uint16_t pointer;
    int pointers = 0;

    for (name->length = 0;;) {
        struct cursor ahead = *from;

        if (cursor_take_u16(&ahead, &pointer) && (pointer & POINTER) == POINTER) {
            *from = ahead;
            elsewhere = message;
            from = &elsewhere;
            if (++pointers > POINTERS_MAX || !cursor_skip(from, pointer - POINTER))
                return false;
            continue;
        }
        if (!cursor_take_u8_prefixed(from, &label) || label.length > HOSTNAME_LABEL_MAX ||
            label.length >= sizeof(name->bytes) - name->length)
            return false;
        name->bytes[name->length++] = (uint8_t)label.length;
        if (cursor_at_end(&label))
            return true;
        memcpy(&name->bytes[name->length], label.data, label.length);
        name->length += label.length;
    }
}

static struct cursor name_view(const struct name *name)
{
    return cursor_make(name->bytes, name->length);
}

/* Takes the next record that `owner` has of `type`, and cuts `*ttl` to its own. */
static bool take_record(struct answers *answers, const struct name *owner, uint16_t type,
                        struct cursor *data, uint32_t *ttl)
{
    while (answers->count > 0) {
        struct cursor *rest = &answers->rest;
        uint16_t its_type, class;
        uint32_t its_ttl;
        struct name name;

        answers->count--;
        if (!take_name(answers->message, rest, &name) || !cursor_take_u16(rest, &its_type) ||
            !cursor_take_u16(rest, &class) || !cursor_take_u32(rest, &its_ttl) ||
            !cursor_take_u16_prefixed(rest, data)) {
            answers->is_invalid = true;
            return false;
        }
        if (its_type == type && class == DNS_CLASS_INTERNET &&
            starts_caseless(name_view(&name), name_view(owner))) {
            *ttl = MIN(*ttl, its_ttl > INT32_MAX ? 0 : its_ttl); /* RFC 2181 §8 */
            return true;
        }
    }
    return false;
}

/* A CNAME, MX or SRV record: no, one or three numbers, and then a name. */
static bool add_with_name(struct cursor message, uint16_t type, struct cursor data,
                          struct name *target, struct buffer *records)
{
    size_t count = type == DNS_TYPE_SRV ? 3 : type == DNS_TYPE_MX;
    struct cursor numbers;

    if (!cursor_take(&data, count * sizeof(uint16_t), &numbers) ||
        !take_name(message, &data, target) || !cursor_at_end(&data))
        return false;
    buffer_append_u16(records, type);
    buffer_append_u16(records, (uint16_t)(numbers.length + target->length));
    buffer_append_cursor(records, numbers);
    buffer_append_cursor(records, name_view(target));
    return true;
}

static bool add_text(struct cursor data, struct buffer *records)
{
    struct cursor string;

    dns_records_append(records, DNS_TYPE_TXT, data);
    while (cursor_take_u8_prefixed(&data, &string))
        continue;
    return cursor_at_end(&data);
}

static bool add_address(uint16_t type, struct cursor data, struct upstream_result *result)
{
    if (data.length != (type == DNS_TYPE_A ? sizeof(struct in_addr) : sizeof(struct in6_addr)))
        return false;
    if (result->count < UPSTREAM_ADDRESSES_MAX &&
        address_from_bytes(data, &result->addresses[result->count]))
        result->count++;
    return true;
}

/* Only what the question's name leads to is kept, in whatever order it came. */
static bool read_answers(struct answers answers, struct upstream_result *result,
                         struct buffer *records)
{
    struct name owner, target;
    struct cursor data;
    uint16_t type;
    size_t aliases = 0;

    if (!take_name(answers.message, &answers.rest, &owner) ||
        !cursor_take_u16(&answers.rest, &type) || !cursor_skip(&answers.rest, sizeof(uint16_t)))
        return false;
    for (struct answers all = answers;
         take_record(&all, &owner, DNS_TYPE_CNAME, &data, &result->ttl); all = answers)
        if (++aliases > ALIASES_MAX ||
            !add_with_name(answers.message, DNS_TYPE_CNAME, data, &owner, records))
            return false;
    while (take_record(&answers, &owner, type, &data, &result->ttl)) {
        if (type == DNS_TYPE_A || type == DNS_TYPE_AAAA) {
            if (!add_address(type, data, result))
                return false;
            continue;
        }
        if (type == DNS_TYPE_TXT ? !add_text(data, records)
                                 : !add_with_name(answers.message, type, data, &target, records))
            return false;
        result->count++;
    }
    result->records = buffer_view(records);
    return !answers.is_invalid && !records->failed &&
           result->records.length + result->count * RECORD_OVERHEAD + REPLY_OVERHEAD <= DNS_TCP_MAX;
}

enum dns_response dns_read_response(struct cursor message, struct cursor question,
                                    struct upstream_result *result, struct buffer *records)
{
    struct cursor body = message;
    uint16_t flags, questions, count;
    int code;

    if (!cursor_skip(&body, sizeof(uint16_t)) || !cursor_take_u16(&body, &flags) ||
        !cursor_take_u16(&body, &questions) || !cursor_take_u16(&body, &count) ||
        !cursor_skip(&body, 2 * sizeof(uint16_t)) || !(flags & FLAG_RESPONSE))
        return DNS_RESPONSE_UNRELATED;
    code = flags & CODE_MASK;
    /* RFC 5452 §9.1. A server that gives no answer need not repeat the question. */
    if (questions == 1 ? !starts_caseless(body, question)
                       : code == DNS_NOERROR || code == DNS_NXDOMAIN)
        return DNS_RESPONSE_UNRELATED;
    if (flags & FLAG_TRUNCATED)
        return DNS_RESPONSE_TRUNCATED;
    if (code == DNS_FORMERR || code == DNS_NOTIMP)
        return DNS_RESPONSE_NOT_UNDERSTOOD;
    *result = (struct upstream_result){
        .status = code == DNS_NXDOMAIN ? LOOKUP_NO_NAME : LOOKUP_FOUND, .ttl = UINT32_MAX};
    return code == DNS_NXDOMAIN ||
                   (code == DNS_NOERROR &&
                    read_answers((struct answers){message, body, .count = count}, result, records))
               ? DNS_RESPONSE_FINAL
               : DNS_RESPONSE_FAILED;
}
