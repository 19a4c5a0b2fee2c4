#include "gate/ssh/judge.h"

/* The messages that add keys, remove them, and lock or unlock the agent. */
static const uint8_t changes[] = {7, 8, 9, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26};

/* The session id hashes the host's key, so only a session with that host has its signature. */
static enum ssh_fault check_host(const struct ssh_rules *rules, const struct ssh_request *bind,
                                 uint64_t now, size_t *host)
{
    const struct known_key *known;
    struct ssh_key key;

    if (!ssh_parse_key(bind->host_key, &key))
        return SSH_FAULT_UNKNOWN_HOST;
    if (!(known = known_hosts_find(&rules->known, &key, now)))
        return known_hosts_revokes(&rules->known, &key) ? SSH_FAULT_REVOKED
                                                        : SSH_FAULT_UNKNOWN_HOST;
    *host = known->host;
    return ssh_key_verify(&key, bind->session, bind->signature) ? SSH_FAULT_NONE
                                                                : SSH_FAULT_BAD_PROOF;
}

/*
 * ssh binds before it knows whether it needs the agent, so an unlisted host is no fault yet. It
 * goes on forwarding after a refusal, so that refusal has to last.
 */
static enum ssh_fault take_bind(const struct ssh_rules *rules, struct ssh_binding *binding,
                                const struct ssh_request *bind, struct cursor message, uint64_t now)
{
    if (bind->is_forwarding)
        return binding->bar = SSH_FAULT_FORWARDING;
    if (buffer_length(&binding->message) > 0)
        return binding->bar = SSH_FAULT_REBINDING;
    binding->message = buffer_make(message.length);
    buffer_append_cursor(&binding->message, message);
    binding->fault = check_host(rules, bind, now, &binding->host);
    return SSH_FAULT_NONE;
}

/* A login may show a certificate for the key that signs it. */
static bool is_same_key(struct cursor a, struct cursor b)
{
    struct ssh_key first, second;

    return cursor_same(a, b) || (ssh_parse_key(a, &first) && ssh_parse_key(b, &second) &&
                                 ssh_key_equal(&first, &second));
}

static enum ssh_fault check_login(const struct ssh_binding *binding,
                                  const struct ssh_request *login, struct ssh_use *use)
{
    struct ssh_request bind = ssh_parse_request(buffer_view(&binding->message));

    if (bind.kind != SSH_REQUEST_BIND)
        return SSH_FAULT_UNBOUND;
    use->host = binding->host;
    use->host_key = ssh_key_fingerprint(bind.host_key);
    if (binding->fault)
        return binding->fault;
    if (!cursor_same(login->session, bind.session) ||
        (login->host_key.length > 0 && !cursor_same(login->host_key, bind.host_key)))
        return SSH_FAULT_OTHER_SESSION;
    return is_same_key(login->key, login->login_key) ? SSH_FAULT_NONE : SSH_FAULT_MALFORMED;
}

static enum ssh_fault check_namespace(const struct ssh_rules *rules, struct cursor namespace)
{
    for (size_t i = 0; i < rules->namespaces->count; i++)
        if (cursor_equals(namespace, rules->namespaces->items[i]))
            return SSH_FAULT_NONE;
    return SSH_FAULT_NAMESPACE;
}

enum ssh_outcome ssh_judge(const struct ssh_rules *rules, struct ssh_binding *binding,
                           struct cursor message, uint64_t now, struct ssh_use *use)
{
    struct ssh_request request = ssh_parse_request(message);

    *use = (struct ssh_use){.action = SSH_ACTION_OTHER, .fault = SSH_FAULT_MALFORMED};
    if (request.key.length > 0)
        use->key = ssh_key_fingerprint(request.key);
    switch (request.kind) {
    case SSH_REQUEST_LIST:
        use->action = SSH_ACTION_LIST;
        use->fault = SSH_FAULT_NONE;
        break;
    case SSH_REQUEST_BIND:
        use->fault = binding->bar ?: take_bind(rules, binding, &request, message, now);
        return use->fault ? SSH_REFUSE : SSH_AGREE;
    case SSH_REQUEST_LOGIN:
        use->action = SSH_ACTION_LOGIN;
        use->subject = printable(request.user);
        use->fault = check_login(binding, &request, use);
        break;
    case SSH_REQUEST_SSHSIG:
        use->action = SSH_ACTION_SIGN;
        use->subject = printable(request.namespace);
        use->fault = check_namespace(rules, request.namespace);
        break;
    case SSH_REQUEST_RAW:
        use->fault = SSH_FAULT_RAW;
        break;
    case SSH_REQUEST_OTHER:
        use->fault = cursor_contains(cursor_make(changes, sizeof(changes)), request.type)
                         ? SSH_FAULT_CHANGE
                         : SSH_FAULT_UNKNOWN;
        break;
    case SSH_REQUEST_MALFORMED: /* it may have been meant to bind for forwarding */
        binding->bar = binding->bar ?: SSH_FAULT_MALFORMED;
        break;
    }
    use->fault = binding->bar ?: use->fault;
    return use->fault ? SSH_REFUSE : SSH_PASS;
}
