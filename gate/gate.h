/*
 * The gate: the proxy, the resolver and the log writer, on one event loop, in a process of their
 * own. It is the only part of fwctl that reads what the workload sends, so it gives up all that it
 * can before it reads any. It can open no file: whatever it needs, the supervisor sends.
 *
 *     gate → CONFINED;  ← DESCRIPTORS, RESOLV_CONF, HOSTS, OWN_ADDRESSES, RECORD, SERVE;  → DONE
 */
#pragma once

#include <sys/types.h>

#include "enforce/enforcer.h"

enum gate_message {
    /* To the gate. "In a file" means that the content is in the message's one descriptor. */
    GATE_DESCRIPTORS,   /* the data has an enum gate_descriptor for each, as a byte */
    GATE_RESOLV_CONF,   /* in a file */
    GATE_HOSTS,         /* in a file */
    GATE_OWN_ADDRESSES, /* an array of struct address, in a file */
    GATE_KEYS,   /* in a file, as proxy/auth/keyring.h has them; they replace all earlier ones */
    GATE_RECORD, /* the data is an event's name; its members are in a file */
    GATE_POLICY, /* in a file: a line of members for its record, then its text; answered with DONE
                  */
    GATE_LOG,    /* the log's next file, and members for its first record; answered with DONE */
    GATE_ANSWER, /* in a file: a struct approval, then members for its record; answered with DONE */
    GATE_PAUSE,  /* answered with HEAD; the gate then stands still for a moment, or until a SEAL */
    GATE_SEAL,   /* the data is a struct seal */
    GATE_PING,   /* answered with PONG */
    GATE_SERVE,  /* begin to accept; the data names the log; answered with DONE or FAILED */
    GATE_DRAIN,  /* see gate/drain.h; the data is how long to go on accepting, in uint64_t ms */
    GATE_STOP,   /* log what is open, and exit; a bool says to deliver what clients sent first */

    /* From the gate. */
    GATE_CONFINED, /* the data is the Landlock ABI that it applied, as an int; 0 for none */
    GATE_DONE,     /* the data, if any, says why the order was declined */
    GATE_HEAD,     /* the data is the log's struct chain */
    GATE_PONG,     /* the data is a bool: whether the log lets new traffic pass */
    GATE_FAILED,   /* the data says why */
    GATE_NOTICE,   /* the data is a line for the user */
    GATE_DENIALS,  /* the shared state lists new ones */
    GATE_DRAINED,  /* after LEAVE: it listens no more, and has no connection left */
};

/* How long a gate that leaves waits for TCP handshakes to finish. */
enum {
    GATE_HANDSHAKE_WAIT_MS = 250
};

enum gate_descriptor {
    DESCRIPTOR_DNS_UDP,
    DESCRIPTOR_DNS_TCP,
    DESCRIPTOR_TRANSPARENT,
    DESCRIPTOR_EXPLICIT,
    DESCRIPTOR_NFLOG,   /* an NFLOG socket */
    DESCRIPTOR_DENIALS, /* the file that the workload reads */
    DESCRIPTOR_METRICS, /* always in the network that the gate dials in */
};

#define GATE_DEFAULT_LOG_LIMIT (UINT64_C(10) << 30)
#define GATE_SAME_UID          ((uid_t)-1)

struct gate_setup {
    int channel;
    int log_fd;
    const char *sandbox;
    const char *version;
    struct policy *policy;
    struct shared_state *shared; /* in shared memory */
    const char *allow_command;
    uint64_t default_log_limit; /* for a policy with no limits.log; 0 for none */
    uid_t uid;                  /* to become, as its user and group; GATE_SAME_UID for none */
    bool is_detached;           /* it must not hold standard error open */
    bool names_clients;
    struct resolver_setup resolver;
};

/* Call it in a new child of the supervisor. Returns the status to _exit with. */
int gate_main(const struct gate_setup *setup);
