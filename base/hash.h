/* Keyed hashing, so that a workload cannot choose names that collide in our tables. */
#pragma once

#include "base/cursor.h"

/* SipHash-2-4 (Aumasson and Bernstein). */
uint64_t hash_keyed(const uint8_t key[16], struct cursor bytes);

/* Picks this process's random key, once. Call it before a fork whose sides share hashed data. */
void hash_seed(void);

/* `bytes` under this process's key. Equal bytes with different salts give unrelated hashes. */
uint64_t hash_bytes(struct cursor bytes, uint64_t salt);
