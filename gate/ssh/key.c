#include "gate/ssh/key.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "base/base64.h"

enum {
    BLOB_MAX = 64 << 10
};

struct ssh_fingerprint ssh_key_fingerprint(struct cursor blob)
{
    AUTO_BUFFER struct buffer bare = buffer_make(BLOB_MAX);
    AUTO_BUFFER struct buffer text = buffer_make(BLOB_MAX);
    struct ssh_fingerprint fingerprint = {""};
    uint8_t hash[SHA256_DIGEST_LENGTH];
    struct ssh_key key;

    if (ssh_parse_key(blob, &key)) {
        buffer_append_u32(&bare, (uint32_t)strlen(key.type->name));
        buffer_append_string(&bare, key.type->name);
        buffer_append_cursor(&bare, key.fields);
        blob = buffer_view(&bare);
    }
    if (!bare.failed && SHA256(blob.data, blob.length, hash)) {
        base64_encode(cursor_make(hash, sizeof(hash)), BASE64_STANDARD, &text);
        snprintf(fingerprint.text, sizeof(fingerprint.text), "SHA256:%.43s", buffer_string(&text));
    }
    return fingerprint;
}

static BIGNUM *take_number(struct cursor *input)
{
    struct cursor bytes;

    return ssh_take_string(input, &bytes) ? BN_bin2bn(bytes.data, (int)bytes.length, NULL) : NULL;
}

static EVP_PKEY *import(const char *algorithm, OSSL_PARAM *parameters)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, algorithm, NULL);
    EVP_PKEY *key = NULL;

    if (context && parameters && EVP_PKEY_fromdata_init(context) == 1)
        EVP_PKEY_fromdata(context, &key, EVP_PKEY_PUBLIC_KEY, parameters);
    EVP_PKEY_CTX_free(context);
    return key;
}

/* Frees `key`, which may be NULL. */
static bool verify(EVP_PKEY *key, const char *digest, struct cursor data, struct cursor signature)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool is_valid =
        key && context &&
        EVP_DigestVerifyInit_ex(context, NULL, digest, NULL, NULL, key, NULL) == 1 &&
        EVP_DigestVerify(context, signature.data, signature.length, data.data, data.length) == 1;

    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    ERR_clear_error();
    return is_valid;
}

/* RFC 8709. */
static bool verify_ed25519(struct cursor fields, struct cursor data, struct cursor signature)
{
    struct cursor point;

    return ssh_take_string(&fields, &point) &&
           verify(EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, point.data, point.length),
                  NULL, data, signature);
}

/* RFC 5656 §3.1. OpenSSL wants the two numbers in DER. */
static bool verify_ecdsa(const struct ssh_key *key, struct cursor data, struct cursor signature)
{
    BIGNUM *r = take_number(&signature), *s = take_number(&signature);
    struct cursor fields = key->fields, curve, point;
    ECDSA_SIG *pair = ECDSA_SIG_new();
    bool is_valid = false;
    uint8_t *der = NULL;
    int length = 0;

    if (pair && r && s && ECDSA_SIG_set0(pair, r, s) == 1) {
        length = i2d_ECDSA_SIG(pair, &der);
    } else {
        BN_free(r);
        BN_free(s);
    }
    if (length > 0 && cursor_at_end(&signature) && ssh_take_string(&fields, &curve) &&
        ssh_take_string(&fields, &point)) {
        OSSL_PARAM parameters[] = {
            OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, (char *)key->type->curve,
                                             0),
            OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, (void *)point.data,
                                              point.length),
            OSSL_PARAM_END,
        };

        is_valid = verify(import("EC", parameters), key->type->digest, data,
                          cursor_make(der, (size_t)length));
    }
    OPENSSL_free(der);
    ECDSA_SIG_free(pair);
    return is_valid;
}

/* RFC 8332 §3. A signer may leave out leading zeros, which OpenSSL insists on. */
static bool verify_rsa(struct cursor fields, const char *digest, struct cursor data,
                       struct cursor signature)
{
    AUTO_BUFFER struct buffer padded = buffer_make(BLOB_MAX);
    BIGNUM *exponent = take_number(&fields), *modulus = take_number(&fields);
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    OSSL_PARAM *parameters = NULL;
    bool is_valid;

    if (builder && exponent && modulus &&
        OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, exponent) == 1 &&
        OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, modulus) == 1) {
        parameters = OSSL_PARAM_BLD_to_param(builder);
        for (size_t i = signature.length; i < (size_t)BN_num_bytes(modulus); i++)
            buffer_append_u8(&padded, 0);
    }
    buffer_append_cursor(&padded, signature);
    is_valid = verify(import("RSA", parameters), digest, data, buffer_view(&padded));
    OSSL_PARAM_free(parameters);
    OSSL_PARAM_BLD_free(builder);
    BN_free(exponent);
    BN_free(modulus);
    return is_valid;
}

bool ssh_key_verify(const struct ssh_key *key, struct cursor data, struct cursor signature)
{
    struct cursor algorithm, bytes;

    if (!ssh_take_string(&signature, &algorithm) || !ssh_take_string(&signature, &bytes) ||
        !cursor_at_end(&signature) || cursor_at_end(&bytes))
        return false;
    switch (key->type->family) {
    case SSH_KEY_ED25519:
        return cursor_equals(algorithm, key->type->name) &&
               verify_ed25519(key->fields, data, bytes);
    case SSH_KEY_ECDSA:
        return cursor_equals(algorithm, key->type->name) && verify_ecdsa(key, data, bytes);
    case SSH_KEY_RSA:
        if (cursor_equals(algorithm, "rsa-sha2-256"))
            return verify_rsa(key->fields, "SHA256", data, bytes);
        return cursor_equals(algorithm, "rsa-sha2-512") &&
               verify_rsa(key->fields, "SHA512", data, bytes);
    default:
        return false;
    }
}
