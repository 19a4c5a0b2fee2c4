/* Client tokens: JWTs (RFC 7519) signed with Ed25519 (RFC 8037). */
#pragma once

#include "policies/policy.h"

enum {
    TOKEN_MAX = 8192,
    TOKEN_KEY_SIZE = 32,
    TOKEN_SIGNATURE_SIZE = 64,
};

struct token {
    char name[CLIENT_NAME_MAX + 1]; /* "sub" */
    char role[CLIENT_NAME_MAX + 1]; /* or "" */
    int64_t not_before;
    int64_t expires;
    uint8_t signer[TOKEN_KEY_SIZE];
};

/*
 * Each returns NULL, or what is wrong in words that quote nothing of the token.
 *
 * token_verify takes `keyring`'s KEY_ISSUER items, and reads no JSON that none of them signed.
 */
const char *token_verify(struct cursor text, struct cursor keyring, struct token *token);
const char *token_read_claims(struct cursor header, struct cursor claims, struct token *token);
const char *token_check_time(const struct token *token, int64_t now);

bool token_signer_is_known(const struct token *token, struct cursor keyring);
