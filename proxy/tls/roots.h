/*
 * The roots that origins are verified against. To parse a system's bundle takes 20 ms, so only each
 * root's subject is read, and the rest once a peer's chain names it.
 */
#pragma once

#include <openssl/types.h>

#include "base/cursor.h"

/* Trusts each KEY_ROOTS item of a keyring. Nothing is trusted under a root that cannot be read. */
bool roots_attach(SSL_CTX *context, struct cursor items);
