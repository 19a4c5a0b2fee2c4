/* The verdict on each request to the ssh agent. It does no I/O. */
#pragma once

#include "base/list.h"
#include "base/quote.h"
#include "gate/ssh/key.h"
#include "gate/ssh/known_hosts.h"

struct ssh_rules {
    struct known_hosts known;
    const struct strings *namespaces;
};

enum ssh_action {
    SSH_ACTION_OTHER,
    SSH_ACTION_LIST,
    SSH_ACTION_LOGIN,
    SSH_ACTION_SIGN,
    SSH_ACTIONS
};

enum ssh_fault {
    SSH_FAULT_NONE,
    SSH_FAULT_UNBOUND,
    SSH_FAULT_UNKNOWN_HOST,
    SSH_FAULT_REVOKED,
    SSH_FAULT_BAD_PROOF,
    SSH_FAULT_OTHER_SESSION,
    SSH_FAULT_NAMESPACE,
    SSH_FAULT_FORWARDING,
    SSH_FAULT_REBINDING,
    SSH_FAULT_RAW,
    SSH_FAULT_CHANGE,
    SSH_FAULT_UNKNOWN,
    SSH_FAULT_MALFORMED,
    SSH_FAULTS
};

/* A request and its verdict, for the record. It holds no pointers. */
struct ssh_use {
    enum ssh_action action;
    enum ssh_fault fault;
    size_t host; /* of an allowed login, as in struct known_key */
    struct ssh_fingerprint key, host_key;
    struct shown subject; /* a login's user, or a signature's namespace */
};

/* What one client has bound its connection to. Zeroed is unbound. */
struct ssh_binding {
    struct buffer message; /* the request that did it, if any has */
    enum ssh_fault fault;  /* why it gets no login */
    enum ssh_fault bar;    /* why it gets nothing at all */
    size_t host;
};

enum ssh_outcome {
    SSH_REFUSE, /* record it, and say no */
    SSH_PASS,   /* record it, and ask the real agent */
    SSH_AGREE,  /* say yes: it uses no key */
};

/* `message` is without its length. `now` is in seconds since 1970. */
enum ssh_outcome ssh_judge(const struct ssh_rules *rules, struct ssh_binding *binding,
                           struct cursor message, uint64_t now, struct ssh_use *use);
