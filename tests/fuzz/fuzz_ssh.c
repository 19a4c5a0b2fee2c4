/* known_hosts, and then a client's requests to the ssh agent: only what is listed is passed on. */
#include "gate/ssh/judge.h"
#include "tests/fuzz/support/fuzz.h"

static void check_login(const struct ssh_rules *rules, struct cursor binding,
                        const struct ssh_request *login)
{
    struct ssh_request bind = ssh_parse_request(binding);
    struct ssh_key key;

    assert(bind.kind == SSH_REQUEST_BIND && !bind.is_forwarding);
    assert(same(bind.session, login->session));
    assert(login->host_key.length == 0 || same(login->host_key, bind.host_key));
    assert(ssh_parse_key(bind.host_key, &key) && !known_hosts_revokes(&rules->known, &key));
    assert(known_hosts_has(&rules->known, 0));
    assert(ssh_key_verify(&key, bind.session, bind.signature));
}

void fuzz(struct cursor input)
{
    struct ssh_rules rules = {.namespaces = &(struct strings){(char *[]){(char[]){"git"}}, 1}};
    struct cursor message, first_bind = {0};
    struct ssh_binding binding = {0};
    unsigned binds = 0;

    known_hosts_add(&rules.known, take_part(&input), 0, "git.example", 2222);
    while (ssh_take_string(&input, &message)) {
        struct ssh_request request = ssh_parse_request(message);
        struct ssh_use use;
        enum ssh_outcome outcome = ssh_judge(&rules, &binding, message, 1 << 30, &use);

        if (request.kind == SSH_REQUEST_BIND && binds++ == 0)
            first_bind = message;
        assert((outcome == SSH_REFUSE) == (use.fault != SSH_FAULT_NONE));
        if (outcome != SSH_PASS)
            continue;
        assert(binds <= 1 && !ssh_parse_request(first_bind).is_forwarding);
        if (request.kind == SSH_REQUEST_LOGIN)
            check_login(&rules, first_bind, &request);
        else if (request.kind == SSH_REQUEST_SSHSIG)
            assert(holds(message, "SSHSIG") && cursor_equals(request.namespace, "git"));
        else
            assert(cursor_equals(message, "\x0b"));
        /* No part of a request is taken for the whole. */
        message.length--;
        assert(ssh_parse_request(message).kind == SSH_REQUEST_MALFORMED);
    }
    buffer_free(&binding.message);
    known_hosts_free(&rules.known);
}
