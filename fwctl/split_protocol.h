/*
 * What `up --connect`, in a container, and `up --accept`, outside it, say to each other over a
 * channel. The inside may be older than the outside, so the numbers never change.
 *
 *     HELLO → RULES → READY, and RULES again after a reload;   or HELLO → REFUSED
 *
 * The inside sends one message, and the outside never reads another. No socket travels inward: it
 * would keep the host's network namespace, whoever held it.
 */
#pragma once

#define SPLIT_PROXY_URL "http://127.0.0.1:3128"

enum {
    SPLIT_PROXY_PORT = 3128
};

enum split_message {
    /* An enum gate_descriptor for each listener, as a byte; those, and last a channel on which the
     * inside answers gate/port_forward.h. Another version of the protocol takes another number. */
    SPLIT_HELLO = 0x66770001,
    SPLIT_RULES,   /* none; a file of allow rules, one a line, and an eventfd for when they hold */
    SPLIT_READY,   /* the sandbox's id */
    SPLIT_REFUSED, /* why, in words that tell nothing of the host */
};
