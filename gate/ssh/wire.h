/*
 * What a client sends to an ssh agent, and the keys in it: draft-ietf-sshm-ssh-agent, and OpenSSH's
 * PROTOCOL, PROTOCOL.agent, PROTOCOL.certkeys and PROTOCOL.sshsig. Results point into the input.
 */
#pragma once

#include "base/cursor.h"

enum ssh_message {
    SSH_AGENT_FAILURE = 5,
    SSH_AGENT_SUCCESS = 6,
    SSH_AGENTC_REQUEST_IDENTITIES = 11,
    SSH_AGENT_IDENTITIES_ANSWER = 12,
    SSH_AGENTC_SIGN_REQUEST = 13,
    SSH_AGENT_SIGN_RESPONSE = 14,
    SSH_AGENTC_EXTENSION = 27,
};

enum ssh_request_kind {
    SSH_REQUEST_MALFORMED,
    SSH_REQUEST_OTHER,
    SSH_REQUEST_LIST,
    SSH_REQUEST_BIND,
    SSH_REQUEST_LOGIN,
    SSH_REQUEST_SSHSIG,
    SSH_REQUEST_RAW, /* to sign data that is neither of those two */
};

/* What a kind does not have is empty. */
struct ssh_request {
    enum ssh_request_kind kind;
    uint8_t type;
    struct cursor key;       /* to sign with */
    struct cursor session;   /* of a bind or a login */
    struct cursor host_key;  /* of a bind, or of a host-bound login */
    struct cursor signature; /* of a bind */
    bool is_forwarding;
    struct cursor user, login_key;
    struct cursor namespace;
};

enum ssh_key_family {
    SSH_KEY_ED25519,
    SSH_KEY_ECDSA,
    SSH_KEY_RSA,
    SSH_KEY_FIDO, /* never a host's */
};

struct ssh_key_type {
    const char *name, *certificate_name;
    enum ssh_key_family family;
    unsigned field_count;
    const char *curve, *digest; /* of ECDSA, as OpenSSL names them */
};

/* A public key, bare or in a certificate. */
struct ssh_key {
    const struct ssh_key_type *type;
    struct cursor fields;

    /* Zero unless it is a certificate. */
    struct cursor authority, signed_part, signature;
    struct cursor principals, critical_options;
    uint64_t valid_after, valid_before;
    bool is_for_host;
};

/* RFC 4251 §5. A whole message has this form too. */
bool ssh_take_string(struct cursor *input, struct cursor *string);

/* `message` is without its length. */
struct ssh_request ssh_parse_request(struct cursor message);

bool ssh_parse_key(struct cursor blob, struct ssh_key *key);

/* Certificates aside. */
static inline bool ssh_key_equal(const struct ssh_key *a, const struct ssh_key *b)
{
    return a->type == b->type && cursor_same(a->fields, b->fields);
}
