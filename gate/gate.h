/*
 * The gate: the proxy, the resolver and the log writer, on one event loop, in a process of their
 * own. It is the only part of fwctl that reads what the workload sends, so it gives up all that it
 * can before it reads any. It can open no file: whatever it needs, the supervisor sends.
 */
#pragma once

#include "base/hash.h"
#include "enforce/enforcer.h"
#include "gate/protocol.h"

/* What the supervisor keeps from one gate to the next, in a file that those two alone map. */
struct gate_memory {
    uint8_t hash_key[HASH_KEY_SIZE]; /* every gate must hash the state alike */
    struct shared_state state;
};

/* The whole of a process that was executed as GATE_NAME. */
_Noreturn void gate_main(void);
