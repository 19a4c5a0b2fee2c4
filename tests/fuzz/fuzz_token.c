/* A token that nobody signed; a header and claims as if somebody had; and base64. */
#include "base/base64.h"
#include "proxy/auth/token.h"
#include "tests/fuzz/support/fuzz.h"

static void check_base64(struct cursor input, enum base64_form form)
{
    SCRATCH(text);
    SCRATCH(bytes);

    base64_encode(input, form, &text);
    assert(base64_decode(buffer_view(&text), form, &bytes) && same(buffer_view(&bytes), input));

    buffer_truncate(&text, 0);
    buffer_truncate(&bytes, 0);
    if (!base64_decode(input, form, &bytes))
        return;
    base64_encode(buffer_view(&bytes), form, &text);
    assert(same(buffer_view(&text), input));
}

static void check_forgery(struct cursor text)
{
    /* The public key of RFC 8032 §7.1, test 1. */
    static const char key[] = "\xd7\x5a\x98\x01\x82\xb1\x0a\xb7\xd5\x4b\xfe\xd3\xc9\x64\x07\x3a"
                              "\x0e\xe1\x72\xf3\xda\xa6\x23\x25\xaf\x02\x1a\x68\xf7\x07\x51\x1a";
    struct token token = {0};
    SCRATCH(keyring);

    add_key(&keyring, KEY_ISSUER, "", cursor_make(key, TOKEN_KEY_SIZE));
    assert(token_verify(text, buffer_view(&keyring), &token) && !token.name[0]);
}

static void check_claims(struct cursor header, struct cursor claims)
{
    struct token token;

    if (token_read_claims(header, claims, &token))
        return;
    assert(client_name_is_valid(cursor_from_string(token.name)));
    assert(!token.role[0] || client_name_is_valid(cursor_from_string(token.role)));
    assert(token.expires >= 0 && token.not_before >= 0 && token_check_time(&token, token.expires));
    assert(token.not_before >= token.expires || !token_check_time(&token, token.not_before));
}

void fuzz(struct cursor input)
{
    struct cursor first = take_part(&input);

    check_base64(first, BASE64_STANDARD);
    check_base64(first, BASE64_URL);
    check_forgery(first);
    check_claims(first, input);
}
