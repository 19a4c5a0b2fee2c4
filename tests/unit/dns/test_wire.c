#include "dns/wire.h"

#include "tests/unit/support/bytes.h"

#define HEADER(additional) "\x12\x34\1\0\0\1\0\0\0\0\0" additional
#define NAME               "\1A\7example\0"
#define A_IN               "\0\1\0\1"
#define OPT(size, version) "\0\0\x29" size "\0" version "\0\0\0\0"
#define EDNS               OPT("\x10\0", "\0")

static enum dns_parse parse(struct cursor message, struct dns_question *question)
{
    AUTO_FREE void *copy = bytes_copy(message);

    return dns_parse_question(cursor_make(copy, message.length), question);
}

static void make_query(struct buffer *query, struct cursor name, bool has_edns)
{
    struct cursor label;

    buffer_append_cursor(query, has_edns ? BYTES(HEADER("\1")) : BYTES(HEADER("\0")));
    while (cursor_take_field(&name, '.', &label)) {
        buffer_append_u8(query, (uint8_t)label.length);
        buffer_append_cursor(query, label);
    }
    buffer_append_cursor(query, has_edns ? BYTES("\0" A_IN EDNS) : BYTES("\0" A_IN));
}

static void a_bad_query_gets_the_code_for_its_fault(UNUSED void **state)
{
    static const struct {
        const char *what;
        struct cursor message;
        enum dns_code fault;
    } cases[] = {
        {"no question", LITERAL("id\1\0\0\0\0\0\0\0\0\0"), DNS_FORMERR},
        {"two questions", LITERAL("id\1\0\0\2\0\0\0\0\0\0" NAME A_IN NAME A_IN), DNS_FORMERR},
        {"an answer", LITERAL("id\1\0\0\1\0\1\0\0\0\0" NAME A_IN), DNS_FORMERR},
        {"an update", LITERAL("id\x28\0\0\1\0\0\0\0\0\0" NAME A_IN), DNS_NOTIMP},
        {"a pointer", LITERAL(HEADER("\0") "\xc0\x0c" A_IN), DNS_FORMERR},
        {"bytes after it", LITERAL(HEADER("\0") NAME A_IN "x"), DNS_FORMERR},
        {"class CHAOS", LITERAL(HEADER("\0") NAME "\0\x10\0\3"), DNS_NOTIMP},
        {"two OPT records", LITERAL(HEADER("\2") NAME A_IN EDNS EDNS), DNS_FORMERR},
        {"an OPT with a name", LITERAL(HEADER("\1") NAME A_IN "\1a" EDNS), DNS_FORMERR},
        {"another record", LITERAL(HEADER("\1") NAME A_IN "\0" A_IN "\0\0\0\0\0\0"), DNS_FORMERR},
        {"EDNS 1", LITERAL(HEADER("\1") NAME A_IN OPT("\2\0", "\1")), DNS_BADVERS},
    };
    struct dns_question question;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        if (parse(cases[i].message, &question) != DNS_PARSE_BAD_QUERY ||
            question.fault != cases[i].fault)
            fail_msg("%s", cases[i].what);
}

static void a_name_that_is_no_host_name_is_logged_as_it_came(UNUSED void **state)
{
    static const struct {
        struct cursor message, logged;
    } cases[] = {
        {LITERAL(HEADER("\0") "\0" A_IN), LITERAL(".")},
        {LITERAL(HEADER("\0") "\11a.example\0" A_IN), LITERAL("a.example")},
        {LITERAL(HEADER("\0") "\1a\10example.\0" A_IN), LITERAL("a.example.")},
        {LITERAL(HEADER("\0") "\3a\0b\7example\0" A_IN), LITERAL("a\0b.example")},
        {LITERAL(HEADER("\0") "\1*\7Example\0" A_IN), LITERAL("*.Example")},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct dns_question question;
        SCRATCH(text);

        assert_int_equal(parse(cases[i].message, &question), DNS_PARSE_BAD_NAME);
        dns_format_wire_name(&question, &text);
        assert_bytes(buffer_view(&text), cases[i].logged);
    }
}

