/* Pid 1 of the sandbox, and what it says to the supervisor. */
#pragma once

#include <signal.h>

#include "launcher/prepare.h"
#include "launcher/readback.h"

enum init_message {
    INIT_ADMITTED, /* to init: it is in its cgroup, and may begin */
    INIT_READY, /* from init: the Landlock ABI as an int, the descriptors below, and its terminal's
                   if it has one */
    INIT_START, /* to init */
    INIT_STOPPED,   /* from init: the workload was stopped from its terminal */
    INIT_TIMED_OUT, /* from init */
    INIT_FAILED,    /* from init or the workload, with a struct error, before it exits */
};

enum {
    INIT_FD_DENIALS,
    INIT_FD_ROOT,
    INIT_FD_SCRATCH,
    INIT_FD_READBACK,
    INIT_FDS = INIT_FD_READBACK + READBACK_FDS
};

enum {
    EXIT_TIMED_OUT = 124,
    EXIT_LAUNCHER_FAILED = 125,
    EXIT_SIGNALLED = 128
};

struct init {
    const struct launch *launch;
    struct workload *workload;
    bool has_terminal;
    int channel;
    uid_t uid;
    gid_t gid;
};

/* Exits with the workload's status, once every other process of the sandbox is gone. */
_Noreturn void init_main(const struct init *init);
