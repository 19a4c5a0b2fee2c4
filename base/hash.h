/* Keyed hashing, so that a workload cannot choose names that collide in our tables. */
#pragma once

#include "base/cursor.h"

enum {
    HASH_KEY_SIZE = 16
};

/* SipHash-2-4 (Aumasson and Bernstein). */
uint64_t hash_keyed(const uint8_t key[HASH_KEY_SIZE], struct cursor bytes);

/* A process's key is random, unless it calls this first: to share hashed data with another. */
void hash_set_key(const uint8_t key[HASH_KEY_SIZE]);

/* `bytes` under this process's key. Equal bytes with different salts give unrelated hashes. */
uint64_t hash_bytes(struct cursor bytes, uint64_t salt);
