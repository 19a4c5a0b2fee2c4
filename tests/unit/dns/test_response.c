/* What is kept of an upstream server's answer about a.example. */
#include "dns/response.h"

#include "tests/unit/support/bytes.h"

#define ASKED                       "\xc0\x0c"
#define B                           "\1b\xc0\x0e" /* b.example */
#define B_IN_FULL                   "\1b\7example\0"
#define RECORD(owner, type, length) owner "\0" type "\0\1\0\0\0\x3c\0" length
#define ALIAS                       RECORD(ASKED, "\5", "\4") B
#define KEPT_ALIAS                  "\0\5\0\x0b" B_IN_FULL
#define ADDRESS(owner)              RECORD(owner, "\1", "\4") "\xc0\0\2\1"

static enum dns_response read_as(uint8_t type, uint8_t count, struct cursor answers,
                                 struct upstream_result *result, struct buffer *records)
{
    const uint8_t header[] = {0, 0, 0x80, 0, 0, 1, 0, count, 0, 0, 0, 0};
    const uint8_t question[] = {1, 'a', 7, 'e', 'x', 'a', 'm', 'p', 'l', 'e', 0, 0, type, 0, 1};
    SCRATCH(message);

    buffer_append(&message, header, sizeof(header));
    buffer_append(&message, question, sizeof(question));
    buffer_append_cursor(&message, answers);
    return dns_read_response(buffer_view(&message), cursor_make(question, sizeof(question)), result,
                             records);
}

static void only_what_the_name_leads_to_is_kept(UNUSED void **state)
{
    static const struct {
        uint8_t type, count, found;
        struct cursor answers, kept;
    } rows[] = {
        {DNS_TYPE_A, 2, 1, LITERAL(ALIAS ADDRESS(B)), LITERAL(KEPT_ALIAS)},
        {DNS_TYPE_A, 2, 1, LITERAL(ADDRESS("\1B\xc0\x0e") ALIAS), LITERAL(KEPT_ALIAS)},
        {DNS_TYPE_A, 2, 1, LITERAL(ADDRESS(B) ADDRESS(ASKED)), LITERAL("")},
        {DNS_TYPE_MX, 2, 1, LITERAL(ADDRESS(ASKED) RECORD(ASKED, "\x0f", "\6") "\0\7" B),
         LITERAL("\0\x0f\0\x0d\0\7" B_IN_FULL)},
        {DNS_TYPE_SRV, 1, 1, LITERAL(RECORD(ASKED, "\x21", "\7") "\0\1\0\2\0\3\0"),
         LITERAL("\0\x21\0\7\0\1\0\2\0\3\0")},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct upstream_result result;
        SCRATCH(records);

        assert_int_equal(read_as(rows[i].type, rows[i].count, rows[i].answers, &result, &records),
                         DNS_RESPONSE_FINAL);
        assert_int_equal(result.count, rows[i].found);
        assert_bytes(result.records, rows[i].kept);
    }
}

static void a_malformed_answer_is_a_failure(UNUSED void **state)
{
    static const struct {
        uint8_t type, count;
        struct cursor answers;
    } rows[] = {
        {DNS_TYPE_A, 2, LITERAL(ADDRESS(ASKED))},
        {DNS_TYPE_A, 1, LITERAL(ADDRESS("\xc0\x1b"))}, /* points to itself */
        {DNS_TYPE_A, 1, LITERAL(ADDRESS("\1x\xc0\x1b"))},
        {DNS_TYPE_A, 1, LITERAL(ADDRESS("\xff\xff"))},
        {DNS_TYPE_A, 2, LITERAL(ALIAS RECORD(B, "\5", "\2") ASKED)},
        {DNS_TYPE_AAAA, 1, LITERAL(RECORD(ASKED, "\x1c", "\4") "\xc0\0\2\1")},
        {DNS_TYPE_TXT, 1, LITERAL(RECORD(ASKED, "\x10", "\2") "\2x")},
        {DNS_TYPE_MX, 1, LITERAL(RECORD(ASKED, "\x0f", "\4") "\0\7\0x")},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct upstream_result result;
        SCRATCH(records);

        assert_int_equal(read_as(rows[i].type, rows[i].count, rows[i].answers, &result, &records),
                         DNS_RESPONSE_FAILED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_the_name_leads_to_is_kept),
        cmocka_unit_test(a_malformed_answer_is_a_failure),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
