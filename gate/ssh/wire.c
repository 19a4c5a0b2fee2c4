#include "gate/ssh/wire.h"

#include "base/macros.h"

enum {
    USERAUTH_REQUEST = 50,
    CERTIFICATE_FOR_HOST = 2,
    SESSION_ID_MIN = 20, /* it is a hash, from SHA-1 to SHA-512 */
    SESSION_ID_MAX = 64,
};

#define CERT "-cert-v01@openssh.com"

static const struct ssh_key_type key_types[] = {
    {"ssh-ed25519", "ssh-ed25519" CERT, SSH_KEY_ED25519, 1, NULL, NULL},
    {"ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256" CERT, SSH_KEY_ECDSA, 2, "P-256", "SHA256"},
    {"ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384" CERT, SSH_KEY_ECDSA, 2, "P-384", "SHA384"},
    {"ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521" CERT, SSH_KEY_ECDSA, 2, "P-521", "SHA512"},
    {"ssh-rsa", "ssh-rsa" CERT, SSH_KEY_RSA, 2, NULL, NULL},
    {"sk-ssh-ed25519@openssh.com", "sk-ssh-ed25519" CERT, SSH_KEY_FIDO, 2, NULL, NULL},
    {"sk-ecdsa-sha2-nistp256@openssh.com", "sk-ecdsa-sha2-nistp256" CERT, SSH_KEY_FIDO, 3, NULL,
     NULL},
};

bool ssh_take_string(struct cursor *input, struct cursor *string)
{
    struct cursor rest = *input;
    uint32_t length;

    if (!cursor_take_u32(&rest, &length) || !cursor_take(&rest, length, string))
        return false;
    *input = rest;
    return true;
}

static bool skip_strings(struct cursor *input, unsigned count)
{
    struct cursor skipped;

    while (count > 0 && ssh_take_string(input, &skipped))
        count--;
    return count == 0;
}

static bool take_u64(struct cursor *input, uint64_t *value)
{
    uint32_t high, low;

    if (!cursor_take_u32(input, &high) || !cursor_take_u32(input, &low))
        return false;
    *value = (uint64_t)high << 32 | low;
    return true;
}

static bool read_bind(struct cursor body, struct ssh_request *request)
{
    uint8_t is_forwarding;

    if (!ssh_take_string(&body, &request->host_key) || !ssh_take_string(&body, &request->session) ||
        !ssh_take_string(&body, &request->signature) || !cursor_take_u8(&body, &is_forwarding))
        return false;
    request->is_forwarding = is_forwarding != 0;
    return cursor_at_end(&body) && request->session.length >= SESSION_ID_MIN &&
           request->session.length <= SESSION_ID_MAX;
}

/* RFC 4252 §7. */
static bool read_login(struct cursor data, struct ssh_request *request)
{
    struct cursor service, method;
    uint8_t type, has_signature;

    if (!ssh_take_string(&data, &request->session) || !cursor_take_u8(&data, &type) ||
        type != USERAUTH_REQUEST || !ssh_take_string(&data, &request->user) ||
        !ssh_take_string(&data, &service) || !cursor_equals(service, "ssh-connection") ||
        !ssh_take_string(&data, &method) || !cursor_take_u8(&data, &has_signature) ||
        has_signature != 1 || !skip_strings(&data, 1) ||
        !ssh_take_string(&data, &request->login_key))
        return false;
    if (cursor_equals(method, "publickey-hostbound-v00@openssh.com"))
        return ssh_take_string(&data, &request->host_key) && request->host_key.length > 0 &&
               cursor_at_end(&data);
    return cursor_equals(method, "publickey") && cursor_at_end(&data);
}

