/*
 * The process that stands between a sandbox and the caller's ssh agent. It is as confined as the
 * gate, and can open no socket: for each use, the supervisor writes the record, and only then hands
 * it a new connection to the real agent.
 */
#pragma once

#include "gate/ssh/judge.h"

#define SSH_FILTER_NAME "fwctl-ssh-agent"

enum ssh_filter_message {
    SSH_FILTER_CONFINED,
    SSH_FILTER_FAILED,   /* why it exits */
    SSH_FILTER_USE,      /* a struct ssh_use → RECORDED */
    SSH_FILTER_RECORDED, /* to the filter, with the connection if the use may go on */
};

/* Call it in a new child. `listener` must not block. */
int ssh_filter_main(int channel, int listener, const struct ssh_rules *rules);
