/*
 * What the supervisor and its gate say to each other, over a channel. Both are the same program, so
 * structs travel as they are, and there is no version. An order that fails ends the gate.
 *
 *     SETUP → CONFINED;   DESCRIPTORS, RESOLV_CONF, HOSTS, OWN_ADDRESSES, CONFIGURE → DONE
 */
#pragma once

#include <sys/types.h>

#include "dns/resolver.h"

/* fwctl is the gate when this is its whole command line. It finds its channel at GATE_CHANNEL. */
#define GATE_NAME "fwctl-gate"

enum {
    GATE_CHANNEL = 3,
    GATE_FILE_MAX = 256 << 20,
    GATE_HANDSHAKE_WAIT_MS = 250, /* how long a gate that drains waits for TCP handshakes */
};

enum gate_message {
    /* To the gate. Its data comes first here, and then what its descriptors hold. */
    GATE_SETUP,         /* a struct gate_setup; the log, and the shared memory */
    GATE_DESCRIPTORS,   /* an enum gate_descriptor for each, as a byte; those descriptors */
    GATE_RESOLV_CONF,   /* none; the file */
    GATE_HOSTS,         /* none; the file */
    GATE_OWN_ADDRESSES, /* none; an array of struct address */
    GATE_CONFIGURE, /* an enum gate_occasion, as a byte; see enum gate_configure_file → DONE */
    GATE_RECORD,    /* an event's name; its members */
    GATE_COMMIT,    /* the same → DONE, once it is written or with the reason why it is not */
    GATE_SETTLE, /* the next message waits until what clients have sent so far has had its verdict
                  */
    GATE_EVENT,  /* a struct denial_event, for enforcer_take_event → DONE */
    GATE_LOG,    /* members for the `rotate` record; the log's next file → DONE */
    GATE_ANSWER, /* none; a struct approval, then members for its record → DONE */
    GATE_PAUSE,  /* how long to wait for a SEAL, in uint8_t ms → HEAD */
    GATE_SEAL,   /* a struct seal */
    GATE_PING,   /* → PONG */
    GATE_DRAIN,  /* how long to go on accepting, in uint64_t ms → DRAINED, in the end */
    GATE_STOP,   /* a bool: whether to deliver what clients sent, before it exits */

    /* From the gate. */
    GATE_CONFINED, /* the Landlock ABI that it applied, as an int; 0 for none */
    GATE_DONE,     /* why the order was declined, if it was */
    GATE_HEAD,     /* the log's struct chain */
    GATE_PONG,     /* a bool: whether the log lets new traffic pass */
    GATE_DRAINED,  /* it listens no more, and has no connection left */
    GATE_FAILED,   /* why it exits */
    GATE_NOTICE,   /* a line for the user */
    GATE_RENEW,    /* a secret's variable, whose value got a 401 → a CONFIGURE, in time */
    GATE_DENIALS,  /* the shared state lists new ones, or new questions or closed ports */
};

#define GATE_SAME_UID ((uid_t)-1)

/* What holds for a gate's whole life. */
struct gate_setup {
    char sandbox[16];
    char log_name[1024];
    char allow_command[256];
    uint64_t default_log_limit; /* for a policy with no limits.log; 0 for none */
    bool uses_segment;          /* the shared memory is not the memfd, but this System V segment */
    int segment;
    uid_t uid;        /* to become, as its user and group; GATE_SAME_UID for none */
    bool is_detached; /* it must not hold standard error open */
    bool names_clients;
    bool is_tracing;
    struct resolver_setup resolver;
};

enum gate_descriptor {
    DESCRIPTOR_DNS_UDP,
    DESCRIPTOR_DNS_TCP,
    DESCRIPTOR_TRANSPARENT,
    DESCRIPTOR_EXPLICIT,
    DESCRIPTOR_NFLOG,    /* an NFLOG socket */
    DESCRIPTOR_DENIALS,  /* the file that the workload reads */
    DESCRIPTOR_METRICS,  /* always in the network that the gate dials in */
    DESCRIPTOR_OWNERS,   /* the channel of base/socket_owner.h */
    DESCRIPTOR_REFUSALS, /* an NFLOG socket, for connections to the sandbox's own closed ports */
};

/* Why the gate is configured, which says what record it writes. It serves after the first two. */
enum gate_occasion {
    OCCASION_START,
    OCCASION_RESTART,
    OCCASION_NEW_POLICY,
    OCCASION_NEW_KEYS,
    OCCASION_NO_CHANGE, /* of either as the log shows them, so there is no record */
};

/* The gate puts these in force in one step, between two turns of its loop. */
enum gate_configure_file {
    CONFIGURE_RECORD, /* its members */
    CONFIGURE_POLICY, /* see policies/pack.h */
    CONFIGURE_KEYS,   /* see proxy/auth/keyring.h */
    CONFIGURE_FILES
};
