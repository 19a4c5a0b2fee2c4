/* `fwctl token`: signs a client's name, role and expiry, as proxy/auth/token.h reads them. */
#include "proxy/auth/token.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <time.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/units.h"
#include "fwctl/commands/commands.h"
#include "fwctl/say.h"

enum {
    DEFAULT_TTL_MS = 3600 * 1000,
    KEY_FILE_MAX = 64 << 10,
    SOCKS_PASSWORD_MAX = 255, /* RFC 1929 §2 */
};

static bool check_name(const char *flag, const char *name, struct error *error)
{
    return !name || client_name_is_valid(cursor_from_string(name)) ||
           error_set(error, "%s %s: use up to %d letters, digits and any of -_.@:/+", flag,
                     quote(cursor_from_string(name)).text, CLIENT_NAME_MAX);
}

static bool check_options(const struct options *options, uint64_t *ttl, struct error *error)
{
    if (!options->key)
        return error_set(error, "give the key to sign with, as --key PRIVATE.pem; `openssl genpkey "
                                "-algorithm ed25519 -out PRIVATE.pem` makes one");
    if (!options->name)
        return error_set(error, "say whose token it is, with --name NAME");
    if (options->ttl && (!duration_parse(cursor_from_string(options->ttl), ttl) || *ttl < 1000))
        return error_set(error, "--ttl \"%s\": give a time of a second or more, such as 15m or 8h",
                         options->ttl);
    return check_name("--name", options->name, error) && check_name("--role", options->role, error);
}

/* The empty passphrase keeps OpenSSL from asking for one. */
static EVP_PKEY *read_key(const char *path, struct error *error)
{
    AUTO_BUFFER struct buffer pem = buffer_make(KEY_FILE_MAX);
    EVP_PKEY *key;
    BIO *bio;

    if (!file_read(AT_FDCWD, path, &pem, error)) {
        error_wrap(error, "--key");
        return NULL;
    }
    bio = BIO_new_mem_buf(buffer_string(&pem), -1);
    key = bio ? PEM_read_bio_PrivateKey(bio, NULL, NULL, (char[]){""}) : NULL;
    BIO_free(bio);
    if (key && EVP_PKEY_get_id(key) == EVP_PKEY_ED25519)
        return key;
    EVP_PKEY_free(key);
    error_set(error,
              "--key %s is not an Ed25519 private key without a passphrase; make one with "
              "`openssl genpkey -algorithm ed25519`",
              path);
    return NULL;
}

/* Every byte counts towards SOCKS5's limit, so there is no "typ" and no "iat". */
static void append_claims(const struct options *options, uint64_t ttl, struct buffer *token)
{
    AUTO_BUFFER struct buffer claims = buffer_make(TOKEN_MAX);

    json_open_object(&claims, NULL);
    json_add_string(&claims, "sub", options->name);
    if (options->role)
        json_add_string(&claims, "role", options->role);
    json_add_number(&claims, "exp", (uint64_t)time(NULL) + ttl / 1000);
    json_close_object(&claims);
    base64_encode(cursor_from_string("{\"alg\":\"EdDSA\"}"), BASE64_URL, token);
    buffer_append_u8(token, '.');
    base64_encode(buffer_view(&claims), BASE64_URL, token);
    token->failed |= claims.failed;
}

static void append_signature(EVP_PKEY *key, struct buffer *token)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    struct cursor text = buffer_view(token);
    uint8_t signature[TOKEN_SIGNATURE_SIZE];
    size_t length = sizeof(signature);

    if (context && EVP_DigestSignInit(context, NULL, NULL, NULL, key) == 1 &&
        EVP_DigestSign(context, signature, &length, text.data, text.length) == 1) {
        buffer_append_u8(token, '.');
        base64_encode(cursor_make(signature, length), BASE64_URL, token);
    } else {
        token->failed = true;
    }
    EVP_MD_CTX_free(context);
}

static bool print_token(const struct options *options, uint64_t ttl, struct error *error)
{
    AUTO_BUFFER struct buffer token = buffer_make(TOKEN_MAX);
    EVP_PKEY *key = read_key(options->key, error);

    if (!key)
        return false;
    append_claims(options, ttl, &token);
    append_signature(key, &token);
    EVP_PKEY_free(key);
    if (buffer_length(&token) > SOCKS_PASSWORD_MAX)
        say("warning: this token has %zu bytes, and a SOCKS5 password at most %d; for SOCKS5, "
            "shorten the name or the role",
            buffer_length(&token), SOCKS_PASSWORD_MAX);
    buffer_append_u8(&token, '\n');
    if (token.failed)
        return error_set(error, "cannot sign with %s", options->key);
    return fd_write_all(STDOUT_FILENO, buffer_view(&token)) ||
           error_errno(error, "cannot write the token");
}

int command_token(const struct options *options)
{
    uint64_t ttl = DEFAULT_TTL_MS;
    struct error error;
    bool is_usable = check_options(options, &ttl, &error);

    if (is_usable && print_token(options, ttl, &error))
        return EXIT_SUCCESS;
    return command_fail(is_usable ? EXIT_FAILURE : EXIT_USAGE, &error);
}
