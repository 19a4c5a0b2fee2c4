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

/* Has `ssl` present a certificate for `name`. Fails for a name that the constraints leave out. */
bool authority_vouch(struct authority *authority, const struct hostname *name, SSL *ssl,
                     struct error *error);
