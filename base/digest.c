#include "base/digest.h"

/*
 * The SHA256_ functions, unlike EVP, load no provider and read no configuration file. That keeps
 * OpenSSL's set-up off the start-up path, and works in the gate, which can open nothing.
 */
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>
#include <unistd.h>

#include <errno.h>

static struct digest finish(SHA256_CTX *context)
{
    static const char hex[] = "0123456789abcdef";
    uint8_t bytes[SHA256_DIGEST_LENGTH];
    struct digest digest = {0};

    SHA256_Final(bytes, context);
    for (size_t i = 0; i < sizeof(bytes); i++) {
        digest.text[2 * i] = hex[bytes[i] >> 4];
        digest.text[2 * i + 1] = hex[bytes[i] & 0xf];
    }
    return digest;
}

struct digest digest_bytes(struct cursor bytes)
{
    SHA256_CTX context;

    SHA256_Init(&context);
    SHA256_Update(&context, bytes.data, bytes.length);
    return finish(&context);
}

bool digest_file(int fd, struct digest *digest)
{
    uint8_t block[65536];
    SHA256_CTX context;
    ssize_t count;

    SHA256_Init(&context);
    while ((count = TEMP_FAILURE_RETRY(read(fd, block, sizeof(block)))) > 0)
        SHA256_Update(&context, block, (size_t)count);
    *digest = finish(&context);
    return count == 0;
}
