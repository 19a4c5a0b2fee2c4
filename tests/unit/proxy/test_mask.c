#include "proxy/auth/mask.h"

#include "tests/unit/support/bytes.h"

static void add_item(struct buffer *keyring, enum key_kind kind, const char *value)
{
    buffer_append_u8(keyring, (uint8_t)kind);
    buffer_append_u16(keyring, 0);
    buffer_append_u32(keyring, (uint32_t)strlen(value));
    buffer_append_string(keyring, value);
}

static void credentials_are_masked_and_nothing_else(UNUSED void **state)
{
    static const struct {
        const char *text;
        size_t limit;
        const char *json;
    } rows[] = {
        {"", 99, "\"\""},
        {"key=first-key, again first-key.", 99, "\"key=***, again ***.\""},
        {"first-key-of-npm", 99, "\"***\""},
        {"a first-key", 4, "\"a ***\""},
        {"a first-key", 2, "\"a \""},
        {"a first-kez", 8, "\"a first-\""},
        {"a first-ke", 99, "\"a first-ke\""},
        {"-U me:p%40ss -U me:p@ss", 99, "\"-U me:*** -U me:***\""},
        {"localhost", 99, "\"localhost\""},
        {"https://me:a@b@one.example/c@d", 99, "\"https://***@one.example/c@d\""},
        {"a://b@c d://e:f@g", 99, "\"a://***@c d://***@g\""},
        {"https://me:word@one.example", 13, "\"https://***\""},
        {"https://one.example me@two.example", 99, "\"https://one.example me@two.example\""},
        {"https://one.example?to=me@two ://@ ://", 99,
         "\"https://one.example?to=me@two ://@ ://\""},
    };
    AUTO_BUFFER struct buffer keyring = buffer_make(1024);

    add_item(&keyring, KEY_SECRET, "first-key");
    add_item(&keyring, KEY_PACKAGES, "key-of-npm");
    add_item(&keyring, KEY_PARENT, "http://me:p%40ss@proxy.example:3128");
    add_item(&keyring, KEY_BYPASS, "localhost");
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        AUTO_BUFFER struct buffer json = buffer_make(1024);

        mask_add_text(&json, NULL, cursor_from_string(rows[i].text), rows[i].limit,
                      buffer_view(&keyring));
        assert_string_equal(buffer_string(&json), rows[i].json);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(credentials_are_masked_and_nothing_else),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
