/*
 * Carries connections from ports on the host's loopback to `ports` on the sandbox's. It is a
 * process of its own, as confined as the gate, in the sandbox's network but out of the workload's
 * sight.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * Call it in a new child. It sends GATE_CONFINED or GATE_FAILED on `channel`. If the child has
 * entered the network, `dialer` is -1. Else it is a channel to a process there, which answers each
 * message, whose type is a port, with one that has a socket connected to that port, or none.
 */
int port_forward_main(int channel, int dialer, const int *fds, const uint16_t *ports, size_t count);
