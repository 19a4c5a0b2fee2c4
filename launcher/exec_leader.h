/*
 * Init forks a leader, fwctl-exec, for each command of `fwctl exec`. The leader starts a session,
 * forks the command, and as a subreaper stays the ancestor of all that the command starts. So the
 * command's tree can be told from the rest of the sandbox, until its last process has gone.
 */
#pragma once

#include <sys/stat.h>

#include "launcher/signals.h"

struct workload;

/* What a command takes from its caller, besides the struct exec_request. */
struct exec_setup {
    struct caller_signals signals;
    mode_t umask;
    bool has_terminal; /* its standard input is to be its controlling terminal */
};

enum {
    EXEC_FD_STREAMS, /* input, output and error */
    EXEC_FD_REQUEST = EXEC_FD_STREAMS + 3,
    EXEC_FD_REPORTS, /* a channel for the messages below, which closes when the tree has gone */
    EXEC_FDS
};

enum exec_report {
    EXEC_REFUSED, /* why no process was started for it, as text; nothing follows */
    EXEC_FAILED,  /* why its program could not be executed, as text */
    EXEC_STOPPED, /* from its terminal */
    EXEC_EXITED,  /* its wait status, as an int */
};

_Noreturn void exec_leader_main(struct workload *workload, const struct exec_setup *setup,
                                const int given[EXEC_FDS]);
