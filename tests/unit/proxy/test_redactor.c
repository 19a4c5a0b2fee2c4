#include "proxy/auth/redactor.h"

#include "proxy/auth/credentials.h"
#include "proxy/auth/keyring.h"
#include "tests/unit/support/bytes.h"

static struct redactor make(const char *first, const char *second)
{
    struct redactor redactor = {0};

    redactor_add(&redactor, cursor_from_string(first));
    redactor_add(&redactor, cursor_from_string(second));
    return redactor;
}

static void every_split_is_masked_alike(UNUSED void **state)
{
    static const char *const rows[][4] = {
        {"first-key", "", "a first-key, first-ke", "a *********, first-ke"},
        {"first-key", "first-key-of-npm", "first-key-of-npm!", "****************!"},
        {"first-key", "key-and-more", "first-key-and-more.", "******************."},
        {"abababab", "", "xabababababx", "x**********x"},
        {"two words!", "short", "short two words!", "short **********"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        for (size_t size = 1; size <= strlen(rows[i][2]); size++) {
            for (enum redactor_hold hold = HOLD_WORD; hold <= HOLD_PREFIX; hold++) {
                CLEANUP(redactor_free) struct redactor redactor = make(rows[i][0], rows[i][1]);
                AUTO_BUFFER struct buffer out = buffer_make(99);
                struct cursor text = cursor_from_string(rows[i][2]);

                while (!cursor_at_end(&text)) {
                    redactor_feed(&redactor, cursor_take_up_to(&text, size));
                    redactor_release(&redactor, redactor_ready(&redactor, hold), &out);
                }
                redactor_release(&redactor, redactor_ready(&redactor, HOLD_NOTHING), &out);
                assert_string_equal(buffer_string(&out), rows[i][3]);
            }
        }
    }
}

static void a_right_guess_is_held_as_a_wrong_one_is_until_a_pause(UNUSED void **state)
{
    static const struct {
        const char *text;
        size_t word, prefix;
    } rows[] = {
        {"data: fir\n\n", 11, 11}, {"{\"a\":1}", 7, 7},    {"a firs", 2, 2},
        {"a firz", 2, 6},          {"0123456789f", 3, 10},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        CLEANUP(redactor_free) struct redactor redactor = make("first-key", "");

        redactor_feed(&redactor, cursor_from_string(rows[i].text));
        assert_int_equal(redactor_ready(&redactor, HOLD_WORD), rows[i].word);
        assert_int_equal(redactor_ready(&redactor, HOLD_PREFIX), rows[i].prefix);
    }
}

static void add_token(struct buffer *keyring, const char *name, const char *value)
{
    buffer_append_u8(keyring, KEY_PACKAGES);
    buffer_append_u16(keyring, (uint16_t)strlen(name));
    buffer_append_string(keyring, name);
    buffer_append_u32(keyring, (uint32_t)strlen(value));
    buffer_append_string(keyring, value);
}

static void a_registry_has_its_tokens_masked_but_not_its_user(UNUSED void **state)
{
    static const char head[] =
        "GET / HTTP/1.1\r\nHost: a.example\r\nAuthorization: Basic dTpw\r\n\r\n"; /* u:p */
    static const char text[] = "somebody password c29tZWJvZHk6cGFzc3dvcmQ= "
                               "a-token-that-was-not-sent a-token-for-another-host";
    AUTO_BUFFER struct buffer keyring = buffer_make(999), out = buffer_make(999);
    CLEANUP(redactor_free) struct redactor redactor = {0};
    struct http_request request;

    add_token(&keyring, "a.example:443 u", "somebody");
    add_token(&keyring, "a.example:443 p", "password");
    add_token(&keyring, "a.example:443 t", "a-token-that-was-not-sent");
    add_token(&keyring, "b.example:443 t", "a-token-for-another-host");
    assert_true(http_parse_request(cursor_from_string(head), &request));
    credentials_list_values(
        &(struct credentials){&(struct secrets){0}, &request.host.host, 443, buffer_view(&keyring)},
        &request, &redactor);
    redactor_append(&redactor, cursor_from_string(text), &out);
    assert_string_equal(buffer_string(&out), "somebody ******** ************************ "
                                             "************************* a-token-for-another-host");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_split_is_masked_alike),
        cmocka_unit_test(a_right_guess_is_held_as_a_wrong_one_is_until_a_pause),
        cmocka_unit_test(a_registry_has_its_tokens_masked_but_not_its_user),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
