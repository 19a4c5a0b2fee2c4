#include "proxy/auth/token.h"

#include <openssl/evp.h>

#include "base/base64.h"
#include "proxy/auth/keyring.h"
#include "tests/unit/support/bytes.h"

#define HEADER "{\"alg\":\"EdDSA\"}"
#define CLAIMS "{\"sub\":\"agent-7\",\"role\":\"ci\",\"exp\":2000}"

/* Claims that are good but for `more`. */
#define WITH(more) "{\"sub\":\"a\",\"exp\":1," more "}"

static EVP_PKEY *make_key(uint8_t number)
{
    uint8_t seed[TOKEN_KEY_SIZE] = {number};

    return EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, sizeof(seed));
}

static void add_key(struct buffer *keyring, enum key_kind kind, uint8_t number)
{
    EVP_PKEY *key = make_key(number);
    uint8_t bytes[TOKEN_KEY_SIZE];
    size_t length = sizeof(bytes);

    assert_int_equal(EVP_PKEY_get_raw_public_key(key, bytes, &length), 1);
    EVP_PKEY_free(key);
    buffer_append_u8(keyring, kind);
    buffer_append_u16(keyring, 0);
    buffer_append_u32(keyring, sizeof(bytes));
    buffer_append(keyring, bytes, sizeof(bytes));
}

static void sign(uint8_t number, const char *header, const char *claims, struct buffer *text)
{
    EVP_PKEY *key = make_key(number);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    uint8_t signature[TOKEN_SIGNATURE_SIZE];
    size_t length = sizeof(signature);
    struct cursor message;

    base64_encode(cursor_from_string(header), BASE64_URL, text);
    buffer_append_u8(text, '.');
    base64_encode(cursor_from_string(claims), BASE64_URL, text);
    message = buffer_view(text);
    assert_int_equal(EVP_DigestSignInit(context, NULL, NULL, NULL, key), 1);
    assert_int_equal(EVP_DigestSign(context, signature, &length, message.data, message.length), 1);
    buffer_append_u8(text, '.');
    base64_encode(cursor_make(signature, length), BASE64_URL, text);
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
}

static const char *verify_signed(const char *header, const char *claims, struct token *token)
{
    SCRATCH(keyring);
    SCRATCH(text);

    add_key(&keyring, KEY_ISSUER, 1);
    sign(1, header, claims, &text);
    return token_verify(buffer_view(&text), buffer_view(&keyring), token);
}

static void any_token_key_may_have_signed_and_no_other(UNUSED void **state)
{
    struct token token;
    SCRATCH(text);
    SCRATCH(keyring);

    sign(2, HEADER, CLAIMS, &text);
    assert_non_null(token_verify(buffer_view(&text), buffer_view(&keyring), &token));
    add_key(&keyring, KEY_ISSUER, 1);
    add_key(&keyring, KEY_SECRET, 2);
    assert_non_null(token_verify(buffer_view(&text), buffer_view(&keyring), &token));

    add_key(&keyring, KEY_ISSUER, 2);
    assert_null(token_verify(buffer_view(&text), buffer_view(&keyring), &token));
    assert_string_equal(token.name, "agent-7");
    assert_string_equal(token.role, "ci");
    assert_int_equal(token.expires, 2000);
    assert_true(token_signer_is_known(&token, buffer_view(&keyring)));

    buffer_truncate(&keyring, buffer_length(&keyring) / 3 * 2);
    assert_false(token_signer_is_known(&token, buffer_view(&keyring)));
}

