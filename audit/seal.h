/*
 * Seals: Ed25519 signatures over "fwctl-seal-v1:" and the hash of the line before. Nothing after a
 * log's last seal vouches for that line, so a seal holds nothing that is not determined by the
 * record before it: it has the same `time` and `sandbox`.
 */
#pragma once

#include "audit/log.h"

enum {
    SEAL_KEY_SIZE = 32,
    SEAL_KEY_ID_LENGTH = 16,
    SEAL_SIGNATURE_LENGTH = 88
};

struct public_key {
    uint8_t bytes[SEAL_KEY_SIZE];
    char id[SEAL_KEY_ID_LENGTH + 1]; /* the start of their SHA-256 */
};

/* It holds no pointers, since it travels from the supervisor to the gate. */
struct seal {
    struct digest prev;
    char key_id[SEAL_KEY_ID_LENGTH + 1];
    char signature[SEAL_SIGNATURE_LENGTH + 1]; /* base64 */
};

/* Within a folder of keys. */
#define SEAL_PRIVATE_FILE "seal.pem"
#define SEAL_PUBLIC_FILE  "seal.pub.pem"

/*
 * Gives the public half of the key in `folder`, having made both folder and key if need be. A key
 * that could not make a seal that verifies is an error.
 */
bool seal_key_ensure(const char *folder, struct public_key *key, struct error *error);

/* Reads a PEM file, as `openssl pkey -pubout` writes it. */
bool seal_key_read(const char *path, struct public_key *key, struct error *error);

/* The private key is in memory only during this call, so no child that is forked later has it. */
bool seal_make(const char *folder, const struct digest *prev, struct seal *seal,
               struct error *error);

bool seal_is_valid(const struct public_key *key, const struct digest *prev, const char *signature);

/*
 * Adds the record, and returns true, if the log still stands where the seal was made. Its members
 * are v, seq, time, sandbox, event, key_id, sig and prev, in that order.
 */
bool seal_append(struct audit_log *log, const struct seal *seal);

/* Sets OpenSSL up for sealing alone, in a third of the time. This process can then do no TLS. */
void seal_prepare_last(void);
