/* The keyring, and what OpenSSL makes of it. Nothing is parsed until a connection needs it. */
#pragma once

#include <openssl/types.h>

#include "proxy/auth/keyring.h"
#include "proxy/auth/renewal_queue.h"

/* Zeroed is empty. */
struct tls_keys {
    struct buffer items;
    struct renewal_queue renewals;
    struct ca *ca;
    SSL_CTX *server;
    SSL_CTX *client;
    SSL_CTX *listener;
    bool has_listener;
};

/* Connections that are open keep what they began with. Wakes those that wait for a renewal. */
bool tls_keys_replace(struct tls_keys *keys, struct cursor items);
void tls_keys_free(struct tls_keys *keys);

/* The server's end, with a certificate for `name` from our authority. It borrows `name`. */
SSL *tls_keys_impersonate(struct tls_keys *keys, const struct hostname *name, struct error *error);

/* The server's end, as the explicit proxy itself. */
SSL *tls_keys_listen(struct tls_keys *keys, struct error *error);

/* The client's end, which accepts only a certificate for `host` that leads to one of our roots. */
SSL *tls_keys_connect(struct tls_keys *keys, const struct host *host, bool offers_h2,
                      struct error *error);
