#include "base/hash.h"

#include <endian.h>
#include <stdlib.h>
#include <sys/random.h>

static uint64_t process_key[2];
static bool seeded;

static uint64_t rotate(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void mix(uint64_t v[4], unsigned rounds)
{
    while (rounds-- > 0) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotate(v[1], 13) ^ v[0];
        v[3] = rotate(v[3], 16) ^ v[2];
        v[0] = rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = rotate(v[1], 17) ^ v[2];
        v[3] = rotate(v[3], 21) ^ v[0];
        v[2] = rotate(v[2], 32);
    }
}

static inline void absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    mix(v, 2);
    v[0] ^= word;
}

static inline uint64_t little_endian(struct cursor bytes)
{
    uint64_t word = 0;

    if (bytes.length > 0)
        memcpy(&word, bytes.data, bytes.length);
    return le64toh(word);
}

static uint64_t siphash(uint64_t k0, uint64_t k1, struct cursor bytes)
{
    uint64_t v[4] = {k0 ^ 0x736f6d6570736575, k1 ^ 0x646f72616e646f6d, k0 ^ 0x6c7967656e657261,
                     k1 ^ 0x7465646279746573};
    uint64_t length = bytes.length;
    struct cursor word;

    while (cursor_take(&bytes, 8, &word))
        absorb(v, little_endian(word));
    absorb(v, little_endian(bytes) | length << 56);
    v[2] ^= 0xff;
    mix(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

uint64_t hash_keyed(const uint8_t key[HASH_KEY_SIZE], struct cursor bytes)
{
    return siphash(little_endian(cursor_make(key, 8)), little_endian(cursor_make(key + 8, 8)),
                   bytes);
}

void hash_set_key(const uint8_t key[HASH_KEY_SIZE])
{
    memcpy(process_key, key, sizeof(process_key));
    seeded = true;
}

uint64_t hash_bytes(struct cursor bytes, uint64_t salt)
{
    if (!seeded && getrandom(process_key, sizeof(process_key), 0) != sizeof(process_key))
        abort(); /* getrandom(2): a request this small neither fails nor comes up short */
    seeded = true;
    return siphash(process_key[0] ^ salt, process_key[1], bytes);
}
