/* The files that a vault reads, besides those that a policy names. Each may be missing. */
#pragma once

#include "base/list.h"

struct vault_config {
    const char *ca_cert, *ca_key;
    const char *tls_cert, *tls_key; /* of the listener */
    struct strings token_keys;
    const char *ca_store; /* with no `ca_cert`: keeps an authority of our own between starts */
};
