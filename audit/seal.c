/*
 * An Ed25519 key in PEM is a fixed prefix and 32 bytes (RFC 8410). Handling that here keeps
 * OpenSSL's decoders and providers, which take milliseconds to load, off the start-up path.
 */
#include "audit/seal.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/fd.h"
#include "base/folders.h"

#define CONTEXT "fwctl-seal-v1:"

enum {
    PEM_MAX = 4096,
    DER_MAX = 48,
    SIGNATURE_SIZE = 64
};

static const struct pem_kind {
    const char *label;
    uint8_t prefix[16];
    size_t prefix_size;
    mode_t mode;
    int open_flags; /* only a public key may come through a pipe */
} private_pem = {"PRIVATE KEY",
                 {0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20},
                 16,
                 0600,
                 O_NONBLOCK},
  public_pem = {
      "PUBLIC KEY", {0x30, 0x2a, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 3, 0x21, 0}, 12, 0644, 0};

/* All that holds a key on its way between a file and OpenSSL. */
struct scratch {
    char text[PEM_MAX];
    uint8_t base64[DER_MAX / 3 * 4 + 1];
    uint8_t der[DER_MAX];
    uint8_t key[SEAL_KEY_SIZE];
};

static void wipe(struct scratch *scratch)
{
    explicit_bzero(scratch, sizeof(*scratch));
}

static void free_key(EVP_PKEY **key)
{
    EVP_PKEY_free(*key);
}

static void free_context(EVP_MD_CTX **context)
{
    EVP_MD_CTX_free(*context);
}

static bool read_pem(const char *path, const struct pem_kind *kind, struct scratch *scratch,
                     struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | kind->open_flags);
    ssize_t count = fd < 0 ? -1 : read(fd, scratch->text, sizeof(scratch->text));
    struct cursor text = cursor_make(scratch->text, (size_t)MAX(count, 0)), line;
    size_t size = kind->prefix_size + SEAL_KEY_SIZE;

    if (count < 0)
        return error_errno(error, "cannot read the key %s", path);
    if (count == 0)
        return error_set(error, "the key %s is empty", path);
    while (cursor_take_field(&text, '\n', &line)) {
        if (cursor_skip_prefix(&line, "-----BEGIN ") && cursor_skip_prefix(&line, kind->label) &&
            cursor_take_word(&text, &line) && line.length == (size + 2) / 3 * 4 &&
            EVP_DecodeBlock(scratch->der, line.data, (int)line.length) >= (int)size &&
            memcmp(scratch->der, kind->prefix, kind->prefix_size) == 0) {
            memcpy(scratch->key, scratch->der + kind->prefix_size, SEAL_KEY_SIZE);
            return true;
        }
    }
    return error_set(error, "%s is not an Ed25519 %s in PEM form", path,
                     kind == &public_pem ? "public key" : "private key");
}

static bool write_pem(const char *path, const struct pem_kind *kind, struct scratch *scratch,
                      struct error *error)
{
    memcpy(scratch->der, kind->prefix, kind->prefix_size);
    memcpy(scratch->der + kind->prefix_size, scratch->key, SEAL_KEY_SIZE);
    EVP_EncodeBlock(scratch->base64, scratch->der, (int)(kind->prefix_size + SEAL_KEY_SIZE));
    snprintf(scratch->text, sizeof(scratch->text), "-----BEGIN %s-----\n%s\n-----END %s-----\n",
             kind->label, (const char *)scratch->base64, kind->label);
    return file_replace(path, cursor_from_string(scratch->text), kind->mode, error);
}

static void name_key(const uint8_t bytes[SEAL_KEY_SIZE], struct public_key *key)
{
    memcpy(key->bytes, bytes, SEAL_KEY_SIZE);
    snprintf(key->id, sizeof(key->id), "%s", digest_bytes(cursor_make(bytes, SEAL_KEY_SIZE)).text);
}

bool seal_key_read(const char *path, struct public_key *key, struct error *error)
{
    struct scratch scratch;

    if (!read_pem(path, &public_pem, &scratch, error))
        return false;
    name_key(scratch.key, key);
    return true;
}

