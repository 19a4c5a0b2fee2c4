/* What `serve` knows its clients by, and what they know it by. */
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include "audit/seal.h"
#include "base/fd.h"
#include "base/json.h"
#include "fwctl/vault/private.h"
#include "proxy/auth/token.h"
#include "proxy/tls/keys.h"

#define HOW_TO_MAKE                                                                                \
    "make a private key with `openssl genpkey -algorithm ed25519`, and give what `openssl pkey "   \
    "-pubout` makes of it"

static bool read_public_key(struct cursor der, uint8_t raw[TOKEN_KEY_SIZE])
{
    EVP_PKEY *key = d2i_PUBKEY(NULL, &der.data, (long)der.length);
    size_t size = TOKEN_KEY_SIZE;
    bool ok = key && EVP_PKEY_get_id(key) == EVP_PKEY_ED25519 &&
              EVP_PKEY_get_raw_public_key(key, raw, &size) == 1;

    EVP_PKEY_free(key);
    return ok;
}

/* Appends each Ed25519 key. False if a block is damaged, which may be a key that clients need. */
static bool read_public_keys(const char *pem, struct buffer *keys)
{
    BIO *bio = BIO_new_mem_buf(pem, -1);
    uint8_t raw[TOKEN_KEY_SIZE], *der;
    bool is_whole;
    long length;

    ERR_clear_error();
    while (bio && PEM_bytes_read_bio(&der, &length, NULL, PEM_STRING_PUBLIC, bio, NULL,
                                     (char[]){""}) == 1) {
        if (read_public_key(cursor_make(der, (size_t)length), raw))
            buffer_append(keys, raw, sizeof(raw));
        OPENSSL_free(der);
    }
    is_whole = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();
    BIO_free(bio);
    return is_whole;
}

static bool stage_token_keys(struct vault *vault, const char *path, struct error *error)
{
    AUTO_BUFFER struct buffer pem = buffer_make(SECURE_BUFFER_SIZE);
    AUTO_BUFFER struct buffer keys = buffer_make(SECURE_BUFFER_SIZE);
    AUTO_CLOSE int fd = vault_open_file(path, error);
    struct cursor rest, key;

    if (fd < 0)
        return false;
    if (!fd_read_all(fd, &pem))
        return error_errno(error, "cannot read %s", path);
    if (strstr(buffer_string(&pem), "PRIVATE KEY-----"))
        return error_set(error,
                         "%s holds a private key, which the server must not have; give what "
                         "`openssl pkey -pubout` makes of it",
                         path);
    if (!read_public_keys(buffer_string(&pem), &keys))
        return error_set(error, "%s has a PEM block that is damaged; " HOW_TO_MAKE, path);
    if (buffer_length(&keys) == 0)
        return error_set(error, "%s holds no Ed25519 public key; " HOW_TO_MAKE, path);
    for (rest = buffer_view(&keys); cursor_take(&rest, TOKEN_KEY_SIZE, &key);)
        if (!vault_stage_value(vault, KEY_ISSUER, key, error))
            return false;
    return !keys.failed || error_no_memory(error);
}

/* As the gate will, for its first client. */
static bool try_certificate(const struct vault *vault, struct error *error)
{
    CLEANUP(tls_keys_free) struct tls_keys keys = {0};
    SSL *ssl;

    if (!tls_keys_replace(&keys, secure_buffer_view(&vault->buffers[VAULT_STAGED])))
        return error_no_memory(error);
    ssl = tls_keys_listen(&keys, error);
    SSL_free(ssl);
    if (ssl)
        return true;
    error_wrap(error, "--tls-cert %s --tls-key %s", vault->config->tls_cert,
               vault->config->tls_key);
    return error_advise(error, "give a PEM certificate, and the private key that matches it, "
                               "without a passphrase");
}

bool vault_stage_listener(struct vault *vault, struct error *error)
{
    const struct vault_config *config = vault->config;

    for (size_t i = 0; i < config->token_keys.count; i++)
        if (!stage_token_keys(vault, config->token_keys.items[i], error))
            return error_wrap(error, "--token-key");
    if (!config->tls_cert)
        return true;
    if (!vault_stage_file(vault, KEY_LISTENER_CHAIN, config->tls_cert, false, error))
        return error_wrap(error, "--tls-cert");
    if (!vault_stage_file(vault, KEY_LISTENER_KEY, config->tls_key, false, error))
        return error_wrap(error, "--tls-key");
    return try_certificate(vault, error);
}

void vault_describe_token_keys(const struct vault *vault, struct buffer *json)
{
    struct cursor items = secure_buffer_view(&vault->buffers[VAULT_CURRENT]);
    struct key_item key;

    if (vault->config->token_keys.count == 0)
        return;
    json_open_array(json, "token_keys");
    while (keyring_take(&items, KEY_ISSUER, &key))
        json_add_text(json, NULL, cursor_make(digest_bytes(key.value).text, SEAL_KEY_ID_LENGTH));
    json_close_array(json);
}
