/* Name constraints (RFC 5280 §4.2.1.10): which hosts an authority may stand in for. */
#pragma once

#include <openssl/x509.h>

#include "policies/policy.h"

/* Permits the names that `policy` inspects, and excludes every address. */
bool ca_names_constrain(X509 *certificate, const struct policy *policy);

/* Whether every certificate of `chain` admits `name`. */
bool ca_names_admit(const STACK_OF(X509) * chain, const char *name);

const struct rule *ca_names_find_omitted(const STACK_OF(X509) * chain, const struct policy *policy);