void seal_prepare_last(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT |
                            OPENSSL_INIT_NO_ADD_ALL_CIPHERS | OPENSSL_INIT_NO_ADD_ALL_DIGESTS |
                            OPENSSL_INIT_NO_LOAD_CRYPTO_STRINGS,
                        NULL);
    /* OpenSSL keeps what it has fetched once. */
    EVP_KEYMGMT_free(EVP_KEYMGMT_fetch(NULL, "ED25519", NULL));
    EVP_SIGNATURE_free(EVP_SIGNATURE_fetch(NULL, "ED25519", NULL));
    EVP_MD_free(EVP_MD_fetch(NULL, "SHA512", NULL));
}

/* Leaves the public half in `scratch->key`. */
static EVP_PKEY *open_private(struct scratch *scratch, struct error *error)
{
    CLEANUP(free_key) EVP_PKEY *key = NULL;
    size_t size = SEAL_KEY_SIZE;

    /* The host's configuration could ask for a provider that lacks Ed25519, or is a module. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL);
    key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, scratch->key, SEAL_KEY_SIZE);
    if (key && EVP_PKEY_get_raw_public_key(key, scratch->key, &size) == 1)
        return STEAL(key);
    error_set(error, "OpenSSL cannot make an Ed25519 key");
    return NULL;
}

struct key_files {
    const char *private_path, *public_path;
    int folder; /* locked */
};

/* The folder is synced, so that no log is sealed with a key that a crash then takes away. */
static bool make_private_key(const struct key_files *files, struct scratch *scratch,
                             struct error *error)
{
    if (getrandom(scratch->key, sizeof(scratch->key), 0) != sizeof(scratch->key))
        return error_errno(error, "cannot get random bytes");
    if (unlink(files->public_path) < 0 && errno != ENOENT)
        return error_errno(error, "cannot replace %s", files->public_path);
    return write_pem(files->private_path, &private_pem, scratch, error) &&
           (fsync(files->folder) == 0 || errno == EINVAL ||
            error_errno(error, "cannot write %s", files->private_path));
}

/* A private key that is there is never replaced. Its public half is made again from it. */
static bool make_keys(const struct key_files *files, struct public_key *public_key,
                      struct error *error)
{
    CLEANUP(wipe) struct scratch scratch;
    CLEANUP(free_key) EVP_PKEY *key = NULL;
    struct public_key stored;
    struct stat status;

    if (lstat(files->private_path, &status) < 0 && errno == ENOENT) {
        if (!make_private_key(files, &scratch, error))
            return false;
    } else if (!read_pem(files->private_path, &private_pem, &scratch, error)) {
        error_wrap(error, "cannot seal the log");
        return error_advise(error,
                            "restore the key, or remove it to get a new one; earlier logs then "
                            "need `verify --key` with a copy of the present " SEAL_PUBLIC_FILE);
    }
    key = open_private(&scratch, error);
    if (!key)
        return false;
    name_key(scratch.key, public_key);
    if (!seal_key_read(files->public_path, &stored, error))
        return (error->code == 0 || error->code == ENOENT) &&
               write_pem(files->public_path, &public_pem, &scratch, error);
    return strcmp(stored.id, public_key->id) == 0 ||
           error_set(error,
                     "%s is not the public half of %s, so no new log would verify; move it away, "
                     "and keep it for `verify --key` of earlier logs",
                     files->public_path, files->private_path);
}

/* Proving that two files are a pair takes OpenSSL. Once it is proven, they get the same time. */
static bool are_untouched(const struct key_files *files)
{
    CLEANUP(wipe) struct scratch scratch;
    struct stat private_file, public_file;
    struct error ignored;

    return stat(files->private_path, &private_file) == 0 &&
           stat(files->public_path, &public_file) == 0 &&
           private_file.st_mtim.tv_sec == public_file.st_mtim.tv_sec &&
           private_file.st_mtim.tv_nsec == public_file.st_mtim.tv_nsec &&
           read_pem(files->private_path, &private_pem, &scratch, &ignored);
}

