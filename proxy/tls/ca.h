/* The certificate authority that stands in for inspected hosts. */
#pragma once

#include <openssl/types.h>

#include "policies/policy.h"

/*
 * Makes a new one, whose name constraints admit only the hosts that `policy` inspects, and appends
 * it as KEY_CA has it. The key passes through this process's heap and stack.
 */
bool ca_create(const struct policy *policy, const char *sandbox, struct buffer *pem,
               struct error *error);

/* Fails unless `pem` has a key, and a certificate for that key which may sign others. */
struct ca *ca_load(struct cursor pem, struct error *error);
void ca_free(struct ca *ca);

/* Fails if its certificate has expired, or is not valid yet. */
bool ca_check_dates(const struct ca *ca, struct error *error);

/* Appends, as PEM, its certificate and then those above it. False for want of memory. */
bool ca_export(const struct ca *ca, struct buffer *pem);

/* The first pattern that `policy` inspects and that `certificates` (PEM) leave out, or NULL. */
const struct rule *ca_find_omitted(struct cursor certificates, const struct policy *policy);

enum leaf_kind {
    LEAF_ECDSA,
    LEAF_RSA,
    LEAF_KINDS,
};

/* Has `ssl` present a certificate for `name`. Fails for a name that the constraints leave out. */
bool ca_issue(struct ca *ca, const struct hostname *name, enum leaf_kind kind, SSL *ssl,
              struct error *error);
