/*
 * The secrets and certificates that the gate works with. It can open no file, so the supervisor
 * sends them all as one run of items:
 *
 *     kind (1 byte)   name's length (2)   name   value's length (4)   value
 */
#pragma once

#include "base/buffer.h"
#include "policies/policy.h"

enum key_kind {
    KEY_SECRET = 1, /* named by keyring_secret_name; the value is fit for a header field */
    KEY_CA,         /* PEM: the private key that signs for inspected hosts, then its certificate */
    KEY_ROOTS,      /* PEM: certificates that origins are verified against; may be repeated */
    KEY_PARENT,     /* the URL of the parent proxy, if there is one */
    KEY_BYPASS,     /* its NO_PROXY list */
    KEY_ISSUER,     /* an Ed25519 public key, as 32 bytes; if there is any, clients need tokens */
    KEY_LISTENER_CHAIN, /* PEM: with these two, the explicit proxy is behind TLS */
    KEY_LISTENER_KEY,
    KEY_PACKAGES, /* a package client's token, named "HOST:PORT PLACEHOLDER" */
    KEY_FAULT,    /* in the place of a KEY_SECRET: why its command gave no value */
};

/* A value is named for its source, so it is never taken for that of a secret that changed. */
static inline const char *keyring_secret_name(const struct secret *secret)
{
    return secret->file ?: secret->env;
}

struct key_item {
    enum key_kind kind;
    struct cursor name;
    struct cursor value;
};

/* Takes the next item of `kind`. */
bool keyring_take(struct cursor *items, enum key_kind kind, struct key_item *item);

/* Finds the value of the first item of `kind` that has `name`. */
bool keyring_find(struct cursor items, enum key_kind kind, const char *name, struct cursor *value);
