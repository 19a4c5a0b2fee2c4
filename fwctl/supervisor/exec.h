/* The supervisor's part of `fwctl exec`: it keeps each command's record, clock and denials. */
#pragma once

#include <sys/queue.h>

#include "base/channel.h"

struct supervisor;

/* Zeroed has none. */
struct execs {
    LIST_HEAD(, exec) running;
    LIST_HEAD(, sink) sinks;
    size_t count, sink_count;
    uint64_t last;           /* the latest command's number */
    uint64_t denials_passed; /* of the feed */
};

/* For CONTROL_EXEC. It takes a copy of `client`. */
bool exec_begin(struct supervisor *supervisor, int client, const struct message *request,
                struct error *error);

/* Takes the output of what a command left running, which a closed pipe would kill. */
bool exec_discard(struct supervisor *supervisor, struct message *request, struct error *error);

/* Gives what is new in the feed to --status-fd, and to the commands that it concerns. */
void exec_pass_denials(struct supervisor *supervisor);

/* Once the sandbox is empty, and before its `end`. */
void exec_finish_all(struct supervisor *supervisor);
