/* The rules that send a workload's traffic to the gate, and reject what the gate cannot carry. */
#pragma once

#include "policies/policy.h"

#define RULESET_TABLE "fwctl"

/* Where the gate listens, on loopback. */
struct ruleset {
    uint16_t dns_port;
    uint16_t transparent_port;
    uint16_t log_group;
};

/* Replaces our table, and touches no other. */
bool ruleset_load(int netfilter, const struct ruleset *ruleset, const struct policy *policy,
                  struct error *error);
