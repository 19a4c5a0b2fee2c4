/*
 * Carries connections from ports on the host's loopback to `ports` on the sandbox's. It is a
 * process of its own, as confined as the gate, in the sandbox's network but out of the workload's
 * sight.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Call it in a new child that has entered the network. It sends GATE_CONFINED or GATE_FAILED. */
int port_forward_main(int channel, const int *fds, const uint16_t *ports, size_t count);
