/* The launcher's child: pid 1 of the sandbox or, in place, the workload's own process. */
#pragma once

#include <signal.h>
#include <sys/wait.h>

#include "launcher/exec_leader.h"
#include "launcher/prepare.h"
#include "launcher/readback.h"

/* In place there are only READY, with no descriptors, START and FAILED. */
enum init_message {
    INIT_ADMITTED, /* to init: it is in its cgroup, and may begin */
    INIT_READY,    /* from init: the Landlock ABI, the descriptors below, and its terminal if any */
    INIT_START,    /* to init: more variables, each ended by a NUL */
    INIT_STOPPED,  /* from init: the workload was stopped from its terminal */
    INIT_TIMED_OUT, /* from init */
    INIT_FAILED,    /* from init or the workload, with a struct error, before it exits */
    INIT_NOTICE,    /* from a guest's relay: a line for the user */
    INIT_CONSOLE,   /* from a guest's relay, before INIT_FAILED: the last lines of its console */
};

/* To a running init, on INIT_FD_ORDERS. Each has a struct init_order. */
enum init_order_type {
    ORDER_EXEC, /* with the descriptors of exec_leader.h */
    ORDER_SIGNAL,
    ORDER_SIGNAL_TREE,
    ORDER_END,

    /* For a guest, and with no such struct. */
    ORDER_START,  /* from init: run the sandbox's own command */
    ORDER_LISTEN, /* with a listener, whose connections go to its port in the guest */
    ORDER_PORTS,  /* those of the guest's loopback that lead to the sandbox's, each big-endian */
};

struct init_order {
    uint64_t exec;
    int signal_number;
    struct exec_setup setup;
};

enum {
    INIT_FD_DENIALS,
    INIT_FD_ORDERS,
    INIT_FD_OWNERS,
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

static inline int exit_code_of_status(int status)
{
    return WIFSIGNALED(status) ? EXIT_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}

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

/* The rest of init, for a guest: carries out `orders`, which must raise SIGIO, until ORDER_END. */
_Noreturn void init_serve(struct workload *workload, int orders);