static void a_good_signature_does_not_excuse_the_rest(UNUSED void **state)
{
    static const struct {
        const char *header, *claims, *fault;
    } rows[] = {
        {"{\"alg\":\"Ed25519\",\"kid\":\"x\"}", CLAIMS, NULL},
        {HEADER, WITH("\"role\":null,\"aud\":\"fwctl\",\"nbf\":0.5,\"other\":[{}]"), NULL},
        {HEADER, WITH("\"aud\":[\"x\",\"fwctl\"]"), NULL},
        {"{\"alg\":\"none\"}", CLAIMS, "header"},
        {"{\"alg\":\"HS256\"}", CLAIMS, "header"},
        {"{\"alg\":\"eddsa\"}", CLAIMS, "header"},
        {"{\"alg\":\"none\",\"alg\":\"EdDSA\"}", CLAIMS, "header"},
        {"{\"alg\":\"EdDSA\",\"crit\":[\"b64\"]}", CLAIMS, "header"},
        {"{}", CLAIMS, "header"},
        {"", CLAIMS, "header"},
        {HEADER, "[]", "name"},
        {HEADER, CLAIMS "x", "name"},
        {HEADER, WITH("\"sub\":\"b\""), "name"},
        {HEADER, "{\"exp\":1}", "name"},
        {HEADER, "{\"sub\":\"\",\"exp\":1}", "name"},
        {HEADER, "{\"sub\":7,\"exp\":1}", "name"},
        {HEADER, "{\"sub\":\"a b\",\"exp\":1}", "name"},
        {HEADER, "{\"sub\":\"a\\u0000b\",\"exp\":1}", "name"},
        {HEADER, WITH("\"role\":[\"ci\"]"), "role"},
        {HEADER, WITH("\"role\":\"c i\""), "role"},
        {HEADER, "{\"sub\":\"a\"}", "expiry"},
        {HEADER, "{\"sub\":\"a\",\"exp\":\"1\"}", "expiry"},
        {HEADER, WITH("\"nbf\":true"), "nbf"},
        {HEADER, WITH("\"aud\":\"x\""), "audience"},
        {HEADER, WITH("\"aud\":[]"), "audience"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct token token;
        const char *fault = verify_signed(rows[i].header, rows[i].claims, &token);

        if (rows[i].fault ? !fault || !strstr(fault, rows[i].fault) : fault != NULL)
            fail_msg("%s %s: %s", rows[i].header, rows[i].claims, fault ?: "it was taken");
    }
}

static void names_and_tokens_have_a_longest(UNUSED void **state)
{
    static const struct {
        int name, padding;
        bool is_valid;
    } rows[] = {
        {CLIENT_NAME_MAX, 0, true},
        {CLIENT_NAME_MAX + 1, 0, false},
        {1, TOKEN_MAX / 2, true},
        {1, TOKEN_MAX * 3 / 4, false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct token token;
        SCRATCH(claims);

        buffer_printf(&claims, "{\"sub\":\"%0*d\",%*s\"exp\":1}", rows[i].name, 0, rows[i].padding,
                      "");
        assert_int_equal(!verify_signed(HEADER, buffer_string(&claims), &token), rows[i].is_valid);
    }
}

static void only_the_start_allows_for_a_clock_that_is_ahead(UNUSED void **state)
{
    struct token token;

    assert_null(verify_signed(HEADER, "{\"sub\":\"a\",\"nbf\":1000,\"exp\":2000}", &token));
    assert_non_null(token_check_time(&token, 939));
    assert_null(token_check_time(&token, 940));
    assert_null(token_check_time(&token, 1999));
    assert_non_null(token_check_time(&token, 2000));

    assert_null(verify_signed(HEADER, "{\"sub\":\"a\",\"nbf\":-1e300,\"exp\":1e300}", &token));
    assert_null(token_check_time(&token, 2000));
    assert_null(verify_signed(HEADER, "{\"sub\":\"a\",\"exp\":-1e300}", &token));
    assert_non_null(token_check_time(&token, 2000));
}

static void no_altered_token_is_taken(UNUSED void **state)
{
    struct random random = {7519};
    SCRATCH(keyring);
    SCRATCH(genuine);

    add_key(&keyring, KEY_ISSUER, 1);
    sign(1, HEADER, CLAIMS, &genuine);
    for (int round = 0; round < 5000; round++) {
        struct token token;
        SCRATCH(text);

        buffer_append_cursor(&text, buffer_view(&genuine));
        bytes_mutate(&text, &random);
        if (!token_verify(buffer_view(&text), buffer_view(&keyring), &token))
            assert_bytes(buffer_view(&text), buffer_view(&genuine));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_token_key_may_have_signed_and_no_other),
        cmocka_unit_test(a_good_signature_does_not_excuse_the_rest),
        cmocka_unit_test(names_and_tokens_have_a_longest),
        cmocka_unit_test(only_the_start_allows_for_a_clock_that_is_ahead),
        cmocka_unit_test(no_altered_token_is_taken),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