static void the_limits_on_names_are_exact(UNUSED void **state)
{
    static const struct {
        size_t length, label;
        enum dns_parse result;
    } cases[] = {{63, 63, DNS_PARSE_DONE},
                 {64, 64, DNS_PARSE_BAD_QUERY},
                 {253, 63, DNS_PARSE_DONE},
                 {254, 63, DNS_PARSE_BAD_QUERY}};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct dns_question question;
        SCRATCH(name);
        SCRATCH(query);

        for (size_t place = 1; place <= cases[i].length; place++)
            buffer_append_u8(&name, place % (cases[i].label + 1) ? 'a' : '.');
        make_query(&query, buffer_view(&name), false);
        assert_int_equal(parse(buffer_view(&query), &question), cases[i].result);
    }
}

static void replies_are_laid_out_as_the_standards_say(UNUSED void **state)
{
#define SOA                                                                                        \
    "\xc0\x0c\0\6\0\1\0\0\0\1\0\x16\0\0"                                                           \
    "\0\0\0\1\0\0\0\1\0\0\0\1\0\0\0\1\0\0\0\1"
    static const struct address address = ADDRESS_V4(192, 0, 2, 1);
    static const struct {
        struct cursor query;
        struct dns_reply reply;
        struct cursor message;
    } cases[] = {
        {LITERAL(HEADER("\0") NAME A_IN),
         {.addresses = &address, .address_count = 1, .ttl = 60},
         LITERAL("\x12\x34\x81\x80\0\1\0\1\0\0\0\0" NAME A_IN "\xc0\x0c" A_IN
                 "\0\0\0\x3c\0\4\xc0\0\2\1")},
        {LITERAL(HEADER("\0") NAME A_IN),
         {.code = DNS_NOERROR},
         LITERAL("\x12\x34\x81\x80\0\1\0\0\0\1\0\0" NAME A_IN SOA)},
        {LITERAL(HEADER("\0") NAME A_IN),
         {.code = DNS_SERVFAIL},
         LITERAL("\x12\x34\x81\x82\0\1\0\0\0\0\0\0" NAME A_IN)},
        {LITERAL(HEADER("\1") NAME A_IN EDNS),
         {.code = DNS_NXDOMAIN, .blocked = true},
         LITERAL("\x12\x34\x81\x83\0\1\0\0\0\1\0\1" NAME A_IN SOA
                 "\0\0\x29\4\xd0\0\0\0\0\0\6\0\x0f\0\2\0\x0f")},
        {LITERAL(HEADER("\1") NAME A_IN OPT("\2\0", "\1")),
         {.code = DNS_BADVERS},
         LITERAL("\x12\x34\x81\x80\0\1\0\0\0\0\0\1" NAME A_IN "\0\0\x29\4\xd0\1\0\0\0\0\0")},
        {LITERAL(HEADER("\0")), {.code = DNS_FORMERR}, LITERAL("\x12\x34\x81\x81\0\0\0\0\0\0\0\0")},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct dns_question question;
        SCRATCH(message);

        parse(cases[i].query, &question);
        dns_build_reply(&question, &cases[i].reply, question.udp_size, &message);
        assert_bytes(buffer_view(&message), cases[i].message);
    }
}

static void aliases_make_way_for_addresses_in_a_truncated_reply(UNUSED void **state)
{
    static const struct address addresses[30] = {[0 ... 29] = ADDRESS_V4(192, 0, 2, 1)};
    struct dns_reply reply = {.addresses = addresses,
                              .address_count = ARRAY_SIZE(addresses),
                              .records = LITERAL("\0\5\0\3\1b\0")};
    struct dns_question question;
    SCRATCH(message);

    parse((struct cursor)LITERAL(HEADER("\0") NAME A_IN), &question);
    dns_build_reply(&question, &reply, question.udp_size, &message);
    assert_true(message.storage[2] >> 1 & 1);
    assert_int_equal(message.storage[7], ARRAY_SIZE(addresses));
}

