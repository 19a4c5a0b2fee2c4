/* What launcher.c and orders.c share. */
#pragma once

#include <sys/resource.h>

#include "launcher/fs/snapshot.h"
#include "launcher/hold/stuck.h"
#include "launcher/init.h"
#include "launcher/janitor.h"
#include "launcher/launcher.h"
#include "launcher/signals.h"

struct launcher {
    struct launch launch;
    struct workload workload;
    struct buffer late_variables;
    struct limits *limits; /* NULL in place */
    struct janitor janitor;
    struct guard *guard;
    struct stuck stuck;
    struct snapshot snapshot;

    pid_t pid;
    int pidfd; /* -1 in place */
    int channel;
    int fds[INIT_FDS];
    int master; /* of its terminal, until that is started; or -1 */
    int landlock_abi;
    struct event *exit_event, *channel_event;
    struct terminal terminal;
    struct signal_relay relay;

    bool is_ending, ended;
    struct buffer last_description;
    bool has_lost_guest;
    struct buffer last_words; /* about that */
    struct launch_result result;
    bool has_usage;
    struct rusage usage;
};