static bool read_sshsig(struct cursor data, struct ssh_request *request)
{
    struct cursor reserved, algorithm, hash;

    return cursor_skip_prefix(&data, "SSHSIG") && ssh_take_string(&data, &request->namespace) &&
           ssh_take_string(&data, &reserved) && cursor_at_end(&reserved) &&
           ssh_take_string(&data, &algorithm) && ssh_take_string(&data, &hash) &&
           cursor_at_end(&data) &&
           ((cursor_equals(algorithm, "sha256") && hash.length == 32) ||
            (cursor_equals(algorithm, "sha512") && hash.length == 64));
}

static struct ssh_request read_sign_request(struct cursor body)
{
    struct ssh_request raw = {.kind = SSH_REQUEST_RAW}, login, sshsig;
    struct cursor data;
    uint32_t flags;

    if (!ssh_take_string(&body, &raw.key) || !ssh_take_string(&body, &data) ||
        !cursor_take_u32(&body, &flags) || !cursor_at_end(&body))
        return (struct ssh_request){0};
    login = (struct ssh_request){.kind = SSH_REQUEST_LOGIN, .key = raw.key};
    sshsig = (struct ssh_request){.kind = SSH_REQUEST_SSHSIG, .key = raw.key};
    if (read_sshsig(data, &sshsig))
        return sshsig;
    return read_login(data, &login) ? login : raw;
}

struct ssh_request ssh_parse_request(struct cursor message)
{
    struct ssh_request request = {.kind = SSH_REQUEST_OTHER};
    struct cursor name;
    uint8_t type;

    if (!cursor_take_u8(&message, &type))
        return (struct ssh_request){0};
    if (type == SSH_AGENTC_REQUEST_IDENTITIES)
        request.kind = cursor_at_end(&message) ? SSH_REQUEST_LIST : SSH_REQUEST_MALFORMED;
    else if (type == SSH_AGENTC_SIGN_REQUEST)
        request = read_sign_request(message);
    else if (type == SSH_AGENTC_EXTENSION && ssh_take_string(&message, &name) &&
             cursor_equals(name, "session-bind@openssh.com"))
        request.kind = read_bind(message, &request) ? SSH_REQUEST_BIND : SSH_REQUEST_MALFORMED;
    request.type = type;
    return request;
}

/* `rest` is what follows the key in `blob`. Its serial, id and extensions are of no use to us. */
static bool read_certificate(struct cursor blob, struct cursor rest, struct ssh_key *key)
{
    uint32_t purpose;

    if (!cursor_skip(&rest, sizeof(uint64_t)) || !cursor_take_u32(&rest, &purpose) ||
        !skip_strings(&rest, 1) || !ssh_take_string(&rest, &key->principals) ||
        !take_u64(&rest, &key->valid_after) || !take_u64(&rest, &key->valid_before) ||
        !ssh_take_string(&rest, &key->critical_options) || !skip_strings(&rest, 2) ||
        !ssh_take_string(&rest, &key->authority))
        return false;
    key->is_for_host = purpose == CERTIFICATE_FOR_HOST;
    key->signed_part = cursor_take_up_to(&blob, blob.length - rest.length);
    return ssh_take_string(&rest, &key->signature) && cursor_at_end(&rest);
}

bool ssh_parse_key(struct cursor blob, struct ssh_key *key)
{
    struct cursor rest = blob, name, fields;
    bool is_certificate;

    *key = (struct ssh_key){0};
    if (!ssh_take_string(&rest, &name))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(key_types); i++)
        if (cursor_equals(name, key_types[i].name) ||
            cursor_equals(name, key_types[i].certificate_name))
            key->type = &key_types[i];
    if (!key->type)
        return false;
    is_certificate = cursor_equals(name, key->type->certificate_name);
    if (is_certificate && !skip_strings(&rest, 1)) /* its nonce */
        return false;
    fields = rest;
    if (!skip_strings(&rest, key->type->field_count))
        return false;
    key->fields = cursor_take_up_to(&fields, fields.length - rest.length);
    return is_certificate ? read_certificate(blob, rest, key) : cursor_at_end(&rest);
}
