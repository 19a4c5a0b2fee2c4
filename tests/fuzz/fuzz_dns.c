/* A DNS query: the name is the one that was asked, and our reply is well formed and fits. */
#include "dns/wire.h"
#include "tests/fuzz/support/fuzz.h"

static void skip_name(struct cursor *message)
{
    struct cursor label;

    if (cursor_skip_prefix(message, "\xc0\x0c"))
        return;
    do
        assert(cursor_take_u8_prefixed(message, &label) && label.length <= HOSTNAME_LABEL_MAX);
    while (label.length > 0);
}

static void check_reply(struct cursor query, const struct dns_question *question, size_t answers)
{
    static const struct address addresses[64];
    struct dns_reply reply = {question->fault, answers == 0, addresses, answers, .ttl = 10};
    uint16_t id, flags, counts[4];
    struct cursor message, data;
    SCRATCH(built);

    dns_build_reply(question, &reply, question->udp_size, &built);
    message = buffer_view(&built);
    assert(message.length <= question->udp_size && question->udp_size <= DNS_UDP_MAX);
    assert(dns_parse_question(message, &(struct dns_question){0}) == DNS_PARSE_NO_QUERY);
    assert(cursor_take_u16(&query, &id) && id == question->id && cursor_skip(&query, 10));
    assert(cursor_take_u16(&message, &id) && id == question->id);
    assert(cursor_take_u16(&message, &flags));
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
        assert(cursor_take_u16(&message, &counts[i]));
    assert(counts[1] == (flags & 0x0200 ? 0 : answers));
    if (counts[0]) {
        assert(cursor_take(&message, question->wire_length + 4U, &data));
        assert(same(data, cursor_take_up_to(&query, data.length)));
    }
    for (int i = 0; i < counts[1] + counts[2] + counts[3]; i++) {
        skip_name(&message);
        assert(cursor_skip(&message, 8) && cursor_take_u16_prefixed(&message, &data));
    }
    assert(cursor_at_end(&message));
}

static void check_name(const struct dns_question *question)
{
    struct cursor wire = cursor_make(question->wire_name, question->wire_length);
    struct cursor name = hostname_view(&question->name), label, asked;
    SCRATCH(text);

    while (cursor_take_field(&name, '.', &label)) {
        assert(cursor_take_u8_prefixed(&wire, &asked) && asked.length == label.length);
        assert(strncasecmp((const char *)asked.data, (const char *)label.data, label.length) == 0);
    }
    assert(wire.length == 1);
    dns_format_wire_name(question, &text);
    assert(cursor_equals_caseless(buffer_view(&text), question->name.text));
}

void fuzz(struct cursor input)
{
    struct dns_question question;
    enum dns_parse result = dns_parse_question(input, &question);

    if (result == DNS_PARSE_NO_QUERY)
        return;
    assert((result == DNS_PARSE_BAD_QUERY) == (question.fault != DNS_NOERROR));
    assert(dns_format_type(question.type).text[0]);
    check_reply(input, &question, 0);
    if (result == DNS_PARSE_DONE) {
        check_name(&question);
        check_reply(input, &question, question.id % 64);
    }
}
