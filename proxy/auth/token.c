#include "proxy/auth/token.h"

#include <jansson.h>
#include <openssl/err.h>
#include <openssl/evp.h>

#include "base/base64.h"
#include "proxy/auth/keyring.h"

enum {
    CLOCK_SKEW_S = 60 /* for a token from a machine whose clock is ahead */
};

#define AUTO_JSON CLEANUP(json_decrefp)

static json_t *read_object(struct cursor text)
{
    json_object_seed(1); /* or jansson would look for a file to seed itself from */
    return json_loadb((const char *)text.data, text.length, JSON_REJECT_DUPLICATES, NULL);
}

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static bool read_name(const json_t *value, char name[CLIENT_NAME_MAX + 1])
{
    struct cursor text = cursor_make(json_string_value(value), json_string_length(value));

    return client_name_is_valid(text) && cursor_to_string(text, name, CLIENT_NAME_MAX + 1);
}

static bool read_time(const json_t *value, int64_t *time)
{
    double seconds = json_number_value(value);

    *time = (int64_t)MAX(MIN(seconds, 1e15), 0);
    return json_is_number(value);
}

/* RFC 7519 §4.1.3: a token that names its audience is good for no other. */
static bool is_for_us(const json_t *audience)
{
    for (size_t i = 0; i < json_array_size(audience); i++)
        if (is_text(json_array_get(audience, i), "fwctl"))
            return true;
    return !audience || is_text(audience, "fwctl");
}

const char *token_read_claims(struct cursor header_text, struct cursor claims_text,
                              struct token *token)
{
    AUTO_JSON json_t *header = read_object(header_text);
    AUTO_JSON json_t *claims = read_object(claims_text);
    const json_t *algorithm = json_object_get(header, "alg");
    const json_t *role = json_object_get(claims, "role"), *start = json_object_get(claims, "nbf");

    *token = (struct token){0};
    if (!(is_text(algorithm, "EdDSA") || is_text(algorithm, "Ed25519")) ||
        json_object_get(header, "crit"))
        return "its token's header is not that of a plain EdDSA JWT";
    if (!read_name(json_object_get(claims, "sub"), token->name))
        return "its token has no valid name in sub";
    if (role && !json_is_null(role) && !is_text(role, "") && !read_name(role, token->role))
        return "its token's role is not a valid name";
    if (!read_time(json_object_get(claims, "exp"), &token->expires))
        return "its token has no valid expiry";
    if (start && !read_time(start, &token->not_before))
        return "its token's nbf is not a time";
    return is_for_us(json_object_get(claims, "aud")) ? NULL : "its token is for another audience";
}

static bool is_signed_by(struct cursor key_bytes, struct cursor message, struct cursor signature)
{
    EVP_PKEY *key =
        OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL)
            ? EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, key_bytes.data, key_bytes.length)
            : NULL;
    EVP_MD_CTX *context = key ? EVP_MD_CTX_new() : NULL;
    bool holds = context && EVP_DigestVerifyInit(context, NULL, NULL, NULL, key) == 1 &&
                 EVP_DigestVerify(context, signature.data, signature.length, message.data,
                                  message.length) == 1;

    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    ERR_clear_error();
    return holds;
}

const char *token_verify(struct cursor text, struct cursor keyring, struct token *token)
{
    AUTO_BUFFER struct buffer header = buffer_make(TOKEN_MAX);
    AUTO_BUFFER struct buffer claims = buffer_make(TOKEN_MAX);
    AUTO_BUFFER struct buffer signature = buffer_make(TOKEN_MAX);
    struct cursor rest = text, first, second, message;
    struct key_item key;
    const char *fault;

    if (text.length > TOKEN_MAX)
        return "its token is over 8 KiB";
    if (!cursor_take_until(&rest, '.', &first) || !cursor_take_until(&rest, '.', &second) ||
        !base64_decode(first, BASE64_URL, &header) || !base64_decode(second, BASE64_URL, &claims) ||
        !base64_decode(rest, BASE64_URL, &signature))
        return "its token is not a JWT";
    if (buffer_length(&signature) != TOKEN_SIGNATURE_SIZE)
        return "its token has no Ed25519 signature";
    message = cursor_take_up_to(&text, first.length + 1 + second.length);
    while (keyring_take(&keyring, KEY_ISSUER, &key)) {
        if (!is_signed_by(key.value, message, buffer_view(&signature)))
            continue;
        fault = token_read_claims(buffer_view(&header), buffer_view(&claims), token);
        memcpy(token->signer, key.value.data, TOKEN_KEY_SIZE);
        return fault;
    }
    return "its token is not signed by a key that this proxy has";
}

const char *token_check_time(const struct token *token, int64_t now)
{
    if (now >= token->expires)
        return "its token has expired";
    return now + CLOCK_SKEW_S < token->not_before ? "its token is not valid yet" : NULL;
}

bool token_signer_is_known(const struct token *token, struct cursor keyring)
{
    struct key_item key;

    while (keyring_take(&keyring, KEY_ISSUER, &key))
        if (key.value.length == TOKEN_KEY_SIZE &&
            !memcmp(key.value.data, token->signer, TOKEN_KEY_SIZE))
            return true;
    return false;
}