/* If it cannot be done, as in a read-only folder, the next start proves it again. */
static void mark_as_pair(const struct key_files *files)
{
    struct stat status;

    if (stat(files->private_path, &status) == 0)
        utimensat(AT_FDCWD, files->public_path, (struct timespec[]){status.st_atim, status.st_mtim},
                  0);
}

bool seal_key_ensure(const char *folder, struct public_key *key, struct error *error)
{
    AUTO_FREE char *private_path = folder_join(folder, SEAL_PRIVATE_FILE);
    AUTO_FREE char *public_path = folder_join(folder, SEAL_PUBLIC_FILE);
    struct key_files files = {private_path, public_path, -1};
    AUTO_CLOSE int lock = -1;

    if (!private_path || !public_path)
        return error_no_memory(error);
    if (are_untouched(&files) && seal_key_read(public_path, key, error))
        return true;
    if (!file_make_folders(folder, 0700, error))
        return false;
    files.folder = lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return error_errno(error, "cannot lock %s", folder);
    if (!make_keys(&files, key, error))
        return false;
    mark_as_pair(&files);
    return true;
}

struct sealed_text {
    char text[sizeof(CONTEXT) + DIGEST_LENGTH];
};

static struct sealed_text sealed_text(const struct digest *prev)
{
    struct sealed_text sealed;

    snprintf(sealed.text, sizeof(sealed.text), CONTEXT "%.64s", prev->text);
    return sealed;
}

bool seal_make(const char *folder, const struct digest *prev, struct seal *seal,
               struct error *error)
{
    AUTO_FREE char *path = folder_join(folder, SEAL_PRIVATE_FILE);
    CLEANUP(free_context) EVP_MD_CTX *context = EVP_MD_CTX_new();
    struct sealed_text sealed = sealed_text(prev);
    CLEANUP(free_key) EVP_PKEY *key = NULL;
    CLEANUP(wipe) struct scratch scratch;
    uint8_t signature[SIGNATURE_SIZE];
    size_t size = sizeof(signature);
    struct public_key public_key;

    if (!path || !context)
        return error_no_memory(error);
    if (!read_pem(path, &private_pem, &scratch, error) || !(key = open_private(&scratch, error)))
        return false;
    if (EVP_DigestSignInit(context, NULL, NULL, NULL, key) != 1 ||
        EVP_DigestSign(context, signature, &size, (const uint8_t *)sealed.text,
                       strlen(sealed.text)) != 1)
        return error_set(error, "OpenSSL cannot sign with %s", path);
    name_key(scratch.key, &public_key);
    seal->prev = *prev;
    memcpy(seal->key_id, public_key.id, sizeof(seal->key_id));
    EVP_EncodeBlock((uint8_t *)seal->signature, signature, sizeof(signature));
    return true;
}

bool seal_is_valid(const struct public_key *key, const struct digest *prev, const char *signature)
{
    CLEANUP(free_key)
    EVP_PKEY *verifier =
        EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, key->bytes, SEAL_KEY_SIZE);
    CLEANUP(free_context) EVP_MD_CTX *context = EVP_MD_CTX_new();
    struct sealed_text sealed = sealed_text(prev);
    AUTO_BUFFER struct buffer bytes = buffer_make(SEAL_SIGNATURE_LENGTH);

    return verifier && context &&
           base64_decode(cursor_from_string(signature), BASE64_STANDARD, &bytes) &&
           buffer_length(&bytes) == SIGNATURE_SIZE &&
           EVP_DigestVerifyInit(context, NULL, NULL, NULL, verifier) == 1 &&
           EVP_DigestVerify(context, buffer_view(&bytes).data, SIGNATURE_SIZE,
                            (const uint8_t *)sealed.text, strlen(sealed.text)) == 1;
}

bool seal_append(struct audit_log *log, const struct seal *seal)
{
    struct buffer *record;

    if (strcmp(log->next.prev.text, seal->prev.text) != 0)
        return false;
    record = audit_begin_at_same_time(log, "seal");
    json_add_string(record, "key_id", seal->key_id);
    json_add_string(record, "sig", seal->signature);
    audit_end(log);
    return true;
}
