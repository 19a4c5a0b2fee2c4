/* The certificate authority that stands in for inspected hosts. */
#pragma once

#include <openssl/types.h>

#include "policies/policy.h"

/*
 * Makes a new one, whose name constraints admit only the hosts that `policy` inspects, and appends
 * it as KEY_AUTHORITY has it. The key passes through this process's heap and stack.
 */
bool authority_create(const struct policy *policy, const char *sandbox, struct buffer *pem,
                      struct error *error);

/* Fails unless `pem` has a key, and a certificate for that key which may sign others. */
struct authority *authority_load(struct cursor pem, struct error *error);
void authority_free(struct authority *authority);

/* Fails if its certificate has expired, or is not valid yet. */
bool authority_check_dates(const struct authority *authority, struct error *error);

/* Appends, as PEM, its certificate and then those above it. False for want of memory. */
bool authority_export(const struct authority *authority, struct buffer *pem);

/* The first pattern that `policy` inspects and that `certificates` (PEM) leave out, or NULL. */
const struct rule *authority_find_omitted(struct cursor certificates, const struct policy *policy);

enum leaf_kind {
    LEAF_ECDSA,
    LEAF_RSA,
    LEAF_KINDS,
};

/* Has `ssl` present a certificate for `name`. Fails for a name that the constraints leave out. */
bool authority_vouch(struct authority *authority, const struct hostname *name, enum leaf_kind kind,
                     SSL *ssl, struct error *error);