static void a_reply_too_large_for_the_client_is_flagged_and_empty(UNUSED void **state)
{
    static const struct {
        struct cursor query;
        size_t fitting;
    } cases[] = {
        {LITERAL(HEADER("\0") NAME A_IN), 30},
        {LITERAL(HEADER("\1") NAME A_IN OPT("\0\1", "\0")), 29}, /* 1 byte means 512 */
        {LITERAL(HEADER("\1") NAME A_IN EDNS), 74},              /* 4096 bytes mean 1232 */
    };
    struct address addresses[75];

    for (size_t i = 0; i < ARRAY_SIZE(addresses); i++)
        addresses[i] = (struct address)ADDRESS_V4(192, 0, 2, (uint8_t)i);
    for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
        size_t excess = i % 2, fitting = cases[i / 2].fitting;
        struct dns_reply reply = {.addresses = addresses, .address_count = fitting + excess};
        struct dns_question question;
        SCRATCH(message);

        assert_int_equal(parse(cases[i / 2].query, &question), DNS_PARSE_DONE);
        dns_build_reply(&question, &reply, question.udp_size, &message);
        assert_int_equal(message.storage[2] >> 1 & 1, excess);
        assert_int_equal(message.storage[7], excess ? 0 : fitting);
    }
}

static void a_generated_query_is_read_whole_and_at_no_truncation(UNUSED void **state)
{
    struct random random = {7};

    for (int round = 0; round < 500; round++) {
        struct dns_question question;
        SCRATCH(name);
        SCRATCH(query);

        bytes_random_name(&name, &random);
        make_query(&query, buffer_view(&name), round % 2);
        assert_int_equal(parse(buffer_view(&query), &question), DNS_PARSE_DONE);
        assert_true(cursor_equals_caseless(buffer_view(&name), question.name.text));
        assert_int_equal(question.type, DNS_TYPE_A);
        assert_int_equal(question.has_edns, round % 2);
        for (size_t length = 0; length < buffer_length(&query); length++)
            assert_int_equal(parse(cursor_make(query.storage, length), &question),
                             length < 12 ? DNS_PARSE_NO_QUERY : DNS_PARSE_BAD_QUERY);
    }
}

static void a_mutated_query_gets_a_small_reply_that_is_never_answered(UNUSED void **state)
{
    struct random random = {8};
    size_t seen[DNS_PARSE_NO_QUERY + 1] = {0};

    for (int round = 0; round < 10000; round++) {
        struct dns_question question;
        enum dns_parse result;
        SCRATCH(name);
        SCRATCH(query);
        SCRATCH(reply);

        bytes_random_name(&name, &random);
        make_query(&query, buffer_view(&name), round % 2);
        bytes_mutate(&query, &random);
        result = parse(buffer_view(&query), &question);
        seen[result]++;
        if (result == DNS_PARSE_NO_QUERY)
            continue;
        if (result == DNS_PARSE_DONE) {
            SCRATCH(again);

            /* The name that is checked spells the labels that were asked about, and no others. */
            make_query(&again, hostname_view(&question.name), false);
            assert_int_equal(buffer_length(&again), 12 + question.wire_length + 4);
            for (size_t i = 12; i < 12U + question.wire_length; i++)
                assert_int_equal(again.storage[i], byte_to_lower(query.storage[i]));
        }
        dns_build_reply(&question, &(struct dns_reply){.code = question.fault, .blocked = true},
                        question.udp_size, &reply);
        assert_in_range(buffer_length(&reply), 12, 512);
        assert_memory_equal(reply.storage, query.storage, 2);
        assert_memory_equal(reply.storage + 12, query.storage + 12, question.wire_length);
        assert_int_equal(parse(buffer_view(&reply), &question), DNS_PARSE_NO_QUERY);
    }
    for (size_t i = 0; i < ARRAY_SIZE(seen); i++)
        assert_true(seen[i] > 0);
}

static void every_type_has_a_name(UNUSED void **state)
{
    assert_string_equal(dns_format_type(DNS_TYPE_AAAA).text, "AAAA");
    assert_string_equal(dns_format_type(99).text, "TYPE99");
    assert_string_equal(dns_format_type(UINT16_MAX).text, "TYPE65535");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_query_gets_the_code_for_its_fault),
        cmocka_unit_test(a_name_that_is_no_host_name_is_logged_as_it_came),
        cmocka_unit_test(the_limits_on_names_are_exact),
        cmocka_unit_test(replies_are_laid_out_as_the_standards_say),
        cmocka_unit_test(aliases_make_way_for_addresses_in_a_truncated_reply),
        cmocka_unit_test(a_reply_too_large_for_the_client_is_flagged_and_empty),
        cmocka_unit_test(a_generated_query_is_read_whole_and_at_no_truncation),
        cmocka_unit_test(a_mutated_query_gets_a_small_reply_that_is_never_answered),
        cmocka_unit_test(every_type_has_a_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
