/* The cryptography of ssh's public keys. */
#pragma once

#include "gate/ssh/wire.h"

struct ssh_fingerprint {
    char text[sizeof("SHA256:") + 43];
};

/* As `ssh-keygen -l` prints it: for a certificate, that of its key. */
struct ssh_fingerprint ssh_key_fingerprint(struct cursor blob);

/* Takes Ed25519, ECDSA, and RSA with SHA-2. */
bool ssh_key_verify(const struct ssh_key *key, struct cursor data, struct cursor signature);
