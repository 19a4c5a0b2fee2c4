/*
 * JKS, which every Java reads whatever its default format: a magic number, a version, a count, the
 * entries, and a SHA-1 over the password and all of that. See sun.security.provider.JavaKeyStore.
 */
#define OPENSSL_API_COMPAT 10101 /* for the reason given in base/digest.c */
#include <openssl/sha.h>
#include <stdio.h>

#include "launcher/certs/roots.h"

#define MAGIC 0xfeedfeed

enum {
    VERSION = 2,
    TAG_TRUSTED_CERTIFICATE = 2
};

static bool parse(struct cursor store, uint32_t *count, struct cursor *entries)
{
    uint32_t magic, version;

    return cursor_take_u32(&store, &magic) && magic == MAGIC && cursor_take_u32(&store, &version) &&
           version == VERSION && store.length >= sizeof(*count) + SHA_DIGEST_LENGTH &&
           cursor_take_u32(&store, count) &&
           cursor_take(&store, store.length - SHA_DIGEST_LENGTH, entries);
}

bool keystore_is_jks(struct cursor store)
{
    struct cursor entries;
    uint32_t count;

    return parse(store, &count, &entries);
}

static void append_text(struct buffer *store, const char *text)
{
    buffer_append_u16(store, (uint16_t)strlen(text));
    buffer_append_string(store, text);
}

static void append_entry(struct buffer *store, uint32_t number, struct cursor der)
{
    static const uint8_t date[8];
    char alias[32];

    snprintf(alias, sizeof(alias), "fwctl-%u", number);
    buffer_append_u32(store, TAG_TRUSTED_CERTIFICATE);
    append_text(store, alias);
    buffer_append(store, date, sizeof(date));
    append_text(store, "X.509");
    buffer_append_u32(store, (uint32_t)der.length);
    buffer_append_cursor(store, der);
}

/* The password is that of every cacerts, in UTF-16; the phrase after it is part of the format. */
static void append_checksum(struct buffer *store)
{
    static const char preamble[] = "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";
    struct cursor content = buffer_view(store);
    uint8_t checksum[SHA_DIGEST_LENGTH];
    SHA_CTX context;

    SHA1_Init(&context);
    SHA1_Update(&context, preamble, sizeof(preamble) - 1);
    SHA1_Update(&context, content.data, content.length);
    SHA1_Final(checksum, &context);
    buffer_append(store, checksum, sizeof(checksum));
}

void keystore_build(struct cursor original, struct cursor pem, struct buffer *store)
{
    AUTO_BUFFER struct buffer entries = buffer_make(ROOTS_MAX);
    AUTO_BUFFER struct buffer der = buffer_make(ROOTS_MAX);
    struct cursor kept;
    uint32_t count = 0;

    if (parse(original, &count, &kept))
        buffer_append_cursor(&entries, kept);
    while (roots_take_der(&pem, &der))
        append_entry(&entries, count++, buffer_view(&der));
    buffer_append_u32(store, MAGIC);
    buffer_append_u32(store, VERSION);
    buffer_append_u32(store, count);
    buffer_append_cursor(store, buffer_view(&entries));
    append_checksum(store);
    store->failed |= entries.failed || der.failed;
}
