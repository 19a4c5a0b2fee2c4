/*
 * What `fwctl exec` and the supervisor say to each other, on a connection to the control socket.
 * Structs travel as they are, so both must be of one version.
 *
 *     CONTROL_EXEC → CONTROL_FAILED, as for any request; or STARTED, and in the end EXITED
 *
 * The request has a struct exec_hello, and the first four descriptors of launcher/exec_leader.h. If
 * the connection closes early, the command's tree is ended.
 */
#pragma once

#include "launcher/exec_leader.h"

#define EXEC_VERSION FWCTL_VERSION " (exec 1)"

struct exec_hello {
    char version[32]; /* first in every version */
    uint64_t timeout_ms;
    struct exec_setup setup;
};

/* Their numbers are past those of enum control_reply. */
enum exec_message {
    EXEC_MESSAGE_STARTED = 16, /* the command's number, as a uint64_t */
    EXEC_MESSAGE_DENIAL,       /* a struct denial_event */
    EXEC_MESSAGE_STOPPED,
    EXEC_MESSAGE_EXITED, /* a struct exec_result */
    EXEC_MESSAGE_SIGNAL, /* to the supervisor: its number, as an int */
    EXEC_MESSAGE_NOTICE, /* lines for the user */
};

struct exec_result {
    int exit_code;
    bool timed_out;
    bool has_run;
    uint64_t denials;
    struct error notice; /* or empty */
};
