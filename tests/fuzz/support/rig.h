/* A gate in this process, unconfined, with no listeners, and with its log in memory. */
#pragma once

#include "gate/state.h"

struct rig {
    struct gate gate;
    int supervisor; /* the other end of the gate's channel */
};

/* There is one at a time, and each starts afresh. */
struct rig *rig_open(const char *policy);

/* Sends the gate an order with a file, has it obeyed, and discards the answers. */
bool rig_order(struct rig *rig, enum gate_message type, struct cursor file);
bool rig_configure(struct rig *rig, struct cursor packed_policy, struct cursor keyring);

/* Handles the events that are ready. */
void rig_turn(struct rig *rig);

/* Asserts that the log is a chain of JSON objects, and appends it to `log`. */
void rig_close(struct rig *rig, struct buffer *log);

/* How many lines of `log` hold the text `event`. */
size_t count_records(struct cursor log, const char *event);
